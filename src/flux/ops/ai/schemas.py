"""The schemas that a model's answer must meet. Each has an object at its top, as providers need."""

import re
from contextlib import suppress

from flux.envelope.validation import check_value
from flux.exceptions import InvalidValue
from flux.lang.semantics import from_json
from flux.values import Json, Object, excerpt

_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")
_WORDS = {name: name for name in _TYPES} | {
    "str": "string",
    "text": "string",
    "float": "number",
    "int": "integer",
    "bool": "boolean",
    "list": "array",
}
_LIST = r"(?i)(.+)\[\]|(?:list|array)[<\[](.+)[>\]]"


def closed(**fields: Json) -> Object:
    """An object with just these fields."""
    return {
        "type": "object",
        "properties": fields,
        "required": list(fields),
        "additionalProperties": False,
    }


def list_of(field: str, item: Object) -> Object:
    """An object whose one field lists such items. Raises `InvalidValue` if `item` is no schema."""
    inner = _moved(item, f"#/properties/{field}/items")
    definitions = {"$defs": inner.pop("$defs")} if "$defs" in inner else {}
    inner = {key: inner[key] for key in inner if key not in ("$schema", "$id")}
    schema = closed(**{field: {"type": "array", "items": inner}}) | definitions
    check_value("schema", schema, {field: []})
    return schema


def item_schema(given: Json) -> Object:
    """A JSON Schema as it is, or the one that a loose description stands for."""
    match given:
        case None:
            return {}
        case str():
            return _described(given.strip())
        case dict() if not given or _is_schema(given):
            return given
        case dict():
            return closed(**{name: item_schema(part) for name, part in given.items()})
        case [item]:
            return {"type": "array", "items": item_schema(item)}
        case list():
            return {"enum": given} if given else {"type": "array"}
    raise InvalidValue(f"a schema must be an object or a description, but has {excerpt(given)}")


def _described(text: str) -> Object:
    if text.startswith("{"):
        with suppress(InvalidValue):
            return item_schema(from_json(text))
    if text.lower() in _WORDS:
        return {"type": _WORDS[text.lower()]}
    if text.endswith("?") and "type" in (present := _described(text[:-1])):
        return {"anyOf": [present, {"type": "null"}]}
    if " " not in text and (listed := re.fullmatch(_LIST, text)):
        return {"type": "array", "items": _described(listed[1] or listed[2])}
    return {"description": text}


def _is_schema(given: Object) -> bool:
    """`{type: "string", title: "string"}` is two fields: no schema has a type word for a title."""
    if any(isinstance(part, str) and part in _WORDS for k, part in given.items() if k != "type"):
        return False
    return (
        given.get("type") in _TYPES
        or isinstance(given.get("properties"), dict)
        or (isinstance(types := given.get("type"), list) and any(t in _TYPES for t in types))
        or any(key.startswith("$") for key in given)
        or not given.keys().isdisjoint(("anyOf", "oneOf", "allOf", "enum", "const"))
    )


def _moved(schema: Json, place: str) -> Json:
    """A copy whose references to itself hold once it is at `place`, with `$defs` at the top."""
    if isinstance(schema, list):
        return [_moved(part, place) for part in schema]
    if not isinstance(schema, dict):
        return schema
    moved = {key: _moved(part, place) for key, part in schema.items()}
    target = schema.get("$ref")
    if isinstance(target, str) and re.match(r"#(?:$|/(?!\$defs/))", target):
        moved["$ref"] = place + target[1:]
    return moved
