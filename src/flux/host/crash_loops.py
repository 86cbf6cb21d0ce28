"""Finds the run that keeps taking its process down, among those that a dead process left.

A run that two processes have died under, with no progress in between, is a suspect. Suspects are
resumed one at a time, each on trial, and a death counts against a run only during its own trial.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from flux.exceptions import FluxError, JournalError
from flux.journal.journal import RECOVERY, Journal
from flux.journal.records import Answered, Closed, Decided, Finished, Receipt, Record, Resumed
from flux.journal.store import Owned, RunInfo

if TYPE_CHECKING:
    from flux.envelope.services import Event
    from flux.host.driver import Driver
    from flux.host.run import Run

MOST_DEATHS = 3
TRIAL_SECONDS = 10.0
"""It doubles with each trial that a run survives without progress, for one that kills slowly."""
_MOST_DOUBLINGS = 6
_SET_ASIDE = "set aside: "
REASON = (
    f"{_SET_ASIDE}its process died {MOST_DEATHS} times in a row soon after resuming it, and it"
    " made no progress. It is not resumed at start; resume it or cancel it by hand"
)

Key: TypeAlias = tuple[str, int]
Mark: TypeAlias = Literal["trial", "survived", "stopped"]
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
        journal.append(Decided(f"{RECOVERY}{len(journal.records)}", what), sync=True)


def end_trial(journal: Journal) -> None:
    """Call it when a run stops for a fault of its own, which the process has survived."""
    if suspicion_of(journal.records).deaths:
        mark(journal, "stopped")


class CrashLoops:
    """Resumes the runs that a former process left, so that a death can be laid to one of them."""

    def __init__(self, driver: Driver) -> None:
        self._driver, self._host = driver, driver.host
        self.suspects: dict[Key, tuple[RunInfo, Suspicion]] = {}
        """Those that wait for their trial."""
        self._unproven: dict[Key, asyncio.Event] = {}
        """The resumed runs that have yet to make progress."""
        self._trials: asyncio.Task[None] | None = None
        self._watching: asyncio.Task[bool] | None = None
        """A worker's trial."""

    async def recover(self, info: RunInfo) -> None:
        """As `resume`, but a run that cannot be resumed is only reported."""
        with self._reporting(info):
            await self.resume(info)

    async def resume(self, info: RunInfo) -> None:
        """Resume the run, keep it until `start_trials`, or set it aside."""
        records = self._host.store.records(info.session, info.run)
        if is_set_aside(records[-1]):
            return
        suspicion = suspicion_of(records)
        if not (suspicion.resumptions and self._driver.is_local):
            await self._resume(info)
        elif suspicion.deaths >= MOST_DEATHS:
            self._set_aside(info, len(records))
        else:
            self.suspects[info.session, info.run] = info, suspicion

    def start_trials(self) -> None:
        if self.suspects and (self._trials is None or self._trials.done()):
            self._trials = asyncio.create_task(self._try_suspects())

    async def admit(self, run: Run) -> bool:
        """For a worker that has taken the run over: wait until it may go on, or set it aside."""
        journal = run.journal
        key, suspicion = (journal.session, journal.run), suspicion_of(journal.records)
        if suspicion.deaths >= MOST_DEATHS:
            journal.append(Closed("interrupted", error=REASON))
            self._driver.give_up(journal.session, REASON)
            return False
        if suspicion.resumptions < 2:  # One of them is this worker's.
            return True
        if suspicion.survived and not suspicion.deaths:  # A likelier culprit may be on its way.
            await asyncio.sleep(TRIAL_SECONDS / 10)
        while self._watching and not self._watching.done():
            if not await asyncio.shield(self._watching) and not suspicion.deaths:
                return True
        self._unproven[key] = asyncio.Event()
        self._watching = asyncio.create_task(self._watch(run, suspicion))
        mark(journal, "trial")
        return True

    async def stop_trials(self) -> None:
        self.suspects.clear()
        if self._trials:
            self._trials.cancel()
            await asyncio.wait([self._trials])

    def observe(self, key: Key, event: Event) -> None:
        if key in self._unproven and is_progress(event):
            self.clear(key)

    def clear(self, key: Key) -> None:
        """The run has made progress, or has stopped."""
        if cleared := self._unproven.pop(key, None):
            cleared.set()

    def stopping(self, journal: Journal) -> None:
        """Call it before a run is abandoned in good order."""
        if (journal.session, journal.run) in self._unproven:
            mark(journal, "stopped")

    async def _try_suspects(self) -> None:
        """A trial that brings neither progress nor death is the last: the rest wait no longer."""
        await self._wait_for(list(self._unproven), TRIAL_SECONDS)
        is_trial = True
        while self.suspects:
            key = min(self.suspects, key=lambda key: self.suspects[key][1].rank)
            info, suspicion = self.suspects[key]
            with self._reporting(info):
                if not is_trial:
                    await self._resume(info)
                    continue
                is_trial = await self._watch(await self._resume_on_trial(info), suspicion)

    async def _watch(self, run: Run, suspicion: Suspicion) -> bool:
        """Whether the run was cleared during its trial."""
        seconds = TRIAL_SECONDS * 2 ** min(suspicion.survived, _MOST_DOUBLINGS)
        if await self._wait_for([(run.journal.session, run.journal.run)], seconds):
            return True
        async with run.tasks.joined():
            mark(run.journal, "survived")
        return False

    async def _resume(self, info: RunInfo) -> None:
        if self._driver.is_local:
            self._unproven[info.session, info.run] = asyncio.Event()
        try:
            await self._driver.resume(info)
        except BaseException:
            self.clear((info.session, info.run))
            raise

    async def _resume_on_trial(self, info: RunInfo) -> Run:
        await self._host.prepare()
        run = self._host.resume(info)
        mark(run.journal, "trial")
        self._unproven[info.session, info.run] = asyncio.Event()
        await self._driver.submit(run)
        return run

    async def _wait_for(self, keys: Sequence[Key], seconds: float) -> bool:
        """Whether all these runs were cleared in that time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                for key in keys:
                    if cleared := self._unproven.get(key):
                        await cleared.wait()
                return True
        return False

    def _set_aside(self, info: RunInfo, count: int) -> None:
        store = self._host.store
        lease = store.claim(info.session, info.run)
        try:
            if not store.records(info.session, info.run, count):
                lease.append(Closed("interrupted", error=REASON), sync=True)
                self._driver.give_up(info.session, REASON)
        finally:
            lease.release()

    @contextmanager
    def _reporting(self, info: RunInfo) -> Iterator[None]:
        """One run that cannot be resumed does not hold up the others."""
        try:
            yield
        except FluxError as error:
            self.suspects.pop((info.session, info.run), None)
            self.clear((info.session, info.run))
            if not isinstance(error, Owned):
                self._driver.give_up(info.session, str(error))
