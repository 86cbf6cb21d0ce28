"""Helpers that check, compare and order a list's items, always in agreement with `==`."""

from collections.abc import Hashable, Iterator

from flux.exceptions import InvalidValue, RunError
from flux.lang.effort import check_time
from flux.lang.functions.function import Formula
from flux.lang.semantics import describe, describe_types, is_number, json_type, normalise
from flux.values import Json, Object, excerpt


def check_items(function: str, items: list[Json], type: str, noun: str = "item") -> None:
    """Refuses the first item that is not of this JSON Schema type."""
    for index, item in enumerate(items):
        if json_type(item) != type:
            wanted = f"'{function}' takes {describe_types([type])}s"
            raise InvalidValue(f"{wanted}, but {noun} {index} is {describe(item)}")


def check_count(function: str, parameter: str, number: int) -> None:
    if number < 0:
        what = f"argument '{parameter}' of '{function}'"
        raise InvalidValue(f"{what} must be 0 or more, but it is {excerpt(number)}")


def results(name: str, formula: Formula, items: list[Json], vars: Object | None) -> Iterator[Json]:
    """What a `where` or `expr` string gives for each item. An error names its item."""
    for index, item in enumerate(items):
        check_time()
        try:
            result = formula({**vars, "it": item} if vars else {"it": item})
        except RunError as error:
            raise type(error)(f"in '{name}', for item {index} ({excerpt(item)}): {error}") from None
        yield result


def identity(value: Json) -> Hashable:
    """A key that two values share exactly when they are equal."""
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return tuple(map(identity, value))
    if isinstance(value, dict):
        return frozenset(zip(value, map(identity, value.values()), strict=True))
    # Spelt out, because Python takes `true` for 1, and gives many large integers the same hash.
    return repr(normalise(value) if is_number(value) else value).encode()


def rank(value: Json) -> tuple[int, Json]:
    """A key that orders any values: numbers, strings, Bools, lists, objects, then null."""
    if is_number(value):
        return 0, value
    if isinstance(value, str):
        return 1, value
    if isinstance(value, bool):
        return 2, value
    if isinstance(value, list):
        return 3, list(map(rank, value))
    if isinstance(value, dict):
        return 4, sorted(zip(value, map(rank, value.values()), strict=True))
    return 5, None
