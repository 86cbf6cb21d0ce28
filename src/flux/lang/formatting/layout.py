"""Line breaking: a logical line breaks only inside brackets, and then once for each item.

A group is measured once, when it is made, so laying out takes time linear in the text.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from msgspec import Struct

WIDTH = 100
INDENT = "  "


class Item(Struct):
    """A member of a group, with the comments on the lines above it and at the end of its own."""

    pieces: Pieces
    above: list[str]
    beside: str | None


class Group:
    """Items between brackets. `beside` follows the opener, and `below` the last item."""

    def __init__(
        self, brackets: str, items: list[Item], beside: str | None, below: list[str]
    ) -> None:
        self.opener, self.closer = brackets[0], brackets[1]
        self.items, self.beside, self.below = items, beside, below
        self.padding = " " if items and self.opener == "{" else ""
        commented = beside or below or any(item.above or item.beside for item in items)
        inside = sum(_width(piece) for item in items for piece in item.pieces)
        marks = 2 * (max(len(items), 1) + len(self.padding))
        # No line has room for a group with comments, nor then for the groups around it.
        self.width: int = WIDTH + 1 if commented else inside + marks
        self.breakable = bool(items or commented)


Pieces: TypeAlias = list[str | Group]


def lay_out(pieces: Pieces, depth: int) -> str:
    writer = _Writer()
    writer.write(INDENT * depth)
    writer.fill(pieces, depth, 0)
    return "".join(writer.parts)


def _width(piece: str | Group) -> int:
    """Of a verbatim string, only the first and last lines share a line with anything."""
    if isinstance(piece, Group):
        return piece.width
    return len(piece) if "\n" not in piece else piece.index("\n") + len(piece) - piece.rindex("\n")


class _Writer:
    def __init__(self) -> None:
        self.parts: list[str] = []
        self.column = 0

    def write(self, text: str) -> None:
        self.parts.append(text)
        self.column = len(text) - text.rindex("\n") - 1 if "\n" in text else self.column + len(text)

    def fill(self, pieces: Pieces, depth: int, reserved: int) -> None:
        """`reserved` columns follow the pieces on their last line."""
        for piece, tail in zip(pieces, _tails(pieces, reserved), strict=True):
            if isinstance(piece, str):
                self.write(piece)
            elif piece.breakable and self.column + piece.width + tail > WIDTH:
                self._broken(piece, depth)
            else:
                self._flat(piece)

    def _flat(self, group: Group) -> None:
        self.write(group.opener + group.padding)
        for index, item in enumerate(group.items):
            if index:
                self.write(", ")
            for piece in item.pieces:
                if isinstance(piece, str):
                    self.write(piece)
                else:
                    self._flat(piece)
        self.write(group.padding + group.closer)

    def _broken(self, group: Group, depth: int) -> None:
        margin = "\n" + INDENT * (depth + 1)
        self.write(with_comment(group.opener, group.beside))
        for item in group.items:
            self.write(margin.join(["", *item.above, ""]))
            self.fill(item.pieces, depth + 1, len(","))
            self.write(with_comment(",", item.beside))
        self.write(margin.join(["", *group.below]) + "\n" + INDENT * depth + group.closer)


def with_comment(text: str, comment: str | None) -> str:
    return f"{text}  {comment}" if comment else text


def _tails(pieces: Pieces, reserved: int) -> Sequence[int]:
    """For each piece, the columns that follow it before the line can next break."""
    tails = []
    for piece in reversed(pieces):
        tails.append(reserved)
        reserved = 1 if isinstance(piece, Group) and piece.breakable else reserved + _width(piece)
    return tails[::-1]
