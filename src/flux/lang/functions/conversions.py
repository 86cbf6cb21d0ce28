"""Functions that turn one type into another. What cannot be converted is an error, not a guess."""

import re
from collections.abc import Callable
from typing import Literal
from urllib.parse import urlencode

from flux.exceptions import InvalidValue
from flux.lang.functions.function import pure
from flux.lang.limits import MAX_DIGITS, too_many_digits
from flux.lang.semantics import describe, from_json, is_number, normalise
from flux.values import Json, to_json, to_text

_INTEGER = r"[+-]?[0-9]+"
_DECIMAL = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"


@pure
def fmt(template: str) -> str:
    """The text, with the symbols in its braces filled in."""
    return template  # A string literal fills its own holes, and inserted text is not scanned.


@pure
def parse(value: Json, as_: Literal["i64", "f64", "bool", "string", "json", "form"]) -> Json:
    """Converts a value to a number, a Bool or text, to or from JSON, or to a urlencoded form."""
    return _CONVERSIONS[as_](value)


def _number(value: Json, target: str) -> float:
    if is_number(value):
        return normalise(value)
    text = value.strip() if isinstance(value, str) else ""
    if re.fullmatch(_INTEGER, text):
        if len(text) > MAX_DIGITS:
            raise too_many_digits()
        return int(text)
    if re.fullmatch(_DECIMAL, text):
        return normalise(float(text))
    raise InvalidValue(f"cannot parse {describe(value)} as {target}: it is not a number")


def _integer(value: Json) -> int:
    number = _number(value, "i64")
    if not isinstance(number, int):
        raise InvalidValue(f"cannot parse {describe(value)} as i64: it is not a whole number")
    return number


def _form(value: Json) -> str:
    fields = from_json(value) if isinstance(value, str) else value
    if not isinstance(fields, dict):
        raise InvalidValue(f"cannot parse {describe(value)} as form: it is not an object")
    for name, field in fields.items():
        if isinstance(field, list | dict):
            raise InvalidValue(f"a form must be flat, but its field '{name}' is {describe(field)}")
    return urlencode({name: to_text(field) for name, field in fields.items() if field is not None})


_CONVERSIONS: dict[str, Callable[[Json], Json]] = {
    "i64": _integer,
    "f64": lambda value: _number(value, "f64"),
    "bool": lambda value: to_text(value).strip() in ("true", "1"),
    "string": to_text,
    "json": lambda value: from_json(value) if isinstance(value, str) else to_json(value),
    "form": _form,
}
