"""Signatures: what the analyzer knows about an operation or a function."""

from msgspec import Struct


class Slot(Struct, frozen=True):
    """A parameter. `types` holds the JSON Schema type names it takes, and is empty for any."""

    name: str
    types: frozenset[str] = frozenset()
    required: bool = True


class Signature(Struct, frozen=True):
    """A callee's parameters and result and, for an operation, its effects."""

    name: str
    slots: tuple[Slot, ...]
    returns: frozenset[str] = frozenset()
    """JSON Schema type names, or none for any value."""
    open: bool = False
    """Whether it also takes arguments that are not listed."""
    effects: frozenset[str] = frozenset()
    risk: str = "low"
    idempotency: str = "idempotent"
    model_calls: int | None = 0
    """The most that one call of it makes. None if that depends on its arguments."""
    internal: bool = False
    """Whether it is a stage of the agent loop, to which no scope applies."""
    registered: bool = False
    """Whether a program's own op of the same name overrides it, as with `from_exchange`."""
    from_exchange: bool = False
