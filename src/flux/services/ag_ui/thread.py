"""One AG-UI request on a thread, which is a session of the caller's own.

Only its answers and its last message are acted on. The history, tools, context and state that a
client sends reach no model: the conversation is the journal's.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Iterator
from functools import partial
from typing import NamedTuple

from ag_ui import core as ui

from flux.envelope.approval import Review
from flux.envelope.expiry import has_expired
from flux.envelope.services import Event
from flux.exceptions import FluxError, UserError
from flux.fairness import paced
from flux.host.answers import Answer
from flux.host.crash_loops import is_set_aside
from flux.host.run import Outcome, Run
from flux.http import Principal
from flux.journal.records import ENDED, Approval, Asked, Decided, Question, RequestKey
from flux.journal.store import RunInfo
from flux.media import NO_URLS, File, from_base64
from flux.services import waiting
from flux.services.ag_ui.events import Translator
from flux.services.ag_ui.interrupts import answer_in, interrupt_of, is_on_record
from flux.services.ag_ui.transcript import MESSAGE_STEP, Transcript
from flux.services.idempotency import once, request_key
from flux.services.sessions import Busy, NotFound, RunHandle, Sessions
from flux.values import Object

_CODES = {waiting.Forbidden: "forbidden", NotFound: "not_found", Busy: "busy", UserError: "invalid"}


class _Open(NamedTuple):
    """A request that waits."""

    info: RunInfo
    asked: Asked
    listed: Object
    """As the HTTP API lists it for this caller."""


class Thread:
    def __init__(self, sessions: Sessions, principal: Principal, input: ui.RunAgentInput) -> None:
        self._sessions, self._principal, self._input = sessions, principal, input
        self._session = sessions.key_of(principal, "ag-ui", input.thread_id)
        self._transcripts: dict[int, Transcript] = {}
        self._outcome: Outcome | None = None
        """That of the last run which this request has followed."""

    async def events(self) -> AsyncIterator[ui.BaseEvent]:
        """Those of one AG-UI run. It ends with `RUN_FINISHED` or `RUN_ERROR`, whatever happens."""
        yield ui.RunStartedEvent(
            thread_id=self._input.thread_id,
            run_id=self._input.run_id,
            protocol_version=ui.PROTOCOL_VERSION,
            metadata={"sessionId": self._session},
        )
        try:
            async for event in self._act():
                yield event
            yield self._ending()
        except FluxError as error:
            code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), None)
            message = self._sessions.host.secrets.redact(str(error))
            yield ui.RunErrorEvent(message=message, code=code or "unavailable")

    async def _act(self) -> AsyncIterator[ui.BaseEvent]:
        await self._read()
        message = self._new_message()
        text, files = _content_of(message) if message else ("", [])
        answers = [(each.interrupt_id, self._checked(each)) for each in self._input.resume or ()]
        for event in self._catch_up(message):
            yield event
        for id, answer in answers:
            async for event in self._follow(self._answer(id, answer)):
                yield event
        if message:
            async for event in self._follow(self._start(message.id, text, files)):
                yield event
        elif self._outcome is None:
            async for event in self._follow(self._rejoin()):
                yield event

    def _runs(self, *, every: bool = False) -> list[RunInfo]:
        exists = self._sessions.recent(self._session)
        return self._sessions.owned(self._principal, self._session, every=every) if exists else []

    def _transcript(self, run: int) -> Transcript:
        if run not in self._transcripts:
            shows_details = self._sessions.shows_details(self._principal)
            self._transcripts[run] = Transcript(self._session, run, shows_details)
        return self._transcripts[run]

    async def _read(self) -> None:
        async for info in paced(self._runs(every=True)):
            transcript = self._transcript(info.run)
            async for record in paced(self._sessions.store.records(self._session, info.run)):
                transcript.take(record)

    def _messages(self) -> list[ui.Message]:
        return [message for each in self._transcripts.values() for message in each.messages]

    def _new_message(self) -> ui.UserMessage | None:
        """The client's last, if it is the user's and has begun no turn yet."""
        last = self._input.messages[-1] if self._input.messages else None
        if isinstance(last, ui.UserMessage) and all(last.id != m.id for m in self._messages()):
            return last
        return None

    def _snapshot(self, *extra: ui.Message) -> ui.BaseEvent:
        """The client gets its own copy of a user's message back, with any files in it."""
        own = {each.id: each for each in self._input.messages if each.role == "user"}
        messages = [own.get(message.id, message) for message in self._messages()]
        return ui.MessagesSnapshotEvent(messages=[*messages, *extra])

    def _catch_up(self, new: ui.UserMessage | None) -> Iterator[ui.BaseEvent]:
        """Snapshots for a client that lacks messages, as after a reload or another's approval."""
        known = {message.id for message in self._input.messages}
        if any(message.id not in known for message in self._messages()):
            yield self._snapshot()
            if new:  # A client puts what it lacked after what it had, so this comes separately.
                yield self._snapshot(new)

    def _shown(self, request: Object) -> Object:
        return waiting.shown_to(self._sessions, self._principal, request)

    def _open_requests(self) -> dict[str, _Open]:
        found = {}
        for info in (info for info in self._runs() if info.status not in ENDED):
            state = self._sessions.state(self._session, info.run)
            for index, asked in state.requests.items():
                listed = waiting.described(self._session, info.run, state.opened, index, asked)
                found[listed["id"]] = _Open(info, asked, self._shown(listed))
        return found

    def _may_answer(self, request: _Open) -> bool:
        if isinstance(request.asked.request, Question):
            return True
        return waiting.why_forbidden(self._sessions, self._principal, request.info) is None

    def _checked(self, entry: ui.ResumeEntry) -> Answer | None:
        """The entry's answer, or None if it gives none. One that is sent again is no error."""
        id = entry.interrupt_id
        for run, transcript in self._transcripts.items():
            for index, asked in enumerate(transcript.records):
                if not isinstance(asked, Asked) or id != f"{self._session}-{run}-{index}":
                    continue
                if entry.status == "cancelled":
                    return None
                answer = answer_in(entry, asked, self._principal.recorded_as)
                later = transcript.records[index + 1 :]
                if id in self._open_requests() or is_on_record(answer, asked, later):
                    return answer
                raise NotFound(f"interrupt {id} was answered otherwise, withdrawn or has expired")
        raise NotFound("this thread has no such interrupt")

    async def _answer(self, id: str, answer: Answer | None) -> RunHandle | None:
        """With no answer, the interrupt was cancelled. What is another's to answer then stays."""
        if (request := self._open_requests().get(id)) is None:
            return None
        if answer is None and isinstance(request.asked.request, Question):
            by = self._principal.recorded_as
            await self._sessions.driver.cancel(self._session, request.info.run, by)
            return self._session, request.info.run, 0
        if answer is None:
            opened = self._sessions.store.opened(self._session, request.info.run)
            is_refusable = isinstance(request.asked.request, Approval) and self._may_answer(request)
            if not is_refusable or has_expired(opened, request.asked):
                return None
            answer = Review(False, self._principal.recorded_as, "the request was dismissed")
        fingerprint = request.listed.get("fingerprint")
        return await waiting.answer(self._sessions, self._principal, id, answer, fingerprint)

    async def _start(self, message_id: str, text: str, files: list[File]) -> RunHandle:
        sessions, target = self._sessions, ["ag-ui", self._session]
        key = request_key(sessions, self._principal, message_id, target, None)
        return await once(sessions, key, partial(self._begin, message_id, text, files))

    async def _begin(
        self, message_id: str, text: str, files: list[File], key: RequestKey | None
    ) -> RunHandle:
        begin = await self._sessions.starter(self._principal, text, files)
        sessions, runs = self._sessions, self._runs()
        if runs and runs[-1].status == "awaiting":
            raise UserError("a question waits; answer or cancel its interrupt with `resume`")

        def start(
            principal: Principal, text: str, session: str | None, key: RequestKey | None
        ) -> Run:
            if any(info.run not in self._transcripts for info in self._runs()):
                raise Busy(self._session)  # Another request came first.
            run = begin(principal, text, self._session, key)
            try:
                run.journal.append(Decided(MESSAGE_STEP, sessions.host.secrets.redact(message_id)))
            except BaseException:
                run.journal.release()
                raise
            return run

        session = self._session if runs else None
        return await sessions.send_message(self._principal, session, text, start, files, key)

    async def _rejoin(self) -> RunHandle | None:
        """The run that is under way, or else the last. One that was interrupted goes on."""
        runs = self._runs()
        running = [info for info in runs if info.status == "running"]
        stopped = (info.run for info in runs if info.status == "interrupted")
        lasts = (self._sessions.state(self._session, run).last for run in stopped)
        if not running and not all(map(is_set_aside, lasts)):
            return await self._sessions.resume(self._principal, self._session)
        return (self._session, (running or runs)[-1].run, 0) if runs else None

    async def _follow(self, starting: Awaitable[RunHandle | None]) -> AsyncIterator[ui.BaseEvent]:
        driver = self._sessions.driver

        async def begin() -> tuple[Transcript, AsyncIterator[Event]] | None:
            if (handle := await starting) is None:
                return None
            transcript = self._transcript(handle[1])
            return transcript, driver.follow(self._session, handle[1], len(transcript.records))

        # A client that leaves must not come between recording a run and handing it over.
        if (begun := await asyncio.shield(begin())) is None:
            return
        transcript, events = begun
        translator = Translator(transcript, self._snapshot, self._shown)
        async for event in events:
            for translated in translator.take(event):
                yield translated
        for translated in translator.take_back():
            yield translated
        self._outcome = await driver.outcome(self._session, transcript.run)

    def _ending(self) -> ui.BaseEvent:
        outcome = self._outcome
        if outcome and outcome.status in ("failed", "denied"):
            error = self._sessions.error_for(self._principal, outcome.status, outcome.error)
            return ui.RunErrorEvent(message=error or outcome.status, code=outcome.status)
        finished = ui.RunFinishedEvent(thread_id=self._input.thread_id, run_id=self._input.run_id)
        if interrupts := [self._interrupt(each) for each in self._open_requests().values()]:
            finished.outcome = ui.RunFinishedInterruptOutcome(interrupts=interrupts)
        elif outcome and outcome.status == "cancelled":
            finished.outcome = ui.RunFinishedCancelledOutcome()
        else:
            finished.outcome = ui.RunFinishedSuccessOutcome()
            finished.result = outcome.result if outcome else None
        return finished

    def _interrupt(self, request: _Open) -> ui.Interrupt:
        transcript = self._transcript(request.info.run)
        calls = list(map(transcript.call_id, transcript.calls.waiting_for(request.asked)))
        return interrupt_of(request.asked, request.listed, calls, self._may_answer(request))


def _content_of(message: ui.UserMessage) -> tuple[str, list[File]]:
    if isinstance(message.content, str):
        return message.content, []
    texts, files = [], []
    for part in message.content:
        if isinstance(part, ui.TextPart):
            texts.append(part.text)
        elif isinstance(part.source, ui.DataSource):
            files.append(from_base64(part.source.value, part.source.mime_type))
        elif part.source.value.startswith("data:"):
            files.append(from_base64(part.source.value))
        else:
            raise UserError(NO_URLS)
    return "\n".join(texts), files
