"""`@json {…}`: a node in JSON form, and the ordinary expression that it means.

Every node of a meaning stands at the `@json`, since the text inside has no places of its own.
"""

import re
from collections.abc import Callable
from typing import TypeAlias, cast

import msgspec
from msgspec.structs import replace

from flux.lang import tree
from flux.lang.grammar import literals
from flux.lang.grammar.cursor import MAX_NESTING, TOO_DEEP, Cursor, ParseState, one_of
from flux.lang.lexer import scan
from flux.lang.tree import Expression
from flux.values import Json, Object, excerpt, suggestion

ReadFormula: TypeAlias = Callable[[str, int], tuple[Expression, ParseState]]

_KINDS = ("lit", "var", "expr", "jq", "bind")
_TYPE_NAMES = {str: "a string", dict: "an object", bool: "true or false", object: "a value"}
_PATH_STEP = r"""\.?\[\s*(?:(-?\d{1,18})|"([^"]*)"|'([^']*)')\s*\]|\.(\d{1,18})\b|\.([\w-]+)"""
_GROWTH = 20
"""How many nodes a character of source may become, as a formula repeats its `vars`."""


class _Malformed(Exception):
    pass


def at_bind(cursor: Cursor) -> bool:
    """Whether the line starts with `@json` of the kind `bind`."""
    if cursor.token.kind != "@":
        return False
    trial = Cursor(cursor.line, ParseState(cursor.state.source, []), cursor.depth)
    node, _ = _object(trial)
    return node.get("kind") == "bind"


def read(cursor: Cursor, formula: ReadFormula, *, bind: bool) -> tuple[str, Expression]:
    """The name that a `bind` binds, and the value."""
    first, name = cursor.token.at, ""
    at = tree.Span(first.line, first.column, len("@json"))
    node, source = _object(cursor)
    if cursor.failed:
        return name, tree.Invalid(at=first)
    translator = _Translator(at, formula, cursor.depth, _GROWTH * len(source))
    try:
        if bind:
            name = _name(node)
            cursor.state.bound.add(name)
            node = _member(node, "value", dict)
        meaning = translator.meaning(node)
    except _Malformed as problem:
        cursor.fail(str(problem), at)
        return name, tree.Invalid(at=at)
    return name, tree.JsonNode(source, meaning, at=at)


def _object(cursor: Cursor) -> tuple[Object, str]:
    cursor.advance()
    if not cursor.accept("json"):
        cursor.expected("'json' or, above a bind, 'effect' after '@'", ("json", "effect"))
    opener = cursor.token
    if opener.kind != "{":
        cursor.expected("a JSON object after '@json'")
        return {}, ""
    node = literals.data(cursor)
    source = cursor.state.source[opener.offset : cursor.peek(-1).offset + 1]
    if "\n" in source:
        cursor.fail("'@json' takes its object on one line", opener.at)
    if not cursor.failed:
        try:
            msgspec.json.decode(source, type=msgspec.Raw)
        except msgspec.DecodeError as error:
            cursor.fail(f"'@json' takes strict JSON: {error}", opener.at)
    return node, source


def _member(node: Object, key: str, wanted: type, default: Json = msgspec.UNSET) -> Json:
    value = node.get(key, default)
    if value is msgspec.UNSET or not isinstance(value, wanted):
        raise _Malformed(f"this '@json' node needs \"{key}\" to be {_TYPE_NAMES[wanted]}")
    return value


def _name(node: Object) -> str:
    name: str = _member(node, "name", str).removeprefix("$")
    if not (name.isascii() and name.isidentifier()):
        raise _Malformed(f"{excerpt(name)} is not a symbol's name")
    return name


class _Translator(msgspec.Struct):
    at: tree.Span
    formula: ReadFormula
    depth: int
    allowance: int

    def meaning(self, node: Object) -> Expression:
        match kind := _member(node, "kind", str):
            case "lit":
                return self.literal(_member(node, "value", object))
            case "var":
                return tree.Symbol(_name(node), at=self.at)
            case "expr":
                return self.expr(_member(node, "formula", str), _member(node, "vars", dict, {}))
            case "jq":
                target = self.meaning(_member(node, "input", dict))
                optional = _member(node, "optional", bool, False)
                return self.path(target, _member(node, "path", str), optional)
            case "bind":
                raise _Malformed("a '@json' bind is a statement; put it on a line of its own")
        hint = suggestion(kind, _KINDS)
        raise _Malformed(f"expected the '@json' kind {one_of(_KINDS)}, found {excerpt(kind)}{hint}")

    def literal(self, value: Json) -> Expression:
        if isinstance(value, list):
            return tree.ListOf(tuple([self.literal(item) for item in value]), at=self.at)
        if isinstance(value, dict):
            fields = [tree.Field(key, self.literal(value[key]), at=self.at) for key in value]
            return tree.ObjectOf(tuple(fields), at=self.at)
        return (tree.Text if isinstance(value, str) else tree.Constant)(value, at=self.at)

    def path(self, target: Expression, path: str, optional: bool) -> Expression:
        path = path.strip()
        optional, path = optional or path.endswith("?"), path.removesuffix("?")
        rest = "" if path in ("", ".") else path if path[0] in ".[" else f".{path}"
        pattern, position = re.compile(_PATH_STEP, re.ASCII), 0
        for _ in range(MAX_NESTING + 1):
            if position == len(rest):
                return target
            if not (step := pattern.match(rest, position)):
                raise _Malformed(f'expected a path such as ".a.b[0]", found {excerpt(path)}')
            text, position = step[step.lastindex or 0], step.end()
            key = tree.Constant(int(text) if step[1] or step[4] else text, at=self.at)
            target = tree.Access(target, key, optional, at=self.at)
        raise _Malformed(TOO_DEEP)

    def expr(self, text: str, variables: Object) -> Expression:
        if any(token.kind == "@" for row in scan(text)[0] for token in row):
            raise _Malformed("a formula cannot hold '@'; pass a node through its \"vars\"")
        values = {name: self.meaning(_member(variables, name, dict)) for name in variables}
        node, state = self.formula(text, self.depth)
        if state.problems:
            raise _Malformed(f"in the formula {excerpt(text)}: {state.problems[0].message}")
        return cast(Expression, self.substituted(node, values))

    def substituted(self, node: tree.Node, values: dict[str, Expression]) -> tree.Node:
        """A formula's strings do not interpolate."""
        if isinstance(node, tree.Symbol) and node.name in values:
            self.spend(values[node.name])
            return values[node.name]
        if isinstance(node, tree.Text):
            return tree.Constant(node.template, at=self.at)
        if isinstance(node, tree.Access):
            node = tree.FormulaAccess(node.target, node.key, node.optional, at=self.at)
        # `tree.map_children` takes too many stack frames for a formula at the nesting limit.
        changes: dict[str, object] = {}
        for name in node.__struct_fields__:
            child = getattr(node, name)
            if isinstance(child, tree.Node):
                changes[name] = self.substituted(child, values)
            elif isinstance(child, tuple):
                changes[name] = tuple([self.substituted(item, values) for item in child])
        return replace(node, **changes, at=self.at)

    def spend(self, value: Expression) -> None:
        for _ in tree.walk(value):
            self.allowance -= 1
            if self.allowance < 0:
                raise _Malformed(
                    'these formulas repeat their "vars" too often; bind them first'
                    f" (the limit is {_GROWTH} nodes for each character)"
                )
