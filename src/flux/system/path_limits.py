"""The paths of the workspace that a confined command may not read or change."""

from msgspec import Struct


class PathLimits(Struct, frozen=True):
    """What the rules and the mode keep from one command."""

    read_only: bool = False
    """Whether all of the workspace is."""
