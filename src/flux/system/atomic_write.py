"""Atomic file changes: on disk when they return, and with no effect when they fail."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from flux.system.drafts import draft_beside
from flux.system.files import Entry
from flux.system.metadata import copy_metadata


@contextmanager
def replacing(
    entry: Entry, content: bytes, previous: os.stat_result | None, mode: int | None = None
) -> Iterator[None]:
    """Get `content` ready beside the file, and put it in place unless the body raises."""
    # Until it has the old file's mode, the copy of what may be a private file stays private.
    initial = 0o600 if previous or mode is not None else 0o666
    with draft_beside(entry) as draft:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        descriptor = os.open(draft.name, flags, initial, dir_fd=draft.folder)
        try:
            _write_all(descriptor, content)
            if previous:
                with entry.open() as old:
                    copy_metadata(old.fileno(), descriptor)
            if mode is not None:
                os.fchmod(descriptor, stat.S_IMODE(mode))
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
        yield
        os.rename(draft.name, entry.name, src_dir_fd=draft.folder, dst_dir_fd=entry.folder)
    os.fsync(entry.folder)


def append(descriptor: int, content: bytes) -> None:
    length = os.fstat(descriptor).st_size
    try:
        _write_all(descriptor, content)
        os.fsync(descriptor)
    except BaseException:
        with suppress(OSError):
            os.ftruncate(descriptor, length)
            os.fsync(descriptor)
        raise


def truncate(descriptor: int, length: int) -> None:
    os.ftruncate(descriptor, length)
    os.fsync(descriptor)


def delete(entry: Entry) -> None:
    os.unlink(entry.name, dir_fd=entry.folder)
    os.fsync(entry.folder)


def move(source: Entry, target: Entry) -> None:
    os.rename(source.name, target.name, src_dir_fd=source.folder, dst_dir_fd=target.folder)
    os.fsync(target.folder)
    os.fsync(source.folder)


def _write_all(descriptor: int, content: bytes) -> None:
    remaining = memoryview(content)
    while remaining:
        remaining = remaining[os.write(descriptor, remaining) :]
