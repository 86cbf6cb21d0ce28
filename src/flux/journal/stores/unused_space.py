"""Zeroes the unused middle of each b-tree page in a SQLite file.

`secure_delete` zeroes a row where it is, but a row that has moved to another page can leave a copy
between its old page's cell pointers and cells. No statement but `VACUUM` clears that space, and
SQLite never reads it. The layout is that of https://sqlite.org/fileformat2.html.
"""

import os
import struct
from collections.abc import Iterator
from pathlib import Path

_LOCK_OFFSET = 2**30
"""The page at this offset is never used."""
_ENTRY_BYTES = 5
_B_TREE_ENTRIES = (1, 5)
"""The types, in a pointer map, of a b-tree's root and of its other pages."""
_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}
"""For each type of b-tree page."""
_HEADER = struct.Struct(">BxxHH")
"""A page's type, its number of cells, and the offset of the first."""

_descriptors: dict[tuple[int, int], int] = {}
"""By device and inode. Closing one would drop the locks that this process's connections hold."""


def zero(file: Path, page_bytes: int, pages: int) -> None:
    """The file has pointer maps and nothing newer in its log, and the caller has its write lock."""
    descriptor = _descriptor(file)
    for start in _b_tree_offsets(descriptor, page_bytes, pages):
        page = os.pread(descriptor, page_bytes, start)
        kind, cells, end = _HEADER.unpack_from(page)
        if kind not in _HEADER_BYTES:
            continue
        begin = _HEADER_BYTES[kind] + 2 * cells
        if begin < end <= page_bytes and page[begin:end] != (zeros := bytes(end - begin)):
            os.pwrite(descriptor, zeros, start + begin)
    os.fsync(descriptor)


def _b_tree_offsets(descriptor: int, page_bytes: int, pages: int) -> Iterator[int]:
    """Where each b-tree page begins, but for the first, which holds only the schema."""
    per_map = page_bytes // _ENTRY_BYTES
    for first in range(1, pages, per_map + 1):
        at = first + 1 if first * page_bytes == _LOCK_OFFSET else first
        types = os.pread(descriptor, page_bytes, at * page_bytes)[::_ENTRY_BYTES]
        mapped = range(at + 1, min(first + per_map + 1, pages))
        for index, kind in zip(mapped, types, strict=False):
            if kind in _B_TREE_ENTRIES:
                yield index * page_bytes


def _descriptor(file: Path) -> int:
    status = file.stat()
    identity = (status.st_dev, status.st_ino)
    if identity not in _descriptors:
        _descriptors[identity] = os.open(file, os.O_RDWR)
    return _descriptors[identity]
