"""Formats a whole file: its lines in order, their depth, and the comments and blanks between.

The tree says what each line is. The outline says where it stands, which the tree has forgotten
for a clause such as `else`.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import TypeAlias

from flux.lang import tree
from flux.lang.formatting.brackets import Brackets, last_line
from flux.lang.formatting.equivalence import CallNormalizer
from flux.lang.formatting.layout import INDENT, Pieces, lay_out, with_comment
from flux.lang.formatting.lines import LineFormatter
from flux.lang.lexer import Line, Token, outline, scan

Rule: TypeAlias = Callable[[LineFormatter], Pieces]

_MAY_BE_EMPTY = frozenset(
    {"else", "case", "default", "branch", "catch", "finally", "step", "undo"}
    | {"confirm", "scope", "ctx", "flow"}
)


def format_program(program: tree.Program, callees: CallNormalizer) -> str:
    writer = _ProgramWriter(program, callees)
    for line in _declarations(program.source):
        writer.line(line, 0, LineFormatter.declaration)
    writer.comments_before(None, 0)
    return "".join(f"{row}\n" for row in writer.rows)


def _declarations(source: str) -> list[Line]:
    """A `goal` at column 0 becomes the first line of the flow above it."""
    found: list[Line] = []
    for line in outline(scan(source)[0], source, []):
        if line.tokens[0].text == "goal":
            indent = line.children[0].indent if line.children else 1
            found[-1].children = [Line(line.tokens, indent, []), *line.children]
        else:
            found.append(line)
    return found


def _rules(program: tree.Program) -> Iterator[tuple[tree.Span, Rule]]:
    """The lines whose first word does not say what they are."""
    pending: list[tree.Node] = list(program.declarations)
    while pending:
        node = pending.pop()
        if isinstance(node, tree.Evaluate):
            yield node.at, LineFormatter.evaluation
        elif isinstance(node, tree.Setting):
            yield node.at, LineFormatter.setting
        elif not isinstance(node, tree.Bind):
            pending += tree.children(node)


class _ProgramWriter:
    """Writes the formatted lines of a file."""

    def __init__(self, program: tree.Program, callees: CallNormalizer) -> None:
        self.source = program.source
        self.callees = callees
        self.comments = deque(program.comments)
        self.rules = {at.line: rule for at, rule in _rules(program)}
        self.rows: list[str] = []
        self.indents: list[int] = []
        """The source's indentation of each open block."""
        self.end = 0
        """The last source line that was read."""
        self.depth = 0
        self.in_declaration = False

    def comments_before(self, line: int | None, depth: int) -> None:
        """A comment goes with the next line, unless it is indented as part of a block that ends."""
        deepest = len(self.indents) - 1
        while self.comments and (line is None or self.comments[0].at.line < line):
            comment = self.comments.popleft()
            while deepest > depth and self.indents[deepest] >= comment.at.column:
                deepest -= 1
            own = max(depth, deepest)
            self._separate(comment.at.line, own)
            self.rows.append(INDENT * own + comment.text)
            self.end = comment.at.line

    def line(self, line: Line, depth: int, rule: Rule) -> None:
        tokens, children, first = line.tokens, line.children, line.tokens[0]
        self.comments_before(first.at.line, depth)
        self._separate(first.at.line, depth)
        self.end = last_line(tokens[-2])
        inside = []
        while self.comments and self.comments[0].at.line <= self.end:
            inside.append(self.comments.popleft())
        beside = inside.pop().text if inside and inside[-1].at.line == self.end else None
        if rule is LineFormatter.statement and self._joins_header(line):
            comma = Token(",", ",", tokens[-1].at, tokens[-1].offset, False)
            tokens, children = [*tokens[:-1], comma, *children[0].tokens], children[1:]
            self.end = last_line(tokens[-2])

        brackets = Brackets(tokens, [] if rule is LineFormatter.as_written else inside)
        pieces = rule(LineFormatter(brackets, self.source, self.callees))
        self.rows += [INDENT * depth + comment for comment in brackets.leftovers()]
        self.rows.append(with_comment(lay_out(pieces, depth), beside))

        self.in_declaration = True
        self.indents[depth:] = [line.indent]
        clause = rule is LineFormatter.statement and pieces[0] in _MAY_BE_EMPTY and not _binds(line)
        if not children and (clause or not depth):
            self.indents.append(line.indent + 1)
        for child in children:
            self.line(child, depth + 1, self._rule(child, first.text, rule))

    def _rule(self, line: Line, header: str, outer: Rule) -> Rule:
        # The grammar does not read a board's lines, so nothing says how to respell them.
        if outer is LineFormatter.as_written or (
            outer is LineFormatter.declaration and header == "board"
        ):
            return LineFormatter.as_written
        if header == "pipe":
            return LineFormatter.evaluation
        return self.rules.get(line.tokens[0].at.line, LineFormatter.statement)

    def _joins_header(self, line: Line) -> bool:
        """Whether a loop's `until` line can become an option, leaving a body and no comment."""
        if line.tokens[0].text not in ("repeat", "loop") or len(line.children) < 2:
            return False
        first = line.children[0]
        commented = self.comments and self.comments[0].at.line <= last_line(first.tokens[-2])
        return first.tokens[0].text == "until" and not _binds(first) and not commented

    def _separate(self, line: int, depth: int) -> None:
        """A blank line ends each declaration, and the author's stays unless it opens a block."""
        written = line > self.end + 1 and depth <= self.depth
        if self.rows and (written or (self.in_declaration and not depth)):
            self.rows.append("")
        self.in_declaration = self.in_declaration and depth > 0
        self.depth = depth


def _binds(line: Line) -> bool:
    return line.tokens[1].kind in ("=", "+=", ":")
