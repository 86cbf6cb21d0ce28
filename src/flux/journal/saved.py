"""A file as it was before a step changed it, kept for undo."""

from msgspec import Struct


class Saved(Struct, frozen=True, omit_defaults=True):
    path: str
