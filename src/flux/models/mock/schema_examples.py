"""Makes an example value for a JSON Schema: the first simple candidate that validates."""

import math
import re
import string
from collections.abc import Iterator
from itertools import islice
from typing import NoReturn

from flux.exceptions import ProviderError
from flux.values import Json, Object, excerpt

_DEEPEST = 12
_CANDIDATES = 200
_FORMATS = {
    "date": "1970-01-01",
    "time": "00:00:00Z",
    "date-time": "1970-01-01T00:00:00Z",
    "email": "mock@example.com",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-0000-0000-000000000000",
}
_ANY_TYPE = ("string", "integer", "boolean", "object", "array", "null")
_IMPLIED_TYPE = {"properties": "object", "required": "object", "items": "array"}
_ALPHABET = string.ascii_letters + string.digits + string.punctuation + " "
_ATOM = r"(\\.|\[(?:\\.|[^\]])+\]|[^\\\[])(?:([*?])|\+|\{(\d+),?\d*\})?\??"
_GROUP = r"(?<!\\)\((?:\?:)?((?:\\.|[^()|\\])*)(?:\\.|[^()\\])*\)(?:([*?])|\+|\{(\d+),?\d*\})?"


def example_of(schema: Json, text: str, root: Object | None = None) -> Json:
    """A valid value, with `text` for its strings. References resolve in `root`, or `schema`."""
    for value in _ExampleBuilder(root or schema, text).valid(schema, 0):
        return value
    raise ProviderError("mock", f"found no value that meets the schema {excerpt(schema, 200)}")


class _ExampleBuilder:
    def __init__(self, root: Object, text: str) -> None:
        from jsonschema_rs import Registry

        self._root, self._text = root, text
        self._registry = Registry([("urn:root", root)], retriever=_refuse)

    def valid(self, schema: Json, depth: int) -> Iterator[Json]:
        from jsonschema_rs import validator_for

        if schema is not False and depth <= _DEEPEST:
            check = validator_for(_anchored(schema), registry=self._registry, retriever=_refuse)
            candidates = self._candidates({} if schema is True else schema, depth + 1)
            yield from filter(check.is_valid, islice(candidates, _CANDIDATES))

    def _candidates(self, schema: Object, depth: int) -> Iterator[Json]:
        if depth > _DEEPEST:
            return
        if "const" in schema or "enum" in schema:
            yield from schema.get("enum") or [schema.get("const")]
        elif "$ref" in schema or "allOf" in schema:
            from flux.schemas.walking import resolve

            target = resolve(schema["$ref"], self._root) if "$ref" in schema else {}
            parts = [*schema.get("allOf", ()), target]
            yield from self._candidates(_merged(schema, ("$ref", "allOf"), parts), depth + 1)
        elif options := schema.get("anyOf") or schema.get("oneOf"):
            # A reference comes last, so that a recursive schema ends as soon as it can.
            for option in sorted(options, key=lambda option: "$ref" in str(option)):
                merged = _merged(schema, ("anyOf", "oneOf"), [option])
                yield from islice(self._candidates(merged, depth + 1), _CANDIDATES // len(options))
        else:
            implied = [kind for key, kind in _IMPLIED_TYPE.items() if key in schema]
            kinds = schema.get("type") or implied or _ANY_TYPE
            for kind in [kinds] if isinstance(kinds, str) else kinds:
                yield from self._of_type(kind, schema, depth)
            yield from schema.get("examples", ())

    def _of_type(self, kind: str, schema: Object, depth: int) -> Iterator[Json]:
        match kind:
            case "string":
                yield from _strings(schema, self._text)
            case "integer" | "number":
                yield from _numbers(schema)
            case "boolean":
                yield from (False, True)
            case "array":
                yield self._array(schema, depth)
            case "object":
                yield self._object(schema, depth)
            case _:
                yield None

    def _array(self, schema: Object, depth: int) -> list[Json]:
        leading = [*schema.get("prefixItems", ()), *filter(None, [schema.get("contains")])]
        items = [value for part in leading for value in islice(self.valid(part, depth), 1)]
        missing = max(schema.get("minItems", 0) - len(items), 0)
        rest = self.valid(schema.get("items", True), depth)
        if schema.get("uniqueItems") or not missing:
            return [*items, *islice(rest, missing)]
        return items + [*islice(rest, 1)] * missing

    def _object(self, schema: Object, depth: int) -> Object:
        fields, other = schema.get("properties", {}), schema.get("additionalProperties", True)
        required, least = schema.get("required", ()), schema.get("minProperties", 0)
        # Optional fields are filled in only near the top, which keeps a recursive value small.
        wanted = len({*required, *fields}) if depth <= 1 else len(required)
        names = dict.fromkeys([*required, *fields, *(f"mock{n}" for n in range(least))])
        return {
            name: value
            for name in islice(names, max(wanted, least))
            for value in islice(self.valid(fields.get(name, other), depth), 1)
        }


def _merged(schema: Object, without: tuple[str, ...], parts: list[Json]) -> Object:
    merged = {key: schema[key] for key in schema if key not in without}
    for part in parts:
        if isinstance(part, dict):
            fields = merged.get("properties", {}) | part.get("properties", {})
            required = [*dict.fromkeys([*merged.get("required", ()), *part.get("required", ())])]
            merged |= part | ({"properties": fields, "required": required} if required else {})
    return merged


def _anchored(schema: Json) -> Json:
    """A part of a schema, with its references leading to the whole."""
    if isinstance(schema, list):
        return [_anchored(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: f"urn:root{part}" if key == "$ref" and isinstance(part, str) else _anchored(part)
        for key, part in schema.items()
    }


def _strings(schema: Object, text: str) -> Iterator[str]:
    if schema.get("format") in _FORMATS:
        yield _FORMATS[schema["format"]]
    least, most = schema.get("minLength", 0), schema.get("maxLength")
    yield text[:most].ljust(least, ".")
    if "pattern" in schema:
        matching = _matching(schema["pattern"])
        yield matching.ljust(least, matching[-1:] or "a")
    yield from (f"{number} {text}"[:most].ljust(least, ".") for number in range(10))


def _matching(pattern: str) -> str:
    """The shortest text for a plain pattern: first alternatives, and fewest repeats."""

    def repeated(text: str, match: re.Match[str]) -> str:
        return "" if match[2] else text * int(match[3] or 1)

    def character(atom: str) -> str:
        try:
            return next((each for each in _ALPHABET + atom if re.fullmatch(atom, each)), "")
        except re.error:
            return ""

    pattern, groups = f"({pattern})", 1
    while groups:
        pattern, groups = re.subn(_GROUP, lambda group: repeated(group[1], group), pattern)
    return "".join(repeated(character(atom[1]), atom) for atom in re.finditer(_ATOM, pattern))


def _numbers(schema: Object) -> Iterator[float]:
    step = schema.get("multipleOf", 1)
    keys = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")
    bounds = [schema[key] for key in keys if key in schema]
    nearby = (math.floor(bound / step) + n for bound in (0, *bounds) for n in (*range(10), -1))
    yield from (multiple * step for multiple in dict.fromkeys(nearby))
    if bounds:
        yield sum(bounds) / len(bounds)


def _refuse(uri: str) -> NoReturn:
    """Left to itself the library would fetch a `$ref`."""
    raise ValueError(f"a schema cannot refer to {uri}")
