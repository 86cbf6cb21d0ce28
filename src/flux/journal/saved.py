"""A file as it was before a step changed it, kept for undo. This is part of the stored format.

It never holds a registered secret: each is cut out, and a reference says what stood there.
"""

from msgspec import Struct


class Reference(Struct, frozen=True, omit_defaults=True):
    """A secret that was cut out at byte `at` of what is kept.

    `form` tells its spellings apart: it begins the SHA-256 of the one found, less its line breaks.
    The first `skip` bytes of that belong to the reference before, which it overlaps. `breaks` are
    the line breaks that the file had inside it, each with its offset from `at` once it is filled.
    """

    at: int
    name: str
    form: str
    skip: int = 0
    breaks: tuple[tuple[int, str], ...] = ()


class Saved(Struct, frozen=True, omit_defaults=True):
    """`content` is text, or base64 if the file is `binary`, or None if it could not be kept.

    `mode` is there when the step removes the file, since a rewrite leaves the mode as it is.
    """

    path: str
    content: str | None = None
    binary: bool = False
    secrets: tuple[Reference, ...] = ()
    mode: int | None = None
