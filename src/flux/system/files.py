"""Low-level file access through an open folder, and the errors that it raises.

No symbolic link is followed and only regular files are opened, so an access cannot be redirected
and cannot block.
"""

import errno
import hashlib
import io
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

from flux.exceptions import Denied, LimitReached, RunError
from flux.system.base import Copy, SymlinkInPath, missing_message
from flux.system.metadata import mode_without_acl
from flux.values import MAX_VALUE_BYTES

CHUNK_BYTES = 1024 * 1024

_SAFELY = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_KINDS = {stat.S_IFDIR: "a folder", stat.S_IFIFO: "a pipe", stat.S_IFSOCK: "a socket"}


class Missing(RunError):
    def __init__(self, path: str) -> None:
        super().__init__(missing_message(path))


class NotAFile(RunError):
    def __init__(self, path: str, kind: str) -> None:
        super().__init__(f"'{path}' is {kind}, not a regular file")


class NotAFolder(RunError):
    def __init__(self, path: str, obstacle: str) -> None:
        super().__init__(f"'{path}' cannot be reached: '{obstacle}' is not a folder")


class ReadOnly(RunError):
    def __init__(self, path: str) -> None:
        super().__init__(f"'{path}' is read-only")


class TooLarge(LimitReached):
    def __init__(self, path: str, size: int) -> None:
        super().__init__(
            f"'{path}' is too large to read or edit: "
            f"it has {size:,} bytes, and the limit is {MAX_VALUE_BYTES >> 20} MiB"
        )


class Symlink(SymlinkInPath):
    def __init__(self, path: str) -> None:
        super().__init__(f"'{path}' is a symbolic link, not a regular file or a folder")


class HardLinked(Denied):
    def __init__(self, path: str) -> None:
        super().__init__(
            f"'{path}' has other hard links, so it was left alone: a change would reach them too, "
            "or split it from them; to make it a separate file, delete it and write it again"
        )


@contextmanager
def translate_os_errors(path: str) -> Iterator[None]:
    """Turn an `OSError` into a `RunError` that names the workspace path."""
    try:
        yield
    except OSError as error:
        if error.errno == errno.ENOENT:
            raise Missing(path) from None
        if error.errno == errno.ELOOP:
            raise Symlink(path) from None
        if error.errno == errno.EXDEV:
            raise RunError(f"'{path}' is on another file system") from None
        raise RunError(f"'{path}': {(error.strerror or 'cannot be used').lower()}") from error


class Entry(NamedTuple):
    """A file name in an open folder. Renaming the folders above it cannot redirect it."""

    folder: int
    """The folder's descriptor."""
    name: str
    path: str
    """For messages, and to find the absolute path."""
    root: str = ""
    """The folder that `path` starts from, if not the current one."""

    @property
    def absolute_path(self) -> str:
        return os.path.abspath(os.path.join(self.root, self.path))

    def status(self) -> os.stat_result | None:
        """What is there, if anything."""
        try:
            status = os.stat(self.name, dir_fd=self.folder, follow_symlinks=False)
        except FileNotFoundError:
            return None
        if stat.S_ISLNK(status.st_mode):
            raise Symlink(self.path)
        return status

    def file_status(self) -> os.stat_result | None:
        """The regular file that is there, if anything is."""
        status = self.status()
        if status is not None:
            self._require_regular(status)
        return status

    def writable(self, status: os.stat_result) -> bool:
        # The bits come first so that they bind root as well.
        return bool(status.st_mode & 0o222) and os.access(self.name, os.W_OK, dir_fd=self.folder)

    def open(self, flags: int = os.O_RDONLY) -> BinaryIO:
        # Look before as well as after: merely opening a pipe or a device has effects.
        self.file_status()
        descriptor = os.open(self.name, flags | _SAFELY, 0o666, dir_fd=self.folder)
        try:
            self._require_regular(os.fstat(descriptor))
        except BaseException:
            os.close(descriptor)
            raise
        return open(descriptor, "rb", io.DEFAULT_BUFFER_SIZE)  # Given a size, it asks for none.

    def _require_regular(self, status: os.stat_result) -> None:
        if not stat.S_ISREG(status.st_mode):
            raise NotAFile(self.path, _KINDS.get(stat.S_IFMT(status.st_mode), "a device"))


def read_if_small(folder: int, name: str) -> bytes | None:
    """A regular file of at most one chunk, opened as `Entry.open` does but faster. Else None."""
    try:
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
        if not stat.S_ISREG(status.st_mode) or status.st_size > CHUNK_BYTES:
            return None
        descriptor = os.open(name, os.O_RDONLY | _SAFELY, dir_fd=folder)
        try:
            data = os.pread(descriptor, status.st_size + 1, 0)  # A pipe refuses `pread`.
        finally:
            os.close(descriptor)
    except OSError:
        return None
    return data if len(data) == status.st_size else None


def size_of(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size


def read_whole(file: BinaryIO, path: str) -> bytes:
    if (size := size_of(file)) > MAX_VALUE_BYTES:
        raise TooLarge(path, size)
    return file.read()


def hash_rest(file: BinaryIO, followed_by: bytes = b"") -> str:
    """The hash of the file from its position on, without holding it in memory."""
    return hash_span(file, file.tell(), sys.maxsize, followed_by)


def hash_span(file: BinaryIO, start: int, end: int, followed_by: bytes = b"") -> str:
    hasher = hashlib.sha256()
    file.seek(start)
    while chunk := file.read(min(CHUNK_BYTES, max(end - file.tell(), 0))):
        hasher.update(chunk)
    hasher.update(followed_by)
    return hasher.hexdigest()


def copy_of(file: BinaryIO) -> Copy:
    status = os.fstat(file.fileno())
    content = file.read() if status.st_size <= MAX_VALUE_BYTES else None
    size = status.st_size if content is None else len(content)
    return Copy(size, mode_without_acl(file.fileno()), content)


def count_lines(file: BinaryIO) -> int:
    count, unfinished = 0, False
    while chunk := file.read(CHUNK_BYTES):
        count += chunk.count(b"\n")
        unfinished = not chunk.endswith(b"\n")
    return count + unfinished
