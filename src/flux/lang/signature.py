"""What the language knows about something it can call."""

from msgspec import Struct


class Slot(Struct, frozen=True):
    """A parameter. `types` holds the JSON Schema type names it takes, and is empty for any."""

    name: str
    types: frozenset[str] = frozenset()
    required: bool = True


class Signature(Struct, frozen=True):
    """`returns` is like a slot's `types`. An `open` callee also takes arguments not listed."""

    name: str
    slots: tuple[Slot, ...]
    returns: frozenset[str] = frozenset()
    open: bool = False
