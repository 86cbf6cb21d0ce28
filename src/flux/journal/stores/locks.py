"""File locks that mark a run's owner. The kernel drops a lock when its holder dies."""

import fcntl
import os
import time
from contextlib import ExitStack
from pathlib import Path

_ATTEMPTS = 5


def acquire(path: Path) -> ExitStack | None:
    """The lock, which closing releases, or None while another holds it."""
    for _ in range(_ATTEMPTS):
        descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
        # A file with no name left was released between our open and our lock.
        if try_lock(descriptor, fcntl.LOCK_EX) and os.fstat(descriptor).st_nlink:
            lock = ExitStack()
            lock.callback(os.close, descriptor)
            lock.callback(path.unlink, missing_ok=True)
            return lock
        os.close(descriptor)
        time.sleep(0.01)  # `is_held` takes the lock for a moment.
    return None


def is_held(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return not try_lock(file.fileno(), fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
