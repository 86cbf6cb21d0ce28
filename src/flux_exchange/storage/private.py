"""Files that only their owner can read. One that is not so is refused, and never repaired."""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from shlex import quote

from flux.exceptions import ConfigurationError
from flux.system.atomic_write import replacing
from flux.system.files import Entry


def check_private(file: Path) -> None:
    """The file need not be there yet."""
    folder = file.absolute().parent
    if link := next(filter(Path.is_symlink, [file, folder]), None):
        raise ConfigurationError(f"{link} is a symbolic link; name the real path")
    for parent in file.resolve().parents:
        if (parent / ".git").exists():
            raise ConfigurationError(f"{file} is in the git tree {parent}; keep it elsewhere")
    if folder.exists() and folder.stat().st_mode & (stat.S_IWOTH | stat.S_ISVTX) == stat.S_IWOTH:
        remedy = f"run chmod o-w {quote(str(folder))}"
        raise ConfigurationError(f"anyone may write in {folder}; {remedy}")
    if file.exists() and not file.is_file():
        raise ConfigurationError(f"{file} is not a file")
    if file.exists() and file.stat().st_mode & 0o077:
        raise ConfigurationError(f"{file} is open to others; run chmod 600 {quote(str(file))}")


@contextmanager
def locked(file: Path) -> Iterator[Entry]:
    """Others who would make or change a private file in its folder wait."""
    check_private(file)
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    folder = os.open(file.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield Entry(folder, file.name, str(file))
    finally:
        os.close(folder)


def write_private(entry: Entry, content: bytes) -> None:
    """It keeps its owner, so that a server can still read what root has written."""
    with replacing(entry, content, entry.status(), 0o600):
        pass
