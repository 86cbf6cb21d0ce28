"""Collects the analyzer's errors and warnings, and locates words in the source.

A rule that would only echo a syntax error stays silent: the tree holds placeholders there.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from flux.lang.diagnostics import Diagnostic
from flux.lang.lexer import NAME_PARTS, scan
from flux.lang.suggestions import Suggester
from flux.lang.tree import Program, Span


class Findings:
    def __init__(self, program: Program, syntax_errors: Sequence[Diagnostic]) -> None:
        self.problems: list[Diagnostic] = []
        self.suggester = Suggester()
        self._source = program.source
        self._starts = [declaration.at.line for declaration in program.declarations]
        self._broken_lines = {error.at.line for error in syntax_errors}
        self._broken_declarations = {bisect_right(self._starts, n) for n in self._broken_lines}

    def error(self, at: Span, message: str) -> None:
        if at.line not in self._broken_lines:
            self.problems.append(Diagnostic(at, message))

    def warn(self, at: Span, message: str) -> None:
        if self.is_whole(at):
            self.problems.append(Diagnostic(at, message, "warning"))

    def is_whole(self, at: Span) -> bool:
        """Whether the declaration around this position was parsed without an error."""
        return bisect_right(self._starts, at.line) not in self._broken_declarations

    def unknown(self, at: Span, what: str, word: str, known: Collection[str]) -> None:
        """For a word from a short, fixed list, which is shown if none of it is near."""
        hint = self.suggester.suggest(word, known) or f"; expected {', '.join(known) or 'none'}"
        self.error(at, f"unknown {what} '{word}'{hint}")

    def repeats(self, things: Iterable[tuple[str, Span]], verb: str = "declared") -> None:
        """Reports each thing that is described like an earlier one."""
        lines: dict[str, int] = {}
        for what, at in things:
            if what in lines:
                self.error(at, f"{what} is already {verb} on line {lines[what]}")
            lines.setdefault(what, at.line)

    def word_after(self, at: Span, word: str) -> Span:
        """The position of a word, bare or quoted, for which the tree has none."""
        spans = self._words.get(word, [])
        index = bisect_right(spans, _position(at), key=_position)
        return spans[index] if index < len(spans) else at

    def word_before(self, at: Span, word: str) -> Span:
        spans = self._words.get(word, [])
        index = bisect_left(spans, _position(at), key=_position)
        return spans[index - 1] if index else at

    @cached_property
    def lines(self) -> list[str]:
        return self._source.split("\n")

    @cached_property
    def _words(self) -> dict[str, list[Span]]:
        words = defaultdict(list)
        for row in scan(self._source)[0]:
            runs: list[tuple[Span, list[str]]] = []
            in_name = False
            for token in row:
                if token.kind == "string":
                    runs.append((token.at, [token.text]))
                elif token.kind in NAME_PARTS:
                    if token.spaced or not in_name:
                        runs.append((token.at, []))
                    runs[-1][1].append(token.text)
                in_name = token.kind in NAME_PARTS
            for at, parts in runs:
                text = "".join(parts)
                words[text.strip("\"'")].append(Span(at.line, at.column, len(text)))
        return words


def _position(at: Span) -> tuple[int, int]:
    return at.line, at.column
