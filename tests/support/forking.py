"""Runs the `flux` command in a process that is forked from one which has already imported it.

Importing is most of a short command's time. Each command still gets a process of its own, with
its own environment, folder and streams. Tests of start-up itself run `FLUX`, from cold.
"""

import gc
import json
import os
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

# Not the commands themselves, which note when they were launched.
_IMPORTED = (
    "click",
    "jsonschema_rs",
    "re2",
    "flux.host.flux",
    "flux.loop.segment",
    "flux.models.mock",
    "flux.journal.stores.sqlite",
    "flux.system.local",
)
_idle = []


def run(arguments, cwd, env):
    """As `subprocess.run` with text and captured output. Threads may call it at once."""
    try:
        parent = _idle.pop()
    except IndexError:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        parent = subprocess.Popen([sys.executable, "-I", __file__], text=True, env={}, **pipes)
    with tempfile.TemporaryDirectory() as folder:
        request = [[*map(os.fspath, arguments)], os.fspath(cwd), env, folder]
        print(json.dumps(request, default=os.fspath), file=parent.stdin, flush=True)
        code = int(parent.stdout.readline())
        _idle.append(parent)
        output = (Path(folder, name).read_text() for name in ("stdout", "stderr"))
        return subprocess.CompletedProcess(arguments, code, *output)


def _become(arguments, cwd, env, folder):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:] = arguments
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, name in enumerate(("stdout", "stderr"), 1):
        os.dup2(os.open(f"{folder}/{name}", os.O_WRONLY | os.O_CREAT), descriptor)


def _serve():
    for name in _IMPORTED:
        import_module(name)
    gc.freeze()
    for line in sys.stdin:
        if not (child := os.fork()):
            _become(*json.loads(line))
            import_module("flux.surfaces.cli.main").main()
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    _serve()
