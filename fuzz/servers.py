"""Runs schemathesis against a server that it starts on loopback, in a scratch workspace and home.

No request can make the server connect anywhere or run a program: it has the network of `offline`,
none of the caller's variables, and rules that deny both. A 5xx, a reply that breaks its documented
schema and a traceback in the log are findings.
"""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from time import sleep

import httpx2

_ROOT = Path(__file__).parent.parent
_COMMANDS = {
    "serve": "serve -m mock --max-per-second 100000",
    "exchange": "exchange serve --dev --calls-per-minute 100000 --total-per-minute 100000",
}
_TOKEN_FILES = {"serve": "home/server.token", "exchange": "home/exchange/dev.token"}
_CONFIG = """[permissions]
deny = ["proc.*", "proc.run", "bash", "git_*", "web.*", "web.fetch", "http.request", "a2a*"]
"""
_DRAFT = {"mode": "source", "source": "flow fuzz\n  return 1\n"}
# What schemathesis.toml names. Chance would never make them.
_FURNITURE = {
    "/api/connections/github": {"credentials": {"github.token": "not-a-real-token"}},
    "/api/workflows": {"id": "fuzz", "edit": _DRAFT},
}
_OPTIONS = [
    "--checks=not_a_server_error,response_schema_conformance",
    "--warnings=off",
    "--continue-on-failure",
    "--max-redirects=0",
    "--exclude-path=/api/signin",  # It redirects to whichever port the request names.
]


@contextmanager
def started(name: str, scratch: Path) -> Iterator[str]:
    """Gives the server's URL. What it prints goes to `scratch/log`."""
    home, workspace, log = scratch / "home", scratch / "workspace", scratch / "log"
    shutil.copytree(_ROOT / "examples", workspace / ".flux/flows")
    home.mkdir(mode=0o700)
    (home / "config.toml").write_text(_CONFIG)
    environ = {"HOME": home, "FLUX_HOME": home, "PATH": home / "bin", "PYTHONPATH": _ROOT}
    command = [sys.executable, "-m", "fuzz.offline", *_COMMANDS[name].split(), "--bind=127.0.0.1:0"]
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=workspace, env=environ, stderr=output) as server,
    ):
        try:
            while not (
                found := re.search(r"erving on (http://127\.0\.0\.1:\d+)\n", log.read_text())
            ):
                if server.poll() is not None:
                    sys.exit(log.read_text())
                sleep(0.1)
            yield found[1]
        finally:
            server.terminate()


def main(name: str, seconds: str) -> bool:
    with TemporaryDirectory() as folder:
        with started(name, Path(folder)) as url:
            bearer = f"Bearer {Path(folder, _TOKEN_FILES[name]).read_text().strip()}"
            for path, body in _FURNITURE.items() if name == "exchange" else ():
                headers = {"authorization": bearer}
                httpx2.post(
                    url + path, json=body, headers=headers, trust_env=False
                ).raise_for_status()
            tool = [Path(sys.executable).with_name("schemathesis")]
            tool += ["--config-file", _ROOT / "fuzz/schemathesis.toml"]
            command = [*tool, "run", f"{url}/openapi.json", f"--max-time={seconds}", *_OPTIONS]
            command += ["--header", f"Authorization: {bearer}"]
            failed = subprocess.call(command, cwd=folder, env={"HOME": folder})
        print(log := Path(folder, "log").read_text())
    return bool(failed) or "Traceback" in log


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
