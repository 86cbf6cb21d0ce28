"""`grep`: searches files a block of whole lines at a time, so that memory stays bounded.

A block is never split into lines. The search runs over its bytes, and after a match it jumps to
the next line, which is ten times as fast.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from io import TextIOWrapper
from itertools import islice
from typing import BinaryIO

from flux.exceptions import RunError
from flux.regexes import bad_pattern, re2_options
from flux.system.base import Match, Matches, SymlinkInPath
from flux.system.encodings import encoding_of
from flux.system.files import CHUNK_BYTES
from flux.system.prefilter import Candidate, Finder, candidates
from flux.system.workspace import Workspace
from flux.values import MAX_VALUE_BYTES

_BINARY = "with a match in binary data"
_LONG_LINE = f"from a line of over {MAX_VALUE_BYTES >> 20} MiB on"
_LINK = "behind a symbolic link, which is searched when it is the `path`"
_UNREADABLE = "that could not be read"

_NULS = re.compile(rb"\0+")
_NOT_TEXT = re.compile("[\x01-\x06\x0e-\x1a\x1c-\x1f\ufffd]")

_ESCAPE = re.compile(r"\\Q.*?(?:\\E|\Z)|\\.", re.DOTALL)
_WITHIN_A_LINE = {r"\A": "^", r"\z": "$", r"\C": "."}


def grep(
    workspace: Workspace,
    paths: Sequence[str],
    pattern: str,
    *,
    literal: bool,
    limit: int | None,
    first_only: bool = False,
) -> Matches:
    find = _line_finder(pattern, literal=literal)
    for path in paths:
        workspace.check(path)
    skipped: dict[str, str] = {}
    with (
        closing(candidates(workspace, paths, find)) as likely,
        closing(
            _search_files(workspace, likely, find, skipped, 1 if first_only else None)
        ) as matches,
    ):
        return Matches(list(islice(matches, limit)), skipped)


def _search_files(
    workspace: Workspace,
    files: Iterable[Candidate],
    find: Finder,
    skipped: dict[str, str],
    per_file: int | None,
) -> Generator[Match, None, None]:
    for path, text, start in files:
        if text is not None:
            line = 1 + text.count(b"\n", 0, start)
            yield from islice(_search_block(text[start:], path, line, find), per_file)
            continue
        try:
            with (
                workspace.open(path) as file,
                closing(_search_file(file, path, find, skipped)) as matches,
            ):
                yield from islice(matches, per_file)
        except SymlinkInPath:
            skipped[path] = _LINK
        except (RunError, OSError):
            skipped[path] = _UNREADABLE


def _search_file(
    file: BinaryIO, path: str, find: Finder, skipped: dict[str, str]
) -> Generator[Match, None, None]:
    """A run of NULs counts as a space. From the first on, a line that is not text is skipped."""
    first_line, block, has_nul = 1, b"", False
    for following in _blocks(file):
        if following is None:
            skipped[path] = _LONG_LINE
            return
        first_line += block.count(b"\n")
        block = following.removeprefix(BOM_UTF8) if first_line == 1 else following
        if b"\0" in block:
            has_nul = True
            if find(block, 0) is None and not _is_mostly_text(block):
                continue
            block = b"\n".join(_NULS.sub(b" ", it.strip(b"\0")) for it in block.split(b"\n"))
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n")
        for match in _search_block(block, path, first_line, find):
            if has_nul and _NOT_TEXT.search(match.text):
                skipped[path] = _BINARY
            else:
                yield match


def _is_mostly_text(block: bytes) -> bool:
    """A quick look, which spares rewriting a binary file that has no match as it stands."""
    return len(_NOT_TEXT.findall(block[:1024].decode(errors="replace"))) < 16


def _blocks(file: BinaryIO) -> Iterator[bytes | None]:
    """Whole lines in UTF-8, and None at a line that is too long to hold."""
    chunk = file.read(CHUNK_BYTES)
    if (encoding := encoding_of(chunk)) != "utf-8":
        file.seek(0)
        with TextIOWrapper(file, encoding, errors="replace", newline="\n") as text:
            while start := text.read(CHUNK_BYTES):
                rest = text.readline(MAX_VALUE_BYTES)
                yield (start + rest).encode() if len(rest) < MAX_VALUE_BYTES else None
        return
    while chunk:
        rest_of_line = file.readline(MAX_VALUE_BYTES)
        yield chunk + rest_of_line if len(rest_of_line) < MAX_VALUE_BYTES else None
        chunk = file.read(CHUNK_BYTES)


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


def _line_finder(pattern: str, *, literal: bool) -> Finder:
    """Searches many lines at once, and finds what a search of each line alone would find."""
    import re2

    options = re2_options()
    options.never_nl = True
    options.literal = literal
    source = pattern
    if not literal:
        source = "(?m)" + _ESCAPE.sub(lambda it: _WITHIN_A_LINE.get(it[0], it[0]), pattern)
    try:
        search = re2.compile(source.encode(), options).search
    except re2.error as error:
        reason = error.args[0].decode(errors="replace").replace("(?m)", "", 1)
        raise bad_pattern(pattern, reason) from None

    def find(lines: bytes, position: int) -> int | None:
        match = search(lines, position)
        return match.start() if match else None

    return find
