"""Classifies the words of a text, from the syntax tree or, where there is none, the lexer."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, TypeAlias

from msgspec import Struct

from flux.lang import tree
from flux.lang.analysis.keys import DECLARATIONS, Key
from flux.lang.grammar.cursor import Cursor, ParseState
from flux.lang.grammar.literals import CONSTANTS
from flux.lang.grammar.statements import KEYWORDS
from flux.lang.ide.completion import OPTIONS, keys_of
from flux.lang.ide.scopes import bound_by, opening
from flux.lang.lexer import Line
from flux.lang.tree import Span

Role: TypeAlias = Literal[
    "keyword", "declaration", "call", "argument", "symbol", "bind", "field", "key", "type",
    "value", "string", "number", "comment",
]  # fmt: skip

_KEYWORDS = KEYWORDS.union(
    DECLARATIONS,
    CONSTANTS,
    *OPTIONS.values(),
    ("in", "for", "flat", "contains", "do", "peek", "thing", "secret", "effect"),
    ("purpose", "include", "exclude"),
)
_FIRST_ARGUMENT = {
    "flow_run": ("name", ("flow",)),
    "spawn": ("run", ("journey", "flow")),
    "send": ("channel", ("channel",)),
    "ask": ("channel", ("channel",)),
}


class Word(Struct, frozen=True):
    """A word of the source, and its role."""

    at: Span
    text: str
    role: Role
    names: tuple[str, ...] = ()
    """The kinds of declaration that it may name."""
    of: str = ""
    """An argument's callee, or the shape of a key's value."""


def words_of(program: tree.Program, lines: Sequence[Line]) -> list[Word]:
    """In the order of the text, and none over another. A string counts only on its first row."""
    known = {(word.at.line, word.at.column): word for word in _of_tree(program)}
    words = [Word(comment.at, comment.text, "comment") for comment in program.comments]
    for header in lines:
        keys = keys_of(program, header)
        pending = [(header, 0)]
        while pending:
            line, depth = pending.pop()
            words += _of_line(line, depth, known, keys)
            pending += ((child, depth + 1) for child in line.children)
    return sorted(words, key=lambda word: (word.at.line, word.at.column))


def _of_tree(program: tree.Program) -> Iterator[Word]:
    """Of two at one place, the later holds."""
    for node in (node for each in program.declarations for node in tree.walk(each)):
        match node:
            case tree.Symbol():
                yield Word(node.at, node.name, "symbol")
            case tree.Parameter():
                yield Word(node.at, node.name, "bind")
            case tree.Type():
                yield Word(node.at, node.name, "type")
            case tree.Setting():
                yield Word(node.at, node.key, "key")
            case tree.Field(name=name) | tree.Access(key=tree.Constant(value=name)):
                yield Word(node.at, str(name), "field")
            case tree.Call():
                yield from _of_call(node)


def _of_call(call: tree.Call) -> Iterator[Word]:
    yield Word(call.at, call.name, "call", ("op",))
    slot, kinds = _FIRST_ARGUMENT.get(call.name, ("", ()))
    for argument in call.arguments:
        if argument.name:
            yield Word(argument.at, argument.name, "argument", of=call.name)
        if kinds and argument.name in (None, slot) and isinstance(argument.value, tree.Text):
            yield Word(argument.value.at, argument.value.template, "string", kinds)


def _of_line(
    line: Line, depth: int, known: Mapping[tuple[int, int], Word], keys: Mapping[str, Key]
) -> Iterator[Word]:
    cursor, first, start = Cursor(line, ParseState("", [])), opening(line), line.tokens[0].at
    key = keys.get(first) if depth == 1 else None
    is_setting = (head := known.get((start.line, start.column))) is not None and head.role == "key"
    named = "operation" if first == "with_tools" else key.names if key else None
    named = "channel" if key and first == "on" else named
    names = ("op" if named == "operation" else named,) if named else ()
    binds = {token.offset for token in bound_by(line)} if depth else set()
    while (token := cursor.token).kind != "end":
        at, text = token.at, token.text.removeprefix("$")
        word = known.get((at.line, at.column))
        if token.kind == "name" and not depth and cursor.index == 1:
            text, at = cursor.long_name("")
            yield Word(at, text, "declaration", (first,))
        elif token.kind == "name" and word and word.role in ("call", "key"):
            text, at = cursor.long_name("")
            yield Word(at, text, word.role, word.names, key.shape if key else "")
        elif token.kind == "name" and is_setting and text not in (*CONSTANTS, "secret"):
            text, at = cursor.long_name("")
            yield Word(at, text, "value", names)
        else:
            cursor.advance()
            if token.kind == "string":
                yield Word(at, text.strip("\"'"), "string", word.names if word else names)
            elif token.kind == "number":
                yield Word(at, text, "number")
            elif token.kind not in ("name", "symbol"):
                continue
            elif token.offset in binds:
                yield Word(at, text, "bind")
            elif word:
                yield word
            elif not token.spaced and line.tokens[cursor.index - 2].kind == "number":
                yield Word(at, text, "number")  # A duration's unit.
            elif cursor.token.kind == "(" and not cursor.token.spaced and text not in KEYWORDS:
                yield Word(at, text, "call", ("op",))
            else:
                yield Word(at, text, "keyword" if token.text in _KEYWORDS else "symbol")
