"""What a client is told of a run: its result, or a stream of events that ends with that.

Only the agent itself speaks. What a sub-agent or a summary says never passes for the answer.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable, Sequence
from itertools import accumulate

from flux.envelope.services import Event, Retrying, TextDelta
from flux.exceptions import FluxError
from flux.host.driver import Driver
from flux.journal.records import DECLARE, MODEL_CALL, Closed, Finished, Record, Started, ToolUse
from flux.journal.views import queries
from flux.loop.tools import ASK_USER
from flux.services.sessions import RunHandle
from flux.surfaces.server.schemas import Result
from flux.surfaces.server.usage import tokens
from flux.surfaces.server.waiting import pending
from flux.values import Object, to_text

KEEP_ALIVE_SECONDS = 15.0
_LINE_END = re.compile(r"\r\n?|\n")


class Interrupted(FluxError):
    """The run has neither ended nor parked, and this process has let go of it."""


class SseEncoder:
    """Turns a run's events into a client's, each a name and a text."""

    def __init__(self, earlier: Iterable[Record]) -> None:
        self._containers: set[str] = set()
        self._called: set[ToolUse] = set()
        self._streaming: str | None = None
        for record in earlier:
            self.tell(record)

    def tell(self, event: Event) -> tuple[str, str] | None:
        if isinstance(event, Started):
            self._containers.add(event.step)
        match event:
            case TextDelta() if event.step == self._streaming or self._is_agents(event.step):
                self._streaming = event.step
                return "text", event.text
            case Retrying() if event.step == self._streaming:
                self._streaming = None
                return "retry", event.why
            case Finished(value={"text": str(text)}) if event.op == MODEL_CALL:
                # A worker's reply comes only whole.
                if text and event.step != self._streaming and self._is_agents(event.step):
                    return "text", text
            case Started(use=ToolUse() as use) | Finished(use=ToolUse() as use):
                is_tool = event.op not in (ASK_USER.name, DECLARE)
                if is_tool and use not in self._called and self._is_agents(use.reply):
                    self._called.add(use)
                    return "tool", event.op
        return None

    def _is_agents(self, step: str) -> bool:
        """The loop's stages have no start record, so a reply under one is some tool's."""
        ancestors = accumulate(step.split("/"), "{}/{}".format)
        return step.endswith("/model") and self._containers.isdisjoint(ancestors)


def state_of(session: str, run: int, status: str, records: Sequence[Record]) -> Object:
    last, waiting = records[-1], pending(session, run, records)
    result, error = (last.result, last.error) if isinstance(last, Closed) else (None, None)
    match waiting:
        case [{"source": {"question": str(text)}}, *_]:
            pass
        case _:
            text = "" if result is None else to_text(result)
    return {"status": status, "text": text, "result": result, "error": error, "pending": waiting}


async def result_of(driver: Driver, begun: RunHandle) -> Object:
    """Once the run has ended or parked."""
    session, run, skip = begun
    outcome = await driver.outcome(session, run)
    records = driver.host.store.records(session, run)
    if outcome.status == "failed" and not isinstance(records[-1], Closed):
        raise Interrupted(
            f"session {session} was interrupted, and goes on when the server next starts"
            f" ({outcome.error})"
        )
    told = filter(None, map(SseEncoder(records[:skip]).tell, records[skip:]))
    return state_of(session, run, outcome.status, records) | {
        "error": outcome.error,
        "session_id": session,
        "run": run,
        "tool_calls": [text for name, text in told if name == "tool"],
        "usage": tokens(queries.usage(records[skip:]) or {}),
    }


def stream_of(driver: Driver, begun: RunHandle) -> AsyncIterator[str]:
    """Server-sent events. Call it before the run makes a step, so that no text is missed."""
    session, run, skip = begun
    teller = SseEncoder(driver.host.store.records(session, run)[:skip] if skip else ())
    return _kept_alive(_frames(driver, begun, teller, driver.follow(*begun)))


async def _frames(
    driver: Driver, begun: RunHandle, teller: SseEncoder, events: AsyncIterator[Event]
) -> AsyncIterator[str]:
    try:
        async for event in events:
            if told := teller.tell(event):
                yield _frame(*told)
        result = Result.model_validate(await result_of(driver, begun))
    except FluxError as error:  # The status line is long gone.
        result = Result.model_validate(_cut_off(begun, driver.host.secrets.redact(str(error))))
    if result.error:
        yield _frame("error", result.error)
    yield _frame("done", result.model_dump_json(by_alias=True))


def _cut_off(begun: RunHandle, error: str) -> Object:
    nothing: Object = {"text": "", "result": None, "pending": [], "tool_calls": []}
    place: Object = {"session_id": begun[0], "run": begun[1]}
    return nothing | place | {"status": "interrupted", "error": error, "usage": tokens({})}


async def _kept_alive(frames: AsyncIterator[str]) -> AsyncIterator[str]:
    """Frames that are ready together are sent together, and a comment breaks a long silence."""
    ready: list[str] = []
    news = asyncio.Event()

    async def gather() -> None:
        try:
            async for frame in frames:
                ready.append(frame)
                news.set()
        finally:
            news.set()

    async def beat() -> None:
        while True:
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            news.set()

    gathering, beating = asyncio.create_task(gather()), asyncio.create_task(beat())
    try:
        while ready or not gathering.done():
            await news.wait()
            chunk = "".join(ready) or ": keep-alive\n\n"
            ready.clear()
            news.clear()
            yield chunk
        gathering.result()
    finally:
        gathering.cancel()
        beating.cancel()


def _frame(name: str, data: str) -> str:
    lines = "".join(f"data: {line}\n" for line in _LINE_END.split(data))
    return f"event: {name}\n{lines}\n"
