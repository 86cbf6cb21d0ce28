"""A run's result for an HTTP client, or a stream of server-sent events that ends with it.

Only the agent itself speaks. What a sub-agent or a summary says never passes for the answer.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from typing import cast

from flux.envelope.services import Event
from flux.exceptions import FluxError, JournalError
from flux.http import Principal
from flux.journal.records import DECLARE, Asked, Closed, Opened, Record, ToolUse
from flux.journal.views import queries
from flux.journal.views.run_state import RunState
from flux.loop.tools import ASK_USER
from flux.present import activities as a
from flux.present.agent_calls import AgentCalls, bare_output
from flux.services.sessions import RunHandle, Sessions, Unfinished
from flux.services.waiting import described, pending, shown_to
from flux.surfaces.server.schemas import Result
from flux.surfaces.server.usage import tokens
from flux.values import Object, to_json, to_text

KEEP_ALIVE_SECONDS = 15.0
_LINE_END = re.compile(r"\r\n?|\n")


class SseEncoder:
    """Turns a run's events into a client's, each a name and a text."""

    def __init__(self, earlier: Iterable[Record]) -> None:
        self._activities = a.Activities()
        self._called: set[ToolUse | None] = set()
        self._streaming: str | None = None
        self._is_reviewed = False
        """Whether guardrails may yet refuse an answer, as they may a Python agent's."""
        self._unreviewed = ""
        for record in earlier:
            self.encode(record)

    def encode(self, event: Event) -> tuple[str, str] | None:
        activity = self._activities.take(event)
        if isinstance(event, Opened):
            self._is_reviewed = event.agent is not None
        elif isinstance(event, Closed) and event.status == "done" and self._unreviewed:
            return "text", self._unreviewed
        match activity:
            case a.Text(speaker="agent"):
                self._streaming = activity.step
                return "text", activity.text
            case a.Retry(step=self._streaming):
                self._streaming = None
                return "retry", activity.why
            case a.ModelEnded(speaker="agent", reply=reply) if reply and reply.text:
                # A worker's reply comes only whole.
                unsent = "" if activity.step == self._streaming else reply.text
                self._unreviewed = unsent if self._is_reviewed and not reply.calls else ""
                return ("text", unsent) if unsent and not self._unreviewed else None
            case a.ToolCall(by_agent=True, use=use) if use not in self._called:
                self._called.add(use)
                return None if activity.op in (ASK_USER.name, DECLARE) else ("tool", activity.op)
        return None


class DetailEncoder:
    """The events of `SseEncoder`, and as JSON each tool's result and each request."""

    def __init__(
        self, sessions: Sessions, caller: Principal, handle: RunHandle, earlier: Sequence[Record]
    ) -> None:
        self._sessions, self._caller = sessions, caller
        self._session, self._run, self._count = handle
        self._opened = next((each for each in earlier if isinstance(each, Opened)), None)
        self._plain, self._activities = SseEncoder(earlier), a.Activities(earlier)
        self._calls = AgentCalls(earlier)

    def encode(self, event: Event) -> Iterator[tuple[str, str]]:
        if plain := self._plain.encode(event):
            yield plain
        if not isinstance(event, Record):
            return
        self._count += 1
        if isinstance(event, Opened):
            self._opened = event
        result = self._calls.take(self._activities.take(event))
        if result and result["name"] not in (ASK_USER.name, DECLARE):
            if not self._sessions.shows_details(self._caller):
                result |= {"output": bare_output(result)}
            yield "tool_result", to_json(result)
        if isinstance(event, Asked):
            assert self._opened
            request = described(self._session, self._run, self._opened, self._count - 1, event)
            request = shown_to(self._sessions, self._caller, request)
            ids = [call.id for call in self._calls.waiting_for(event).values()]
            yield "request", to_json(request | {"tool_call_ids": ids})


def state_of(session: str, run: int, status: str, state: RunState) -> Object:
    last, waiting = state.last, pending(session, run, state)
    result, error = (last.result, last.error) if isinstance(last, Closed) else (None, None)
    text = "" if result is None else to_text(result)
    match waiting:
        case [{"source": {"question": str(question)}}, *_]:
            text = question
    return {"status": status, "text": text, "result": result, "error": error, "pending": waiting}


async def result_of(sessions: Sessions, caller: Principal, handle: RunHandle) -> Object:
    """Once the run has ended or parked."""
    session, run, skip = handle
    try:
        records = sessions.driver.live_records(session, run)
        outcome = await sessions.driver.outcome(session, run, skip)
        if records and not skip and isinstance(records[-1], Closed):  # No need to read it back.
            now = RunState(cast(Opened, records[0]))
            for record in records[1:]:
                now.take(record)
        else:
            now, records = sessions.state(session, run), sessions.store.records(*handle)
        earlier = _earlier(sessions, handle, now)
    except JournalError as error:
        problem = f"run {run} of session {session} is on record, and goes on when it can ({error})"
        raise Unfinished(session, run, problem) from None
    if outcome.status == "failed" and not isinstance(now.last, Closed):
        why = sessions.error_for(caller, outcome.status, outcome.error)
        problem = f"run {run} of session {session} was interrupted, and goes on when it can ({why})"
        raise Unfinished(session, run, problem)
    encoded = filter(None, map(SseEncoder(earlier).encode, records))
    state = state_of(session, run, outcome.status, now)
    return state | {
        "pending": [shown_to(sessions, caller, each) for each in state["pending"]],
        "error": sessions.error_for(caller, outcome.status, outcome.error),
        "withdrawn": [] if skip else [shown_to(sessions, caller, it) for it in outcome.withdrawn],
        "session_id": session,
        "run": run,
        "tool_calls": [text for name, text in encoded if name == "tool"],
        "usage": tokens(queries.usage(records) or {}),
    }


def _earlier(sessions: Sessions, handle: RunHandle, state: RunState) -> list[Record]:
    """Those of the records before the request that an encoder needs."""
    session, run, skip = handle
    context = state.context(skip)
    return sessions.store.records(session, run)[:skip] if context is None else context


def stream_of(sessions: Sessions, caller: Principal, handle: RunHandle) -> AsyncIterator[str]:
    """Server-sent events. Call it before the run makes a step, so that no text is missed."""
    session, run, skip = handle
    earlier = _earlier(sessions, handle, sessions.state(session, run)) if skip else ()
    encoder = DetailEncoder(sessions, caller, handle, earlier)
    return kept_alive(_frames(sessions, caller, handle, encoder, sessions.driver.follow(*handle)))


async def _frames(
    sessions: Sessions,
    caller: Principal,
    handle: RunHandle,
    encoder: DetailEncoder,
    events: AsyncIterator[Event],
) -> AsyncIterator[str]:
    try:
        async for event in events:
            for encoded in encoder.encode(event):
                yield _frame(*encoded)
        result = Result.model_validate(await result_of(sessions, caller, handle))
    except FluxError as error:  # The status line is long gone.
        result = Result.model_validate(_cut_off(handle, sessions.host.secrets.redact(str(error))))
    if result.error:
        yield _frame("error", result.error)
    yield _frame("done", result.model_dump_json(by_alias=True))


def _cut_off(handle: RunHandle, error: str) -> Object:
    nothing: Object = {"text": "", "result": None, "pending": [], "tool_calls": []}
    ids: Object = {"session_id": handle[0], "run": handle[1]}
    return nothing | ids | {"status": "interrupted", "error": error, "usage": tokens({})}


async def kept_alive(frames: AsyncIterator[str]) -> AsyncIterator[str]:
    """Frames that are ready together are sent together, and a comment breaks a long silence."""
    ready: list[str] = []
    wake = asyncio.Event()

    async def gather() -> None:
        try:
            async for frame in frames:
                ready.append(frame)
                wake.set()
        finally:
            wake.set()

    async def beat() -> None:
        while True:
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            wake.set()

    gathering, beating = asyncio.create_task(gather()), asyncio.create_task(beat())
    try:
        while ready or not gathering.done():
            await wake.wait()
            chunk = "".join(ready) or ": keep-alive\n\n"
            ready.clear()
            wake.clear()
            yield chunk
        gathering.result()
    finally:
        gathering.cancel()
        beating.cancel()


def _frame(name: str, data: str) -> str:
    lines = "".join(f"data: {line}\n" for line in _LINE_END.split(data))
    return f"event: {name}\n{lines}\n"
