"""`TimeSlice`: lets the event loop run during a flow's loop that never waits."""

import asyncio
import time
from collections.abc import Awaitable

from flux.envelope.cancellation import ReplayEnded
from flux.envelope.site import CallSite
from flux.journal.journal import Journal
from flux.journal.records import Decided
from flux.values import Json

_SLICE_SECONDS = 0.005


class TimeSlice:
    """Makes a loop that never waits yield to the event loop, so that it can be cancelled.

    The round in which it was cancelled is recorded. The cancellation replay stops at that round, so
    its `finally` sees the same bindings every time.
    """

    def __init__(
        self, journal: Journal, site: CallSite, name: str, *, may_give_up: bool = True
    ) -> None:
        self._journal, self._site, self._name = journal, site, name
        self._may_give_up = may_give_up
        self._since = time.monotonic()
        self.due = self._since + _SLICE_SECONDS
        self.round = 0
        """The last round that has begun. The loop sets it before it gives way."""
        stopped = site.cancellation and journal.find(Decided, self._step())
        self.last: int | None = stopped.value if stopped else None
        """The round after which the loop must stop, if one was recorded."""

    async def give_way(self) -> None:
        try:
            await asyncio.sleep(0)
        except asyncio.CancelledError:
            self._stop(self.round)
            raise
        now, replay = time.monotonic(), self._site.cancellation
        # It has run for longer than the whole arm did, so the arm never got through it.
        is_overdue = replay and (now - self._since) * 1000 > replay.patience_ms
        if is_overdue and self._may_give_up and self.last is None:
            self._stop(self.round)
            raise ReplayEnded
        self.due = now + _SLICE_SECONDS

    async def finish(self, round: int, rest: Awaitable[Json]) -> Json:
        """Waits for the rest of a round that turned out slow."""
        since = time.monotonic()
        try:
            return await rest
        except (asyncio.CancelledError, ReplayEnded):
            self._stop(round)
            raise
        finally:
            self._since += time.monotonic() - since  # A slow expression keeps its own patience.

    def _stop(self, round: int) -> None:
        if self.last is None:
            self._journal.append(Decided(self._step(), round))

    def _step(self) -> str:
        return self._site.at(f"{self._name}:stopped").step
