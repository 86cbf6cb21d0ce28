"""Functions that put values into an HTTP request, where a value never changes what is around it."""

import re
from urllib.parse import quote

from flux.exceptions import InvalidValue
from flux.lang.functions.function import pure, selector
from flux.lang.limits import check_length
from flux.lang.semantics import describe
from flux.values import Json, Object, excerpt, to_text

_SEGMENT = r"(?!\.\.?\Z)[^/?#%\\{}\s\x00-\x1f\x7f-\x9f]+"
_STEP = r"\[([0-9]{1,9})\]|([^.\[]+|\[)"
_MOST_STEPS = 32


class _Branch(dict[str | int, Json]):
    """An object or a list that is being built, as opposed to a value that was given."""


@pure
def url_segment(value: Json) -> str:
    """The value, percent-encoded for a URL's path. One that could lead elsewhere is an error."""
    text = "" if value is None or isinstance(value, list | dict) else to_text(value)
    if not re.fullmatch(_SEGMENT, text):
        raise InvalidValue(
            f"{describe(value)} cannot be part of a URL's path: give text or a number that is not"
            " empty, '.' or '..', with no white space, control character or any of / ? # % \\ { }"
        )
    check_length(len(text.encode()))
    return quote(text, safe="")


@selector
def no_objects(value: Json) -> Json:
    """The value, if it is a scalar or a list of them, and so cannot name a `$secret`."""
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, list | dict):
            raise InvalidValue(f"a query or a header cannot hold {describe(item)}")
    return value


@selector
def drop_nulls(item: Object) -> Object:
    """An object without its fields that are null."""
    return {name: value for name, value in item.items() if value is not None}


@pure
def nest_fields(item: Object) -> Json:
    """Each field at the place that its name spells, such as `a.b[0].c`. Lists have no gaps."""
    root = _Branch()
    for path, value in item.items():
        steps = [int(index) if index else name for index, name in re.findall(_STEP, path)]
        if not 0 < len(steps) <= _MOST_STEPS:
            raise InvalidValue(f"{excerpt(path)} is not a path of 1 to {_MOST_STEPS} steps")
        branch: Json = root
        for depth, step in enumerate(steps, 1):
            is_last = depth == len(steps)
            if (
                not isinstance(branch, _Branch)
                or type(next(iter(branch), step)) is not type(step)
                or (is_last and step in branch)
            ):
                raise InvalidValue(f"the field {excerpt(path)} conflicts with an earlier one")
            branch = branch.setdefault(step, value if is_last else _Branch())
    return _to_json(root)


def _to_json(node: Json) -> Json:
    if not isinstance(node, _Branch):
        return node
    if isinstance(next(iter(node), ""), int):
        return [_to_json(node[index]) for index in sorted(node)]
    return {name: _to_json(value) for name, value in node.items()}
