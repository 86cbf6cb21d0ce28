"""What a file action does to one file, in terms that can be checked later without its content.

An approval is bound to these, and after a crash they tell whether the action happened.
"""

from typing import TypeAlias

from msgspec import Struct


class Rewrite(Struct, frozen=True, tag="rewrite"):
    """SHA-256 of the raw bytes before and after. None stands for no file."""

    path: str
    before: str | None
    after: str | None


class AppendChange(Struct, frozen=True, omit_defaults=True, tag="growth"):
    """An append, described without reading the file. `offset` is its old length, if it existed."""

    path: str
    offset: int | None
    length: int = 0
    added: str = ""


FileChange: TypeAlias = Rewrite | AppendChange
