"""Binds a run to its context, so that it is never resumed with another's.

The journal gets a salted hash of the context's data, and none of its content.
"""

import hashlib
import os
import sys
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import is_dataclass
from enum import Enum
from pathlib import PurePath

from msgspec import Struct

from flux.exceptions import UserError
from flux.journal.records import Decided, Opened, Record

NO_CONTEXT, FROM_PRINCIPAL = "none", "principal"
"""What a run records in place of a hash."""
CHANGED = ":context:"
"""How the step begins of a `Decided` record with the hash of a context that tools have changed."""

_IDENTITY = "context_id"
_VALUE_MODULES = ("datetime", "decimal", "fractions", "ipaddress", "uuid")
_DEEPEST = 8


def fingerprint(context: object, like: str | None = None) -> str:
    """`SALT:HASH`, with the salt of the fingerprint that it is to be compared with, if any."""
    if context is None:
        return NO_CONTEXT
    salt = like.partition(":")[0] if like else os.urandom(16).hex()
    if isinstance(context, Mapping):
        identity = context.get(_IDENTITY)
    else:
        identity = getattr(context, _IDENTITY, None)
    data = _data(context if identity is None else identity, ())
    return f"{salt}:{hashlib.sha256(ascii((salt, data)).encode()).hexdigest()}"


def check_context(records: Sequence[Record], context: object, *, from_principal: bool) -> None:
    """Raises `UserError` unless it is the run's context, as that was at its start or at a stop."""
    opened = records[0]
    assert isinstance(opened, Opened)
    if (recorded := opened.context) is None:
        return
    later = (r.value for r in records if isinstance(r, Decided) and r.step.startswith(CHANGED))
    given = FROM_PRINCIPAL if from_principal else fingerprint(context, recorded)
    if given == recorded or given in later:
        return
    if recorded == FROM_PRINCIPAL:
        problem = "a context that a server made for its caller; resume it where that is served"
    elif recorded == NO_CONTEXT:
        problem = "no context; resume it with none"
    elif context is None:
        problem = "a context; give `Runner.resume` the same context="
    else:
        problem = (
            "another context; give `Runner.resume` the same one. If its data may change"
            f" meanwhile, give it a `{_IDENTITY}` that says whose it is"
        )
    raise UserError(f"that run began with {problem}")


def _data(value: object, parents: tuple[object, ...]) -> object:
    """What is the same in any process. A connection, a lock or a client counts for nothing."""
    if isinstance(value, Enum):
        return value.name
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    if isinstance(value, PurePath) or type(value).__module__ in _VALUE_MODULES or _is_id(value):
        return str(value)
    if any(value is parent for parent in parents) or len(parents) > _DEEPEST:
        return ...
    inside = (*parents, value)
    if isinstance(value, list | tuple):
        return [_data(each, inside) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(ascii(_data(each, inside)) for each in value)
    if isinstance(value, Mapping):
        return sorted(ascii(_data(pair, inside)) for pair in list(value.items()))
    # An installed program's classes lie where libraries do, and share its context's package.
    if parents and not (_holds_data(value) or _package_of(value) == _package_of(parents[0])):
        return ...
    slots = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
    names = {*getattr(value, "__dict__", ()), *slots}
    fields = {name: getattr(value, name, None) for name in names if not name.startswith("__")}
    return _data(fields, inside)


def _package_of(value: object) -> str:
    return type(value).__module__.partition(".")[0]


def _is_id(value: object) -> bool:
    """Whether it is a library's value with a text of its own, as a database's id is."""
    own = {name for kind in type(value).__mro__[:-1] for name in vars(kind)}
    return {"__eq__", "__str__"} <= own and isinstance(value, Hashable) and not _holds_data(value)


def _holds_data(value: object) -> bool:
    """Whether it is a record, or of one of the program's own classes and not of a library's."""
    kind = type(value)
    if is_dataclass(kind) or isinstance(value, Struct) or hasattr(kind, "model_fields"):
        return True
    if _package_of(value) in sys.stdlib_module_names:
        return kind.__name__ == "SimpleNamespace"
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    return "site-packages" not in file and "dist-packages" not in file
