"""Problems found in source text, and how they are shown."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from flux.exceptions import UserError
from flux.lang.tree import Span


class Diagnostic(Struct, frozen=True):
    at: Span
    message: str
    severity: Literal["error", "warning"] = "error"


class InvalidProgram(UserError):
    """A program that failed analysis. The message shows every problem."""


def render(diagnostics: Sequence[Diagnostic], file: str, source: str) -> str:
    """Each problem as `file:line:column`, with its line and a caret."""
    lines = source.split("\n")
    shown = []
    for problem in diagnostics:
        at, margin = problem.at, " " * len(str(problem.at.line))
        shown.append(f"{file}:{at.line}:{at.column}: {problem.severity}: {problem.message}")
        shown.append(f"  {at.line} | {lines[at.line - 1]}")
        shown.append(f"  {margin} | {' ' * (at.column - 1)}{'^' * at.width}")
    return "\n".join(shown)
