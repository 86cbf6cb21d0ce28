"""Python types as JSON Schemas, and values both ways.

A schema has no references but those that recursion needs, since providers differ on the rest.
Pydantic's models are known by their methods, so it is never imported.
"""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import msgspec

from flux.exceptions import InvalidValue
from flux.schemas.checked import restored
from flux.schemas.constraints import WRITTEN_PATTERN
from flux.values import Json, Object, to_json

_NULL = {"type": "null"}
_KINDS = {str: "string", int: "integer", float: "number", bool: "boolean"}
_HOLD_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_LEFT_OUT = ("title", "discriminator", "$defs")


class Undescribed(TypeError):
    """A class that has no form in JSON."""


def describe(types: Sequence[Any]) -> tuple[list[Object], Object]:
    """A schema for each type, and what the schema around them needs: `$defs`, or nothing.

    Raises `TypeError` for a type that cannot be read from JSON.
    """
    recursive: Object = {}

    def custom(kind: type) -> Object:
        if hasattr(kind, "model_json_schema"):
            schema = kind.model_json_schema()
            return _Inliner(schema.get("$defs", {}), recursive).plain(schema)
        if issubclass(kind, PurePath):
            return {"type": "string"}
        raise Undescribed(f"{kind.__name__} has no form in JSON")

    schemas, named = msgspec.json.schema_components(types, schema_hook=custom)
    inliner = _Inliner(named, recursive)
    return [inliner.plain(schema) for schema in schemas], {"$defs": recursive} if recursive else {}


class _Inliner:
    """Puts each of the `named` schemas in its place, and in `recursive` if it holds itself."""

    def __init__(self, named: Object, recursive: Object) -> None:
        self._named, self._recursive = named, recursive
        self._open: dict[str, bool] = {}

    def plain(self, schema: Object) -> Object:
        result = {key: self._part(key, schema[key]) for key in schema if key not in _LEFT_OUT}
        if WRITTEN_PATTERN in result:
            result["pattern"] = result.pop(WRITTEN_PATTERN)
        if (name := result.get("$ref", "").rpartition("/")[2]) in self._named:
            del result["$ref"]
            return self._inlined(name) | result
        match result:
            case {"enum": [first, *rest]} if all(type(one) is type(first) for one in rest):
                return {"type": _KINDS.get(type(first), "null")} | result
            case {"anyOf": [{"type": str(kind)} as one, other], **notes} if other == _NULL:
                if "enum" not in one and "const" not in one:
                    return {**one, "type": [kind, "null"], **notes}
        return result

    def _part(self, key: str, part: Json) -> Json:
        if key == "properties":
            return {name: self.plain(schema) for name, schema in part.items()}
        if key not in _HOLD_SCHEMAS or isinstance(part, bool):
            return part
        return list(map(self.plain, part)) if isinstance(part, list) else self.plain(part)

    def _inlined(self, name: str) -> Object:
        if name in self._open:
            self._open[name] = True
            return {"$ref": f"#/$defs/{name}"}
        self._open[name] = False
        schema = self.plain(self._named[name])
        if self._open.pop(name):
            self._recursive[name] = schema
        return schema


def from_value(value: Json, kind: Any, what: str) -> Any:
    """The value as that `checked` type. `what` names it in the `InvalidValue` if it is not one."""
    try:
        return restored(msgspec.convert(value, kind, str_keys=True, dec_hook=_build))
    except (msgspec.ValidationError, ValueError, TypeError) as error:  # As `__post_init__` raises.
        raise InvalidValue(f"{what}: {error}") from None


def _build(kind: Any, value: Json) -> Any:
    if isinstance(value, kind):
        return value
    if issubclass(kind, PurePath):
        return kind(msgspec.convert(value, str))
    try:
        return kind.model_validate_json(to_json(value))
    except ValueError as error:
        if not hasattr(error, "errors"):
            raise
        raise ValueError("; ".join(map(_pydantic_problem, error.errors()))) from None


def _pydantic_problem(problem: Object) -> str:
    location = ".".join(map(str, problem["loc"]))
    return f"{location}: {problem['msg']}" if location else str(problem["msg"])


def to_value(obj: object) -> Json:
    """A copy as plain JSON. Raises `InvalidValue` for what has no such form."""
    try:
        return msgspec.json.decode(msgspec.json.encode(obj, enc_hook=_dump))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidValue(f"the value cannot be written as JSON: {error}") from None


def _dump(obj: object) -> Json:
    if hasattr(obj, "model_dump"):
        return obj.model_dump(mode="json", by_alias=True)
    if isinstance(obj, PurePath):
        return str(obj)
    raise Undescribed(f"{type(obj).__name__} has no such form")
