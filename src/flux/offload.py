"""Runs a pure function in a helper process, which is killed if the caller is cancelled.

A thread would not do: it competes with the event loop for the GIL, and nothing can stop it. Here a
thread only moves the pickled call and its result, and releases the GIL at each frame. A helper gets
none of Flux's secrets from the environment, imports only what is installed, and ends with Flux.
"""

import asyncio
import atexit
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any, TypeVar, cast

from flux.exceptions import FluxError, Suspended

T = TypeVar("T")

MAX_HELPERS = 16
"""How many calls run at once. More wait."""

_MOST_IDLE = 2
_INHERITED = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PYTHONHOME", "PYTHONDONTWRITEBYTECODE")
_MAIN = "import sys; sys.path += sys.argv[2:]; import flux.offload as o; o.serve(int(sys.argv[1]))"

_Helper = subprocess.Popen[bytes]


async def offload(function: Callable[..., T], *arguments: object) -> T:
    """What a module's function returns for these arguments. A `FluxError` of its is raised here."""
    if _pool.is_off or not _has_interpreter():
        return function(*arguments)
    job = _Job(function, arguments)
    try:
        result, error = await asyncio.wrap_future(_pool.threads.submit(job.run))
    except asyncio.CancelledError:
        job.cancel()
        raise
    if error:
        raise error
    return cast(T, result)


def use_no_helpers() -> None:
    """For a process that has one job, and limits on its time and memory that must cover it all."""
    _pool.is_off = True


def _has_interpreter() -> bool:
    """Not in a frozen or embedded program, where `sys.executable` would start that program."""
    name = os.path.basename(sys.executable or "").lower()
    return name.startswith(("python", "pypy")) and not getattr(sys, "frozen", False)


def _package_folders() -> list[str]:
    """Where packages are installed. The rest of `sys.path` may be the workspace."""
    import msgspec

    own = [os.path.dirname(__file__), *msgspec.__path__]
    installed = [each for each in sys.path if each.endswith(("site-packages", "dist-packages"))]
    folders = map(os.path.abspath, [*map(os.path.dirname, own), *installed])
    return list(dict.fromkeys(folders))


class _Pool:
    """The helpers that are idle, and the threads that talk to the busy ones."""

    def __init__(self) -> None:
        self.is_off = False
        self.reset()

    def reset(self) -> None:
        self.threads = ThreadPoolExecutor(MAX_HELPERS, "flux-offload")
        self._idle: list[_Helper] = []

    def take(self) -> _Helper:
        with suppress(IndexError):
            while (helper := self._idle.pop()).poll() is not None:
                _end(helper)
            return helper
        return subprocess.Popen(
            [sys.executable, "-P", "-S", "-c", _MAIN, str(os.getpid()), *_package_folders()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={name: os.environ[name] for name in _INHERITED if name in os.environ},
            start_new_session=True,  # Ctrl-C is for Flux, which then cancels the call.
        )

    def give_back(self, helper: _Helper) -> None:
        if len(self._idle) < _MOST_IDLE:
            self._idle.append(helper)
        else:
            _end(helper)

    def close(self) -> None:
        while self._idle:
            _end(self._idle.pop())


class _Job:
    """One call. `run` is for a thread of the pool, and `cancel` for the event loop."""

    def __init__(self, function: Callable[..., object], arguments: tuple[object, ...]) -> None:
        self._call = function, arguments
        self._lock = threading.Lock()
        self._helper: _Helper | None = None
        self._cancelled = False

    def run(self) -> tuple[Any, FluxError | None]:
        helper, reusable = None, False
        try:
            helper = _pool.take()
            if not self._hold(helper):
                return None, None
            assert helper.stdin and helper.stdout
            _send(self._call, helper.stdin)
            reply: tuple[Any, FluxError | None] = pickle.load(_Frames(helper.stdout))
            reusable = self._hold(None)
            return reply
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            # Not an error that a flow can catch: another try may end differently.
            cause = "ended early, perhaps out of memory" if helper else f"did not start: {error}"
            return None, Suspended(f"the process for a long computation {cause}{Suspended.ADVICE}")
        finally:
            if helper:
                (_pool.give_back if reusable else _end)(helper)

    def cancel(self) -> None:
        with self._lock:
            self._cancelled = True
            if self._helper:
                self._helper.kill()

    def _hold(self, helper: _Helper | None) -> bool:
        """Sets the process that `cancel` kills. False if it has been called already."""
        with self._lock:
            self._helper = helper
            return not self._cancelled


class _Frames:
    """A pipe without `peek`, so that pickle reads it a frame at a time."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self.read, self.readline = pipe.read, pipe.readline


def _send(value: object, pipe: IO[bytes]) -> None:
    pickle.dump(value, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def _end(helper: _Helper) -> None:
    helper.kill()
    with suppress(OSError), helper:  # Closes its pipes, and waits for it.
        pass


def serve(parent: int) -> None:
    """The helper's main loop. It ends when its input does."""
    threading.Thread(target=_exit_after, args=(parent,), daemon=True).start()
    while True:
        _send(_outcome(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)


def _outcome(function: Callable[..., T], arguments: Any) -> tuple[T | None, Exception | None]:
    try:
        return function(*arguments), None
    except MemoryError:
        raise
    except Exception as error:
        return None, error


def _exit_after(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


_pool = _Pool()
atexit.register(_pool.close)
os.register_at_fork(after_in_child=_pool.reset)
