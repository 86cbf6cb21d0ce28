"""Rewrites an output schema in the smaller subset that a vendor enforces while it samples.

Objects are closed, and bounds move into the description. The answer is still validated against the
original, after `without_null_optionals`.
"""

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

import msgspec

from flux.models.codecs.portable_schemas import Unportable, described, portable
from flux.schemas.walking import allows_null
from flux.values import Object

_NOTES = ("title", "description")
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_UNLIMITED = 1_000_000
_LONG_ENUM = 250


class Rules(NamedTuple):
    """What a vendor enforces. A count is for the whole schema."""

    keywords: tuple[str, ...] = ()
    """The constraints that it takes, beyond structure."""
    recursion: bool = False
    optionals: int = 0
    """With none allowed, every property is required, and null stands for one that is left out."""
    unions: int = _UNLIMITED
    properties: int = _UNLIMITED
    enum_values: int = _UNLIMITED
    depth: int = _UNLIMITED
    characters: int = _UNLIMITED
    """Of the names of properties and definitions, and of enum and const values."""
    long_enum_characters: int = _UNLIMITED
    """Of any one enum that has more than `_LONG_ENUM` values."""


OPENAI = Rules(
    ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minItems", "maxItems"),
    recursion=True,
    properties=5_000,
    enum_values=1_000,
    depth=10,
    characters=120_000,
    long_enum_characters=15_000,
)
CLAUDE = Rules(optionals=24, unions=16)


def enforceable(schema: Object, rules: Rules) -> Object | None:
    """The schema to enforce, which must not be changed. None if enforcing would lose answers."""
    return _cached(msgspec.json.encode(schema), rules)


def openai_format(schema: Object) -> Object | None:
    """The `json_schema` of OpenAI's wires: enforced, or else a guide. None if it can be neither."""
    strict = enforceable(schema, OPENAI)
    try:
        sent = strict or portable(schema, rename=False).schema
    except Unportable:
        return None
    return {"name": "output", "schema": sent, "strict": bool(strict)}


@lru_cache(maxsize=256)
def _cached(text: bytes, rules: Rules) -> Object | None:
    original = msgspec.json.decode(text)
    try:
        schema = dict(portable(original, rename=False).schema)
        if not schema["properties"] and original.get("additionalProperties") is not False:
            return None
        definitions, rewriter = schema.pop("$defs", {}), _Rewriter(rules)
        if definitions and not rules.recursion:
            return None
        strict = rewriter.part(schema, 0)
        if definitions:
            strict["$defs"] = rewriter.named_parts(definitions, 0)
    except Unportable:
        return None
    return strict


class _Rewriter:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._used = Counter[str]()

    def part(self, schema: Object, depth: int) -> Object:
        rest = dict(schema)
        notes = {key: rest.pop(key) for key in _NOTES if key in rest}
        if "$ref" in rest:
            return {"$ref": rest["$ref"]}
        if branches := rest.pop("anyOf", None) or rest.pop("oneOf", None):
            if "properties" in rest or "items" in rest:
                raise Unportable("alternatives beside structure")
            self._use("unions", 1)
            typed = {"type": rest.pop("type")} if "type" in rest else {}
            strict = {"anyOf": [self.part(typed | branch, depth) for branch in branches]}
        else:
            strict = self._typed(rest, depth)
        return described(strict | notes, rest)

    def named_parts(self, schemas: Object, depth: int) -> Object:
        self._use("characters", sum(map(len, schemas)))
        return {name: self.part(part, depth) for name, part in schemas.items()}

    def _typed(self, rest: Object, depth: int) -> Object:
        """Takes from `rest` the keywords that are enforced."""
        strict: Object = {key: rest.pop(key) for key in ("type", "enum", "const") if key in rest}
        values = strict.get("enum", [strict["const"]] if "const" in strict else [])
        characters = sum(len(str(value)) for value in values)
        self._use("enum_values", len(values))
        self._use("characters", characters)
        if len(values) > _LONG_ENUM and characters > self._rules.long_enum_characters:
            raise Unportable("too long an enum")
        if not strict or any(isinstance(value, dict | list) for value in values):
            raise Unportable("a value of any type")
        if "type" not in strict:
            types = list(dict.fromkeys(map(_type_of, values)))
            strict = {"type": types[0] if len(types) == 1 else types} | strict
        self._use("unions", isinstance(strict["type"], list))
        if "object" in strict["type"]:
            strict |= self._object(rest, depth + 1)
        if "array" in strict["type"]:
            strict["items"] = self.part(rest.pop("items", {}), depth)
        if rest.get("format") in _FORMATS:
            strict["format"] = rest.pop("format")
        return strict | {key: rest.pop(key) for key in self._rules.keywords if key in rest}

    def _object(self, rest: Object, depth: int) -> Object:
        properties, required = rest.pop("properties", {}), rest.pop("required", [])
        others = rest.pop("additionalProperties", None)
        if others not in (None, False) or (others is None and not properties):
            raise Unportable("an object with keys of the model's choice")
        if depth > self._rules.depth:
            raise Unportable("too deep")
        self._use("properties", len(properties))
        parts = self.named_parts(properties, depth)
        optional = [name for name in properties if name not in required]
        if self._rules.optionals:
            self._use("optionals", len(optional))
        else:
            required = list(properties)
            # With a default, the model can give that instead.
            lacking = [name for name in optional if properties[name].get("default") is None]
            parts |= {name: _or_null(parts[name]) for name in lacking}
        listed = {"required": required} if properties else {}
        return {"properties": parts, **listed, "additionalProperties": False}

    def _use(self, limit: str, count: int) -> None:
        self._used[limit] += count
        if self._used[limit] > getattr(self._rules, limit):
            raise Unportable(f"too many {limit}")


def _or_null(schema: Object) -> Object:
    if any(map(allows_null, schema.get("anyOf", [schema]))):
        return schema
    if "anyOf" in schema:
        return schema | {"anyOf": [*schema["anyOf"], {"type": "null"}]}
    return {"anyOf": [schema, {"type": "null"}]}


def _type_of(value: object) -> str:
    names = {str: "string", bool: "boolean", int: "integer", float: "number"}
    return names.get(type(value), "null")
