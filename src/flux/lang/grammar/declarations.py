"""Parses declarations, which start at column 0.

Which kinds and keys exist is for the analyzer to say: any word with flat lines is a `Section`.
"""

from collections import deque
from collections.abc import Iterator
from itertools import pairwise, takewhile
from typing import Literal, TypeAlias, get_args

from flux.lang import tree
from flux.lang.grammar import literals, simple
from flux.lang.grammar.cursor import SYMBOLS, Cursor, ParseState, nearest
from flux.lang.grammar.statements import KEYWORDS, block
from flux.lang.lexer import Line, Token

_FlowKind: TypeAlias = Literal["flow", "op", "agent_loop", "journey"]

_FLOWS: dict[str, _FlowKind] = {kind: kind for kind in get_args(_FlowKind)}
_FOREIGN = ("def", "fn", "func", "function")
_NAMED_SECTIONS = ("agent", "channel", "datasource", "trigger")
_SECTIONS = (*_NAMED_SECTIONS, "permissions", "board")
_OP_KEYS = ("description", "risk", "idempotency", "effects", "limits", "expose", "view")


def declarations(lines: list[Line], state: ParseState) -> Iterator[tree.Flow | tree.Section]:
    rest, in_stray_lines = deque(lines), False
    while rest:
        cursor = Cursor(rest.popleft(), state)
        kind = _kind(cursor)
        if kind is None:
            cursor.quiet = in_stray_lines  # A body that was not indented is one mistake.
            cursor.expected("a declaration such as 'flow name', with statements indented under it")
        elif cursor.line.indent and not cursor.line.misplaced:
            cursor.report("a declaration starts at column 0; remove the indentation")
        in_stray_lines = kind is None
        if kind is not None:
            yield _flow(cursor, _FLOWS[kind], rest) if kind in _FLOWS else _section(cursor)


def _kind(cursor: Cursor) -> str | None:
    word, following = cursor.token.text, cursor.peek()
    if word in _FLOWS or word in _SECTIONS:
        return word
    if cursor.token.kind != "name" or word in KEYWORDS or following.kind not in ("name", "end"):
        return None
    meant = "flow" if word in _FOREIGN else nearest(word, (*_FLOWS, *_SECTIONS))
    if meant not in _FLOWS:
        return word
    cursor.report(f"unknown declaration '{word}'; did you mean '{meant}'?")
    return meant


def _flow(cursor: Cursor, kind: _FlowKind, rest: deque[Line]) -> tree.Flow:
    at = cursor.advance().at
    cursor.state.bound.clear()
    name, name_at = cursor.long_name(f"a name for the {kind}")
    if "." in name and kind != "op":
        cursor.report("only an op's name may hold '.'; use '-' or '_'", name_at)
    parameters, returns = [], None
    if kind != "journey":
        if cursor.token.kind == "(":
            parameters = [_parameter(cursor) for _ in cursor.bracketed()]
        returns = literals.type_name(cursor) if cursor.accept("->") else None
    cursor.finish()
    if cursor.failed:
        parameters = _salvage_parameters(cursor)
    lines = cursor.line.children
    if not lines and rest and rest[0].tokens[0].text == "goal":
        goal = rest.popleft()
        lines = [Line(goal.tokens, goal.indent, []), *goal.children]
    settings: list[tree.Setting] = []
    if kind == "op":
        settings, lines = _op_head(cursor, lines)
    elif kind == "journey":
        settings, lines = _journey_parts(cursor, at)
    body = block(cursor, lines, 0)
    return tree.Flow(kind, name, body, tuple(parameters), returns, tuple(settings), at=at)


def _parameter(cursor: Cursor) -> tree.Parameter:
    at, name = cursor.token.at, cursor.binding("a parameter's name")
    optional = cursor.accept("?")
    cursor.expect(":", f"and a type, as in '{name}: String'")
    return tree.Parameter(name, literals.type_name(cursor), optional, at=at)


def parameter_tokens(header: Line) -> list[Token]:
    """The names of a header's likely parameters, whether or not it parses."""
    pairs = pairwise(header.tokens)
    return [token for before, token in pairs if before.kind in ("(", ",") and token.kind in SYMBOLS]


def _salvage_parameters(cursor: Cursor) -> list[tree.Parameter]:
    """A broken header's likely parameters, or every use of them would be an error too."""
    spans = {token.text.removeprefix("$"): token.at for token in parameter_tokens(cursor.line)}
    return [
        tree.Parameter(name, tree.Type("Any", at=at), True, at=at) for name, at in spans.items()
    ]


def _op_head(header: Cursor, lines: list[Line]) -> tuple[list[tree.Setting], list[Line]]:
    cursors = (Cursor(line, header.state) for line in lines)
    settings = [_setting(cursor) for cursor in takewhile(_at_op_setting, cursors)]
    return settings, lines[len(settings) :]


def _at_op_setting(cursor: Cursor) -> bool:
    """A misspelt key counts, so that the analyzer can name the right one."""
    key, following = cursor.token.text, cursor.peek()
    if following.kind == "[":
        return key == "effects" and (following.spaced or key not in cursor.state.bound)
    if following.kind not in ("string", "name", "number", "{") or key in ("do", "peek", "thing"):
        return False
    return key in _OP_KEYS or (
        key not in KEYWORDS and nearest(key, (*_OP_KEYS, *KEYWORDS)) in _OP_KEYS
    )


def _journey_parts(header: Cursor, at: tree.Span) -> tuple[list[tree.Setting], list[Line]]:
    settings: list[tree.Setting] = []
    body: list[Line] | None = None
    for cursor in header.children():
        if body is not None:
            cursor.fail("a journey ends with its 'flow'; indent this line under it")
            break
        if cursor.accept("flow"):
            cursor.finish()
            body = cursor.line.children
        elif cursor.line.children or simple.at_bind(cursor) or cursor.token.text in KEYWORDS:
            cursor.expected("'agent' or 'flow' in a journey", ("agent", "flow"))
            return settings, []
        else:
            settings.append(_setting(cursor))
    if body is None:
        header.report("a journey needs a 'flow' line, with its body indented under it", at)
    return settings, body or []


def _section(cursor: Cursor) -> tree.Section:
    first = cursor.advance()
    kind, name = first.text, None
    if kind == "board":
        # The analyzer refuses a board whole, so the grammar of its lines is of no interest.
        cursor.state = ParseState(cursor.state.source, [])
    if kind in _NAMED_SECTIONS or (kind != "permissions" and cursor.token.kind != "end"):
        name, _ = cursor.long_name(f"a name for the {kind}")
    cursor.finish()
    lines = [(_setting(line), line) for line in cursor.children()]
    settings = tuple(setting for setting, line in lines if not line.failed)
    return tree.Section(kind, name, settings, at=first.at)


def _setting(cursor: Cursor) -> tree.Setting:
    key, at = cursor.long_name("a line of the form 'key value'")
    if cursor.token.kind in (":", "="):
        cursor.report(f"a setting is written '{key} value'; remove the '{cursor.token.kind}'")
        cursor.advance()
    value = literals.data(cursor, setting=True)
    if cursor.token.kind != "end" and not cursor.token.spaced:
        cursor.fail(f"the value of '{key}' is not a plain word; put it in quotes")
    cursor.finish_flat()
    return tree.Setting(key, value, at=at)
