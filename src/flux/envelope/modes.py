"""The permission modes, which say what runs unasked, and how a run's journal records them."""

from collections.abc import Sequence
from typing import Literal, TypeAlias, cast, get_args

from flux.exceptions import UserError
from flux.journal.journal import MODE_CHANGE
from flux.journal.records import Decided, Opened, Record

Mode: TypeAlias = Literal["plan", "ask", "auto"]

MODES: tuple[Mode, ...] = get_args(Mode)
"""From the narrowest to the widest."""


def checked_mode(name: str) -> Mode:
    if name not in MODES:
        raise UserError(f"there is no mode {name!r}; the modes are {', '.join(MODES)}")
    return name


def mode_set_by(record: Record) -> Mode | None:
    """The mode that holds from this record on, if it sets one."""
    if isinstance(record, Opened):
        return cast(Mode, record.permission_mode or "ask")
    if isinstance(record, Decided) and record.step.startswith(MODE_CHANGE):
        return cast(Mode, record.value)
    return None


def recorded_mode(records: Sequence[Record]) -> Mode:
    """The mode that a run was last in."""
    return next(filter(None, map(mode_set_by, reversed(records))))
