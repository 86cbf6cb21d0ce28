"""The parser's cursor: a position in one logical line.

A line has at most one error. After it the cursor stands at the line's end and stays silent, so
a rule needs no error path: it runs on, gets placeholders, and returns the node it can build.
"""

import unicodedata
from collections.abc import Callable, Collection, Iterator

from msgspec import Struct

from flux.lang.diagnostics import Diagnostic
from flux.lang.lexer import CLOSERS, NAME_PARTS, Line, Token
from flux.lang.tree import Span
from flux.values import suggestion

MAX_NESTING = 100
TOO_DEEP = f"nesting is deeper than the limit of {MAX_NESTING} levels; give inner parts names"
SYMBOLS = ("name", "symbol")

_HINTS = {
    "and": "write '&&' for 'and'",
    "or": "write '||' for 'or'",
    "not": "write '!' for 'not'",
    "&": "write '&&' for 'and'",
    "|": "write '||' for 'or'",
    "=": "write '==' to compare",
    ";": "a statement ends with its line, so remove the ';'",
    "\u00a0": "write an ordinary space",
    "?": "'?' may only follow a field or an item, as in 'x.f?'",
    **dict.fromkeys("\u2018\u2019\u201c\u201d`", "a string takes straight quotes"),
}


class ParseState(Struct):
    """The parser's state for one source text. `bound` holds every symbol bound so far."""

    source: str
    problems: list[Diagnostic]
    bound: set[str] = set()


class Cursor:
    """Reads one line's tokens. Once `quiet` it reports no error, and once `failed` it stops."""

    __slots__ = ("depth", "failed", "index", "line", "quiet", "state", "token", "tokens")

    def __init__(self, line: Line, state: ParseState, depth: int = 0) -> None:
        self.line = line
        self.state = state
        self.depth = depth
        self.tokens = line.tokens
        self.index = 0
        self.token = line.tokens[0]
        self.failed = self.quiet = False

    def children(self) -> Iterator["Cursor"]:
        return (Cursor(line, self.state, self.depth) for line in self.line.children)

    def peek(self, distance: int = 1) -> Token:
        index = self.index + distance
        return self.tokens[index if index < len(self.tokens) else -1]

    def advance(self) -> Token:
        token = self.token
        if token.kind != "end":
            self.index += 1
            self.token = self.tokens[self.index]
        return token

    def accept(self, text: str) -> bool:
        if self.token.text != text:
            return False
        self.advance()
        return True

    def expect(self, text: str, purpose: str) -> None:
        if not self.accept(text):
            self.expected(f"'{text}' {purpose}", [text])

    def report(self, message: str, at: Span | None = None) -> None:
        """Records the line's error, and lets reading go on."""
        if not self.quiet:
            self.state.problems.append(Diagnostic(at or self.token.at, message))
        self.quiet = True

    def fail(self, message: str, at: Span | None = None) -> None:
        """Records the line's error, and gives up the rest of it."""
        self.report(message, at)
        self.failed = True
        self.index = len(self.tokens) - 1
        self.token = self.tokens[-1]

    def expected(self, what: str, words: Collection[str] = ()) -> None:
        """Fails here. `words` are those that the token may be a misspelling of."""
        hint = "" if self.quiet else self._hint(words)
        self.fail(f"expected {what}, found {_describe(self.token)}{hint}")

    def _hint(self, words: Collection[str]) -> str:
        text = self.token.text
        if text == ":" and self.peek().kind == "end":
            return "; indentation alone opens a block, so remove the ':'"
        if text == "/" == self.peek().text:
            return "; a comment starts with '#'"
        if text in _HINTS:
            return f"; {_HINTS[text]}"
        return suggestion(text, words) if self.token.kind == "name" else ""

    def finish(self) -> None:
        if self.token.kind != "end":
            self.expected("the end of the line")

    def finish_flat(self) -> None:
        """Ends a line that takes no block."""
        self.finish()
        if self.line.children and not (first := self.line.children[0]).misplaced:
            self.report("unexpected indentation: the line above opens no block", first.tokens[0].at)

    def descend(self, at: Span) -> None:
        """Enters a level of nesting, which the caller leaves with `depth -= 1`."""
        self.depth += 1
        if self.depth > MAX_NESTING:
            self.fail(TOO_DEEP, at)

    def bracketed(self) -> Iterator[None]:
        """From an opening bracket to its closer: yields for each item, to be read by the caller."""
        opener = self.advance()
        closer = CLOSERS[opener.kind]
        self.descend(opener.at)
        while self.token.kind not in (closer, "end"):
            yield
            if not self.accept(","):
                break
        self.close(opener, f"',' or '{closer}'")

    def close(self, opener: Token, wanted: str) -> None:
        self.depth -= 1
        closer = CLOSERS[opener.kind]
        if self.token.kind == "end":
            self.fail(f"unclosed '{opener.kind}': expected a '{closer}' to match it", opener.at)
        elif not self.accept(closer):
            self.expected(wanted)

    def symbol(self, what: str = "a name") -> str:
        if self.token.kind in SYMBOLS:
            return self.advance().text.removeprefix("$")
        self.expected(what)
        return ""

    def binding(self, what: str = "a name to bind") -> str:
        if self.token.text in ("true", "false", "null"):
            self.report(f"'{self.token.text}' is a constant and cannot be bound; pick another name")
        name = self.symbol(what)
        self.state.bound.add(name)
        return name

    def run_length(self) -> int:
        """How many touching tokens from here make one name, such as `web.fetch-all`."""
        end = self.index + 1
        while (token := self.tokens[end]).kind in NAME_PARTS and not token.spaced:
            end += 1
        return end - self.index

    def at_call(self) -> bool:
        """Whether the name here begins a run that touches a `(`."""
        if self.tokens[self.index + 1].kind == "(":
            return not self.tokens[self.index + 1].spaced
        length = self.run_length()
        after = self.tokens[self.index + length]
        return after.kind == "(" and not after.spaced and self.peek(length - 1).kind != "-"

    def long_name(self, what: str) -> tuple[str, Span]:
        """A name that may hold `-` and `.`."""
        at = self.token.at
        if self.token.kind not in ("name", "number"):
            self.expected(what)
            return "", at
        if self.tokens[self.index + 1].kind not in NAME_PARTS:
            return self.advance().text, at
        name = "".join([self.advance().text for _ in range(self.run_length())])
        return name, Span(at.line, at.column, len(name))

    def choice(self, what: str, words: Collection[str]) -> str:
        """One of the words, bare or quoted."""
        word = self.token.text.strip("\"'")
        if word in words:
            self.advance()
        else:
            self.expected(f"{what} ({one_of(words)})", words)
        return word


Rule = Callable[[Cursor], object]


def one_of(words: Collection[str]) -> str:
    *others, last = (f"'{word}'" for word in words)
    return f"{', '.join(others)} or {last}" if others else last


def nearest(word: str, known: Collection[str]) -> str | None:
    hint = suggestion(word, known)
    return next((name for name in known if f"'{name}'" in hint), None)


def _describe(token: Token) -> str:
    if token.kind == "end":
        return "the end of the line"
    if token.kind == "string":
        return "a string"
    if token.kind == "unknown" and not token.text.isprintable():
        name = unicodedata.name(token.text, "an invisible character")
        return f"U+{ord(token.text):04X} ({name.lower()})"
    return repr(token.text if len(token.text) <= 40 else token.text[:39] + "…")
