"""What values mean: truth, equality, types, arithmetic and access.

Values behave as JSON, not as Python: a Bool is no Number, and a whole Number is always an int.
"""

import math
import operator
from collections.abc import Callable, Iterable
from functools import reduce
from itertools import islice
from typing import Final, TypeAlias

import msgspec

from flux.exceptions import InvalidValue, RunError
from flux.lang.effort import LONG_TEXT, TooSlow
from flux.lang.limits import MAX_DEPTH, bounded, check_digits, check_length, too_deep
from flux.lang.limits import check_size as check_size
from flux.lang.tree import Type
from flux.values import Json, Object, excerpt, suggestion, to_text

Operator: TypeAlias = Callable[[Json, Json], Json]

MISSING: Final = object()
"""Stands for no value at all, where null would be a value."""

_JSON_TYPES = {"String": "string", "Number": "number", "Bool": "boolean", "List": "array"}
_TYPE_NAMES = {json: name for name, json in _JSON_TYPES.items()} | {
    "integer": "whole Number",
    "object": "Object",
    "null": "null",
}
_CLASSES: dict[type, str] = {
    bool: "boolean",
    int: "number",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_MOST_FIELDS_LISTED = 30


class MissingField(RunError):
    """A field or an item was read that is not there."""


def truthy(value: Json) -> bool:
    return value is True or (bool(value) and value != "false" and value != "0")


def equal(a: Json, b: Json) -> bool:
    return bool(a == b) and _same_bools(a, b)


def _same_bools(a: Json, b: Json) -> bool:
    """Of two values that Python finds equal: whether it did so without taking `true` for 1."""
    if a is b:
        return True
    if isinstance(a, list):
        return all(map(_same_bools, a, b))
    if isinstance(a, dict):
        return all(_same_bools(item, b[key]) for key, item in a.items())
    return isinstance(a, bool) == isinstance(b, bool)


# Types


def json_type(value: Json) -> str:
    """The name of a value's type in JSON Schema."""
    return next((name for kind, name in _CLASSES.items() if isinstance(value, kind)), "null")


def type_name(value: Json) -> str:
    return _TYPE_NAMES[json_type(value)]


def describe(value: Json) -> str:
    """A value and its type, for a message."""
    return "null" if value is None else f"the {type_name(value)} {excerpt(value)}"


def describe_types(types: Iterable[str]) -> str:
    """JSON Schema's type names in the language's words. Null is named only if it is alone."""
    names = sorted(_TYPE_NAMES.get(name, name) for name in types if name != "null")
    return " or ".join(names) or "null"


def spell_type(type: Type) -> str:
    return f"{type.name}<{spell_type(type.item)}>" if type.item else type.name


def json_types(type: Type | None) -> frozenset[str]:
    """The JSON Schema types that a declared type admits; none if it admits any value."""
    name = _JSON_TYPES.get(type.name) if type else None
    return frozenset([name] if name else [])


def schema_of(type: Type) -> Object:
    if type.name not in _JSON_TYPES:
        return {}
    items = {"items": schema_of(type.item)} if type.item else {}
    return {"type": _JSON_TYPES[type.name], **items}


def conform(value: Json, type: Type, what: str) -> None:
    """Raises unless the value has the type. `what` names the value, as in "parameter 'n'"."""
    if mismatch := _type_mismatch(value, type):
        path, item_value = mismatch
        subject = f"item {path}" if path else "it"
        raise InvalidValue(
            f"{what} must be {spell_type(type)}, but {subject} is {describe(item_value)}"
        )


def _type_mismatch(value: Json, type: Type) -> tuple[str, Json] | None:
    if type.name not in _JSON_TYPES:
        return None
    if json_type(value) != _JSON_TYPES[type.name]:
        return "", value
    if type.item and type.item.name in _JSON_TYPES and isinstance(value, list):
        if not type.item.item and _are_all(value, _JSON_TYPES[type.item.name]):
            return None
        for index, item in enumerate(value):
            if mismatch := _type_mismatch(item, type.item):
                return f"[{index}]{mismatch[0]}", mismatch[1]
    return None


def _are_all(items: list[Json], name: str) -> bool:
    """Whether each is of this JSON Schema type, at the speed of C."""
    return all(_CLASSES.get(kind) == name for kind in set(map(type, items)))


# Numbers and JSON text


NUMBERS: Final = frozenset({int, float})


def is_number(value: Json) -> bool:
    return type(value) in NUMBERS


def normalise(number: float) -> float:
    """The number as the language holds it: finite, printable, and an int if it is whole."""
    if type(number) is int:
        check_digits(number)
        return number
    if not math.isfinite(number):
        raise InvalidValue("a number is too large to hold: it must be finite")
    return int(number) if number.is_integer() else number


_decoder = msgspec.json.Decoder(float_hook=lambda text: normalise(float(text)))


def from_json(text: str | bytes) -> Json:
    try:
        return _decode(text)
    except (msgspec.DecodeError, UnicodeError) as error:
        start = text[:80] if isinstance(text, str) else text[:80].decode(errors="replace")
        raise InvalidValue(f"cannot read {start!r} as JSON: {_cause(error, start)}") from None


def _cause(error: Exception, start: str) -> str:
    """The decoder calls a text truncated even if it is only a word too short to be `null`."""
    if "truncated" not in str(error):
        return str(error)
    if start.lstrip().startswith(("{", "[", '"')):
        return "it ends before its closing bracket or quote"
    return "it is not a JSON value; a String needs double quotes"


def _decode(text: str | bytes) -> Json:
    check_length(len(text))
    try:
        value = _decoder.decode(text)
    except RecursionError:
        raise too_deep() from None
    is_small = len(text) <= MAX_DEPTH  # Then it cannot be too deep, and needs no measuring.
    return value if is_small or not isinstance(value, list | dict) else bounded(value)


# Operators


def negate(value: Json) -> Json:
    if not is_number(value):
        raise InvalidValue(f"cannot negate {describe(value)}: '-' takes a Number")
    return normalise(-value)


def _arithmetic(symbol: str, compute: Operator, takes: str = "two Numbers") -> Operator:
    def apply(a: Json, b: Json) -> Json:
        if type(a) not in NUMBERS or type(b) not in NUMBERS:
            raise _wrong_operands(symbol, takes, a, b)
        try:
            result = compute(a, b)
            # Only a finite float with a fraction has a remainder above 0, and it needs no more.
            return result if type(result) is float and result % 1 > 0 else normalise(result)
        except OverflowError:
            raise InvalidValue(
                f"{excerpt(a)} {symbol} {excerpt(b)} is too large to hold: it must be finite"
            ) from None

    return apply


def _order(symbol: str, compare: Operator) -> Operator:
    def apply(a: Json, b: Json) -> Json:
        if (is_number(a) and is_number(b)) or (isinstance(a, str) and isinstance(b, str)):
            return compare(a, b)
        raise _wrong_operands(symbol, "two Numbers or two Strings", a, b)

    return apply


def _wrong_operands(symbol: str, takes: str, a: Json, b: Json) -> InvalidValue:
    return InvalidValue(f"'{symbol}' takes {takes}, but got {describe(a)} and {describe(b)}")


def _quotient(a: Json, b: Json) -> Json:
    if b == 0:
        raise RunError(f"cannot divide {excerpt(a)} by zero")
    return a // b if type(a) is int is type(b) and not a % b else a / b


_sum = _arithmetic("+", operator.add, "two Numbers, or a String on either side")


def add(a: Json, b: Json) -> Json:
    if type(a) is not str and type(b) is not str:
        return _sum(a, b)
    left, right = to_text(a), to_text(b)
    check_length(len(left) + len(right))
    return left + right


ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
OPERATORS: Final[dict[str, Operator]] = {
    "+": add,
    "-": _arithmetic("-", operator.sub),
    "*": _arithmetic("*", operator.mul),
    "/": _arithmetic("/", _quotient),
    "==": equal,
    "!=": lambda a, b: not equal(a, b),
    **{symbol: _order(symbol, compare) for symbol, compare in ORDERINGS.items()},
}
"""Every binary operator but `&&` and `||`, which may leave their right side unevaluated."""


# Access


def lookup(target: Json, key: Json, default: Json = None) -> Json:
    """A field or an item, or `default` if there is none."""
    target = _parsed_if_json(target)
    if isinstance(target, dict):
        if isinstance(key, str):
            return target.get(key, default)
        return target.get(str(key), default) if type(key) is int else default
    if isinstance(key, str) and key.isascii() and key.isdigit() and len(key) < 20:
        key = int(key)
    if isinstance(target, list) and type(key) is int and 0 <= key < len(target):
        return target[key]
    return default


def follow(value: Json, path: str, default: Json = None) -> Json:
    """What a dotted path leads to. The empty path leads to the value itself.

    One that leads nowhere is an error, unless it ends in `?`: then it gives `default`. A field
    whose own name ends in `?` is still found.
    """
    if not path.endswith("?"):
        return reduce(access, path.split("."), value) if path else value
    *parents, last = path.split(".")
    parent = reduce(lookup, parents, value)
    return lookup(parent, last, lookup(parent, last[:-1], default))


def quickly(read: Operator) -> Operator:
    """`lookup` or `access`, which raises `TooSlow` in place of parsing a long String."""

    def quick(target: Json, key: Json) -> Json:
        if type(target) is str and len(target) > LONG_TEXT:
            raise TooSlow
        return read(target, key)

    return quick


def optional_path(path: str) -> str:
    return f"{path}?" if path and not path.endswith("?") else path


def access(target: Json, key: Json) -> Json:
    """A field or an item. The error for a missing one says what is there."""
    found = lookup(target, key, MISSING)
    if found is not MISSING:
        return found
    if not isinstance(key, str) and type(key) is not int:
        raise InvalidValue(f"a key must be a String or a whole Number, but it is {describe(key)}")
    wanted = f"field '{key}'" if isinstance(key, str) else f"item {key}"
    target = _parsed_if_json(target)
    if isinstance(target, list):
        raise MissingField(f"no {wanted} in a list of length {len(target)}: {excerpt(target)}")
    if not isinstance(target, dict):
        raise MissingField(f"no {wanted} in {describe(target)}")
    if not target:
        raise MissingField(f"no {wanted} in an empty object")
    fields = list(islice(target, _MOST_FIELDS_LISTED))
    more = f" and {len(target) - len(fields)} more" if len(target) > len(fields) else ""
    hint = suggestion(str(key), fields)
    raise MissingField(f"no {wanted} in an object that has {', '.join(fields)}{more}{hint}")


def _parsed_if_json(value: Json) -> Json:
    """The object or list that a String holds as JSON; any other value as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            return _decode(value)
        except (msgspec.DecodeError, UnicodeError):
            return value
    return value
