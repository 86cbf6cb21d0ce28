"""The sessions of a service: each has one owner, and its turns never overlap.

Nothing is awaited between looking at a session and recording its next step, and a request has
the store to itself until it awaits. So of two that race, the second sees what the first did.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from traceback import format_exception
from typing import TYPE_CHECKING, TypeAlias

from msgspec.structs import replace

from flux.exceptions import FluxError, UserError
from flux.host.answers import Answer, Value
from flux.host.cancel import after_clean_up
from flux.host.driver import Driver
from flux.host.options import RunOptions
from flux.host.run import Run
from flux.journal.records import ENDED, RequestKey
from flux.journal.store import NoSuchRun, Owned, Repeated, RunInfo, Unverified
from flux.journal.views.run_state import RunState
from flux.media import File, files_in
from flux.values import digest

if TYPE_CHECKING:
    from flux.http import Principal

Start: TypeAlias = Callable[["Principal", str, str | None, RequestKey | None], "Run"]
"""Starts a turn, given the principal, the text, the session and the request's key."""
RunHandle: TypeAlias = tuple[str, int, int]
"""A session, a run, and how many of its records came before this request."""
_KEY_LENGTH = 24
_BARE_ERRORS = {
    "failed": "the agent failed; its operator can read why in the session's records",
    "interrupted": "the agent was interrupted; resume the session to go on",
}
_log = logging.getLogger("flux")


class NotFound(UserError):
    """The thing does not exist, or is another's, and the caller cannot tell which."""


class Busy(UserError):
    def __init__(self, session: str) -> None:
        super().__init__(f"session {session} has a run under way; wait for it, or cancel it")


class Mismatch(UserError):
    """The request names one thing, and describes another."""


class Unfinished(FluxError):
    """The request has failed, but its run is on record and will go on."""

    def __init__(self, session: str, run: int, problem: str) -> None:
        super().__init__(problem)
        self.session, self.run = session, run


def _check_not_empty(text: str, parts: Sequence[File]) -> None:
    if not (text.strip() or parts):
        raise UserError("the input is empty")


class Sessions:
    def __init__(self, driver: Driver, show_tool_details: bool = False) -> None:
        self._show_tool_details = show_tool_details
        self.driver, self.host, self.store = driver, driver.host, driver.host.store
        self.agent = driver.options.agent
        """The Python agent that is served, if it is not the coding agent."""
        self._preparing, self._preparations = asyncio.Lock(), 0

    def owner(self, session: str) -> str | None:
        """The caller of its first run, unless that was another workspace's or another service's."""
        try:
            opened = self.store.opened(session, 1)
        except NoSuchRun:  # It was deleted after it was listed.
            return None
        if self.agent:  # Its sessions outlive the folder of any one release.
            return opened.caller if opened.origin == self.driver.origin else None
        is_here = opened.workspace == self.host.workspace
        return opened.caller if is_here and opened.origin in (None, self.driver.origin) else None

    def runs(self, session: str) -> list[RunInfo]:
        """Those of the session with just that id, whoever's it is."""
        is_id = session.isprintable() and session
        return [i for i in self.store.runs(session) if i.session == session] if is_id else []

    def recent(self, session: str) -> list[RunInfo]:
        """Its last run, those that are unfinished, and those that have gone on since it began."""
        return self.store.recent(session) if session and session.isprintable() else []

    def state(self, session: str, run: int) -> RunState:
        return self.host.run_states.read(self.store, session, run)

    def owned(self, principal: Principal, session: str, *, every: bool = False) -> list[RunInfo]:
        """The `recent` runs of a session of the principal's, or `every` one."""
        runs = self.runs(session) if every else self.recent(session)
        if not runs or self.owner(session) != principal.name:
            raise NotFound("there is no such session")
        return runs

    def shows_details(self, principal: Principal) -> bool:
        """Whether the principal may read tools' arguments and results, which no guardrail sees."""
        return self.agent is None or principal.may_approve or self._show_tool_details

    def error_for(self, principal: Principal, status: str, error: str | None) -> str | None:
        """A run's error for the principal. A failure may quote the program or its provider."""
        if error and self.agent and not principal.may_approve:
            return _BARE_ERRORS.get(status, error)
        return error

    def options_of(self, principal: Principal, key: RequestKey | None = None) -> RunOptions:
        options = self.driver.options
        return replace(options, caller=principal.name, claims=principal.claims, request=key)

    def is_running(self, info: RunInfo) -> bool:
        return info.status == "running" and self.driver.is_under_way(info.session, info.run)

    async def screened(self, principal: Principal, text: str) -> RunOptions:
        """The options for one turn on this text, once an agent's input guardrails have seen it."""
        try:
            return await self.host.screen_input(text, self.options_of(principal))
        except FluxError:
            raise
        except Exception as error:  # From the program's guardrail or context function.
            problem = self.host.secrets.redact("".join(format_exception(error)))
            _log.error("the input of %s could not be checked:\n%s", principal.name, problem)
            raise FluxError("the agent could not check the input; see the server's log") from None

    async def starter(self, principal: Principal, text: str, parts: Sequence[File] = ()) -> Start:
        """What starts the principal's turn on this text, with nothing more to await."""
        options = await self.screened(principal, text)
        return lambda _, text, session, key: self.host.start_turn(
            text, options=replace(options, request=key), session=session, parts=parts
        )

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
        self,
        principal: Principal,
        session: str | None,
        text: str,
        start: Start | None = None,
        parts: Sequence[File] = (),
        key: RequestKey | None = None,
    ) -> RunHandle:
        """Answer the question that the session is parked on, or else start a turn.

        A `start` that is given must hold the `parts` itself.
        """
        _check_not_empty(text, parts)
        await self.prepare()
        begin = start or await self.starter(principal, text, parts)
        return await self.send_prepared(principal, session, text, begin, parts, key)

    async def send_prepared(
        self,
        principal: Principal,
        session: str | None,
        text: str,
        begin: Start,
        parts: Sequence[File],
        key: RequestKey | None,
    ) -> RunHandle:
        """As `send_message` after `prepare`. It acts on the session as the caller last saw it."""
        _check_not_empty(text, parts)
        runs = [] if session is None else self.owned(principal, session)
        # Even one that was interrupted, since a restart may be about to resume it.
        if any(info.status == "running" for info in runs):
            raise Busy(runs[0].session)
        try:
            if runs and runs[-1].status == "awaiting":
                if parts:
                    raise UserError("the session waits for an answer, which cannot hold a file")
                first, *_ = self.state(runs[-1].session, runs[-1].run).requests.values()
                return await self.answer(principal, runs[-1], Value(text, True), first.step, key)
            cancel = partial(self.driver.cancel, by=principal.recorded_as)
            run = await after_clean_up(lambda: begin(principal, text, session, key), cancel)
        except Owned:
            raise Busy(str(session)) from None
        return await self.submit(run)

    def key_of(self, principal: Principal, *chosen: str) -> str:
        """A name for what the principal has chosen, which nobody else's choice can come to."""
        place = "" if self.agent else self.host.workspace
        key = digest([place, self.driver.origin, principal.name, *chosen])
        return key[-_KEY_LENGTH:]

    async def deliver(
        self, principal: Principal, key: str, text: str, parts: Sequence[File] = ()
    ) -> RunHandle:
        """Start a turn in a new session. That is named for the key, so that a repeat finds it."""
        if not key:
            return await self.send_message(principal, None, text, parts=parts)
        await self.prepare()
        session = self.key_of(principal, "webhook", key)
        options = await self.screened(principal, text)
        with suppress(Repeated):
            run = self.host.start_turn(
                text, options=options, session=session, event="webhook", parts=parts
            )
            return await self.submit(run)
        first = self.store.opened(session, 1).inputs  # What a guardrail refused is not there.
        held = files_in((first.get("messages") or [first])[-1].get("parts")) or ()
        is_same = [file.data for file in held] == [file.data for file in parts]
        is_same = is_same and first["input"] == self.host.secrets.redact(text)
        if "refused" not in first and not is_same:
            raise Mismatch("that Idempotency-Key was used with another input")
        return session, 1, 0

    async def answer(
        self,
        principal: Principal,
        info: RunInfo,
        answer: Answer | None,
        step: str | None,
        key: RequestKey | None = None,
    ) -> RunHandle:
        """Record the answer, if any, under the principal's name, and let the run go on."""
        self.host.check_workspace(info)
        # An agent's turn stays parked while later ones run, and must not go on beside one.
        others = (other for other in self.recent(info.session) if other.run != info.run)
        if self.agent and any(map(self.is_running, others)):
            raise Owned(info.session)
        options = self.host.options_for(self.store.opened(info.session, info.run))
        options = replace(options, caller=principal.recorded_as, request=key)
        run = self.host.resume(info, answer, options=options, step=step)
        return await self.submit(run, len(run.journal.records))

    async def resume(
        self, principal: Principal, session: str, key: RequestKey | None = None
    ) -> RunHandle:
        """Go on with the session's run that was interrupted, as by a model that was unavailable."""
        await self.prepare()
        for info in self.owned(principal, session):
            if self.is_running(info):
                raise Busy(session)
            if info.status in ("interrupted", "running"):
                return await self.answer(principal, info, None, None, key)
        raise Mismatch(f"no run of session {session} was interrupted")

    async def delete(self, principal: Principal, session: str) -> None:
        """Erase the principal's session. A run that is parked is cancelled first, to clean up."""
        by = principal.recorded_as
        self.host.erase((), by)  # This finishes an erasure that was cut short.
        unfinished = [info for info in self.owned(principal, session) if info.status not in ENDED]
        if any(map(self.is_running, unfinished)):
            raise Busy(session)
        forged = set()  # Such a run is never resumed, so it cannot clean up.
        for info in unfinished:
            try:
                self.store.records(session, info.run)
            except Unverified:
                forged.add(info.run)
            else:
                await self.driver.cancel(session, info.run, by)
        if any(
            i.status not in ENDED and i.run not in forged for i in self.owned(principal, session)
        ):
            raise Busy(session)
        self.host.erase([session], by)

    async def submit(self, run: Run, skip: int = 0) -> RunHandle:
        session, number = run.journal.session, run.journal.run
        try:
            await self.driver.submit(run)
        except FluxError as error:
            raise Unfinished(session, number, str(error)) from None
        return session, number, skip
