"""The canonical spelling of one logical line, which is known to parse.

The grammar's own rules read its expressions, types and durations, so the two cannot disagree.
"""

from collections.abc import Callable

from flux.lang import tree
from flux.lang.formatting.brackets import Brackets
from flux.lang.formatting.equivalence import CallNormalizer
from flux.lang.formatting.expressions import (
    ExpressionFormatter,
    key,
    leading_symbol,
    quoted,
    symbol,
)
from flux.lang.formatting.layout import Pieces
from flux.lang.grammar import literals, simple
from flux.lang.grammar.cursor import SYMBOLS, Cursor, ParseState
from flux.lang.grammar.expressions import command, expression
from flux.lang.grammar.statements import KEYWORDS
from flux.lang.lexer import Line
from flux.lang.semantics import spell_type

_UNITS = {"h": 3_600_000, "m": 60_000, "s": 1000}
_OPENING_WORDS = KEYWORDS | {"effects"}
_PREFIX_WORDS = ("peek", "thing", "not")


class LineFormatter:
    """Formats one logical line. Each method formats what is at the cursor, and steps past it."""

    def __init__(self, brackets: Brackets, source: str, callees: CallNormalizer) -> None:
        self.brackets = brackets
        self.source = source
        self.cursor = Cursor(Line(brackets.tokens, 0, []), ParseState(source, []))
        self.expressions = ExpressionFormatter(brackets, callees)

    # Whole lines

    def declaration(self) -> Pieces:
        cursor = self.cursor
        pieces: Pieces = [cursor.advance().text]
        if cursor.token.kind != "end":
            pieces += [" ", cursor.long_name("a name")[0]]
        if cursor.token.kind == "(":
            pieces += self._listed("()", self._parameter)
        if cursor.accept("->"):
            pieces += [" -> ", spell_type(literals.type_name(cursor))]
        return pieces

    def setting(self) -> Pieces:
        return [self.cursor.long_name("a key")[0], " ", *self._data()]

    def as_written(self) -> Pieces:
        return [self.source[self.cursor.token.offset : self.cursor.tokens[-1].offset]]

    def evaluation(self) -> Pieces:
        """An expression alone, which must not come to read as a statement's keyword."""
        first, node = self.cursor.token, command(self.cursor)
        pieces, leading = self.expressions.spell(node), leading_symbol(node)
        if leading and pieces[0] in _OPENING_WORDS and first.text != leading.name:
            field = len(pieces) > 1 and str(pieces[1]).startswith(".")
            return pieces if field and leading.name != "until" else ["$", *pieces]
        return ["(", *pieces, ")"] if not leading and pieces[0] in ("return", "assert") else pieces

    def statement(self) -> Pieces:
        cursor = self.cursor
        if simple.at_bind(cursor):
            if cursor.peek().kind != "+=":
                return self._bind()
            return [*self._symbol(), f" {cursor.advance().text} ", *self._members()]
        if cursor.accept("@"):
            if cursor.accept("effect"):
                return ["@effect", *self._listed("()", self._word)]
            return ["@json ", self.source[cursor.peek().offset : cursor.tokens[-1].offset]]
        keyword = cursor.advance().text.strip("\"'")
        if cursor.token.kind in ("end", "->"):
            return [keyword, *self._options()]
        return [keyword, " ", *_SUBJECTS[keyword](self), *self._options()]

    # What follows a keyword

    def _options(self) -> Pieces:
        """The options in written order, and then the result's name."""
        cursor = self.cursor
        options: Pieces = []
        result: Pieces = []
        while cursor.token.kind != "end":
            if cursor.accept("->"):
                flat = cursor.peek().kind in SYMBOLS and cursor.accept("flat")
                result = [" -> flat " if flat else " -> ", *self._symbol()]
            else:
                cursor.accept(",")
                name = cursor.advance().text
                cursor.accept(":")
                options += [f", {name}: ", *_OPTIONS[name](self)]
        return options + result

    def _bind(self) -> Pieces:
        return self._target() + self._command()

    def _target(self) -> Pieces:
        name, declared = self._symbol(), literals.annotation(self.cursor)
        self.cursor.advance()
        return [*name, f": {spell_type(declared)} = " if declared else " = "]

    def _await(self) -> Pieces:
        return (self._target() if simple.at_bind(self.cursor) else []) + self._expression()

    def _each(self) -> Pieces:
        return [*self._symbol(), f" {self.cursor.advance().text} ", *self._expression()]

    def _loop(self) -> Pieces:
        return [f"{self.cursor.advance().text} ", *self._duration()]

    def _repeat(self) -> Pieces:
        count = self._expression()
        return ["$", *count] if count[0] == "until" and len(count) > 1 else count

    def _assert(self) -> Pieces:
        return self._expression() + self._message(",")

    def _verify(self) -> Pieces:
        subject = self._expression()
        if subject[-1] in _PREFIX_WORDS:  # It would take `contains` for its operand.
            subject.insert(-1, "$")
        self.cursor.advance()
        return [*subject, " contains ", *self._expression(), *self._message(":")]

    def _message(self, mark: str) -> Pieces:
        return [f"{mark} ", *self._expression()] if self.cursor.accept(mark) else []

    def _members(self) -> Pieces:
        pieces = self._symbol()
        while self.cursor.accept(","):
            pieces += [", ", *self._symbol()]
        return pieces

    # Parts

    def _expression(self) -> Pieces:
        return self.expressions.spell(expression(self.cursor))

    def _command(self) -> Pieces:
        return self.expressions.spell(command(self.cursor))

    def _symbol(self) -> Pieces:
        return [symbol(self.cursor.symbol())]

    def _choice(self) -> Pieces:
        return [self.cursor.advance().text.strip("\"'")]

    def _duration(self) -> Pieces:
        amount = literals.duration(self.cursor)
        exact = (f"{amount // size}{unit}" for unit, size in _UNITS.items() if amount % size == 0)
        return [next(exact, f"{amount}ms") if amount else "0ms"]

    def _parameter(self) -> Pieces:
        name, mark = self._symbol(), "?" if self.cursor.accept("?") else ""
        declared = literals.annotation(self.cursor)
        assert isinstance(declared, tree.Type)
        return [*name, f"{mark}: {spell_type(declared)}"]

    def _word(self) -> Pieces:
        if self.cursor.token.kind == "string":
            return [quoted(self.cursor.advance().text)]
        return [self.cursor.long_name("a word")[0]]

    def _data(self) -> Pieces:
        cursor = self.cursor
        match cursor.token.kind:
            case "[":
                return self._listed("[]", self._data)
            case "{":
                return self._listed("{}", self._entry)
            case "-" | "number":
                return ["-" if cursor.accept("-") else "", cursor.advance().text]
        if cursor.peek().kind == "string" and cursor.accept("secret"):
            return ["secret ", *self._word()]
        return self._word()

    def _entry(self) -> Pieces:
        name = literals.field_name(self.cursor)
        self.cursor.advance()
        return [f"{key(name)}: ", *self._data()]

    def _listed(self, brackets: str, read: Callable[[], Pieces]) -> Pieces:
        def item(_: int, first: int) -> Pieces:
            self._seek(first)
            return read()

        opener = self.cursor.index
        group = self.brackets.group(brackets, opener, item)
        self._seek(self.brackets.closer(opener) + 1)
        return [group]

    def _seek(self, index: int) -> None:
        self.cursor.index, self.cursor.token = index, self.cursor.tokens[index]


_SUBJECTS: dict[str, Callable[[LineFormatter], Pieces]] = {
    **dict.fromkeys(("when", "unless", "match", "route", "until"), LineFormatter._expression),
    **dict.fromkeys(
        ("confirm", "throttle", "debounce", "once", "purpose"), LineFormatter._expression
    ),
    **dict.fromkeys(("goal", "checkpoint", "case", "retry", "budget"), LineFormatter._data),
    **dict.fromkeys(("catch", "branch", "ctx"), LineFormatter._symbol),
    **dict.fromkeys(("race", "timeout"), LineFormatter._duration),
    **dict.fromkeys(("include", "exclude"), LineFormatter._members),
    **dict.fromkeys(("memo", "scope"), LineFormatter._bind),
    "return": LineFormatter._command,
    "await": LineFormatter._await,
    "each": LineFormatter._each,
    "loop": LineFormatter._loop,
    "repeat": LineFormatter._repeat,
    "assert": LineFormatter._assert,
    "verify": LineFormatter._verify,
    "with_tools": lambda self: self._listed("[]", self._word),
}
_OPTIONS: dict[str, Callable[[LineFormatter], Pieces]] = {
    **dict.fromkeys(("until", "parallel", "when"), LineFormatter._expression),
    **dict.fromkeys(("every", "delay", "per", "wait"), LineFormatter._duration),
    **dict.fromkeys(("risk", "backoff"), LineFormatter._choice),
    "max": LineFormatter._data,
}
