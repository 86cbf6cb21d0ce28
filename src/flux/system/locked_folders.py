"""Opens a folder of the user's whose mode keeps even its owner out, as a command can leave it."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_LOOK = stat.S_IRUSR | stat.S_IXUSR


def unlock(parent: int, name: str) -> os.stat_result:
    """Let its owner read the file or folder, where that can be done. Gives its earlier status."""
    status = os.lstat(name, dir_fd=parent)
    needed = _LOOK if stat.S_ISDIR(status.st_mode) else stat.S_IRUSR
    if status.st_mode & needed != needed:
        with suppress(OSError, NotImplementedError, ValueError):
            mode = stat.S_IMODE(status.st_mode) | needed
            os.chmod(name, mode, dir_fd=parent, follow_symlinks=False)
    return status


@contextmanager
def opened(parent: int, name: str, *, unlocking: bool) -> Iterator[tuple[int, os.stat_result]]:
    """The folder's descriptor and its own status. A mode that was lifted is set again."""
    before = unlock(parent, name) if unlocking and os.geteuid() else None
    folder = os.open(name, FOLDER, dir_fd=parent)
    try:
        status = os.fstat(folder)
        if before and before.st_mode != status.st_mode and os.path.samestat(before, status):
            try:
                yield folder, before
            finally:
                os.fchmod(folder, stat.S_IMODE(before.st_mode))
        else:
            yield folder, status
    finally:
        os.close(folder)
