"""Real llama-servers on loopback, from what setup.sh has made. Each lasts for one test module."""

import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx2
import pytest

from tests.conftest import project  # noqa: F401

HERE = Path(__file__).parent
MADE = HERE.parent / ".live"
START_SECONDS = 120


class Server(NamedTuple):
    address: str
    window: int
    log: Path


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """The address of a server with the 135M model, which is quick and can call one tool."""
    folder = tmp_path_factory.mktemp("llama")
    with serve("model.gguf", "chat.jinja", folder, window=4096, threads=1) as server:
        yield server.address


@pytest.fixture(scope="module")
def large_llama(tmp_path_factory):
    """A server with the 1.7B model, which is slow and can choose among Flux's own tools."""
    folder, model = tmp_path_factory.mktemp("llama"), "SmolLM2-1.7B-Instruct.gguf"
    with serve(model, "agent.jinja", folder, window=12_288, threads=2) as server:
        yield server


@pytest.fixture(scope="session")
def installed_flux():
    """The `flux` command of a virtual environment that has only the wheel."""
    return made("wheel/bin/flux")


def made(path):
    if not (MADE / path).exists():
        pytest.fail(f".live/{path} is not set up; run `make test-llama`", pytrace=False)
    return MADE / path


@contextmanager
def serve(model, template, folder, *, window, threads):
    """The server samples greedily, so that a prompt has one reply."""
    port, log = free_port(), folder / "server.log"
    command = [
        *(made("llama/bin/llama-server"), "--model", made(model)),
        *("--jinja", "--chat-template-file", HERE / template),
        *("--host", "127.0.0.1", "--port", str(port), "--offline", "--no-ui"),
        *("--threads", str(threads), "--parallel", "1", "--ctx-size", str(window)),
        # Flux counts whole schemas, which need more than SmolLM2's own 8,192 tokens.
        *("--override-kv", f"llama.context_length=int:{window}"),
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
            yield Server(address, window, log)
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
