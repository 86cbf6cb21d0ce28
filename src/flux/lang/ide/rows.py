"""A source's lines as an editor counts them: from 0, with a byte-order mark in the first."""

import re

from flux.lang.tree import Span

_BREAK = re.compile(r"\r\n?|\n")


class Rows:
    def __init__(self, source: str) -> None:
        self._rows = _BREAK.split(source)
        self._starts = [0, *(match.end() for match in _BREAK.finditer(source))]
        self._mark = int(source.startswith("\ufeff"))  # The editor counts it, and the parser not.

    def _start_of(self, at: Span) -> tuple[int, int]:
        """Its line, and its index there."""
        return at.line - 1, at.column - 1 + (self._mark if at.line == 1 else 0)
