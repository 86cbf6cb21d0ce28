"""Functions that sum up a list, each in one pass over its items."""

import math
from collections.abc import Hashable, Iterator

from flux.lang.functions.function import Formula, pure
from flux.lang.functions.items import check_items, identity, rank, results
from flux.lang.semantics import equal, follow, truthy
from flux.values import Json, Object


@pure
def sum_(items: list[Json], path: str = "") -> float:
    """The total of the numbers, or of each item's number at `path`."""
    numbers: list[float] = [follow(item, path) for item in items]
    check_items("sum", numbers, "number")
    if all(isinstance(number, int) for number in numbers):
        return sum(numbers)
    try:
        return math.fsum(numbers)
    except OverflowError:
        return math.inf  # Refused by the caller, as every number that is not finite is.


@pure
def any_(items: list[Json], where: Formula | None = None, vars: Object | None = None) -> bool:
    """Whether some item is true, or `where` holds for one; false for an empty list."""
    return any(_verdicts(items, where, vars))


@pure
def all_(items: list[Json], where: Formula | None = None, vars: Object | None = None) -> bool:
    """Whether every item is true, or `where` holds for each; true for an empty list."""
    return all(_verdicts(items, where, vars))


@pure
def has(items: list[Json], value: Json) -> bool:
    """Whether some item equals the value."""
    return any(equal(item, value) for item in items)


@pure
def count_by(items: list[Json], path: str) -> list[Json]:
    """A `{key, count}` for each value at `path`, by falling count and then by key."""
    counts = [{"key": key, "count": len(members)} for key, members in _groups(items, path)]
    return sorted(counts, key=lambda row: (-row["count"], rank(row["key"])))


@pure
def group_by(items: list[Json], path: str) -> list[Json]:
    """A `{key, items}` for each value at `path`, in the order they are first seen."""
    return [{"key": key, "items": members} for key, members in _groups(items, path)]


def _verdicts(items: list[Json], where: Formula | None, vars: Object | None) -> Iterator[bool]:
    return map(truthy, results("where", where, items, vars) if where else items)


def _groups(items: list[Json], path: str) -> list[tuple[Json, list[Json]]]:
    groups: dict[Hashable, tuple[Json, list[Json]]] = {}
    for item in items:
        key = follow(item, path)
        _, members = groups.setdefault(identity(key), (key, []))
        members.append(item)
    return list(groups.values())
