"""File changes: what an action does to one file, as hashes that can be checked later.

An approval is bound to these, and after a crash they tell whether the action happened.
"""

from typing import Literal, TypeAlias

from msgspec import Struct

from flux.values import hash_bytes

Kind: TypeAlias = Literal["file", "link", "folder"]

UNKNOWN = "unknown"
"""Stands for the hash of a file whose bytes were not kept, or could not be read."""


def hash_of(kind: Kind, content: bytes) -> str:
    """The hash of what is at a path. A link's content is its target, and a folder has none."""
    return hash_bytes(content) if kind == "file" else f"{kind}:{hash_bytes(content)}"


def kind_of_hash(hash: str | None) -> Kind:
    if hash and hash.startswith("link:"):
        return "link"
    return "folder" if hash and hash.startswith("folder:") else "file"


class Rewrite(Struct, frozen=True, tag="rewrite"):
    """A whole file, link or folder, by `hash_of` before and after. None stands for no file."""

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
