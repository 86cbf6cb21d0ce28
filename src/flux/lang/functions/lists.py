"""Functions of lists. None changes its arguments, and a path that leads nowhere gives null."""

from flux.exceptions import InvalidValue
from flux.lang.functions.function import Formula, pure, selector
from flux.lang.limits import gather
from flux.lang.semantics import MISSING, equal, follow, truthy
from flux.values import Json, Object


@pure
def len_(items: list[Json] | str | Object) -> int:
    """The number of items in a list, characters in a text or fields in an object."""
    return len(items)


@pure
def map_(
    items: list[Json],
    path: str | None = None,
    expr: Formula | None = None,
    vars: Object | None = None,
) -> list[Json]:
    """For each item, the value at `path` or the result of `expr`."""
    if expr is not None and path is None:
        return gather(expr(_symbols(item, vars)) for item in items)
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
        items = [item for item in items if truthy(where(_symbols(item, vars)))]
    if equals is not MISSING:
        return [item for item in items if equal(follow(item, by or ""), equals)]
    if by is not None or where is None:
        return [item for item in items if truthy(follow(item, by or ""))]
    return items


def _symbols(item: Json, vars: Object | None) -> Object:
    return {**vars, "it": item} if vars else {"it": item}
