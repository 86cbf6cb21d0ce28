"""Reads the arguments of a model's tool call.

Weaker models quote numbers, and send lists as JSON text. Where the schema takes no string, such
text can mean only one thing, and is taken as that. The dispatcher still validates the result.
"""

from collections.abc import Iterator

from flux.exceptions import InvalidValue, RunError
from flux.lang.semantics import from_json
from flux.models.codecs.portable_schemas import Unportable, portable
from flux.schemas.walking import resolve
from flux.values import Json, Object

_CUT_OFF = {"length": "cut off by the output limit", "refusal": "cut off by a refusal"}
_WORDS = {"true": True, "false": False, "null": None, "none": None}
_TYPES: dict[type, set[str]] = {
    type(None): {"null"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    str: {"string"},
    list: {"array"},
    dict: {"object"},
}
_MAY_HOLD_TEXT = (str, list, dict)
_DEEPEST_SCHEMA = 8
_COMBINATORS = frozenset({"anyOf", "oneOf", "allOf", "$ref"})


def read_arguments(text: str, schema: Object, finish_reason: str | None) -> Object:
    try:
        arguments = from_json(text.strip() or "{}")
    except InvalidValue as error:
        cause = _CUT_OFF.get(finish_reason or "", f"wrong: {error}")
        raise InvalidValue(f"not run, because its arguments were {cause}") from None
    if not _is_as_declared(arguments, schema):
        arguments = _typed(arguments, flat_schema(schema), schema)
    if not isinstance(arguments, dict):
        raise InvalidValue("not run, because its arguments must be a JSON object")
    return arguments


def flat_schema(schema: Object) -> Object:
    """A tool's schema as one object's, which has the properties of any alternatives at its top."""
    if _COMBINATORS.isdisjoint(schema):
        return {"type": "object"} | schema
    try:
        return portable(schema, rename=False).schema
    except Unportable:
        return {"type": "object"}


def _is_as_declared(arguments: Json, schema: Object) -> bool:
    """The usual case, told quickly: a flat object whose only texts are declared as strings."""
    known = schema.get("properties", {})
    if not isinstance(arguments, dict):
        return False
    for key, value in arguments.items():
        if isinstance(value, _MAY_HOLD_TEXT):
            own = known.get(key)
            is_text = isinstance(own, dict) and own.get("type") == "string"
            if not (is_text and isinstance(value, str)):
                return False
    return True


def _typed(value: Json, schema: Json, root: Object) -> Json:
    """The value, with each text in it read as the type that its schema declares."""
    if not isinstance(value, _MAY_HOLD_TEXT):
        return value
    choices = list(_alternatives(schema, root))
    if isinstance(value, str):
        if any(_takes(choice, value) for choice in choices):
            return value
        parsed = _parsed(value)
        if not any(_takes(choice, parsed) for choice in choices):
            return value
        value = parsed
    match value, [choice for choice in choices if _takes(choice, value)]:
        case list(), [{"items": items} as only] if "prefixItems" not in only:
            return [_typed(item, items, root) for item in value]
        case dict(), [only]:
            known = only.get("properties", {})
            other = None if "patternProperties" in only else only.get("additionalProperties")
            return {key: _typed(item, known.get(key, other), root) for key, item in value.items()}
    return value


def _parsed(text: str) -> Json:
    """What the text spells in JSON, or else the text."""
    word = text.strip().lower()
    try:
        return _WORDS[word] if word in _WORDS else from_json(text)
    except RunError:
        return text


def _alternatives(schema: Json, root: Object, depth: int = 0) -> Iterator[Object]:
    """The schemas that a value may meet, with unions and references opened. `{}` takes any."""
    if not isinstance(schema, dict) or depth > _DEEPEST_SCHEMA:
        yield {}
    elif "type" in schema:
        yield schema
    elif isinstance(reference := schema.get("$ref"), str):
        try:
            target = resolve(reference, root)
        except LookupError:
            target = {}  # Validation reports it.
        yield from _alternatives(target, root, depth + 1)
    elif parts := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf", [])[:1]:
        for part in parts:
            yield from _alternatives(part, root, depth + 1)
    else:
        yield schema


def _takes(schema: Object, value: Json) -> bool:
    """Whether the schema allows values of this one's type."""
    types = _TYPES[type(value)]
    if declared := schema.get("type"):
        return declared in types if isinstance(declared, str) else not types.isdisjoint(declared)
    listed = [schema["const"]] if "const" in schema else schema.get("enum")
    return listed is None or any(types & _TYPES.get(type(each), types) for each in listed)
