"""`Race`: runs arms against a time limit, for the `race` and `timeout` statements.

The verdict is recorded before anything is cancelled. Then the losers get a cancellation replay.
Once that is recorded too, a resumed run runs only the winner.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeAlias

from msgspec import Struct

from flux.envelope.cancellation import ReplayEnded
from flux.envelope.site import CallSite, Stopwatch
from flux.exceptions import RunError
from flux.interpreter.code import Code, Returned
from flux.interpreter.gather import join, most_pressing, together
from flux.journal.journal import Journal, Parked
from flux.journal.records import Decided
from flux.lang.evaluate import Env
from flux.values import Json

TIMED_OUT = "timed out"
ALL_FAILED = "all failed"
_LEAST_SLEEP_MS = 1

Verdict: TypeAlias = int | str
"""The index of the arm that won, or else why none did."""


class Arm(Struct, frozen=True):
    """One branch of a race. It runs on a copy of `env`, so it can be run again from the start."""

    site: CallSite
    body: Code
    env: Env
    makes_steps: bool


class ArmResult(Struct, frozen=True):
    env: Env
    value: Json = None
    error: RunError | Returned | None = None


class Race:
    """One race. An arm wins by succeeding or, with `errors_win`, by ending in any way."""

    def __init__(
        self, journal: Journal, site: CallSite, limit: int, arms: Sequence[Arm], *, errors_win: bool
    ) -> None:
        self._journal, self._site, self._limit, self._arms = journal, site, limit, arms
        self._errors_win = errors_win
        spent = journal.find(Decided, f"{site.step}/:elapsed")
        self._watch = Stopwatch(spent.value if spent else 0)
        self._tasks: list[asyncio.Task[None]] = []
        self.results: dict[int, ArmResult] = {}

    async def run(self) -> Verdict:
        indexes = range(len(self._arms))
        if self._decision():
            verdict = self._decision()["verdict"]
            await together([self._run_arm(i) for i in indexes if verdict in (i, ALL_FAILED)])
        elif self._site.cancellation:
            await together([self._run_arm(i) for i in indexes])
            raise ReplayEnded
        else:
            await self._run_all()
        verdict, elapsed = self._decision()["verdict"], self._decision()["elapsed_ms"]
        losers = [arm for i, arm in enumerate(self._arms) if verdict not in (i, ALL_FAILED)]
        await self._clean_up([arm for arm in losers if arm.makes_steps], elapsed)
        return verdict  # type: ignore[no-any-return]

    async def _run_all(self) -> None:
        self._tasks = [asyncio.create_task(self._run_and_decide(i)) for i in range(len(self._arms))]
        timer = asyncio.create_task(self._expire())
        try:
            outcomes = await join(self._tasks)
        finally:
            timer.cancel()
        if timer.done() and not timer.cancelled():
            timer.result()
        expected = (Parked, asyncio.CancelledError) if self._decision() else ()
        if raised := [error for error in outcomes if error and not isinstance(error, expected)]:
            error = most_pressing(raised)
            if isinstance(error, Parked):
                self._journal.append(Decided(f"{self._site.step}/:elapsed", self._elapsed()))
            raise error
        self._decide(ALL_FAILED)

    async def _run_and_decide(self, index: int) -> None:
        await self._run_arm(index)
        if not self._arms[index].makes_steps and self._elapsed() > self._limit:
            self._decide(TIMED_OUT)  # Quick pure code gives the timer no turn.
        elif self._errors_win or self.results[index].error is None:
            self._decide(index)

    async def _run_arm(self, index: int) -> None:
        arm = self._arms[index]
        env = dict(arm.env)
        try:
            value = await arm.body.run(env, arm.site.watched(self._watch))
            self.results[index] = ArmResult(env, value)
        except (RunError, Returned) as error:
            self.results[index] = ArmResult(env, error=error)

    async def _expire(self) -> None:
        while (left := self._limit - self._elapsed()) > 0:
            await asyncio.sleep(max(min(left, 10**12), _LEAST_SLEEP_MS) / 1000)
        self._decide(TIMED_OUT)

    def _decide(self, verdict: Verdict) -> None:
        if self._decision():
            return
        try:
            decision = {"verdict": verdict, "elapsed_ms": self._elapsed()}
            self._journal.append(Decided(self._site.step, decision))
        finally:  # If that failed the run is over, and no arm is waited for.
            for task in self._tasks:
                if task is not asyncio.current_task():
                    task.cancel()

    async def _clean_up(self, losers: list[Arm], elapsed: int) -> None:
        async def replay(arm: Arm) -> None:
            with suppress(ReplayEnded, RunError, Returned):
                await arm.body.run(dict(arm.env), arm.site.cancelled_after(elapsed))

        step = f"{self._site.step}/:wound-up"  # A stored key: the losers' clean-up is done.
        if losers and (self._journal.replaying or self._journal.find(Decided, step) is None):
            await together([replay(arm) for arm in losers])
            self._journal.append(Decided(step, True))

    def _decision(self) -> Json:
        decided = self._journal.find(Decided, self._site.step)
        return decided and decided.value

    def _elapsed(self) -> int:
        return int(self._watch.elapsed())
