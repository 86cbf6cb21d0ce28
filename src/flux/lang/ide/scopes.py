"""Where symbols are bound, read from the outline, since a half-typed line leaves no tree."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile

from flux.lang.grammar.cursor import SYMBOLS, Cursor, ParseState
from flux.lang.grammar.declarations import parameter_tokens
from flux.lang.grammar.simple import at_bind
from flux.lang.lexer import Line, Token, outline, scan

_ALTERNATIVES = ("branch", "case", "default")


def lines_of(text: str) -> list[Line]:
    return outline(scan(text)[0], text, [])


def path_to(lines: Sequence[Line], row: int) -> list[Line]:
    """The line that this row of the text is part of, after those that it is indented under."""
    path = []
    while begun := [line for line in lines if line.tokens[0].at.line <= row]:
        path.append(begun[-1])
        lines = begun[-1].children
    return path


def opening(line: Line) -> str:
    """Its first word, unless it binds that: no word is reserved."""
    return "" if at_bind(Cursor(line, ParseState("", []))) else line.tokens[0].text


def in_scope(path: Sequence[Line]) -> dict[str, Token]:
    """The symbols that may be bound at the path's last line, each with its latest bind."""
    binds = parameter_tokens(path[0])
    for parent, line in pairwise(path):
        if parent is not path[0]:
            binds += _named(parent)
        for earlier in parent.children:
            if earlier is line:
                break
            if opening(earlier) not in _ALTERNATIVES:
                binds += _left_by(earlier)
    return {token.text.removeprefix("$"): token for token in binds}


def bound_by(line: Line) -> list[Token]:
    return [*_named(line), *_result(line)]


def _named(line: Line) -> list[Token]:
    word, (first, second, *rest) = opening(line), line.tokens
    if not word:
        return [first] if second.kind != "+=" else []
    names = word in ("each", "catch", "branch", "ctx", "memo", "scope")
    if second.kind in SYMBOLS and (names or (word == "await" and rest[0].kind in ("=", ":"))):
        return [second]
    return []


def _result(line: Line) -> list[Token]:
    after = next((i for i, token in enumerate(line.tokens) if token.kind == "->"), len(line.tokens))
    return list(takewhile(lambda token: token.kind in SYMBOLS, line.tokens[after + 1 :]))[:2][-1:]


def _left_by(statement: Line) -> Iterator[Token]:
    """Concurrent code binds in a copy of its own, which leaves only its results."""
    pending = [statement]
    while pending:
        word = opening(line := pending.pop())
        if word == "parallel":
            yield from (name for arm in line.children for name in _named(arm))
        elif word == "each" and any(token.text == "parallel" for token in line.tokens):
            yield from _result(line)
        else:
            yield from bound_by(line)
            pending += reversed(line.children)
