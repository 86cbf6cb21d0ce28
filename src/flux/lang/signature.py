"""What the language knows about something it can call."""

from msgspec import Struct


class Slot(Struct, frozen=True):
    """A parameter. `types` holds the JSON Schema type names it takes, and is empty for any."""

    name: str
    types: frozenset[str] = frozenset()
    required: bool = True


class Signature(Struct, frozen=True):
    """`returns` is like a slot's `types`. An `open` callee also takes arguments not listed.

    The rest is for operations. `model_calls` is the most that one call of it makes, or None when
    that depends on its arguments. An `internal` one is a loop stage, which no scope applies to.
    One that is `registered`, or `granted` by Exchange, gives way to a program's own op of its name.
    """

    name: str
    slots: tuple[Slot, ...]
    returns: frozenset[str] = frozenset()
    open: bool = False
    effects: frozenset[str] = frozenset()
    risk: str = "low"
    idempotency: str = "idempotent"
    model_calls: int | None = 0
    internal: bool = False
    registered: bool = False
    from_exchange: bool = False
