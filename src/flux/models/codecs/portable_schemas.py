"""Rewrites a JSON Schema in the subset that every server accepts.

There is one subset for all wires, since a wire does not say what is behind it: llama-server speaks
three, and a router passes Chat requests on to Claude. A rule that the subset lacks moves into the
description, so the model still reads it. Values are validated against the original.
"""

import re
from collections.abc import Container, Iterable
from functools import lru_cache, reduce
from typing import NamedTuple

import msgspec

from flux.regexes import lazy_regex
from flux.schemas.walking import resolve
from flux.values import Json, Object, to_json

_MAX_NAME = 64
_ILLEGAL_IN_NAME = lazy_regex(r"[^A-Za-z0-9_.-]")
_MAX_INLINED = 2_000
"""How many parts a schema may grow to when its references are replaced by their targets."""
_MAX_REPEATS = 1_000
"""llama-server's grammars spell out each repetition, and fail on large counts."""
_MAX_BOUND = 2**53

_KEPT = {
    *("type", "enum", "const", "required", "format", "title", "description", "default"),
    *("examples", "deprecated", "multipleOf", "uniqueItems", "minProperties", "maxProperties"),
}
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_DESCRIBED = {
    *("pattern", *_COUNTS, *_BOUNDS, "not", "if", "then", "else", "contains", "propertyNames"),
    *("patternProperties", "dependencies", "dependentRequired", "dependentSchemas"),
}
_PLAIN_PATTERN = lazy_regex(
    r"\^(?:(?:[A-Za-z0-9_@:/ -]|\\\.|\[[A-Za-z0-9_.@:/ +-]+\])(?:[*+?]|\{\d\d?(?:,\d{0,2})?\})?)+\$"
)
"""Anchored literals and classes. llama-server refuses a pattern without anchors, and fails on or
misreads escapes such as `\\d`, lookarounds and lazy quantifiers."""


class Unportable(Exception):
    """A schema that has no form in the subset. The message says why."""


class Portable(NamedTuple):
    """A rewritten schema. It is cached, so it must not be changed."""

    schema: Object
    aliases: dict[str, str]
    """The legal name of each property whose own name is not legal."""


def portable(schema: Object, *, rename: bool) -> Portable:
    """The schema as one plain object's. `rename` gives its properties legal names."""
    found = _cached(msgspec.json.encode(schema), rename)
    if isinstance(found, str):
        raise Unportable(found)
    return found


def described(schema: Object, rules: Object) -> Object:
    """The schema, with rules that it cannot hold added to its description."""
    listed = ", ".join(f"{key}: {to_json(rule)}" for key, rule in rules.items())
    return _noted(schema, f"({listed})") if rules else schema


def unique(word: str, taken: Container[str], limit: int = _MAX_NAME) -> str:
    candidate, number = word, 1
    while candidate in taken:
        number += 1
        suffix = f"_{number}"
        candidate = word[: limit - len(suffix)] + suffix
    return candidate


@lru_cache(maxsize=2048)
def _cached(text: bytes, rename: bool) -> Portable | str:
    from jsonschema_rs import meta

    try:
        original = msgspec.json.decode(text)
        try:
            result = _Rewriter(original, rename, inline=True).rewrite()
        except _TooLarge:
            result = _Rewriter(original, rename, inline=False).rewrite()
        # Anthropic checks each schema against the meta-schema.
        meta.validate(result.schema)
    except Unportable as problem:
        return str(problem)
    except RecursionError:
        return "it is nested too deeply"
    except (TypeError, AttributeError, ValueError) as error:
        return f"it is not a valid JSON Schema ({str(error).splitlines()[0]})"
    return result


class _TooLarge(Exception):
    """Replacing references by their targets makes the schema too large."""


class _Rewriter:
    """With `inline`, only recursion keeps a reference, since some servers ignore them."""

    def __init__(self, root: Object, rename: bool, *, inline: bool) -> None:
        self._root, self._rename, self._inline = root, rename, inline
        self._text = to_json(root)
        self._aliases: dict[str, str] = {}
        self._kept: dict[str, str] = {}
        """For each reference that is kept, its name in `$defs`."""
        self._open = ["#"]
        """The references that are being replaced, outermost first."""
        self._parts = 0

    def rewrite(self) -> Portable:
        top = self._part(self._root)
        definitions: Object = {}
        while waiting := [ref for ref, name in self._kept.items() if name not in definitions]:
            self._open = [waiting[0]]
            definitions[self._kept[waiting[0]]] = self._part(self._target(waiting[0]))
        if (flat := _flattened(top, definitions)) is None:
            raise Unportable("it does not describe an object")
        schema = {"type": "object", "properties": {}} | flat
        return Portable(schema | {"$defs": definitions} if definitions else schema, self._aliases)

    def _part(self, schema: Json) -> Object:
        self._parts += 1
        if self._inline and self._parts > _MAX_INLINED:
            raise _TooLarge
        if isinstance(schema, bool):
            return {}
        schema = _modernized(schema)
        part: Object = {}
        rules: Object = {}
        for key, value in schema.items():
            if (kept := self._keyword(key, value)) is not msgspec.UNSET:
                part[key] = kept
            elif key in _DESCRIBED:
                rules[key] = value
        if "patternProperties" in rules:
            part["additionalProperties"] = True
        shared = [self._reference(schema["$ref"])] if "$ref" in schema else []
        shared += map(self._part, schema.get("allOf", ()))
        return described(_completed(reduce(_both, [*shared, part])), rules)

    def _keyword(self, key: str, value: Json) -> Json:
        """The keyword's value in the subset, or UNSET if it has none."""
        match key:
            case "properties":
                allowed = {name: part for name, part in value.items() if part is not False}
                return dict(self._property(name, part) for name, part in allowed.items())
            case "required" if isinstance(value, list):
                return list(dict.fromkeys(map(self._alias, value)))
            case "additionalProperties" if isinstance(value, bool):
                return value
            case "items" | "additionalProperties":
                return self._part(value)
            case "anyOf" | "oneOf" | "prefixItems" if value:
                return list(map(self._part, value))
        return value if _is_kept(key, value) else msgspec.UNSET

    def _property(self, name: str, schema: Json) -> tuple[str, Object]:
        alias, part = self._alias(name), self._part(schema)
        return alias, part if alias == name else described(part, {"stands for": name})

    def _alias(self, name: str) -> str:
        legal = _ILLEGAL_IN_NAME.sub("_", name)[:_MAX_NAME] or "_"
        if legal == name or not self._rename:
            return name
        if name not in self._aliases:
            taken = {*self._aliases.values(), *re.findall(r'"([\w.-]+)"', self._text)}
            self._aliases[name] = unique(legal.strip("_") or "field", taken)
        return self._aliases[name]

    def _reference(self, reference: str) -> Object:
        if self._inline and reference not in self._open:
            self._open.append(reference)
            part = self._part(self._target(reference))
            self._open.pop()
            return part
        if reference not in self._kept:
            name = re.sub(r"[^A-Za-z0-9]", "", reference.rpartition("/")[2]) or "Root"
            self._kept[reference] = unique(name, self._kept.values())
        return {"$ref": f"#/$defs/{self._kept[reference]}"}

    def _target(self, reference: str) -> Json:
        try:
            return resolve(reference, self._root)
        except LookupError:
            raise Unportable(f"it refers to {reference}, which it does not contain") from None


def _is_kept(key: str, value: Json) -> bool:
    if key == "pattern":
        return bool(_PLAIN_PATTERN.fullmatch(value))
    if key in _COUNTS or key in _BOUNDS:
        return bool(abs(value) <= (_MAX_REPEATS if key in _COUNTS else _MAX_BOUND))
    if key in ("title", "description", "format"):
        return isinstance(value, str)
    if key in ("enum", "examples", "required"):
        return isinstance(value, list) and bool(value)
    return key in _KEPT


def _modernized(schema: Object) -> Object:
    """The schema with older drafts' tuples and exclusive bounds in the spelling of 2020-12."""
    schema = {**schema}
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema["items"]
        schema["items"] = schema.get("additionalItems", True)
    if schema.get("items") is False:
        del schema["items"]
        schema.setdefault("maxItems", len(schema.get("prefixItems", ())))
    for bound, flag in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)
    return schema


def _completed(schema: Object) -> Object:
    """The schema with what servers insist on: `items`, and a property for each required name."""
    if "array" in schema.get("type", ()) and "items" not in schema:
        places = schema.get("prefixItems", [])
        is_tuple = places and schema.get("maxItems") == len(places)
        schema = schema | {"items": _either(places) if is_tuple else {}}
    if "properties" in schema:
        known = schema["properties"]
        missing: Object = {name: {} for name in schema.get("required", ()) if name not in known}
        schema = schema | {"properties": known | missing}
    return schema


def _both(first: Object, second: Object) -> Object:
    """One schema for two that both apply. Where they clash, the second one's rule is sent."""
    merged = first | second
    if "properties" in first and "properties" in second:
        ours, theirs = first["properties"], second["properties"]
        merged["properties"] = {
            name: _both(ours.get(name, {}), theirs.get(name, {})) for name in ours | theirs
        }
    if "required" in first and "required" in second:
        merged["required"] = list(dict.fromkeys(first["required"] + second["required"]))
    return merged


def _either(schemas: Iterable[Object]) -> Object:
    distinct = list({to_json(schema): schema for schema in schemas}.values())
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def _flattened(schema: Object, definitions: Object) -> Object | None:
    """The schema with no alternatives or reference at its top. None if it admits no object."""
    top = dict(schema)
    if reference := top.pop("$ref", None):
        return _flattened(_both(definitions[reference.rpartition("/")[2]], top), definitions)
    if "object" not in top.pop("type", "object"):
        return None
    top = described(top, {key: top.pop(key) for key in ("enum", "const") if key in top})
    for key in ("anyOf", "oneOf"):
        if key in top:
            flat = [_flattened(branch, definitions) for branch in top.pop(key)]
            if not (branches := [branch for branch in flat if branch is not None]):
                return None
            top = _with_alternatives(top, branches)
    return top


def _with_alternatives(top: Object, branches: list[Object]) -> Object:
    """`top` with every branch's properties, and with a note of which belong together."""
    declared: dict[str, list[Object]] = {}
    for branch in branches:
        for name, part in branch.get("properties", {}).items():
            declared.setdefault(name, []).append(part)
    own, properties = top.get("properties", {}), {}
    for name, parts in declared.items():
        # A branch's rule for a shared property would bind the other branches too.
        if name not in own or len(parts) == len(branches):
            properties[name] = _either(parts)
    needs = [branch.get("required", []) for branch in branches]
    union: Object = {"properties": properties}
    if always := [name for name in needs[0] if all(name in each for each in needs)]:
        union["required"] = always
    merged = _both(union, top)
    for name in (name for each in needs for name in each):
        merged["properties"].setdefault(name, {})
    if len(branches) == 1:
        return merged
    return _noted(merged, f"Give one of: {' | '.join(map(_outline, branches))}.")


def _outline(branch: Object) -> str:
    """A branch's properties in short, such as `{kind="file", path, line?}`."""
    properties, required = branch.get("properties", {}), branch.get("required", [])
    words = []
    for name in dict.fromkeys([*required, *properties]):
        part = properties.get(name, {})
        values = [part["const"]] if "const" in part else part.get("enum", [])
        fixed = f"={to_json(values[0])}" if len(values) == 1 else ""
        words.append(f"{name}{'' if name in required else '?'}{fixed}")
    return f"{{{', '.join(words)}}}"


def _noted(schema: Object, note: str) -> Object:
    return schema | {"description": f"{schema.get('description', '')} {note}".strip()}
