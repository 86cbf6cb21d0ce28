"""Profiles: the extra environment and sandbox access that a kind of command gets."""

from msgspec import Struct


class Profile(Struct, frozen=True):
    """Extra access for one command. Paths are absolute."""

    env: dict[str, str] = {}
    """Applies outside the sandbox too."""
    readable: tuple[str, ...] = ()
    """Paths to show that the sandbox would hide."""
    writable: tuple[str, ...] = ()
    """Paths to open for writing."""
    frozen: tuple[str, ...] = ()
    """Paths that stay read-only even inside `writable`."""
    network: bool = False
