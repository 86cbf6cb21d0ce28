"""A file as it was before a step changed it, kept for undo. This is part of the stored format.

It never holds a registered secret: each is cut out, and a reference says what stood there.
"""

from msgspec import Struct


class Reference(Struct, frozen=True, omit_defaults=True):
    """A secret that was cut out of a saved file."""

    at: int  # The byte offset in the saved content.
    name: str
    form: str  # The start of the SHA-256 of the form that was found, without its line breaks.
    skip: int = 0  # How many leading bytes overlap the reference before.
    breaks: tuple[tuple[int, str], ...] = ()  # Line breaks inside it, by offset from `at`.


class Saved(Struct, frozen=True, omit_defaults=True):
    """A file's content before a step changed it."""

    path: str
    content: str | None = None  # Text, or base64 if `binary`, or None if it could not be kept.
    binary: bool = False
    secrets: tuple[Reference, ...] = ()
    mode: int | None = None  # Set only if the step removes the file or changes its mode.
