"""Reverses what a confined command did against a rule, where no mount could have stopped it.

That is a path that is new, or a symbolic link. Any other that a rule names was mounted read-only,
so a change to it came from outside, and is left alone.
"""

from collections.abc import Container, Sequence
from pathlib import PurePosixPath

from msgspec import Struct

from flux.changes import Rewrite, kind_of_hash
from flux.exceptions import RunError
from flux.system.base import Difference, Differences, Restore, System
from flux.system.path_limits import PathLimits


class PutBack(Struct, frozen=True):
    """The paths that a rule kept from the command, by what became of them."""

    reversed: dict[str, str] = {}
    """Each with its rule."""
    left: dict[str, str] = {}
    """Those that could not be reversed, each with its rule."""
    foreign: frozenset[str] = frozenset()
    """Those that someone else must have changed."""
    unchecked: str = ""
    """Why the paths that a rule covers are not known, if they are not."""


async def put_back(
    system: System, found: Differences, limits: Sequence[PathLimits], others: Container[str]
) -> PutBack:
    """`limits` are those of each command that may have done it. Other steps changed `others`."""

    def rule_on(path: str, is_folder: bool) -> str | None:
        rules = [each.forbids(path, is_folder=is_folder) for each in limits]
        return rules[0] if rules and all(rules) else None

    changes = {each.change.path: each.change for each in found.paths}
    unmounted = {path for path, change in changes.items() if not _could_be_mounted(change)}
    forbidden: dict[str, str] = {}
    foreign = set()
    for path, change in changes.items():
        parents = [str(parent) for parent in PurePosixPath(path).parents][:-1]
        is_folder = kind_of_hash(change.after or change.before) == "folder"
        inherited = next((forbidden[parent] for parent in parents if parent in forbidden), None)
        if path in others or not (rule := inherited or rule_on(path, is_folder)):
            continue
        in_mount = any(parent not in unmounted and rule_on(parent, True) for parent in parents)
        if path in unmounted and not in_mount:
            forbidden[path] = rule
        elif change.after:
            foreign.add(path)
    left = {path: rule for path in found.unrecorded if (rule := rule_on(path, True))}
    # A new file may be all that is left of one that was too large to keep.
    is_safe = all(each.before is not None for each in found.paths if each.change.after is None)
    for each in reversed(found.paths):
        if (path := each.change.path) in forbidden and not (
            is_safe and await _reverse(system, each)
        ):
            left[path] = forbidden.pop(path)
    return PutBack(forbidden, left, frozenset(foreign))


def _could_be_mounted(change: Rewrite) -> bool:
    return change.before is not None and kind_of_hash(change.before) != "link"


async def _reverse(system: System, difference: Difference) -> bool:
    path, before, after = difference.change.path, difference.change.before, difference.change.after
    action = Restore(path, "link" if before else None, difference.before or b"")
    try:
        await system.apply(action, [Rewrite(path, after, before)])
    except RunError:
        return False
    return True
