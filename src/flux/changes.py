"""File changes: what an action does to one file, as hashes that can be checked later.

An approval is bound to these, and after a crash they tell whether the action happened.
"""

from typing import TypeAlias

from msgspec import Struct


class Rewrite(Struct, frozen=True, tag="rewrite"):
    """A whole file, by its SHA-256 before and after. None stands for no file."""

    path: str
    before: str | None
    after: str | None


class AppendChange(Struct, frozen=True, omit_defaults=True, tag="growth"):
    """An append, described without reading the file."""

    path: str
    offset: int | None
    """The file's old length, or None if it did not exist."""
    length: int = 0
    added: str = ""
    """The SHA-256 of the added bytes."""


FileChange: TypeAlias = Rewrite | AppendChange
