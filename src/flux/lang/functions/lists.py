"""Functions of lists. None changes its arguments."""

from collections.abc import Hashable, Iterator
from itertools import chain, compress
from typing import Literal

from flux.exceptions import InvalidValue
from flux.lang.functions.function import Formula, pure, selector
from flux.lang.functions.items import check_count, check_items, identity, rank, results
from flux.lang.limits import gather
from flux.lang.semantics import MISSING, equal, follow, optional_path, truthy
from flux.values import Json, Object


@pure
def len_(items: list[Json] | str | Object) -> int:
    """The number of items in a list, characters in a text or fields in an object."""
    return len(items)


@selector
def first(items: list[Json]) -> Json:
    """The first item, or null if there is none."""
    return items[0] if items else None


@selector
def last(items: list[Json]) -> Json:
    """The last item, or null if there is none."""
    return items[-1] if items else None


@selector
def top(items: list[Json], n: int) -> list[Json]:
    """The first `n` items, or all of them if there are fewer."""
    check_count("top", "n", n)
    return items[:n]


@selector
def skip(items: list[Json], n: int) -> list[Json]:
    """The items after the first `n`."""
    check_count("skip", "n", n)
    return items[n:]


@selector
def reverse(items: list[Json]) -> list[Json]:
    """The items, last first."""
    return items[::-1]


@selector
def merge(lists: list[Json]) -> list[Json]:
    """The items of several lists, in one list."""
    check_items("merge", lists, "array")
    return list(chain.from_iterable(lists))


@selector
def flatten(items: list[Json], depth: int = 1) -> list[Json]:
    """The items, with inner lists replaced by their items, `depth` levels down (default 1)."""
    check_count("flatten", "depth", depth)
    return list(_flattened(items, depth))


@selector
def dedupe(items: list[Json], by: str = "") -> list[Json]:
    """The first of each set of items that are equal, or that have equal values at `by`."""
    firsts: dict[Hashable, Json] = {}
    for item in items:
        firsts.setdefault(identity(follow(item, by)), item)
    return list(firsts.values())


@selector
def sort(items: list[Json], by: str = "", order: Literal["asc", "desc"] = "asc") -> list[Json]:
    """The items in stable `asc` or `desc` order of their value at `by`; null always comes last."""
    keyed = [(follow(item, by), item) for item in items]
    known = [pair for pair in keyed if pair[0] is not None]
    known.sort(key=lambda pair: rank(pair[0]), reverse=order == "desc")
    return [item for _, item in known] + [item for key, item in keyed if key is None]


@pure
def map_(
    items: list[Json],
    path: str | None = None,
    expr: Formula | None = None,
    vars: Object | None = None,
) -> list[Json]:
    """For each item, the value at `path` or the result of `expr`."""
    if expr is not None and path is None:
        return gather(results("expr", expr, items, vars))
    if path is not None and expr is None:
        return [follow(item, path) for item in items]
    raise InvalidValue("'map' takes exactly one of 'path' and 'expr'")


@selector
def filter_(
    items: list[Json],
    where: Formula | None = None,
    vars: Object | None = None,
    by: str | None = None,
    equals: Json = MISSING,
) -> list[Json]:
    """The items for which `where` holds, or whose value at `by` is true or `equals` a value."""
    if where is not None:
        items = list(compress(items, map(truthy, results("where", where, items, vars))))
    if equals is not MISSING:
        path = optional_path(by or "") if equals is None else by or ""
        return [item for item in items if equal(follow(item, path), equals)]
    if by is not None or where is None:
        return [item for item in items if truthy(follow(item, by or ""))]
    return items


@pure
def compare(a: list[Json], b: list[Json]) -> Object:
    """`{added, removed, common}`: the items only in `b`, those only in `a`, and the rest of `a`."""
    in_a, in_b = set(map(identity, a)), set(map(identity, b))
    return {
        "added": [item for item in b if identity(item) not in in_a],
        "removed": [item for item in a if identity(item) not in in_b],
        "common": [item for item in a if identity(item) in in_b],
    }


def _flattened(items: list[Json], depth: int) -> Iterator[Json]:
    for item in items:
        if depth and isinstance(item, list):
            yield from _flattened(item, depth - 1)
        else:
            yield item
