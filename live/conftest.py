"""One real llama-server for the whole run, on loopback, from what setup.sh has made."""

import socket
import subprocess
import time
from pathlib import Path

import httpx2
import pytest

from tests.conftest import project  # noqa: F401

HERE = Path(__file__).parent
SERVER = HERE.parent / ".live/llama/bin/llama-server"
MODEL = HERE.parent / ".live/model.gguf"
START_SECONDS = 60


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """The server's address. It samples greedily, so that a prompt has one reply."""
    if not (SERVER.exists() and MODEL.exists()):
        pytest.fail("llama-server or its model is not set up; run `make test-llama`", pytrace=False)
    port, log = free_port(), tmp_path_factory.mktemp("llama") / "server.log"
    command = [
        *(SERVER, "--model", MODEL, "--jinja", "--chat-template-file", HERE / "chat.jinja"),
        *("--host", "127.0.0.1", "--port", str(port), "--offline", "--no-ui"),
        *("--threads", "1", "--parallel", "1", "--ctx-size", "4096"),
        *("--temp", "0", "--n-predict", "100"),
    ]
    with log.open("wb") as out, subprocess.Popen(command, stdout=out, stderr=out) as server:
        try:
            address = f"http://127.0.0.1:{port}"
            deadline = time.monotonic() + START_SECONDS
            while not is_ready(address):
                if server.poll() is not None or time.monotonic() > deadline:
                    pytest.fail(f"llama-server did not start:\n{log.read_text()}", pytrace=False)
                time.sleep(0.1)
            yield address
        finally:
            server.kill()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_ready(address):
    try:
        return httpx2.get(f"{address}/health", trust_env=False).is_success
    except httpx2.TransportError:
        return False
