"""Runs the `flux` command, or a program, in a fork of a process that has already imported Flux.

Importing is most of a short command's time. Each command still gets a process of its own, with
its own environment, folder and streams. Tests of start-up itself, of a terminal, or of what
/proc says of the process run `FLUX`, from cold.
"""

import atexit
import gc
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cache
from importlib import import_module

FLUX = [sys.executable, "-m", "flux"]

# Python reads these variables as it starts, so a command that has one starts from cold.
_READ_AT_START = ("PYTHON", "LC_", "LANG")
_COMMANDS = "flux.surfaces.cli"
_FOR_ANY = (
    "anyio._backends._asyncio",
    "genai_prices.data",
    "genai_prices.data_snapshot",
    "httpcore2",
    "jsonschema_rs",
    "re2",
    "yaml",
    "flux.host.flux",
    "flux.loop.segment",
    "flux.loop.turns",
    "flux.models.mock",
    "flux.models.provider",
    "flux.net.network",
    "flux.journal.stores.sqlite",
    "flux.system.local",
    "flux.system.processes",
    "flux.system.snapshots",
    *(f"{_COMMANDS}.{name}" for name in ("main", "run", "flows", "history", "replay_fork")),
)
_FOR_SERVERS = (
    *_FOR_ANY,
    "a2a.server.routes",
    "flux.surfaces.server.app",
    "flux.surfaces.system_server.app",
)
_FOR_CLUSTERS = (
    *_FOR_ANY,
    "flux.journal.stores.postgres.connection",
    "flux.surfaces.worker.driver",
    "flux.surfaces.worker.worker",
)
_PROGRAM = "<program>"  # In place of a command's name. A file and its arguments follow.
_SERVERS = {"app", "exchange", "serve", "system"}


def start(arguments, cwd, env, *, stdin=subprocess.DEVNULL, stdout=None, stderr=None):
    """As `subprocess.Popen` with text, for the `arguments` that follow `flux`."""
    arguments = [*map(os.fspath, arguments)]
    if any(name.startswith(_READ_AT_START) for name in env):
        streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
        cold = [sys.executable, *arguments[1:]] if _PROGRAM in arguments else [*FLUX, *arguments]
        return subprocess.Popen(cold, cwd=cwd, env=env, text=True, **streams)
    return _Process(arguments, cwd, env, (stdin, stdout, stderr))


def run(arguments, cwd, env, input=None):
    """As `subprocess.run` with text and captured output. Threads may call it at once."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        stdin = subprocess.DEVNULL if input is None else subprocess.PIPE
        with start(arguments, cwd, env, stdin=stdin, stdout=stdout, stderr=stderr) as process:
            try:
                process.communicate(input)
            finally:
                process.kill()
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(
            arguments, process.returncode, stdout.read(), stderr.read()
        )


def python(file, arguments, cwd, env, *, cold=False):
    """As `run`, for `python FILE ARGUMENTS`. A test of what it imports needs it `cold`."""
    if cold:
        env = env | {"PYTHONUTF8": "1"}  # Any variable that Python reads as it starts would do.
    return run([_PROGRAM, file, *arguments], cwd, env)


def _modules_for(arguments):
    if _SERVERS.intersection(arguments[:1]):
        return _FOR_SERVERS
    return _FOR_CLUSTERS if "--temporal" in arguments else _FOR_ANY


class _Process:
    """A forked command, with the part of `subprocess.Popen` that tests use."""

    def __init__(self, arguments, cwd, env, streams):
        self.args, self.returncode = arguments, None
        parent = _parent(_modules_for(arguments))
        self._line, far = socket.socketpair()
        with far, ExitStack() as theirs:
            ends = [_ends(*each, theirs) for each in enumerate(streams)]
            (self.stdin, self.stdout, self.stderr), descriptors = zip(*ends, strict=True)
            socket.send_fds(parent, [b"."], [far.fileno(), *descriptors])
        request = json.dumps([self.args, cwd, env], default=os.fspath)
        self._line.sendall(f"{request}\n".encode())
        self.pid = self._receive()

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if self.returncode is None:
            ending = select.poll()
            ending.register(self._line, select.POLLIN)
            if not ending.poll(None if timeout is None else timeout * 1000):
                raise subprocess.TimeoutExpired(self.args, timeout)
            self.returncode = self._receive()
            self._line.close()
        return self.returncode

    def communicate(self, input=None, timeout=None):
        threads = ThreadPoolExecutor()
        reads = [pipe and threads.submit(_drain, pipe) for pipe in (self.stdout, self.stderr)]
        threads.shutdown(wait=False)
        if self.stdin:
            with suppress(BrokenPipeError), self.stdin:
                self.stdin.write(input or "")
        self.wait(timeout)
        return tuple(read and read.result(timeout) for read in reads)

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for pipe in filter(None, (self.stdin, self.stdout, self.stderr)):
            pipe.close()
        self.wait()

    def _receive(self):
        number = self._line.recv(4, socket.MSG_WAITALL)
        assert number, "the process that forks has ended"
        return int.from_bytes(number, signed=True)


def _drain(pipe):
    if pipe.closed:
        return ""
    with pipe:
        return pipe.read()


def _ends(number, stream, theirs):
    """Our file for a standard stream, if it is a pipe, and the process's descriptor."""
    if stream == subprocess.PIPE:
        reading, writing = os.pipe()
        near, far = (reading, writing) if number else (writing, reading)
        theirs.callback(os.close, far)
        return os.fdopen(near, "r" if number else "w"), far
    if stream == subprocess.DEVNULL:
        theirs.callback(os.close, far := os.open(os.devnull, os.O_RDWR))
        return None, far
    return None, number if stream is None else stream.fileno()


@cache
def _parent(modules):
    """A socket to a process that has imported `modules`, and that ends when the socket closes."""
    near, far = socket.socketpair()
    with far:
        command = [sys.executable, "-I", __file__, *modules]
        env = {"OTEL_INSTRUMENTATION_A2A_SDK_ENABLED": "false"}  # As the command sets it.
        os.posix_spawn(
            command[0], command, env, file_actions=[(os.POSIX_SPAWN_DUP2, far.fileno(), 0)]
        )
    return near


def _become(arguments, cwd, env, descriptors):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    sys.argv[1:] = arguments
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        os.dup2(descriptors[number], number)
        os.close(descriptors[number])
        buffering, errors = 1 if name == "stderr" else -1, getattr(sys, name).errors
        stream = os.fdopen(number, "w" if number else "r", buffering, errors=errors, closefd=False)
        setattr(sys, name, stream)
    codes = []
    atexit.register(_exit_early, codes)  # The first to be registered is the last to run.
    try:
        if _PROGRAM in arguments:
            sys.argv[:] = arguments[1:]
            sys.path.insert(0, os.path.dirname(sys.argv[0]))
            runpy.run_path(sys.argv[0], run_name="__main__")
            sys.exit()
        import_module(f"{_COMMANDS}.main").main()
    except SystemExit as ending:
        codes.append(ending.code or 0)
        raise


def _exit_early(codes):
    """Skips the freeing of every module, which would copy the pages shared with the parent."""
    if codes and isinstance(codes[0], int):
        with suppress(OSError, ValueError):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(codes[0])


def _start_and_report(line, descriptors):
    """Sends the command's pid and then its exit code. Only the command's process leaves this."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with line.makefile() as lines:
        request = json.loads(lines.readline())
    if not (child := os.fork()):
        line.close()
        _become(*request, descriptors)
    try:
        for descriptor in descriptors:
            os.close(descriptor)
        line.sendall(child.to_bytes(4))
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        line.sendall(code.to_bytes(4, signed=True))
    finally:
        os._exit(0)


def _serve(modules):
    gc.disable()
    for name in modules:
        import_module(name)
    # The commands note when they were launched, so only what they import is kept.
    for name in [name for name in sys.modules if name.startswith(_COMMANDS)]:
        del sys.modules[name]
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=os.dup(0))
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        if not os.fork():
            requests.close()
            _start_and_report(socket.socket(fileno=descriptors[0]), descriptors[1:])
        for descriptor in descriptors:
            os.close(descriptor)


if __name__ == "__main__":
    _serve(sys.argv[1:])
