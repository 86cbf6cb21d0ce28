"""Constraints from pydantic, `annotated_types` and msgspec, all as msgspec's `Meta`.

The first two are known by their classes' modules, so neither is ever imported.
"""

import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from msgspec import Meta

WRITTEN_PATTERN = "$pattern"
"""The key in msgspec's schema of the pattern to show, in place of the one that it runs."""

_LIBRARIES = ("pydantic", "annotated_types")
_TIGHTER: dict[str, Callable[[Any, Any], Any]] = {
    **dict.fromkeys(("gt", "ge", "min_length"), max),
    **dict.fromkeys(("lt", "le", "max_length"), min),
}
_LIMITS = (*_TIGHTER, "multiple_of", "pattern", "tz")
_NOTES = ("description", "examples", "extra_json_schema")
_ALREADY_MET = ("strict", "allow_inf_nan", "fail_fast", "unit")
"""These ask nothing more of a value that was read from JSON by its type."""
_IN_TEXT = (
    r"\b(?:Field|Meta|con[a-z]+)\(|\bAnnotated\[.*\(|\b(?:annotated_types|pydantic)\."
    r"|(?:Positive|Negative)(?:Int|Float)\b"
)
_END_ANCHOR = r"(\\.|\[(?:\\.|[^\]])*\])|\$"


class Unenforceable(TypeError):
    """A constraint that values would not be held to."""


def is_constraint(item: object) -> bool:
    """Whether this part of an `Annotated` is meant to limit or describe the value."""
    return (
        isinstance(item, Meta)
        or any(base.__module__.startswith(_LIBRARIES) for base in type(item).__mro__)
        or hasattr(item, "__get_pydantic_core_schema__")
        or hasattr(item, "__is_annotated_types_grouped_metadata__")
    )


def is_field(item: object) -> bool:
    """Whether it is what pydantic's `Field` gives."""
    return is_constraint(item) and hasattr(item, "default_factory")


def refuse_unresolved(annotation: str) -> None:
    """Raises `Unenforceable` if an annotation that is still text seems to hold a constraint."""
    if re.search(_IN_TEXT, annotation):
        raise Unenforceable(f"{annotation} cannot be resolved; import its names in the module")


def default_of(kind: Any) -> tuple[Callable[[], Any] | None, Any]:
    """What makes the default that a `Field` in the annotation has, and its value if it is fixed."""
    items = get_args(kind)[1:] if get_origin(kind) is Annotated else ()
    for field in reversed([item for item in items if is_field(item)]):
        if getattr(field, "default_factory_takes_validated_data", False):
            raise Unenforceable("a default_factory cannot take the other values")
        if not field.is_required():
            return partial(field.get_default, call_default_factory=True), field.default
    return None, dataclasses.MISSING


def constrained(kind: Any, items: Iterable[object]) -> Any:
    """The type under those constraints. In a union, each member but None is held to the limits."""
    settings = [setting for item in items for setting in _settings(item)]
    limits = [(name, value) for name, value in settings if name in _LIMITS]
    notes = {name: value for name, value in settings if name in _NOTES}
    kind = _limited(kind, limits) if limits else kind
    return Annotated[kind, Meta(**notes)] if notes else kind


def _settings(item: Any) -> Iterator[tuple[str, Any]]:
    if not is_constraint(item):
        return
    if isinstance(item, Meta):
        given = {name: getattr(item, name) for name in (*_LIMITS, *_NOTES)}
    elif is_field(item) and hasattr(item, "metadata"):
        yield from (setting for part in item.metadata for setting in _settings(part))
        given = {"description": item.description, "examples": item.examples}
    elif hasattr(item, "__is_annotated_types_grouped_metadata__"):
        yield from (setting for part in item for setting in _settings(part))
        return
    else:
        given = _attributes(item)
    yield from ((name, value) for name, value in given.items() if value is not None)


def _attributes(item: Any) -> dict[str, Any]:
    """Those of one constraint, such as `Gt(0)`. Each must be known, or else be turned off."""
    if dataclasses.is_dataclass(item):
        given = {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
    else:
        given = getattr(item, "__dict__", {})
    unknown = given.keys() - {*_LIMITS, *_ALREADY_MET}
    if "tz" in given or not given or any(given[name] not in (None, False) for name in unknown):
        raise Unenforceable(f"{item!r} is not a bound, a length or a pattern")
    return given


def _limited(kind: Any, limits: list[tuple[str, Any]]) -> Any:
    if get_origin(kind) in (Union, UnionType):
        members = (each if each is NoneType else _limited(each, limits) for each in get_args(kind))
        return Union[tuple(members)]  # noqa: UP007
    if get_origin(kind) is Annotated:
        inner, *metas = get_args(kind)
        return constrained(inner, [*metas, *(Meta(**{name: value}) for name, value in limits)])
    return Annotated[kind, _meta(limits)]


def _meta(limits: list[tuple[str, Any]]) -> Meta:
    """One that keeps them all, since msgspec takes one bound for each side."""
    kept: dict[str, Any] = {}
    for name, value in limits:
        if name in kept and name in _TIGHTER:
            value = _TIGHTER[name](kept[name], value)
        elif kept.get(name, value) != value:
            raise Unenforceable(f"{name} is given twice, as {kept[name]!r} and {value!r}")
        kept[name] = value
    if "gt" in kept and "ge" in kept:
        del kept["ge" if kept["gt"] >= kept["ge"] else "gt"]
    if "lt" in kept and "le" in kept:
        del kept["le" if kept["lt"] <= kept["le"] else "lt"]
    if isinstance(step := kept.get("multiple_of"), float) and step * 1024 % 1:
        raise Unenforceable(f"multiple_of={step} is not exact in a float; count in whole units")
    return Meta(**kept | _pattern(kept["pattern"]) if "pattern" in kept else kept)


def _pattern(pattern: str | re.Pattern[str]) -> dict[str, Any]:
    """`$` is the very end, as in JSON Schema. Python's would let a last line feed pass."""
    text = pattern if isinstance(pattern, str) else pattern.pattern
    try:
        flags = re.compile(text).flags
    except re.error as error:
        raise Unenforceable(f"Python cannot read the pattern {text!r}: {error}") from None
    if not isinstance(pattern, str) and pattern.flags != flags:
        raise Unenforceable(f"write the flags of {pattern!r} in its text, as in (?i)")
    exact = text if flags & re.MULTILINE else re.sub(_END_ANCHOR, lambda m: m[1] or r"\Z", text)
    return {"pattern": exact, "extra_json_schema": {WRITTEN_PATTERN: text}}
