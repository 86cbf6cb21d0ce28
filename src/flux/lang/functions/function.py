"""Makes a pure function of the language from a typed Python function.

A trailing underscore is dropped from a name, so `len_` is `len` and `as_` is `as`. `float` means
any Number, `*rest` makes the function variadic, and a `Literal` lists the Strings allowed.
Arguments are within the limits already, so only a function that multiplies them need look ahead.
"""

from collections.abc import Callable
from functools import partial
from types import NoneType, UnionType
from typing import Any, Literal, TypeAlias, Union, get_args, get_origin

from msgspec import Struct

from flux.exceptions import InvalidValue
from flux.lang.limits import bounded, check_length, inherit_extent, known_size
from flux.lang.semantics import describe, describe_types, is_number, json_type, normalise
from flux.lang.signature import Signature, Slot
from flux.values import MAX_VALUE_BYTES, Json, Object

Formula: TypeAlias = Callable[[Object], Json]
"""A parameter of this type takes an expression in a String, and receives it compiled."""

_JSON_TYPES: dict[object, str] = {
    NoneType: "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
    Literal: "string",
    get_origin(Formula): "string",
}
_VARIADIC_FLAG = 0x04  # inspect.CO_VARARGS, without the cost of importing inspect.


class Input(Struct, frozen=True):
    """A parameter, as the Python function wants it."""

    function: str
    slot: Slot
    default: Json = None
    choices: tuple[str, ...] = ()
    formula: bool = False

    def admit(self, value: Json) -> Json:
        """The value if it fits. Null stands for the default, unless any value is allowed."""
        types = self.slot.types
        if not types:
            return value
        if value is None and not self.slot.required:
            return self.default
        if _JSON_TYPES.get(type(value)) not in types and json_type(value) not in types:
            raise self._refusal(describe_types(types), value)
        if self.choices and value not in self.choices:
            raise self._refusal(f"one of {', '.join(self.choices)}", value)
        return value

    def _refusal(self, wanted: str, value: Json) -> InvalidValue:
        what = f"argument '{self.slot.name}' of '{self.function}'"
        return InvalidValue(f"{what} must be {wanted}, but it is {describe(value)}")


class Function(Struct, frozen=True):
    signature: Signature
    description: str
    inputs: dict[str, Input]
    body: Callable[..., Json]
    selects: bool
    """Whether its result is never larger than its first argument, and so needs no measuring."""

    def apply(self, values: list[Json]) -> Json:
        """Runs on one admitted value for each input, and holds the result to the limits."""
        result = self.body(*values[:-1], *values[-1]) if self.signature.open else self.body(*values)
        if self.selects:
            inherit_extent(result, values[0])
        elif isinstance(result, str):
            check_length(len(result))
        elif isinstance(result, (list, dict)):
            if known_size(result) > MAX_VALUE_BYTES:
                bounded(result)
        elif is_number(result):
            return normalise(result)
        return result


def pure(body: Callable[..., Json], *, selects: bool = False) -> Function:
    """Makes a function of the language. Its docstring is its description."""
    name, code, hints = body.__name__.removesuffix("_"), body.__code__, body.__annotations__
    written = code.co_varnames[: code.co_argcount]
    defaults = dict(zip(reversed(written), reversed(body.__defaults__ or ()), strict=False))
    inputs = [_input(name, parameter, hints[parameter], defaults) for parameter in written]
    if variadic := bool(code.co_flags & _VARIADIC_FLAG):
        inputs.append(_input(name, code.co_varnames[code.co_argcount], list, {}))
    slots = tuple(each.slot for each in inputs)
    return Function(
        Signature(name, slots, _types(hints["return"]), open=variadic),
        (body.__doc__ or "").partition("\n")[0],
        {each.slot.name: each for each in inputs},
        body,
        selects,
    )


selector = partial(pure, selects=True)
"""As `pure`, for a function whose result is never larger than its first argument."""


def _input(function: str, parameter: str, hint: object, defaults: Object) -> Input:
    types, optional, options = _types(hint), parameter in defaults, _options(hint)
    if types and optional:
        types |= {"null"}
    return Input(
        function,
        Slot(parameter.removesuffix("_"), types, required=not optional),
        defaults.get(parameter),
        tuple(word for each in options if get_origin(each) is Literal for word in get_args(each)),
        formula=Formula in options,
    )


def _types(hint: object) -> frozenset[str]:
    if Any in (options := _options(hint)):
        return frozenset()
    return frozenset(_JSON_TYPES[get_origin(option) or option] for option in options)


def _options(hint: object) -> tuple[object, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
