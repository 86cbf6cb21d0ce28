"""Functions of objects. None changes its arguments, and none looks below the first level."""

from flux.lang.functions.function import pure, selector
from flux.lang.functions.items import check_items
from flux.values import Json, Object


@selector
def pick(items: Object | list[Json], keys: list[Json] | str) -> Object | list[Json]:
    """An object, or each of a list of them, with only the fields named in `keys`."""
    return _select("pick", items, keys, keep=True)


@selector
def omit(items: Object | list[Json], keys: list[Json] | str) -> Object | list[Json]:
    """An object, or each of a list of them, without the fields named in `keys`."""
    return _select("omit", items, keys, keep=False)


@selector
def merge_obj(objects: list[Json]) -> Object:
    """The fields of several objects in one; of two with the same name, the later wins."""
    check_items("merge_obj", objects, "object")
    return {name: value for each in objects for name, value in each.items()}


@selector
def keys(item: Object) -> list[Json]:
    """The names of an object's fields, sorted."""
    return sorted(item)


@selector
def values(item: Object) -> list[Json]:
    """The values of an object's fields, in the order of their sorted names."""
    return [item[name] for name in sorted(item)]


@pure
def coalesce(values: list[Json], default: Json = None) -> Json:
    """The first value that is neither null nor `""`, or else `default`."""
    return next((value for value in values if value not in (None, "")), default)


def _select(
    function: str, items: Object | list[Json], keys: list[Json] | str, *, keep: bool
) -> Object | list[Json]:
    listed = [keys] if isinstance(keys, str) else keys
    check_items(function, listed, "string", "key")
    names = set(listed)

    def fields(item: Object) -> Object:
        return {name: value for name, value in item.items() if (name in names) == keep}

    if isinstance(items, dict):
        return fields(items)
    check_items(function, items, "object")
    return [fields(item) for item in items]
