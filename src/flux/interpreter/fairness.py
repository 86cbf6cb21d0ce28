"""Makes a loop that never waits yield to the event loop, so that it can be cancelled.

The round in which it was cancelled is recorded. The cancellation replay stops at that round, so
its `finally` sees the same bindings every time.
"""

import asyncio
import time

from flux.envelope.cancellation import ReplayEnded
from flux.envelope.site import CallSite
from flux.journal.journal import Journal
from flux.journal.records import Decided

_SLICE_SECONDS = 0.005


class TimeSlice:
    """Tracks when a running loop must next yield."""

    def __init__(self, journal: Journal, site: CallSite, name: str) -> None:
        self._journal, self._site, self._name = journal, site, name
        self._since = time.monotonic()
        self.due = self._since + _SLICE_SECONDS
        stopped = site.cancellation and journal.find(Decided, self._step())
        self.last: int | None = stopped.value if stopped else None
        """The round after which the loop must stop, if one was recorded."""

    async def give_way(self, round: int) -> None:
        try:
            await asyncio.sleep(0)
        except asyncio.CancelledError:
            self._stop(round)
            raise
        now, replay = time.monotonic(), self._site.cancellation
        # It has run for longer than the whole arm did, so the arm never got through it.
        if replay and self.last is None and (now - self._since) * 1000 > replay.patience_ms:
            self._stop(round)
            raise ReplayEnded
        self.due = now + _SLICE_SECONDS

    def _stop(self, round: int) -> None:
        if self.last is None:
            self._journal.append(Decided(self._step(), round))

    def _step(self) -> str:
        return self._site.at(f"{self._name}:stopped").step
