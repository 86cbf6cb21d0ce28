"""The hosts that a confined command connects to, and the limits on them."""

from collections.abc import Awaitable, Callable
from typing import TypeAlias

from msgspec import Struct


class Destination(Struct, frozen=True):
    """A host and a port. The host is in its one canonical spelling."""

    host: str
    port: int
    private: bool = False
    """Whether `host` is an address that is not public."""
    name: str | None = None
    """The name that led to that address, if one did."""

    @property
    def spellings(self) -> list[str]:
        """What a rule may call it."""
        is_localhost = self.host in ("127.0.0.1", "::1")
        return [str(self), *[f"localhost:{self.port}"] * is_localhost]

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Contact(Struct, frozen=True):
    """A destination that a command tried, as `host:port`."""

    host: str
    refusal: str | None = None
    """Why it was refused, or None if it was let through."""


AskHost: TypeAlias = Callable[[Destination], Awaitable[str | None]]
"""Decides on a destination that nothing allows yet. It gives the reason to refuse, or None."""


def is_named(destination: Destination, patterns: tuple[str, ...]) -> bool:
    """Whether a pattern allows it. No wildcard allows a private address."""
    exact = tuple(pattern for pattern in patterns if "*" not in pattern)
    return is_covered(destination, exact if destination.private else patterns)


def is_covered(destination: Destination, patterns: tuple[str, ...]) -> bool:
    from flux.net.urls import covers_host

    return any(covers_host(it, name) for it in patterns for name in destination.spellings)
