"""Finds the run that keeps taking its process down, among those that a dead process left.

A run that two processes have died under, with no progress in between, is a suspect. Suspects are
resumed one at a time, each on trial, and a death counts against a run only during its own trial.
"""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Literal, NamedTuple

from flux.exceptions import JournalError
from flux.journal.journal import RECOVERY, Journal
from flux.journal.records import Answered, Closed, Decided, Finished, Receipt, Record, Resumed

if TYPE_CHECKING:
    from flux.envelope.services import Event

MOST_DEATHS = 3
TRIAL_SECONDS = 10.0
"""It doubles with each trial that a run survives without progress, for one that kills slowly."""
_SET_ASIDE = "set aside: "
REASON = (
    f"{_SET_ASIDE}its process died {MOST_DEATHS} times in a row soon after resuming it, and it"
    " made no progress. It is not resumed at start; resume it or cancel it by hand"
)

Mark = Literal["trial", "survived", "stopped"]
"""Its trial began; the process outlived the trial; or the process stopped in good order."""


class Suspicion(NamedTuple):
    """What has happened to a run since it last made progress."""

    resumptions: int = 0
    deaths: int = 0
    """The trials in a row that a process did not survive."""
    survived: int = 0

    @property
    def rank(self) -> tuple[int, int]:
        """The likeliest culprit is tried first."""
        return -self.deaths, self.survived


def is_set_aside(last: Record) -> bool:
    """Whether a run with this last record was."""
    error = last.error if isinstance(last, Closed) and last.status == "interrupted" else None
    return (error or "").startswith(_SET_ASIDE)


def is_progress(event: Event) -> bool:
    if isinstance(event, Decided):
        return not event.step.startswith(":")
    return isinstance(event, Finished | Answered | Receipt | Closed)


def suspicion_of(records: Sequence[Record]) -> Suspicion:
    since = len(records)
    while since and not is_progress(records[since - 1]):
        since -= 1
    resumptions = deaths = survived = 0
    for record in records[since:]:
        if isinstance(record, Resumed):
            resumptions += 1
        elif isinstance(record, Decided) and record.step.startswith(RECOVERY):
            if record.value == "trial":
                deaths += 1
            elif record.value == "survived":
                deaths, survived = 0, survived + 1
            else:
                resumptions = deaths = 0
    return Suspicion(resumptions, deaths, survived)


def mark(journal: Journal, what: Mark) -> None:
    with suppress(JournalError):  # The run meets the failure at its next record.
        journal.append(Decided(f"{RECOVERY}{len(journal.records)}", what))


class Trials:
    """The resumed runs of one process that have yet to make progress."""

    def __init__(self) -> None:
        self._unproven: dict[tuple[str, int], asyncio.Event] = {}

    def __contains__(self, key: tuple[str, int]) -> bool:
        return key in self._unproven

    def watch(self, key: tuple[str, int]) -> None:
        self._unproven.setdefault(key, asyncio.Event())

    def clear(self, key: tuple[str, int]) -> None:
        """The run has made progress, or has stopped."""
        if cleared := self._unproven.pop(key, None):
            cleared.set()

    async def wait(self, keys: Sequence[tuple[str, int]], survived: int = 0) -> bool:
        """Whether all these were cleared within a trial's time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(TRIAL_SECONDS * 2 ** min(survived, 6)):
                for key in keys:
                    if cleared := self._unproven.get(key):
                        await cleared.wait()
                return True
        return False
