"""Functions of numbers. Integers stay exact, and a fraction counts as the decimal it prints as."""

from decimal import ROUND_HALF_UP, Context, Decimal

from flux.exceptions import InvalidValue
from flux.lang.functions.function import pure
from flux.lang.functions.items import check_items
from flux.lang.limits import MAX_DIGITS
from flux.values import Json, excerpt


@pure
def round_(x: float, n: int = 0) -> float:
    """The number to `n` decimal places (default 0), with a half going away from zero."""
    if abs(n) > MAX_DIGITS:
        raise InvalidValue(f"'round' takes at most {MAX_DIGITS} places, but 'n' is {excerpt(n)}")
    exact = Context(prec=2 * MAX_DIGITS + 1, rounding=ROUND_HALF_UP)
    rounded = exact.quantize(Decimal(repr(x)), Decimal(f"1e{-n}"))
    return int(rounded) if isinstance(x, int) else float(rounded)


@pure
def abs_(x: float) -> float:
    """The number without its sign."""
    return abs(x)


@pure
def min_(*values: Json) -> Json:
    """The least of several numbers or strings, or of one list of them; null if it is empty."""
    return min(_candidates("min", values), default=None)


@pure
def max_(*values: Json) -> Json:
    """The greatest of several numbers or strings, or of one list of them; null if it is empty."""
    return max(_candidates("max", values), default=None)


def _candidates(function: str, values: tuple[Json, ...]) -> list[Json]:
    items = values[0] if len(values) == 1 and isinstance(values[0], list) else list(values)
    check_items(function, items, "string" if items and isinstance(items[0], str) else "number")
    return items
