"""The parser's entry points: source text to a syntax tree.

`parse` never raises: whatever the text, it gives the tree it could build and every problem.
"""

from flux.exceptions import InvalidValue
from flux.lang.diagnostics import Diagnostic, in_order
from flux.lang.grammar.cursor import ParseState
from flux.lang.grammar.declarations import declarations
from flux.lang.grammar.expressions import formula
from flux.lang.lexer import outline, scan
from flux.lang.tree import Expression, Program, Span
from flux.values import MAX_SOURCE_BYTES, excerpt

_TOO_LARGE = "the source is larger than the limit of 8 MiB"


def parse(source: str, file: str = "<source>") -> tuple[Program, list[Diagnostic]]:
    """The program, and its syntax errors in the order of the text."""
    if _too_large(source):
        return Program(file, "", ()), [Diagnostic(Span(1, 1), _TOO_LARGE)]
    # Source also comes as text, from editors, programs and stored runs, which no decoder has seen.
    source = source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    problems: list[Diagnostic] = []
    rows, comments = scan(source)
    found = tuple(declarations(outline(rows, source, problems), ParseState(source, problems)))
    return Program(file, source, found, tuple(comments)), in_order(problems)


def parse_expression(text: str) -> Expression:
    """The expression in a `where` or `expr` string. Raises `InvalidValue` if there is none."""
    if _too_large(text):
        raise InvalidValue(_TOO_LARGE)
    node, state = formula(text.replace("\r\n", "\n"))
    if state.problems:
        problem, shown = state.problems[0], excerpt(text.encode(errors="replace").decode())
        raise InvalidValue(f"in {shown}, column {problem.at.column}: {problem.message}")
    return node


def _too_large(text: str) -> bool:
    return len(text) > MAX_SOURCE_BYTES or len(text.encode(errors="replace")) > MAX_SOURCE_BYTES
