"""The lock that makes a check and the change that it allows one step, across Flux's processes.

It is an `flock` on the file's folder, which needs no lock file, outlasts a rename of the file and
ends with its process.
"""

import asyncio
import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from flux.exceptions import RunError
from flux.system.files import Entry

MAX_WAIT_SECONDS = 5.0
_BLOCKING_SECONDS = 0.1
"""Long enough for another process's change. Yielding sooner would let a task in this process
change the file after its check, and so make the waiting change stale."""
_POLL_SECONDS = 0.001
_RETRY_SECONDS = 0.01


class Busy(RunError):
    def __init__(self, path: str) -> None:
        super().__init__(
            f"'{path}' was left alone: another process has kept its folder locked "
            f"for {MAX_WAIT_SECONDS:g} seconds"
        )


async def retry_while_busy(attempt: Callable[[float], None]) -> None:
    """Call `attempt` with how long it may block for a lock. Other tasks run between the calls."""
    deadline, wait = time.monotonic() + MAX_WAIT_SECONDS, _BLOCKING_SECONDS
    while True:
        try:
            return attempt(wait)
        except Busy:
            if time.monotonic() > deadline:
                raise
        wait = 0
        await asyncio.sleep(_RETRY_SECONDS)


@contextmanager
def locked(*entries: Entry, wait: float = MAX_WAIT_SECONDS) -> Iterator[None]:
    """Hold the folders of these files. They are taken in one order, so that two never deadlock."""
    folders = {_identity(entry.folder): entry for entry in entries}
    with ExitStack() as held:
        for _, entry in sorted(folders.items()):
            _acquire(entry, wait)
            held.callback(_release, entry)
        yield


def _identity(folder: int) -> tuple[int, int]:
    status = os.fstat(folder)
    return status.st_dev, status.st_ino


def _acquire(entry: Entry, wait: float) -> None:
    deadline = time.monotonic() + wait
    while True:
        try:
            fcntl.flock(entry.folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise Busy(entry.path) from None
            time.sleep(_POLL_SECONDS)
        except OSError:  # The file system has no locks. The check just before the rename remains.
            return
        else:
            return


def _release(entry: Entry) -> None:
    with suppress(OSError):
        fcntl.flock(entry.folder, fcntl.LOCK_UN)
