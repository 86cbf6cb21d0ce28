"""Arms that run against a clock, and may be cancelled: the ground under `race` and `timeout`.

The verdict is recorded before anything is cancelled. On resume there is no clock and nothing to
cancel: the losers start out cut, so they stop where their records end, and clean up as they did.
"""

import asyncio
from collections.abc import Sequence
from typing import TypeAlias

from msgspec import Struct

from flux.envelope.halting import halt_if_cut
from flux.envelope.site import Cut, Site, Watch
from flux.exceptions import RunError
from flux.interpreter.code import Code, Returned
from flux.interpreter.together import most_pressing
from flux.journal.journal import Journal, Parked
from flux.journal.records import Decided
from flux.lang.evaluate import Env
from flux.values import Json

TIMED_OUT = "timed out"
ALL_FAILED = "all failed"
_LEAST_SLEEP_MS = 1

Verdict: TypeAlias = int | str
"""The place of the arm that won, or else why none did."""


class Arm(Struct, frozen=True):
    """Its body runs on a copy of `env`, so that it can be run again from the same start."""

    site: Site
    body: Code
    env: Env


class Ending(Struct, frozen=True):
    env: Env
    value: Json = None
    error: RunError | Returned | None = None

    def unwrap(self) -> Json:
        if self.error:
            raise self.error
        return self.value


class Contest:
    """With `errors_win`, an arm wins by ending in any way. Otherwise it must succeed."""

    def __init__(
        self, journal: Journal, site: Site, limit: int, arms: Sequence[Arm], *, errors_win: bool
    ) -> None:
        self._journal, self._site, self._limit, self._arms = journal, site, limit, arms
        self._errors_win = errors_win
        spent = journal.find(Decided, site.at("elapsed").step)
        self._watch = Watch(spent.value if spent else 0)
        self._cuts = [Cut(limit) for _ in arms]
        self._tasks: list[asyncio.Task[None]] = []
        self.endings: list[Ending | None] = [None] * len(arms)
        self._verdict: Verdict | None = None
        if decided := journal.find(Decided, site.step):
            self._cut_losers(decided.value)

    async def hold(self) -> Verdict:
        timer = asyncio.create_task(self._expire()) if self._verdict is None else None
        self._tasks = [asyncio.create_task(self._attempt(i)) for i in range(len(self._arms))]
        try:
            outcomes = await asyncio.gather(*self._tasks, return_exceptions=True)
        finally:
            if timer:
                timer.cancel()
        if timer and timer.done() and not timer.cancelled():
            timer.result()
        raised = [
            error
            for index, outcome in enumerate(outcomes)
            if (error := await self._unwound(index, outcome))
        ]
        if raised:
            error = most_pressing(raised)
            if isinstance(error, Parked) and self._verdict is None and not self._site.is_cut:
                self._journal.append(Decided(self._site.at("elapsed").step, self._elapsed()))
            raise error
        return self._settle(ALL_FAILED)

    async def _attempt(self, index: int) -> None:
        arm = self._arms[index]
        env, site = dict(arm.env), arm.site.watched(self._watch).under(self._cuts[index])
        try:
            ending = Ending(env, await arm.body.run(env, site))
        except (RunError, Returned) as error:
            ending = Ending(env, error=error)
        self.endings[index] = ending
        if self._errors_win or ending.error is None:
            self._settle(index)

    async def _expire(self) -> None:
        while (left := self._limit - self._elapsed()) > 0:
            await asyncio.sleep(max(min(left, 10**12), _LEAST_SLEEP_MS) / 1000)
        self._settle(TIMED_OUT)

    def _elapsed(self) -> int:
        return int(self._watch.elapsed())

    def _settle(self, verdict: Verdict) -> Verdict:
        """The verdict that stands, which is this one if it is the first."""
        if self._verdict is not None:
            return self._verdict
        halt_if_cut(self._journal, self._site)
        try:
            self._journal.append(Decided(self._site.step, verdict))
        finally:  # If that failed the run is over, and the arms are not waited for.
            self._cut_losers(verdict)
            for task, cut in zip(self._tasks, self._cuts, strict=True):
                if cut.made:
                    task.cancel()
        return verdict

    def _cut_losers(self, verdict: Verdict) -> None:
        self._verdict = verdict
        for index, cut in enumerate(self._cuts):
            cut.made = verdict not in (index, ALL_FAILED)

    async def _unwound(self, index: int, outcome: BaseException | None) -> BaseException | None:
        """What an arm raised, if that still matters once a loser has cleaned up."""
        if not self._cuts[index].made:
            return outcome
        if self._journal.waiting_under(self._arms[index].site.step):
            # What had parked was not there to be cancelled. Run again, it finds itself cut.
            (outcome,) = await asyncio.gather(self._attempt(index), return_exceptions=True)
        return None if isinstance(outcome, asyncio.CancelledError) else outcome
