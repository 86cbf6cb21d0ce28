"""Finding lines in files, a block of whole lines at a time, so that memory stays bounded.

A block is never split into lines. The search runs over its bytes, and after a match it jumps to
the next line, which is ten times as fast.
"""

import posixpath
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby, islice
from typing import BinaryIO

from flux.exceptions import RunError
from flux.system.base import Match
from flux.system.files import Entry, chunks
from flux.system.regexes import Finder, line_finder
from flux.system.workspace import Workspace
from flux.values import MAX_VALUE_BYTES


def grep(
    workspace: Workspace, paths: Sequence[str], pattern: str, *, literal: bool, limit: int | None
) -> list[Match]:
    find = line_finder(pattern, literal=literal)
    for path in paths:
        workspace.check(path)
    matches: list[Match] = []
    for parent, siblings in groupby(paths, posixpath.dirname):
        # Whatever has vanished, become a link or cannot be read has no lines to offer.
        with suppress(RunError), workspace.folder(parent or ".") as folder:
            for path in siblings:
                room = None if limit is None else limit - len(matches)
                if room is not None and room <= 0:
                    return matches
                entry = Entry(folder, posixpath.basename(path), path)
                with suppress(RunError, OSError), entry.open() as file:
                    matches += _search_file(file, path, find, room)
    return matches


def _search_file(file: BinaryIO, path: str, find: Finder, limit: int | None) -> list[Match]:
    """Its first matches, or none if it is not text: it has a NUL, or a line too long to hold."""
    matches: list[Match] = []
    first_line, block = 1, b""
    for chunk in chunks(file):
        first_line += block.count(b"\n")
        rest_of_line = file.readline(MAX_VALUE_BYTES)
        block = chunk + rest_of_line
        if b"\0" in block or len(rest_of_line) == MAX_VALUE_BYTES:
            return []
        if first_line == 1:
            block = block.removeprefix(BOM_UTF8)
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n")
        room = None if limit is None else limit - len(matches)
        matches += islice(_search_block(block, path, first_line, find), room)
    return matches


def _search_block(block: bytes, path: str, line: int, find: Finder) -> Iterator[Match]:
    position = 0
    while position < len(block) and (found := find(block, position)) is not None:
        start = block.rfind(b"\n", 0, found) + 1
        if start == len(block):  # An empty match after the last line end is on no line.
            return
        end = block.find(b"\n", found)
        end = len(block) if end < 0 else end
        line += block.count(b"\n", position, start)
        yield Match(path, line, block[start:end].decode(errors="replace"))
        position, line = end + 1, line + 1
