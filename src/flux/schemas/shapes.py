"""Output types: the schema of a model's structured answer, and the parsing of that answer."""

import re
from contextlib import suppress
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import msgspec

from flux.exceptions import InvalidValue, UserError
from flux.schemas.checked import checked
from flux.schemas.conversion import describe, from_value
from flux.schemas.walking import without_null_optionals
from flux.values import Json, Object

_MISMATCH = "the answer does not match the schema"
_FENCED = r"(?ms)^[ \t]*```[A-Za-z]*+(.*)```"


class Shape:
    """An output type. Providers need an object, so any other type is wrapped in a field `value`."""

    def __init__(self, type: Any) -> None:
        self._union: _LabelledUnion | None = None
        try:
            try:
                self._type = checked(type)
                (schema,), definitions = describe([self._type])
            except TypeError:
                if get_origin(type) not in (Union, UnionType):
                    raise
                self._union = _LabelledUnion(get_args(type))
                schema, definitions = self._union.schema, self._union.definitions
        except (TypeError, NameError) as error:
            raise UserError(f"{type!r} cannot be an output type: {error}") from None
        self._is_wrapped = schema.get("type") != "object"
        if self._is_wrapped:
            schema = _object_of("value", schema)
        self.schema = schema | definitions

    def parse(self, text: str) -> Any:
        """Raises `InvalidValue`, in words for the model that wrote the text."""
        value = _json(text)
        if self._is_wrapped and not (isinstance(value, dict) and value.keys() == {"value"}):
            value = {"value": value}
        value = without_null_optionals(value, self.schema)
        if self._is_wrapped:
            value = value["value"]
        if self._union:
            return self._union.read(value)
        return from_value(value, self._type, _MISMATCH)


class _LabelledUnion:
    """A union that JSON alone cannot tell apart. A value is written under its type's name."""

    def __init__(self, members: tuple[Any, ...]) -> None:
        self._types: dict[str, Any] = {}
        self.definitions: Object = {}
        choices = []
        for member in members:
            name = _label(member)
            name = f"{name}{len(self._types) + 1}" if name in self._types else name
            self._types[name] = checked(member)
            (schema,), needed = describe([self._types[name]])
            choices.append(_object_of(name, schema))
            if needed:
                self.definitions.setdefault("$defs", {}).update(needed["$defs"])
        self.schema: Object = {"anyOf": choices}

    def read(self, value: Json) -> Any:
        """A value with no label is taken if only one type fits it."""
        if isinstance(value, dict) and len(value) == 1:
            ((name, inner),) = value.items()
            if name in self._types:
                return from_value(inner, self._types[name], _MISMATCH)
        fitting = []
        for kind in self._types.values():
            with suppress(InvalidValue):
                fitting.append(from_value(value, kind, _MISMATCH))
        if len(fitting) != 1:
            names = ", ".join(self._types)
            raise InvalidValue(f"{_MISMATCH}: `value` must have one key, which is one of {names}")
        return fitting[0]


def _label(kind: Any) -> str:
    if get_origin(kind) is Annotated:
        return _label(get_args(kind)[0])
    name = "None" if kind is NoneType else getattr(kind, "__name__", "option")
    return re.sub(r"\W+", "_", "_".join([name, *map(_label, _types_in(kind))]), flags=re.ASCII)


def _types_in(kind: Any) -> list[type]:
    return [each for each in get_args(kind) if isinstance(each, type)]


def _object_of(name: str, schema: Object) -> Object:
    return {
        "type": "object",
        "properties": {name: schema},
        "required": [name],
        "additionalProperties": False,
    }


def _json(text: str) -> Json:
    fenced = re.search(_FENCED, text)
    try:
        return msgspec.json.decode(fenced[1] if fenced else text)
    except (ValueError, RecursionError) as error:
        raise InvalidValue(f"the answer must be one JSON value and no more: {error}") from None
