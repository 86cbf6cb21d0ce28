"""The sessions of a service: each has one owner, and its turns never overlap.

Nothing is awaited between looking at a session and recording its next step, so of two requests
that race, the second sees what the first did.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeAlias

from msgspec.structs import replace

from flux.exceptions import UserError
from flux.host.answers import Answer, Value
from flux.host.cancel import after_clean_up
from flux.host.driver import Driver
from flux.host.options import RunOptions
from flux.host.run import Run
from flux.journal.journal import unanswered
from flux.journal.store import Owned, Repeated, RunInfo
from flux.values import digest

if TYPE_CHECKING:
    from flux.http import Principal

Start: TypeAlias = Callable[["Principal", str, str | None], "Run"]
RunHandle: TypeAlias = tuple[str, int, int]
"""A session, a run, and how many of its records came before this request."""
_KEY_LENGTH = 24


class NotFound(UserError):
    """The thing does not exist, or is another's, and the caller cannot tell which."""


class Busy(UserError):
    def __init__(self, session: str) -> None:
        super().__init__(f"session {session} has a run under way; wait for it, or cancel it")


class Mismatch(UserError):
    """The request names one thing, and describes another."""


class Sessions:
    def __init__(self, driver: Driver) -> None:
        self.driver, self.host, self.store = driver, driver.host, driver.host.store
        self._preparing, self._preparations = asyncio.Lock(), 0

    def owner(self, session: str) -> str | None:
        """The caller of its first run, unless that was another workspace's or another service's."""
        opened = self.store.opened(session, 1)
        is_here = opened.workspace == self.host.workspace
        return opened.caller if is_here and opened.origin in (None, self.driver.origin) else None

    def runs(self, session: str) -> list[RunInfo]:
        """Those of the session with just that id, whoever's it is."""
        is_id = session.isprintable() and session
        return [i for i in self.store.runs(session) if i.session == session] if is_id else []

    def owned(self, principal: Principal, session: str) -> list[RunInfo]:
        runs = self.runs(session)
        if not runs or self.owner(session) != principal.name:
            raise NotFound("there is no such session")
        return runs

    def options_of(self, principal: Principal) -> RunOptions:
        return replace(self.driver.options, caller=principal.name)

    def is_running(self, info: RunInfo) -> bool:
        return info.status == "running" and self.driver.is_under_way(info.session, info.run)

    def start_turn(self, principal: Principal, text: str, session: str | None) -> Run:
        return self.host.start_turn(text, options=self.options_of(principal), session=session)

    async def prepare(self) -> None:
        """Requests share a preparation, but only one that began after they arrived."""
        arrived_after = self._preparations
        async with self._preparing:
            if self._preparations == arrived_after:
                self._preparations += 1
                try:
                    await self.host.prepare()
                except BaseException:
                    self._preparations -= 1
                    raise

    async def send_message(
        self, principal: Principal, session: str | None, text: str, start: Start | None = None
    ) -> RunHandle:
        """Answer the question that the session is parked on, or else start a turn."""
        if not text.strip():
            raise UserError("the input is empty")
        await self.prepare()
        runs = [] if session is None else self.owned(principal, session)
        # Even one that was interrupted, since a restart may be about to resume it.
        if any(info.status == "running" for info in runs):
            raise Busy(runs[0].session)
        try:
            if runs and runs[-1].status == "awaiting":
                first, *_ = unanswered(self.store.records(runs[-1].session, runs[-1].run))
                return await self.answer(principal, runs[-1], Value(text, True), first.step)
            begin = start or self.start_turn
            run = await after_clean_up(lambda: begin(principal, text, session), self.driver.cancel)
        except Owned:
            raise Busy(str(session)) from None
        return await self.submit(run)

    def key_of(self, principal: Principal, *chosen: str) -> str:
        """A name for what the principal has chosen, which nobody else's choice can come to."""
        key = digest([self.host.workspace, self.driver.origin, principal.name, *chosen])
        return key[-_KEY_LENGTH:]

    async def deliver(self, principal: Principal, key: str, text: str) -> RunHandle:
        """Start a turn in a new session. That is named for the key, so that a repeat finds it."""
        if not key:
            return await self.send_message(principal, None, text)
        await self.prepare()
        session = self.key_of(principal, "webhook", key)
        with suppress(Repeated):
            run = self.host.start_turn(
                text, options=self.options_of(principal), session=session, event="webhook"
            )
            return await self.submit(run)
        if self.store.opened(session, 1).inputs["input"] != self.host.secrets.redact(text):
            raise Mismatch("that Idempotency-Key was used with another input")
        return session, 1, 0

    async def answer(
        self, principal: Principal, info: RunInfo, answer: Answer, step: str
    ) -> RunHandle:
        """Record the answer under the principal's name, and let the run go on."""
        self.host.check_workspace(info)
        options = self.host.options_for(self.store.opened(info.session, info.run))
        options = replace(options, caller=principal.recorded_as)
        run = self.host.resume(info, answer, options=options, step=step)
        return await self.submit(run, len(run.journal.records))

    async def submit(self, run: Run, skip: int = 0) -> RunHandle:
        await self.driver.submit(run)
        return run.journal.session, run.journal.run, skip
