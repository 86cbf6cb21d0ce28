"""Tests for agents, with no provider: scripted replies and approvals, and recorded sessions."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec

from flux.context import Usage
from flux.envelope.approval import Request, Review
from flux.exceptions import Divergence, ProviderError, Suspended, UserError
from flux.journal.records import (
    MODEL_CALL,
    Closed,
    Decided,
    Finished,
    Opened,
    Receipt,
    Record,
    Started,
    ToolUse,
)
from flux.models.base import Message, ModelRequest, ModelResponse, StreamChunk, ToolCall
from flux.models.offline import reply_chunks
from flux.secrets.registry import Secrets
from flux.values import Json, excerpt, to_json

if TYPE_CHECKING:
    from flux.agent import Agent
    from flux.host.flux import Flux

__all__ = ["ScriptedApprover", "ScriptedModel", "call", "replay", "save_session"]

_Reply: TypeAlias = str | ToolCall | Sequence[ToolCall] | ModelResponse | BaseException
_SHOWN = 2000


def call(name: str, /, **arguments: Any) -> ToolCall:
    """A tool call for a script. The model that plays it gives it an id."""
    return ToolCall("", name, to_json(arguments))


class ScriptedModel:
    """A model that gives its replies in order, across runs. An exception among them is raised."""

    def __init__(self, replies: Iterable[_Reply]) -> None:
        self._replies = [_response(reply) for reply in _listed(replies, "replies")]
        self.requests: list[ModelRequest] = []

    async def complete(self, request: ModelRequest) -> ModelResponse:
        self.requests.append(request)
        number, held = len(self.requests), len(self._replies)
        if number > held:
            problem = f"it has run out of replies: it has {held}, and this is call {number}"
            raise ProviderError("ScriptedModel", problem)
        reply = self._replies[number - 1]
        if isinstance(reply, BaseException):
            raise reply
        calls = [
            replace(made, id=made.id or f"call_{number}_{index}")
            for index, made in enumerate(reply.tool_calls)
        ]
        return replace(reply, tool_calls=calls, usage=replace(reply.usage or Usage(requests=1)))

    async def stream(self, request: ModelRequest) -> AsyncIterator[StreamChunk]:
        reply = await self.complete(request)
        *chunks, end = reply_chunks(reply.content or "", reply.tool_calls)
        for chunk in chunks:
            yield chunk
        reason = reply.finish_reason or end.finish_reason
        yield replace(end, usage=reply.usage, finish_reason=reason)


class ScriptedApprover:
    """An approver with answers in order: True approves, False or a reason refuses, None parks."""

    def __init__(self, answers: Iterable[bool | str | None]) -> None:
        self._answers = _listed(answers, "answers")
        self.requests: list[Request] = []

    async def review(self, request: Request) -> Review | None:
        self.requests.append(request)
        number, held = len(self.requests), len(self._answers)
        if number > held:
            raise AssertionError(
                f"ScriptedApprover has run out of answers: it has {held},"
                f" and this is request {number}"
            )
        if (answer := self._answers[number - 1]) is None:
            return None
        return Review(answer is True, "script", answer if isinstance(answer, str) else None)


def save_session(host: Flux, session: str, path: str | os.PathLike[str]) -> None:
    """Write the session's records as JSON lines."""
    Path(path).write_bytes(msgspec.json.Encoder().encode_lines(host.records(session)))


async def replay(path: str | os.PathLike[str], agent: Agent | None = None, **options: Any) -> None:
    """Raise AssertionError where a saved session would go otherwise today.

    With no agent, every step is served from the record. An agent is given only the recorded input,
    replies and approvals, so its tools really run. `options` go to `Runner.run`.
    """
    from flux.host.replay import replay as replay_offline

    try:
        for records in _saved_runs(path):
            if agent is not None:
                _compare(records, await _run_again(records, agent, **options))
            elif isinstance(records[-1], Closed):
                await replay_offline(str(path), records, Secrets())
            else:
                raise AssertionError(f"{path} stops short: its run has not ended")
    except Divergence as error:
        raise AssertionError(str(error)) from None


def _listed(script: Iterable[Any], what: str) -> list[Any]:
    if isinstance(script, str) or not isinstance(script, Iterable):
        raise UserError(f"expected a list of {what}, got {script!r}")
    return list(script)


def _response(reply: _Reply) -> ModelResponse | BaseException:
    match reply:
        case ModelResponse() | BaseException():
            return reply
        case str():
            return ModelResponse(reply, finish_reason="stop")
        case ToolCall():
            return _response([reply])
        case [*calls] if all(isinstance(made, ToolCall) for made in calls):
            return ModelResponse(tool_calls=calls, finish_reason="tool_calls")
    raise UserError(
        "a reply is text, a call(…), a list of calls, a ModelResponse or an exception,"
        f" and not {reply!r}"
    )


def _saved_runs(path: str | os.PathLike[str]) -> list[list[Record]]:
    try:
        records: list[Record] = msgspec.json.Decoder(Record).decode_lines(Path(path).read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not a saved session: {error}") from None
    starts = [index for index, record in enumerate(records) if isinstance(record, Opened)]
    if starts[:1] != [0]:
        raise UserError(f"{path} is not a saved session: it does not begin with a run's start")
    return [records[start:end] for start, end in zip_longest(starts, starts[1:])]


class _RecordedModel(ScriptedModel):
    answers_for_children = True
    """The record holds the replies of child runs too, so their own models are not called."""


class _RecordedApprover:
    """Answers by step, so a word that was given for one call never approves another."""

    def __init__(self, records: Sequence[Record]) -> None:
        self._receipts = {
            record.step: record
            for record in records
            if isinstance(record, Receipt) and record.how != "policy"
        }

    async def review(self, request: Request) -> Review | None:
        receipt = self._receipts.get(request.step)
        return Review(receipt.approved, receipt.by, receipt.reason) if receipt else None


async def _run_again(
    records: Sequence[Record], agent: Agent, host: Flux | None = None, **options: Any
) -> list[Record]:
    from flux.host.flux import Flux
    from flux.runner import Runner

    if host is None:
        async with Flux() as host:
            return await _run_again(records, agent, host, **options)
    opened = records[0]
    if not isinstance(opened, Opened) or not opened.agent:
        raise UserError("that session was not run by an Agent; replay it with none")
    messages = msgspec.convert(opened.inputs["messages"], list[Message])
    model = _RecordedModel(_replies(records))
    options.setdefault("approver", _RecordedApprover(records))
    earlier, failure = set(host._host.store.runs()), None
    try:
        await Runner.run(agent, messages, model=model, host=host, **options)
    except Exception as error:
        failure = error  # The record may end so too.
    for info in set(host._host.store.runs()) - earlier:
        return host._host.store.records(info.session, info.run)
    raise AssertionError(f"the run no longer starts: {failure}") from failure


def _replies(records: Sequence[Record]) -> Iterator[_Reply]:
    for record in records:
        if isinstance(record, Finished) and record.op == MODEL_CALL and not record.cancelled:
            if record.error:
                yield record.error.error()
            else:
                reply = record.value
                calls = msgspec.convert(reply["calls"], list[ToolCall])
                usage = Usage(**reply["usage"])
                yield ModelResponse(reply["text"], calls, usage, reply["finish_reason"])
    if isinstance(last := records[-1], Closed) and last.status == "interrupted":
        yield ConnectionError((last.error or "").removesuffix(Suspended.ADVICE))


def _compare(recorded: Sequence[Record], now: Sequence[Record]) -> None:
    for before, after in zip_longest(
        _steps_of(recorded), _steps_of(now), fillvalue=("", "nothing")
    ):
        if before != after:
            step = before[0] or after[0]
            raise Divergence.at(step, excerpt(before[1], _SHOWN), excerpt(after[1], _SHOWN))


def _in_call_order(records: Sequence[Record]) -> Iterator[Record]:
    """The records, with adjacent tool results as they were called: reads finish in any order."""

    def index_of(record: Record) -> int:
        return record.use.index if isinstance(record, Finished) and record.use else -1

    for _, adjacent in groupby(records, lambda record: index_of(record) < 0):
        yield from sorted(adjacent, key=index_of)


def _steps_of(records: Sequence[Record]) -> Iterator[tuple[str, Json]]:
    """What a run must repeat, by step."""
    inputs: dict[str, Json] = {}
    for record in _in_call_order(records):
        match record:
            case Decided() if record.step.endswith("/instructions"):
                yield record.step, {"instructions": record.value}
            case Started():
                inputs[record.step] = record.input
            case Finished(use=ToolUse()):
                made = {"tool": record.op, "arguments": inputs.get(record.step, record.input)}
                shown = record.value if record.view is None else record.view
                outcome = {"error": record.error.message} if record.error else {"result": shown}
                yield record.step, made | outcome
    if isinstance(last := records[-1], Closed):
        yield "the end", {"status": last.status, "output": last.result, "error": last.error}
