"""The brackets of one logical line, and the comments inside them.

Each comment is handed out once, so groups are made in the order of the text. One that stands in
the middle of an item, where the canonical form has no line break, moves to just above that item.
"""

from collections import deque
from collections.abc import Callable, Sequence

from flux.lang.formatting.layout import Group, Item, Pieces
from flux.lang.lexer import CLOSERS, Token
from flux.lang.tree import Comment, Span


def last_line(token: Token) -> int:
    return token.at.line + token.text.count("\n")


class Brackets:
    """The bracket pairs of a line, by token index. `strays` are comments that go above the line."""

    def __init__(self, tokens: list[Token], comments: Sequence[Comment]) -> None:
        self.tokens = tokens
        self.strays: list[str] = []
        self.closers: dict[int, int] = {}
        self._comments = deque(comments)
        self._shared_lines = set(map(last_line, tokens)) if comments else set()
        self._indexes = {(t.at.line, t.at.column): index for index, t in enumerate(tokens)}
        opened = []
        for index, token in enumerate(tokens):
            if token.kind in CLOSERS:
                opened.append(index)
            elif opened and token.kind in CLOSERS.values():
                self.closers[opened.pop()] = index

    def index(self, at: Span) -> int:
        return self._indexes[at.line, at.column]

    def closer(self, opener: int) -> int:
        """The arguments of `do op` open at the end of its name, and close with the line."""
        return self.closers.get(opener, len(self.tokens) - 1)

    def group(
        self,
        brackets: str,
        opener: int,
        item: Callable[[int, int], Pieces],
        inner: int | None = None,
    ) -> Group:
        """`item` spells one, given its number and first token. `inner` is a bracket to drop."""
        outer = self.strays + self._before(opener)
        extents = self._extents(opener if inner is None else inner)
        stops = [*(first for first, _ in extents), self.closer(opener)]
        opening, above = self._gap(stops[0])
        items = []
        for number, (first, last) in enumerate(extents):
            self.strays = above
            pieces = item(number, first)
            strays = self.strays + self._before(last)
            beside, above = self._gap(stops[number + 1])
            items.append(Item(pieces, strays, beside))
        self.strays = outer
        return Group(brackets, items, opening, above)

    def leftovers(self) -> list[str]:
        """The comments that no group took."""
        return self.strays + [comment.text for comment in self._comments]

    def _extents(self, opener: int) -> list[tuple[int, int]]:
        """The first and last token of each item."""
        extents, closer = [], self.closer(opener)
        first = index = opener + 1
        while first < closer:
            if index == closer or self.tokens[index].kind == ",":
                extents.append((first, index - 1))
                first = index + 1
            index = self.closers.get(index, index) + 1
        return extents

    def _before(self, index: int) -> list[str]:
        taken, line = [], self.tokens[index].at.line
        while self._comments and self._comments[0].at.line < line:
            taken.append(self._comments.popleft().text)
        return taken

    def _gap(self, index: int) -> tuple[str | None, list[str]]:
        """Up to this token: the comment that ends the line before, and those on their own."""
        trailing = self._comments and self._comments[0].at.line in self._shared_lines
        taken = self._before(index)
        return (taken[0], taken[1:]) if taken and trailing else (None, taken)
