"""A service's background work on parked runs: it ends expired approvals, and announces requests.

Its work is read from the store, so it finds what a worker or a former process has parked.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

from flux.envelope.approval import Review
from flux.envelope.expiry import EXPIRED_BY
from flux.envelope.services import Event
from flux.exceptions import FluxError
from flux.fairness import paced
from flux.http import Principal
from flux.journal.records import Closed, now_ms
from flux.journal.store import Owned, RunInfo, skipping_unverified
from flux.services import waiting
from flux.services.sessions import Sessions
from flux.values import Object

if TYPE_CHECKING:
    from flux.services.request_webhook import RequestWebhook

POLL_SECONDS = 2.0
_PARKED = ("awaiting", "awaiting_approval", "in_doubt")
_EXPIRY = Principal(EXPIRED_BY, may_approve=False)
_log = logging.getLogger("flux")


class RequestWatcher:
    def __init__(self, sessions: Sessions, webhook: RequestWebhook | None) -> None:
        self._sessions, self._webhook = sessions, webhook
        self._requests: dict[RunInfo, list[Object]] = {}
        """Those of each parked run. A run that parks again has another `RunInfo`."""
        self._problems: set[str] = set()
        self._has_parked = asyncio.Event()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        stop_observing = self._sessions.host.observe(self._observe)
        watching = asyncio.create_task(self._watch())
        try:
            yield
        finally:
            stop_observing()
            watching.cancel()
            with suppress(asyncio.CancelledError):
                await watching
            if self._webhook:
                await self._webhook.aclose()

    def _observe(self, session: str, run: int, event: Event) -> None:
        if self._webhook and isinstance(event, Closed) and event.status in _PARKED:
            self._has_parked.set()

    async def _watch(self) -> None:
        """With nothing switched on, it lasts only while earlier runs have a time limit."""
        is_on = self._webhook or self._sessions.driver.options.approval_ms is not None
        while True:
            self._has_parked.clear()
            try:
                if not (await self._sweep() or is_on):
                    return
            except FluxError as error:
                self._report(f"the requests that wait cannot be read: {error}")
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self._has_parked.wait()

    async def _sweep(self) -> bool:
        """Whether any unfinished run has a time limit."""
        store, known, is_limited = self._sessions.store, self._requests, False
        parked: dict[RunInfo, list[Object]] = {}
        async for info in paced(store.unfinished()):
            with skipping_unverified():
                if info.status in _PARKED:
                    parked[info] = known[info] if info in known else self._read(info)
                    is_limited = is_limited or any("expires_at" in each for each in parked[info])
                elif not is_limited:
                    is_limited = store.opened(info.session, info.run).approval_ms is not None
        self._requests = parked
        live = []
        for info, requests in parked.items():
            due = [each for each in requests if each.get("expires_at", float("inf")) <= now_ms()]
            if due:
                await self._expire(info, due[0]["id"])  # Any others, once the run has parked again.
            live += [each for each in requests if each not in due]
        if self._webhook:
            self._webhook.announce(live)
        return is_limited

    def _read(self, info: RunInfo) -> list[Object]:
        sessions = self._sessions
        is_ours = sessions.owner(info.session) is not None
        if not (is_ours and (self._webhook or self._is_limited(info))):
            return []
        return waiting.pending(info.session, info.run, sessions.state(info.session, info.run))

    def _is_limited(self, info: RunInfo) -> bool:
        return self._sessions.store.opened(info.session, info.run).approval_ms is not None

    async def _expire(self, info: RunInfo, id: str) -> None:
        sessions = self._sessions
        try:
            await sessions.prepare()
            state = sessions.state(info.session, info.run)
            for request in waiting.pending(info.session, info.run, state):
                if request["id"] == id:
                    await sessions.answer(_EXPIRY, info, Review(False, EXPIRED_BY), request["step"])
        except Owned:
            pass  # Another process has it, and the next sweep sees what became of it.
        except FluxError as error:
            self._report(f"request {id} has expired, and its run cannot go on: {error}")

    def _report(self, problem: str) -> None:
        """Once, though every sweep meets it."""
        if problem not in self._problems:
            self._problems.add(problem)
            _log.error("%s", self._sessions.host.secrets.redact(problem))
