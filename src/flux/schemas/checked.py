"""Rewrites a Python type so that msgspec describes and enforces all its constraints.

A class with constraints inside it, such as a dataclass or a `TypedDict`, is read as a struct that
stands in for it, and `restored` then makes the class itself. Any other type stays as it is.
"""

import dataclasses
from collections.abc import Callable, Iterator
from types import UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

import msgspec
from msgspec import UNSET, Meta, Struct

from flux.schemas.constraints import (
    Unenforceable,
    constrained,
    default_of,
    is_constraint,
    is_field,
    refuse_unresolved,
)

SCALARS = (str, int, float, bool)
"""The types of the defaults that a schema shows."""

_QUALIFIERS = ("Required", "NotRequired", "ReadOnly", "Final")
_FIELD_LISTS = ("__dataclass_fields__", "__required_keys__", "__struct_fields__", "_fields")


class _StandIn(Struct, eq=False):
    _original: ClassVar[type]
    _defaults: ClassVar[dict[str, Callable[[], Any]]]
    """What makes each default that the class itself does not know."""


def checked(kind: Any) -> Any:
    """The type to decode with. Raises `Unenforceable` for a constraint that would not hold."""
    if not _has_constraints(kind, set()):
        return kind
    try:
        kind = _rewritten(kind, {})
        msgspec.json.Decoder(kind)
    except (TypeError, ValueError, NameError) as error:
        raise Unenforceable(str(error)) from None
    return kind


def restored(value: Any) -> Any:
    """What was read as a `checked` type, with each stand-in made into its class."""
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(map(restored, value))
    if type(value) is dict:
        return {key: restored(part) for key, part in value.items()}
    if not isinstance(value, _StandIn):
        return value
    read = msgspec.structs.asdict(value)
    given = {name: restored(part) for name, part in read.items() if part is not UNSET}
    given |= {name: make() for name, make in value._defaults.items() if name not in given}
    return value._original(**given)


def _has_constraints(kind: Any, seen: set[int]) -> bool:
    kind = _unwrapped(kind)
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if origin is Annotated:
        return any(map(is_constraint, arguments[1:])) or _has_constraints(arguments[0], seen)
    if origin is Literal:
        return False
    inside = list(arguments)
    if id(origin) not in seen:
        seen.add(id(origin))
        if _is_record(origin):
            inside += [*_hints(origin).values(), *getattr(origin, "__orig_bases__", ())]
        elif _is_alias(origin):
            inside.append(origin.__value__)
    return _is_pydantic_type(origin) or any(_has_constraints(each, seen) for each in inside)


def _rewritten(kind: Any, made: dict[Any, type]) -> Any:
    """`made` has the stand-ins so far, for a class that holds itself."""
    if not _has_constraints(kind, set()):
        return kind
    kind = _unwrapped(kind)
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if origin is Annotated:
        return constrained(_rewritten(arguments[0], made), arguments[1:])
    if _is_alias(origin):
        return _rewritten(_filled(origin.__value__, _variables(kind)), made)
    if _is_record(origin):
        return made.get(kind) or _stand_in(kind, made)
    if _is_pydantic_type(origin):
        raise Unenforceable(f"only pydantic can check {origin.__name__}; put it in a model")
    arguments = tuple(_rewritten(each, made) for each in arguments)
    return Union[arguments] if origin is UnionType else origin[arguments]  # noqa: UP007


def _stand_in(kind: Any, made: dict[Any, type]) -> type:
    original = get_origin(kind) or kind
    info: Any = msgspec.inspect.type_info(original)
    hints, variables = _hints(original), _variables(kind)
    computed = [
        f.name for f in getattr(original, "__dataclass_fields__", {}).values() if not f.init
    ]
    fields = [field for field in info.fields if field.name not in computed]
    types, defaults, optional = {}, {}, set()
    for field in fields:
        hint = _filled(hints[field.name], variables)
        make, default = default_of(hint)
        if not (field.required or is_field(field.default)):
            default = field.default
            optional.add(field.name)
        if make and (field.name not in optional or hasattr(original, "__required_keys__")):
            defaults[field.name] = make
            optional.add(field.name)
        shown = Meta(extra_json_schema={"default": default})
        types[field.name] = hint, shown if type(default) in SCALARS else None
    made[kind] = stand_in = msgspec.defstruct(
        original.__name__,
        [(name, Any, UNSET) if name in optional else (name, Any) for name in types],
        bases=(_StandIn,),
        module=original.__module__,
        namespace={"_original": original, "_defaults": defaults, "__doc__": _docstring(original)},
        kw_only=True,
        rename={field.name: field.encode_name for field in fields},
        array_like=getattr(info, "array_like", issubclass(original, tuple)),
        forbid_unknown_fields=getattr(info, "forbid_unknown_fields", False),
        tag_field=getattr(info, "tag_field", None),
        tag=getattr(info, "tag", None),
    )
    stand_in.__annotations__ = {
        name: constrained(_rewritten(hint, made), [shown]) for name, (hint, shown) in types.items()
    }
    return stand_in


def _docstring(record: type) -> str | None:
    """Without the signature that Python writes for a class that has none."""
    return None if (record.__doc__ or "").startswith(f"{record.__name__}(") else record.__doc__


def _hints(record: type) -> dict[str, Any]:
    """The types of its fields. A `Field` that stands as a default is moved into the annotation."""
    try:
        hints = get_type_hints(record, localns={record.__name__: record}, include_extras=True)
    except NameError:
        for base in record.__mro__:
            refuse_unresolved(str(getattr(base, "__annotations__", "")))
        hints = dict.fromkeys(getattr(record, "__annotations__", ()), Any)
    hints = {name: _unwrapped(hint) for name, hint in hints.items()}
    for name, default in _written_defaults(record):
        if is_field(default):
            hints[name] = Annotated[hints.get(name, Any), default]
    return {name: hint for name, hint in hints.items() if get_origin(hint) is not ClassVar}


def _written_defaults(record: Any) -> Iterator[tuple[str, Any]]:
    if dataclasses.is_dataclass(record):
        yield from ((field.name, field.default) for field in dataclasses.fields(record))
    yield from ((each.name, each.default) for each in getattr(record, "__attrs_attrs__", ()))
    yield from getattr(record, "_field_defaults", {}).items()
    names, values = (getattr(record, f"__struct_{each}__", ()) for each in ("fields", "defaults"))
    yield from zip(reversed(names), reversed(values), strict=False)


def _variables(kind: Any) -> dict[Any, Any]:
    """What each type variable of a generic class or alias stands for, its bases' too."""
    origin = get_origin(kind) or kind
    own = dict(zip(getattr(origin, "__parameters__", ()), get_args(kind), strict=False))
    for base in getattr(origin, "__orig_bases__", ()):
        own = _variables(_filled(base, own) if _is_record(get_origin(base)) else None) | own
    return own


def _filled(hint: Any, variables: dict[Any, Any]) -> Any:
    if isinstance(hint, TypeVar):
        return variables.get(hint, hint)
    if get_origin(hint) and (parameters := getattr(hint, "__parameters__", ())):
        return hint[tuple(variables.get(each, each) for each in parameters)]
    return hint


def _unwrapped(kind: Any) -> Any:
    """Without what says nothing of the value: `NewType`, `NotRequired` and the like."""
    if getattr(get_origin(kind), "_name", None) in _QUALIFIERS:
        return _unwrapped(get_args(kind)[0])
    if get_origin(kind) is None and hasattr(kind, "__supertype__"):
        return _unwrapped(kind.__supertype__)
    return kind


def _is_record(kind: Any) -> bool:
    marks = (*_FIELD_LISTS, "__attrs_attrs__")
    return isinstance(kind, type) and any(hasattr(kind, mark) for mark in marks)


def _is_alias(kind: Any) -> bool:
    return type(kind).__name__ == "TypeAliasType"


def _is_pydantic_type(kind: Any) -> bool:
    """Whether it is a class with checks of its own, such as `EmailStr`, and is no model."""
    marks = ("__get_pydantic_core_schema__", "__get_validators__", "__pydantic_validator__")
    return any(hasattr(kind, mark) for mark in marks) and not hasattr(kind, "model_json_schema")
