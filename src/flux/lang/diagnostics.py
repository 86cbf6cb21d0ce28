"""Diagnostics: problems found in source text, and how they are shown.

Showing one takes bounded time and space, however long its line.
"""

from collections.abc import Iterable, Sequence
from typing import Literal
from unicodedata import category, east_asian_width

from msgspec import Struct

from flux.exceptions import UserError
from flux.lang.tree import Span

_WINDOW = 160
_LONGEST_MESSAGE = 1000


class Diagnostic(Struct, frozen=True):
    at: Span
    message: str
    severity: Literal["error", "warning"] = "error"
    only_new: bool = False
    """Whether stored source may have this error and still run, since 0.1.0 let it pass."""


class InvalidProgram(UserError):
    """A program that failed analysis. The message shows every problem."""


def in_order(problems: Iterable[Diagnostic]) -> list[Diagnostic]:
    return sorted(problems, key=lambda problem: (problem.at.line, problem.at.column))


def render(diagnostics: Sequence[Diagnostic], file: str, source: str) -> str:
    """Each problem as `file:line:column`, with its line and a caret."""
    lines = source.split("\n")
    shown = []
    for problem in diagnostics:
        at, margin, message = problem.at, " " * len(str(problem.at.line)), problem.message
        if len(message) > _LONGEST_MESSAGE:
            message = message[:_LONGEST_MESSAGE] + "…"
        before, marked, after = map(_visible, _window(lines[at.line - 1], at))
        shown.append(f"{file}:{at.line}:{at.column}: {problem.severity}: {_visible(message)}")
        shown.append(f"  {at.line} | {before}{marked}{after}")
        shown.append(f"  {margin} | {' ' * _cells(before)}{'^' * max(_cells(marked), 1)}")
    return "\n".join(shown)


def _window(line: str, at: Span) -> tuple[str, str, str]:
    """What is shown before, above and after the carets."""
    caret = at.column - 1
    start = max(0, min(caret - _WINDOW // 2, len(line) - _WINDOW))
    end = start + _WINDOW
    past = min(caret + at.width, end)
    lead, tail = "…" if start else "", "…" if end < len(line) else ""
    return lead + line[start:caret], line[caret:past], line[past:end] + tail


def _visible(text: str) -> str:
    """Without the characters that would move a terminal's cursor or reorder the line."""
    if text.isprintable():
        return text
    spaced = text.replace("\t", "    ")
    return "".join(c if c.isprintable() or category(c) == "Zs" else "\ufffd" for c in spaced)


def _cells(text: str) -> int:
    """How many columns of a terminal the text fills."""
    if text.isascii():
        return len(text)
    spacing = (c for c in text if category(c) not in ("Mn", "Me"))
    return sum(2 if east_asian_width(c) in ("W", "F") else 1 for c in spacing)
