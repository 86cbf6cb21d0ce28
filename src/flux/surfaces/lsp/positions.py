"""Conversion between the client's positions and the parser's rows and columns.

pygls also ends a line at a form feed or U+2028, which no client does, so lines are counted here.
"""

from lsprotocol.types import Position, Range

from flux.lang.ide.rows import Rows
from flux.lang.tree import Span

_UNITS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


class Positions(Rows):
    def __init__(self, source: str, encoding: str) -> None:
        super().__init__(source)
        self._codec, self._width = _UNITS[encoding]

    def row_and_column(self, position: Position) -> tuple[int, int]:
        """A position past the end of its line is at that end."""
        line, index = self._located(position)
        return line + 1, index + 1 - (0 if line else self._mark)

    def offset(self, position: Position) -> int:
        line, index = self._located(position)
        return self._starts[line] + index

    def range(self, at: Span) -> Range:
        line, index = self._start_of(at)
        return Range(self._position(line, index), self._position(line, index + at.width))

    def rows(self, first: int = 1, last: int | None = None) -> Range:
        """From the start of one row to the end of another: by default, the whole text."""
        line = min(last or len(self._rows), len(self._rows)) - 1
        return Range(Position(first - 1, 0), self._position(line, len(self._rows[line])))

    def back_to(self, offset: int, position: Position) -> Range:
        """From an offset to a later position in its line."""
        line, index = self._located(position)
        return Range(self._position(line, offset - self._starts[line]), self._position(line, index))

    def _position(self, line: int, index: int) -> Position:
        row = self._rows[line]
        if row.isascii():
            return Position(line, min(index, len(row)))
        return Position(line, len(self._encoded(row[:index])) // self._width)

    def _located(self, position: Position) -> tuple[int, int]:
        if position.line >= len(self._rows):
            return len(self._rows) - 1, len(self._rows[-1])
        before = self._encoded(self._rows[position.line])[: position.character * self._width]
        return position.line, len(before.decode(self._codec, "ignore"))

    def _encoded(self, text: str) -> bytes:
        return text.encode(self._codec, "replace")  # Half a surrogate pair stays one unit.
