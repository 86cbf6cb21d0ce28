"""A running process tree, with the start and end of its output.

The tree's root is a supervisor (bubblewrap or supervisor.py), whose exit kills the rest. A thread
serves the pipes, so a process keeps running while the event loop is busy.
"""

import asyncio
import os
import re
import selectors
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import cast

from msgspec import Struct

from flux.system.commands import Exit, Output

KEPT_BYTES = 256 * 1024
_CHUNK_BYTES = 64 * 1024
_LINGER_SECONDS = 0.25
_NAMESPACE_SECONDS = 5
_GRACE_SECONDS = 2
_PAUSE_SECONDS = 0.1


class Descriptor(str):
    """An argument that is the number of an open file, which the supervisor inherits."""


def descriptors_in(argv: list[str]) -> list[int]:
    return [int(word) for word in argv if isinstance(word, Descriptor)]


class Launch(Struct, frozen=True):
    """How to start a supervisor.

    The supervisor keeps a control socket open until it ends, and writes "exit-code" there if the
    program did start.
    """

    argv: Callable[..., list[str]]
    """Builds the command from the descriptors of the control socket and of each of `inputs`."""
    inputs: tuple[bytes, ...]
    reads_control: bool
    """Whether it takes stop requests over the control socket. If not, it is sent signals."""


class _OutputBuffer:
    """A thread-safe buffer that keeps only the start and the end of a stream."""

    def __init__(self) -> None:
        self._head, self._tail, self._size = bytearray(), bytearray(), 0
        self._lock = threading.Lock()

    def add(self, chunk: bytes) -> None:
        with self._lock:
            room = KEPT_BYTES - len(self._head)
            self._head += chunk[:room]
            self._tail += chunk[room:]
            del self._tail[:-KEPT_BYTES]
            self._size += len(chunk)

    def output(self) -> Output:
        with self._lock:
            head, tail = bytes(self._head), bytes(self._tail)
            omitted = self._size - len(head) - len(tail)
        return Output(head, omitted, tail) if omitted else Output(head + tail)


class ProcessTree:
    """A supervisor and its descendants. It owns `held`, and closes it when they have ended."""

    def __init__(
        self, launch: Launch, cwd: str, stdin: bytes, timeout: float | None, held: ExitStack
    ) -> None:
        self._stdout, self._stderr, self._report = _OutputBuffer(), _OutputBuffer(), _OutputBuffer()
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._reads_control, self._timed_out = launch.reads_control, False
        self._pauses, self._paused_at = 0, 0.0
        self._reaping = threading.Lock()
        self._code: Future[int] = Future()
        self._code.set_running_or_notify_cancel()
        self._pipes = held.enter_context(selectors.DefaultSelector())
        self._control, control = socket.socketpair()
        held.enter_context(self._control)
        self._pipes.register(self._control.fileno(), selectors.EVENT_READ, self._report)
        with control, ExitStack() as theirs:
            inputs = [self._pipe(data, held, theirs) for data in launch.inputs]
            argv = launch.argv(control.fileno(), *inputs)
            self._process = subprocess.Popen(
                argv,
                cwd=cwd,
                env={},
                stdin=self._pipe(stdin, held, theirs) if stdin else subprocess.DEVNULL,
                stdout=self._pipe(self._stdout, held, theirs),
                stderr=self._pipe(self._stderr, held, theirs),
                pass_fds=(control.fileno(), *inputs, *descriptors_in(argv)),
                start_new_session=True,  # Also takes the terminal out of its reach.
            )
        self.pid = self._process.pid
        if not launch.reads_control:
            held.enter_context(watchdog(self.pid))
        threading.Thread(target=self._serve, args=(held.pop_all(),), daemon=True).start()

    @property
    def running(self) -> bool:
        return not self._code.done()

    def exit(self) -> Exit:
        code = None if self.running else self._code.result()
        return Exit(code, self._stdout.output(), self._stderr.output(), self._timed_out)

    def never_started(self) -> bool:
        return self._process.returncode == 1 and b"exit-code" not in self._report.output().head

    @contextmanager
    def timeout_paused(self) -> Iterator[None]:
        if not self._pauses:
            self._paused_at = time.monotonic()
        self._pauses += 1
        try:
            yield
        finally:
            if self._pauses == 1 and self._deadline:
                self._deadline += time.monotonic() - self._paused_at
            self._pauses -= 1

    async def wait(self) -> Exit:
        await asyncio.wrap_future(self._code)
        return self.exit()

    async def stop(self) -> None:
        """Send SIGTERM, then kill the tree after a grace period or when this call is cancelled."""
        self._terminate()
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.wait(), _GRACE_SECONDS)
        finally:
            self.kill()
        await self.wait()

    def kill(self) -> None:
        with self._reaping, suppress(OSError):
            if self._process.returncode is not None:
                return
            if self._reads_control:
                self._control.shutdown(socket.SHUT_WR)
            else:
                os.killpg(self._process.pid, signal.SIGKILL)

    def _terminate(self) -> None:
        with self._reaping, suppress(OSError):
            if self._process.returncode is not None:
                return
            if self._reads_control:
                self._control.send(b"T")
            else:
                _terminate_followers(self._process.pid)

    def _pipe(self, content: bytes | _OutputBuffer, ours: ExitStack, theirs: ExitStack) -> int:
        """The child's end of a new pipe, which is fed these bytes or read into this buffer."""
        reader, writer = os.pipe()
        if isinstance(content, _OutputBuffer):
            far, near = writer, ours.enter_context(FileIO(reader, "r"))
            self._pipes.register(near, selectors.EVENT_READ, content)
        else:
            os.set_blocking(writer, False)
            far, near = reader, ours.enter_context(FileIO(writer, "w"))
            self._pipes.register(near, selectors.EVENT_WRITE, memoryview(content))
        theirs.callback(os.close, far)
        return far

    def _serve(self, held: ExitStack) -> None:
        try:
            with held:
                code = self._wait_for_exit()
        except Exception as error:
            self._code.set_exception(error)
        else:
            self._code.set_result(code if code >= 0 else 128 - code)

    def _due(self) -> float | None:
        """When to look next whether the time is up."""
        if self._timed_out or self._deadline is None:
            return None
        return time.monotonic() + _PAUSE_SECONDS if self._pauses else self._deadline

    def _wait_for_exit(self) -> int:
        while self._control.fileno() in self._pipes.get_map():
            if not self._transfer(self._due()) and (self._due() or 0) <= time.monotonic():
                self._timed_out = True
                self.kill()
        with self._reaping:
            code = self._process.wait()
        _await_namespace(self._report.output().head)
        # A process that could not be killed may hold a pipe for ever.
        linger = time.monotonic() + _LINGER_SECONDS
        while self._pipes.get_map() and self._transfer(linger):
            pass
        return code

    def _transfer(self, deadline: float | None) -> bool:
        """Move what can be moved, and say whether there is time left."""
        for key, _ in self._pipes.select(deadline and max(0, deadline - time.monotonic())):
            if not isinstance(key.data, _OutputBuffer):
                self._feed(key)
            elif chunk := os.read(key.fd, _CHUNK_BYTES):
                key.data.add(chunk)
            else:
                self._pipes.unregister(key.fd)
        return deadline is None or time.monotonic() < deadline

    def _feed(self, key: selectors.SelectorKey) -> None:
        try:
            rest = key.data[os.write(key.fd, key.data[:_CHUNK_BYTES]) :]
        except BrokenPipeError:
            rest = b""
        self._pipes.unregister(key.fd)
        if rest:
            self._pipes.register(key.fileobj, key.events, rest)
        else:
            cast(FileIO, key.fileobj).close()


@contextmanager
def watchdog(group: int) -> Iterator[None]:
    """Kill this process group if Flux dies meanwhile.

    Bubblewrap's own tie to its parent has gaps while it starts, in which its child waits for ever.
    """
    argv = ["/bin/sh", "-c", f"read _; kill -s KILL -- -{group}"]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        argv,
        cwd="/",
        env={},
        stdin=subprocess.PIPE,
        stdout=quiet,
        stderr=quiet,
        start_new_session=True,
    ) as shell:
        try:
            yield
        finally:
            shell.kill()


def _terminate_followers(leader: int) -> None:
    """Signal bubblewrap's session but not bubblewrap, whose end would kill the rest at once."""
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            if pid != leader and os.getsid(pid) == leader:
                os.kill(pid, signal.SIGTERM)


def _await_namespace(report: bytes) -> None:
    """Wait for the sandbox's init process, which ends last, a moment after bubblewrap itself."""
    if child := re.search(rb'"child-pid": (\d+)', report):
        # Polled, since conda's builds of Python have no `os.pidfd_open`.
        status = Path(f"/proc/{int(child[1])}/status")
        deadline = time.monotonic() + _NAMESPACE_SECONDS
        with suppress(OSError):
            while b"\nState:\tZ" not in status.read_bytes() and time.monotonic() < deadline:
                time.sleep(0.0005)
