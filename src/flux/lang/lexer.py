"""The lexer: text to tokens, and tokens to an outline of logical lines.

Any text has an outline. What makes no sense becomes a token of kind `unknown`, or a string with
no closing quote, and the grammar reports it on arrival, so that one line gives one error.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from msgspec import Struct

from flux.lang.diagnostics import Diagnostic
from flux.lang.tree import Comment, Span

CLOSERS = {"(": ")", "[": "]", "{": "}"}
NAME_PARTS = frozenset({"name", "number", "-", "."})
"""The kinds of token that make one name when they touch, as in `web.fetch-all`."""

_TOKEN = re.compile(
    r"""([ \t\r]*+)(
        \$?[A-Za-z_]\w*
      | [+=!<>]= | -> | && | \|\|
      | \"\"\"(?s:.*?)(?:\"\"\"|(?=\n\Z))
      | "(?:[^"\\\n]++|\\.)*+" | '(?:[^'\\\n]++|\\.)*+' | ["'\#].*
      | (?<=\.)\d+ | \d+(?:\.\d+)?(?:[eE][-+]?\d+)?
      | (?s:.)
    )""",
    re.VERBOSE | re.ASCII,
)
_MARKS = (*"()[]{},:.?@=!<>+-*/\n", "+=", "->", "&&", "||", "==", "!=", "<=", ">=")
_KIND_BY_TEXT = {mark: mark for mark in _MARKS} | {"$": "unknown"}
_KIND_BY_INITIAL = {
    **dict.fromkeys("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_", "name"),
    **dict.fromkeys("0123456789", "number"),
    **dict.fromkeys("\"'", "string"),
    "$": "symbol",
    "#": "comment",
}
_BRACKETS = frozenset("()[]{}")
_PREFIX_WORDS = frozenset({"peek", "thing", "secret"})


class Token(Struct, gc=False):
    """A token. `kind` is name, symbol (`$x`), number, string, unknown, end, or the punctuation."""

    kind: str
    text: str
    at: Span
    offset: int
    spaced: bool


class Line(Struct, gc=False):
    """A line, continued through its brackets, and the lines indented beneath it.

    The last token is an `end`. `misplaced` says that its indentation has been reported.
    """

    tokens: list[Token]
    indent: int
    children: list[Line]
    misplaced: bool = False


def scan(source: str) -> tuple[list[list[Token]], list[Comment]]:
    """The tokens of each line that has any, and the comments."""
    rows: list[list[Token]] = []
    comments: list[Comment] = []
    row: list[Token] = []
    line, margin, offset = 1, -1, 0
    for match in _TOKEN.finditer(source + "\n"):
        space, text = match.groups()
        offset += len(space)
        width = len(text)
        kind = _KIND_BY_TEXT.get(text) or _KIND_BY_INITIAL.get(text[0], "unknown")
        if kind == "\n":
            if row:
                rows.append(row)
                row = []
            line, margin = line + 1, offset
        elif kind == "comment":
            text = text.rstrip()
            comments.append(Comment(text, at=Span(line, offset - margin, len(text))))
        elif kind == "string" and "\n" in text:
            at = Span(line, offset - margin, text.index("\n"))
            row.append(Token(kind, text, at, offset, space != ""))
            line, margin = line + text.count("\n"), offset + text.rindex("\n")
        else:
            at = Span(line, offset - margin, width)
            row.append(Token(kind, text, at, offset, space != "" or not row))
        offset += width
    return rows, comments


def ended(tokens: list[Token]) -> list[Token]:
    """The tokens, with an `end` just past the last."""
    if not tokens:
        return [Token("end", "", Span(1, 1), 0, True)]
    last = tokens[-1]
    at = Span(last.at.line, last.at.column + last.at.width)
    return [*tokens, Token("end", "", at, last.offset + len(last.text), True)]


def outline(rows: list[list[Token]], source: str, problems: list[Diagnostic]) -> list[Line]:
    """The outermost lines, each holding those indented beneath it."""
    path = [Line([], -1, [])]
    for tokens in _logical_lines(rows):
        first = tokens[0]
        indentation = source[first.offset - first.at.column + 1 : first.offset]
        line = Line(ended(tokens), len(indentation.expandtabs(4)), [])
        while path[-1].indent >= line.indent:
            path.pop()
        siblings = path[-1].children
        if "\t" in indentation:
            at = Span(first.at.line, indentation.index("\t") + 1)
            problems.append(Diagnostic(at, "a tab in indentation; indent with spaces"))
            line.misplaced = True
        elif len(path) > 1 and siblings and _is_misaligned(line, siblings):
            message = (
                "this indentation matches no enclosing block: "
                f"expected {siblings[0].indent} spaces, found {line.indent}"
            )
            problems.append(Diagnostic(first.at, message))
            line.misplaced = True
        siblings.append(line)
        path.append(line)
    return path[0].children


def _is_misaligned(line: Line, siblings: list[Line]) -> bool:
    first, previous = siblings[0], siblings[-1]
    return not first.misplaced and line.indent not in (first.indent, previous.indent)


def _logical_lines(rows: list[list[Token]]) -> Iterator[list[Token]]:
    closing_row, unclosed = _pair_brackets(rows)
    index = 0
    while index < len(rows):
        tokens, last, broken = rows[index], index, False
        while True:
            last = max(last, closing_row.get(index, last))
            broken = broken or index in unclosed
            index += 1
            if index > last and not (
                broken and index < len(rows) and _continues_line(tokens, rows[index])
            ):
                break
            tokens += rows[index]
        yield tokens


def _pair_brackets(rows: list[list[Token]]) -> tuple[dict[int, int], set[int]]:
    """For each row, the last row that closes a bracket of it; and the rows that leave one open."""
    closing_row: dict[int, int] = {}
    unclosed: set[int] = set()
    opened: list[int] = []
    for index, row in enumerate(rows):
        if opened and _starts_statement(row):
            unclosed.update(opened)
            opened.clear()
        for token in row:
            if token.kind in _BRACKETS:
                if token.kind in CLOSERS:
                    opened.append(index)
                elif opened:
                    closing_row[opened.pop()] = index
    return closing_row, unclosed.union(opened)


def _starts_statement(row: list[Token]) -> bool:
    """Whether the row begins in a way that nothing inside brackets can."""
    if len(row) < 2 or row[0].kind not in ("name", "symbol") or row[0].text in _PREFIX_WORDS:
        return False
    if row[1].kind == "=":
        return row[-1].kind != ","  # With a comma it is a miswritten `name: value`.
    return row[1].kind in ("+=", "name", "symbol") and row[1].text not in ("and", "or")


def _continues_line(tokens: list[Token], row: list[Token]) -> bool:
    """Whether a row was probably meant to be inside a bracket that is never closed."""
    if row[0].kind in CLOSERS.values():
        return True
    deeper = row[0].at.column > tokens[0].at.column
    return deeper and tokens[-1].kind in (",", ":", *CLOSERS) and not _starts_statement(row)
