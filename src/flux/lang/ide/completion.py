"""Completion: the candidates at a cursor position, which the editor then filters.

The text before the cursor is outlined with a placeholder for the word being typed, so the last
token is always that word.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from string import ascii_letters, digits
from typing import Literal, TypeAlias

from msgspec import Struct

from flux.lang.analysis.keys import BUILT_IN_LOOPS, DECLARATIONS, KINDS, Key
from flux.lang.entries import settings_of
from flux.lang.functions import FUNCTIONS
from flux.lang.grammar.literals import CONSTANTS
from flux.lang.grammar.statements import KEYWORDS
from flux.lang.ide.callables import Callables, spell_slot
from flux.lang.ide.scopes import in_scope, lines_of, opening, path_to
from flux.lang.lexer import CLOSERS, NAME_PARTS, Line, Token
from flux.lang.parser import parse
from flux.lang.signature import Signature
from flux.lang.tree import Program

Kind: TypeAlias = Literal[
    "keyword", "operation", "function", "parameter", "symbol", "key", "type", "value"
]

_WORD = ascii_letters + digits + "_"
_TYPES = ("String", "Number", "Bool", "Any", "List")
_WITH_BODY = ("flow", "op", "agent_loop")
_ONLY_UNDER = {
    **dict.fromkeys(("match", "route"), ("case", "default")),
    **dict.fromkeys(("parallel", "race", "fallback"), ("branch",)),
    "saga": ("step", "undo"),
    "ctx": ("purpose", "budget", "include", "exclude"),
}
_AFTER = {"when": "else", "unless": "else", "try": "catch", "scope": "finally"}
_STATEMENTS = KEYWORDS - {"case", "default", "branch", "step", "undo", "until", *_AFTER.values()}
_SECOND_WORDS = {"each": "in", "verify": "contains"}
OPTIONS = {
    "each": ("parallel",),
    "repeat": ("until",),
    "loop": ("every", "until"),
    "retry": ("backoff", "delay"),
    "confirm": ("risk",),
    "throttle": ("max", "per"),
    "debounce": ("wait",),
    "await": ("when",),
}
_CHOICES = {
    "backoff": ("none", "linear", "exponential"),
    "risk": ("low", "medium", "high", "critical"),
}


class Completion(Struct, frozen=True):
    label: str
    kind: Kind
    detail: str = ""


class Completions(Struct, frozen=True):
    """An item replaces the text from `start` to the offset that was asked about."""

    start: int
    items: list[Completion]


def completions(
    source: str, offset: int, signatures: Mapping[str, Signature], described: Mapping[str, str]
) -> Completions:
    program, before = parse(source)[0], source[:offset]
    if source and not program.source:  # It is too large to read.
        return Completions(offset, [])
    callables = Callables(program, signatures, described)
    start = len(before.rstrip(_WORD))
    long_start = len(before.rstrip(_WORD + ".-"))
    if stem := before[long_start:start]:
        items = _Completer(before[:long_start], program, callables).items()
        if longer := [item for item in items if item.label.startswith(stem)]:
            return Completions(long_start, longer)
    return Completions(start, _Completer(before[:start], program, callables).items())


def keys_of(program: Program, header: Line) -> Mapping[str, Key]:
    """Those that the declaration under this header takes."""
    kind, row = header.tokens[0].text, header.tokens[0].at.line
    declared = next((each for each in program.declarations if each.at.line == row), None)
    variant = str(settings_of(declared).get("kind", declared.name)).lower() if declared else ""
    kinds = KINDS.get(kind, {})
    further = kinds.get("markdown" if kind == "datasource" else variant, {})
    return {**DECLARATIONS.get(kind, {}), **further}


class _Completer:
    def __init__(self, before: str, program: Program, callables: Callables) -> None:
        self._program, self._callables = program, callables
        self._text = before.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n") + "_"
        self._path = path_to(lines_of(self._text), self._text.count("\n") + 1)

    def items(self) -> list[Completion]:
        if not self._path:
            return []
        *tokens, word, end = self._path[-1].tokens
        if end.offset < len(self._text) or (tokens and tokens[-1].kind == "."):
            return []  # In a comment, or at a field.
        if len(self._path) == 1:
            return [] if word.kind == "string" else _in_header(tokens)
        kind, keys = self._path[0].tokens[0].text, keys_of(self._program, self._path[0])
        if len(self._path) == 2:
            if tokens and (key := keys.get(opening(self._path[-1]))):
                return self._values(kind, tokens[0].text, key)
            if kind not in _WITH_BODY:
                body = _each("keyword", ["flow"] * (kind == "journey"))
                return [] if tokens else [*self._unset(keys), *body]
        if word.kind == "string":
            if tokens and tokens[0].text == "with_tools":
                return self._calls("operation")
            return self._symbols() if word.text.endswith("{_") else []
        if word.kind == "symbol":
            return self._symbols()
        return self._within(tokens) if tokens else self._first_words(keys)

    def _unset(self, keys: Mapping[str, Key]) -> list[Completion]:
        given = set(map(opening, self._path[0].children))
        return [
            Completion(name, "key", key.shape) for name, key in keys.items() if name not in given
        ]

    def _values(self, kind: str, name: str, key: Key) -> list[Completion]:
        if key.names == "operation":
            return self._calls("operation")
        declared = (
            each.name or "" for each in self._program.declarations if each.kind == key.names
        )
        built_in = BUILT_IN_LOOPS if key.names == "agent_loop" else ()
        kinds = KINDS.get(kind, ()) if name == "kind" else ()
        flags = ("true", "false") if key.fits(True) else ()
        return _each("value", [*key.words, *declared, *built_in, *kinds, *flags])

    def _first_words(self, keys: Mapping[str, Key]) -> list[Completion]:
        parent = self._path[-2]
        under, earlier = opening(parent), [opening(line) for line in parent.children[:-1]]
        if under in _ONLY_UNDER:
            return _each("keyword", _ONLY_UNDER[under])
        if under == "pipe":
            return [*self._calls("operation"), *self._calls("function")]
        words = set(_STATEMENTS)
        if earlier:
            words.remove("goal")
            words.update(_AFTER[word] for word in earlier[-1:] if word in _AFTER)
        elif under in ("repeat", "loop"):
            words.add("until")
        settings = self._unset(keys) if len(self._path) == 2 and keys.keys() >= {*earlier} else []
        return [*settings, *_each("keyword", sorted(words)), *self._operands()]

    def _within(self, tokens: list[Token]) -> list[Completion]:
        word, last, opened = opening(self._path[-1]), tokens[-1], _unclosed(tokens)
        if opened:
            if word == "with_tools":
                return self._calls("operation")
            if last.kind in ("(", ",") and tokens[opened[-1]].kind == "(":
                return [*self._parameters(tokens, opened[-1]), *self._operands()]
        elif (not word or word in ("memo", "await", "scope")) and _at_type(tokens):
            return _each("type", _TYPES)
        elif last.kind == "->" or (len(tokens) == 1 and word in ("each", "catch", "branch", "ctx")):
            return []  # A new name.
        elif word in OPTIONS and last.kind == ",":
            return _each("keyword", OPTIONS[word])
        elif word in OPTIONS and last.kind == ":" and tokens[-2].text in _CHOICES:
            return _each("value", _CHOICES[tokens[-2].text])
        elif word == "loop" and len(tokens) == 1:
            return _each("keyword", ["for"])
        elif word in _SECOND_WORDS and len(tokens) > 1:
            second = _SECOND_WORDS[word]
            if all(token.text != second for token in tokens):
                return _each("keyword", [second])
        return self._operands()

    def _parameters(self, tokens: list[Token], bracket: int) -> list[Completion]:
        start = bracket
        while start and not tokens[start].spaced and tokens[start - 1].kind in NAME_PARTS:
            start -= 1
        name = "".join(token.text for token in tokens[start:bracket]).lstrip("-")
        signature = self._callables.signatures.get(name)
        given = {key.text for key, mark in pairwise(tokens[bracket:]) if mark.kind == ":"}
        slots = (slot for slot in signature.slots if slot.name not in given) if signature else ()
        return [Completion(f"{slot.name}: ", "parameter", spell_slot(slot)) for slot in slots]

    def _operands(self) -> list[Completion]:
        calls = [*self._calls("operation"), *self._calls("function")]
        return [*self._symbols(), *calls, *_each("value", CONSTANTS)]

    def _symbols(self) -> list[Completion]:
        given = ["input"] if opening(self._path[0]) == "agent_loop" else []
        return _each("symbol", dict.fromkeys([*given, *in_scope(self._path)]))

    def _calls(self, kind: Kind) -> list[Completion]:
        in_loop = opening(self._path[0]) == "agent_loop"
        return [
            Completion(name, kind, self._callables.description(name).partition("\n")[0])
            for name, signature in sorted(self._callables.signatures.items())
            if (name in FUNCTIONS) == (kind == "function") and (in_loop or not signature.internal)
        ]


def _in_header(tokens: Sequence[Token]) -> list[Completion]:
    if not tokens:
        return _each("keyword", DECLARATIONS)
    return _each("type", _TYPES) if tokens[-1].kind in (":", "->", "<") else []


def _at_type(tokens: Sequence[Token]) -> bool:
    is_past = any(token.kind in ("=", ",") for token in tokens)
    return tokens[-1].kind in (":", "<") and not is_past


def _unclosed(tokens: Sequence[Token]) -> list[int]:
    opened = []
    for index, token in enumerate(tokens):
        if token.kind in CLOSERS:
            opened.append(index)
        elif opened and token.kind in CLOSERS.values():
            opened.pop()
    return opened


def _each(kind: Kind, labels: Iterable[str]) -> list[Completion]:
    return [Completion(label, kind) for label in labels]
