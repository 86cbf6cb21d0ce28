"""Rules out the files in which `grep` can find nothing, at a small cost for each.

Small files of plain text are searched many at a time, in threads, while the next are being read.
Any other file, and any that cannot be opened, is left to the full search.
"""

import os
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import accumulate, groupby
from typing import NamedTuple, TypeAlias

from flux.exceptions import RunError
from flux.system.files import CHUNK_BYTES, read_if_small
from flux.system.workspace import Workspace

Finder: TypeAlias = Callable[[bytes, int], int | None]
"""Where the first match in some lines starts, from a position on."""
_Batch: TypeAlias = list[tuple[str, bytes | None]]
"""Paths, each with its content if that is plain text."""

_BYTE_ORDER_MARKS = (b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")
_THREADS = min(4, os.cpu_count() or 1)


class Candidate(NamedTuple):
    """A file that may have a match."""

    path: str
    text: bytes | None = None
    """Its content with LF line ends, if it is small and plain text. Otherwise it is yet to read."""
    start: int = 0
    """Where the first line of `text` that may match begins."""


def candidates(
    workspace: Workspace, paths: Sequence[str], find: Finder
) -> Generator[Candidate, None, None]:
    """Those files that may have a match, in order."""
    pending: deque[Future[list[Candidate]]] = deque()
    with ThreadPoolExecutor(_THREADS) as pool:
        for batch in _batches(workspace, paths):
            pending.append(pool.submit(_candidates_in, batch, find))
            if len(pending) > 2 * _THREADS:
                yield from pending.popleft().result()
        for future in pending:
            yield from future.result()


def _batches(workspace: Workspace, paths: Sequence[str]) -> Iterator[_Batch]:
    batch: _Batch = []
    size = 0
    for parent, group in groupby(paths, lambda path: path.rpartition("/")[0]):
        unread = deque(group)
        with suppress(RunError), workspace.folder(parent or ".") as folder:
            while unread:
                path = unread.popleft()
                data = read_if_small(folder, path.rpartition("/")[2])
                if data is None or b"\0" in data or data.startswith(_BYTE_ORDER_MARKS):
                    batch.append((path, None))
                    continue
                batch.append((path, data.replace(b"\r\n", b"\n") if b"\r" in data else data))
                if (size := size + len(data)) >= CHUNK_BYTES:
                    yield batch
                    batch, size = [], 0
        batch += ((path, None) for path in unread)
    yield batch


def _candidates_in(batch: _Batch, find: Finder) -> list[Candidate]:
    texts = [data or b"" for _, data in batch]
    joined, ends = b"\n".join(texts), list(accumulate(len(text) + 1 for text in texts))
    starts: dict[int, int] = {}
    position = 0
    while position < len(joined) and (found := find(joined, position)) is not None:
        index = bisect_right(ends, found)
        position, text = ends[index], texts[index]
        starts[index] = text.rfind(b"\n", 0, found - (position - len(text) - 1)) + 1
    return [
        Candidate(path, data, starts.get(index, 0))
        for index, (path, data) in enumerate(batch)
        if data is None or index in starts
    ]
