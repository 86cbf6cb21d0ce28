"""Output types: the schema of a model's structured answer, and the parsing of that answer."""

import re
from typing import Any

import msgspec

from flux.exceptions import InvalidValue, UserError
from flux.schemas.checked import checked
from flux.schemas.conversion import describe, from_value
from flux.schemas.walking import without_null_optionals
from flux.values import Json

_FENCED = r"(?ms)^[ \t]*```[A-Za-z]*+(.*)```"


class Shape:
    """An output type. Providers need an object, so any other type is wrapped in a field `value`."""

    def __init__(self, type: Any) -> None:
        try:
            self._type = checked(type)
            (schema,), definitions = describe([self._type])
        except (TypeError, NameError) as error:
            raise UserError(f"{type!r} cannot be an output type: {error}") from None
        self._is_wrapped = schema.get("type") != "object"
        if self._is_wrapped:
            schema = {
                "type": "object",
                "properties": {"value": schema},
                "required": ["value"],
                "additionalProperties": False,
            }
        self.schema = schema | definitions

    def parse(self, text: str) -> Any:
        """Raises `InvalidValue`, in words for the model that wrote the text."""
        value = _json(text)
        if self._is_wrapped and not (isinstance(value, dict) and value.keys() == {"value"}):
            value = {"value": value}
        value = without_null_optionals(value, self.schema)
        if self._is_wrapped:
            value = value["value"]
        return from_value(value, self._type, "the answer does not match the schema")


def _json(text: str) -> Json:
    fenced = re.search(_FENCED, text)
    try:
        return msgspec.json.decode(fenced[1] if fenced else text)
    except (ValueError, RecursionError) as error:
        raise InvalidValue(f"the answer must be one JSON value and no more: {error}") from None
