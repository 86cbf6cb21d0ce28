"""The credentials and settings of one vendor account. Only code that sends requests holds them."""

from collections.abc import Mapping

from msgspec import Struct


class Connection(Struct, frozen=True):
    credentials: Mapping[str, str] = {}
    """By name."""
    settings: Mapping[tuple[str, str], str] = {}
    """By service, and by what the setting binds."""

    def __repr__(self) -> str:
        return f"Connection({', '.join(self.credentials)})"
