"""The pack: one private, append-only file with copies of the workspace's files, and their index.

Each scan adds the files that changed, and then a frame of index entries that points to the frame
before it. So the position of a frame is enough to rebuild the index as it was then. Nothing is
synced: a checksum tells what a power cut has spoilt.
"""

import fcntl
import os
import re
import tempfile
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Self, TypeAlias

from msgspec import Struct, msgpack

FOLDER = "snapshots"
"""Where packs are kept, in the Flux home."""
KEPT_DAYS = 7
"""How long the pack of a process that crashed is kept."""

_NAME = re.compile("[0-9a-f]{16}")


class Blob(Struct, frozen=True, array_like=True, gc=False):
    """Some bytes in the pack."""

    offset: int
    size: int
    checksum: int


class Node(Struct, frozen=True, array_like=True, gc=False):
    """What was at a path."""

    mode: int
    """With the bits that give its type."""
    blob: Blob | None = None
    """A file's bytes or a link's target, if they were kept."""
    version: int = 0
    """Tells apart the states of a file that was not kept, or of a folder that is left out."""
    left_out: bool = False
    """Whether it is a folder whose contents are not recorded."""


Entries: TypeAlias = dict[str, Node | None]
"""Index entries by path. None means that nothing is there."""


class _Frame(Struct, array_like=True):
    previous: Blob | None
    entries: dict[bytes, Node | None]


class Pack:
    def __init__(self, name: str, file: BinaryIO, path: Path | None) -> None:
        self.name, self._file, self._path = name, file, path
        self.size = file.seek(0, os.SEEK_END)
        self._last: Blob | None = None

    @classmethod
    def create(cls, folder: Path | None) -> Self:
        """A new pack in that folder. Without one that can be written, it ends with the process."""
        name = os.urandom(8).hex()
        if folder:
            with suppress(OSError):
                folder.parent.mkdir(0o700, parents=True, exist_ok=True)
                folder.mkdir(0o700, exist_ok=True)
                (folder / ".gitignore").write_text("*\n")
                _sweep(folder)
                return cls(name, _locked(folder / name, os.O_CREAT | os.O_EXCL), folder / name)
        return cls(name, tempfile.TemporaryFile(buffering=0), None)

    @classmethod
    def reopen(cls, folder: Path | None, name: str) -> Self:
        """The pack that a crash left. Raises `OSError` if it is gone, or is another process's."""
        if folder is None or not _NAME.fullmatch(name):
            raise FileNotFoundError(name)
        return cls(name, _locked(folder / name), folder / name)

    def add(self, data: bytes) -> Blob:
        if os.pwrite(self._file.fileno(), data, self.size) != len(data):
            raise OSError("the disk is full")
        self.size += len(data)
        return Blob(self.size - len(data), len(data), zlib.crc32(data))

    def read(self, blob: Blob | None) -> bytes | None:
        if blob is None or blob.offset + blob.size > self.size:
            return None
        data = os.pread(self._file.fileno(), blob.size, blob.offset)
        return data if zlib.crc32(data) == blob.checksum else None

    def add_frame(self, entries: Entries) -> Blob:
        """Add the entries that have changed since the last frame, and give the latest frame."""
        if entries or self._last is None:
            encoded = {os.fsencode(path): node for path, node in entries.items()}
            self._last = self.add(msgpack.encode(_Frame(self._last, encoded)))
        return self._last

    def index_at(self, frame: Blob | None) -> dict[str, Node]:
        entries: dict[bytes, Node | None] = {}
        while frame:
            if (data := self.read(frame)) is None:
                raise OSError("its copy is damaged")
            decoded = msgpack.decode(data, type=_Frame)
            entries, frame = decoded.entries | entries, decoded.previous
        return {os.fsdecode(path): node for path, node in entries.items() if node}

    def close(self, *, keep: bool = False) -> None:
        if self._path and not keep:
            self._path.unlink(missing_ok=True)
        self._file.close()


def _locked(path: Path, flags: int = 0) -> BinaryIO:
    descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW | flags, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return open(descriptor, "r+b", buffering=0)


def _sweep(folder: Path) -> None:
    for path in folder.iterdir():
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > KEPT_DAYS * 24 * 3600:
                with _locked(path):
                    path.unlink()
