"""Checks values against JSON Schemas, with messages that a person or a model can act on."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

import msgspec

from flux.exceptions import InvalidValue
from flux.values import Json, Object, suggestion, to_json

if TYPE_CHECKING:
    from jsonschema_rs import Validator

_LONGEST_MESSAGE = 300
_ANY_OBJECT = {"type": "object"}


def check_arguments(name: str, schema: Object, arguments: Object) -> Object:
    """The arguments, if they are valid. A null for an optional one means that it is left out."""
    if schema == _ANY_OBJECT and None not in arguments.values():
        return arguments
    known, required = schema.get("properties", {}), schema.get("required", ())
    given = {key: value for key, value in arguments.items() if value is not None or key in required}
    if schema.get("additionalProperties") is False and (unknown := given.keys() - known.keys()):
        key = min(unknown)
        hint = suggestion(key, known) or f"; it takes {', '.join(known) or 'none'}"
        raise InvalidValue(f"{name} has no parameter '{key}'{hint}")
    check_value(name, schema, given)
    return given


def check_schema(schema: Object) -> None:
    _validator(to_json(schema))


def is_valid(schema: Object, value: Json) -> bool:
    return _validator(to_json(schema)).is_valid(value)


def check_value(what: str, schema: Object, value: Json) -> None:
    validator = _validator(to_json(schema))
    if validator.is_valid(value):
        return
    error = next(validator.iter_errors(value))
    path = ".".join(map(str, error.instance_path))
    if types := getattr(error.kind, "types", None):
        from flux.lang.semantics import describe, describe_types

        subject = f"{what}: {path}" if path else what
        wanted = describe_types(types)
        raise InvalidValue(f"{subject} must be {wanted}, but it is {describe(error.instance)}")
    message = error.message
    if len(message) > _LONGEST_MESSAGE:  # It starts with the value, and ends with the cause.
        message = f"{message[: _LONGEST_MESSAGE // 2]} … {message[-_LONGEST_MESSAGE // 2 :]}"
    raise InvalidValue(f"{what}: {path}: {message}" if path else f"{what}: {message}")


@lru_cache(maxsize=1024)
def _validator(schema: str) -> Validator:
    from jsonschema_rs import validator_for

    try:
        return validator_for(msgspec.json.decode(schema), retriever=_refuse)
    except ValueError as error:
        raise InvalidValue(f"not a valid JSON Schema: {str(error).splitlines()[0]}") from None


def _refuse(uri: str) -> Json:
    """Left to itself the library would fetch a `$ref`, past every guard."""
    raise ValueError(f"a schema cannot refer to {uri}")
