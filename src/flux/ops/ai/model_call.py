"""The one call to a model. It crosses the envelope like any read, and is recorded like one."""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import replace
from itertools import chain, islice

from msgspec import Struct, to_builtins

from flux.context import Usage
from flux.envelope.operation import Call, Operation
from flux.envelope.services import Retrying, RunServices, TextDelta
from flux.envelope.site import CallSite
from flux.exceptions import LimitReached
from flux.journal.journal import Journal
from flux.journal.records import MODEL_CALL, Finished, Opened, Record, Resumed, now_ms
from flux.journal.session_cache import folded
from flux.journal.views.queries import is_model_call, paid_in_run
from flux.journal.views.work_done import work_done
from flux.lang.effects import Effect
from flux.models.base import (
    CALL_NUMBER,
    WINDOW,
    Model,
    ModelRequest,
    ModelResponse,
    StreamChunk,
    ToolCall,
    collect,
)
from flux.models.context_window import configured_limit
from flux.models.prices import cost, cost_of_reply, full_name, unpriced
from flux.secrets.registry import SecretStream
from flux.values import Object, count, to_json, to_text, well_formed

_SCHEMA: Object = {"type": "object"}
_EFFECTS: frozenset[Effect] = frozenset({"model"})


class ModelReply(Struct, frozen=True):
    """A model's reply, and what it took. The journal holds it as the value of a `model.call`."""

    model: str | None
    text: str
    calls: list[ToolCall]
    reasoning: list[Object]
    finish_reason: str | None
    usage: dict[str, int] = {}
    first_token_ms: int | None = None
    schema_bytes: int = 0
    """The size of the request's tool definitions."""
    warnings: Sequence[str] = ()
    """What was left out of the request. It is recorded only if anything was."""

    @classmethod
    def from_json(cls, value: Object) -> "ModelReply":
        fields: Object = {**value, "calls": [ToolCall(**call) for call in value["calls"]]}
        return cls(**fields)

    def to_json(self) -> Object:
        value: Object = to_builtins(self)
        if not self.warnings:
            del value["warnings"]
        return value

    @property
    def incomplete_reason(self) -> str | None:
        """Why it is no answer, if the model refused or was cut off."""
        if self.finish_reason == "refusal":
            return f"the model refused: {self.text}" if self.text else "the model refused"
        if self.finish_reason == "length":
            return "the model's reply was cut off at its output limit"
        return None


class ModelClient(ABC):
    """A Python agent's own model, which takes the place of the run's.

    The loop finds it in the catalogue, as the `perform` of the agent's `model.call`.
    """

    name: str
    model: Model

    @abstractmethod
    async def send(self, call: Call, request: ModelRequest) -> ModelReply: ...

    @abstractmethod
    def on_repeating(self, message: str) -> None:
        """Called when the loop stops the agent for repeating a call."""

    async def __call__(self, call: Call) -> Object:
        return await never_performed(call)


async def never_performed(call: Call) -> Object:
    """The `perform` of a `model.call` that is only listed or judged."""
    raise AssertionError("a model is called through ask_model")


def client_at(site: CallSite) -> ModelClient | None:
    listed = site.scope.operations.get(MODEL_CALL)
    return listed.perform if listed and isinstance(listed.perform, ModelClient) else None


def model_operation(perform: Callable[[Call], Awaitable[Object]]) -> Operation:
    return Operation(
        name=MODEL_CALL,
        description="Ask the run's model.",
        schema=_SCHEMA,
        effects=_EFFECTS,
        unredacted_fields=("usage", "first_token_ms", "schema_bytes"),
        internal=True,
        perform=perform,
    )


async def ask_model(
    run: RunServices, site: CallSite, about: Object, request: Callable[[], ModelRequest]
) -> ModelReply:
    """Call the site's model, or serve its recorded reply.

    `about` is the step's input. It says what the request is made from, so that the request itself
    is built only for a call that is not served from the journal, and is never stored.
    """
    about = about | {"model": site.profile.model} if site.profile.model else about
    operation = model_operation(lambda call: _call_model(call, request()))
    return ModelReply.from_json(await run.dispatcher.dispatch(site, operation, about))


class _Calls:
    """How many calls each model has had, and which is the latest run's."""

    def __init__(self) -> None:
        self.model: str | None = None
        self.counts: Counter[str | None] = Counter()

    def take(self, record: Record) -> None:
        if isinstance(record, Opened | Resumed):
            self.model = record.model
        elif isinstance(record, Finished) and is_model_call(record):
            self.counts[(record.input or {}).get("model", self.model)] += 1


class _Tally:
    """How many calls this run has made, and how many each model has had in the whole session."""

    def __init__(self, journal: Journal) -> None:
        self.in_run = sum(map(is_model_call, journal.records))
        self.costs: list[float | None] = []
        """Of the run's calls that have been priced so far, in order."""
        calls = folded(journal, _Calls)
        # No turn begins beside one that has never parked.
        is_last = journal.is_new and journal.opened.mode == "turn"
        for record in chain(*([] if is_last else journal.later_runs()), journal.records):
            calls.take(record)
        self.model, self.in_session = calls.model, calls.counts


def _check_cost(run: RunServices, tally: _Tally, model: str | None, most: float) -> None:
    """A call's cost is known only afterwards, so the one that passes the limit is the last."""
    prices, costs = run.settings.prices, tally.costs
    if model and cost(model, {}, now_ms(), prices) is None:
        raise LimitReached(unpriced(model))
    for paid in islice(paid_in_run(run.journal.records), len(costs), None):
        costs.append(cost_of_reply(paid.value, paid.at, prices))
    if None in costs:
        raise LimitReached("stopped, as --max-cost cannot hold when the server reports no usage")
    if (spent := sum(filter(None, costs))) >= most:
        limit = f"{most:f}".rstrip("0").rstrip(".")
        raise LimitReached(f"stopped at ${spent:.4f}, as --max-cost is ${limit}")


def _out_of_calls(run: RunServices, made: int) -> str:
    done = "".join(f"\n  - {line}" for line in work_done(run.journal.records))
    return (
        f"stopped after {count(made, 'model call')}; --max-model-calls raises the limit."
        f" So far the turn has:{done}\nTo go on from here, send another message in this session,"
        ' such as "go on" (from a shell, with `flux run --continue`).'
    )


async def _ask_for_more_calls(call: Call, made: int, limit: int) -> None:
    if not await call.run.steering.allows_more_calls(call.site, made, limit):
        raise LimitReached(_out_of_calls(call.run, made))


async def _call_model(call: Call, request: ModelRequest) -> Object:
    run, profile, client = call.run, call.site.profile, client_at(call.site)
    opened, tally = run.journal.opened, run.journal.view(_Tally)
    name = client.name if client else profile.model or tally.model
    if (limit := opened.max_model_calls) is not None and tally.in_run >= limit:
        await _ask_for_more_calls(call, tally.in_run, limit)
    if opened.max_cost is not None:
        _check_cost(run, tally, name, opened.max_cost)
    tally.in_run += 1
    if client:
        return (await client.send(call, request)).to_json()
    request.stream, request.settings.effort = True, profile.effort or opened.effort
    apply_limits(run, name, request)
    request.extra[CALL_NUMBER] = tally.in_session[name]
    tally.in_session[name] += 1
    streamer, model = TextStreamer(call), run.model(profile.model)
    if hasattr(model, "stream"):
        response = await collect(streamer.shown(model.stream(request)))
    else:
        response = await model.complete(request)
    response.usage = replace(response.usage or Usage(), requests=1)
    size = size_of_tools(request)
    return reply_of(name and full_name(name), response, streamer.first_token_ms, size).to_json()


def apply_limits(run: RunServices, model: str | None, request: ModelRequest) -> None:
    """Give a request the output limit and the window that the user has set for its model."""
    limits, windows = run.settings.output_limits, run.settings.windows
    limit = configured_limit(model, limits) if limits else None
    if limit and not request.settings.max_tokens:
        request.settings = replace(request.settings, max_tokens=limit)
    if windows and (window := configured_limit(model, windows)):
        request.extra[WINDOW] = window


class TextStreamer:
    """Shows a reply's text as it arrives, redacted, and times its first token."""

    def __init__(self, call: Call) -> None:
        self._run, self._step = call.run, call.site.step
        self._since = time.monotonic()
        self.first_token_ms: int | None = None

    async def shown(self, chunks: AsyncIterator[StreamChunk]) -> AsyncIterator[StreamChunk]:
        run = self._run
        stream = SecretStream(run.secrets)
        async for chunk in chunks:
            if chunk.retry:
                stream, self.first_token_ms = SecretStream(run.secrets), None
                run.emit(Retrying(self._step, run.secrets.redact(chunk.retry)))
            elif self.first_token_ms is None and not chunk.usage:
                self.first_token_ms = round((time.monotonic() - self._since) * 1000)
            if chunk.delta_text and (text := stream.feed(chunk.delta_text)):
                run.emit(TextDelta(self._step, text))
            yield chunk
        if text := stream.finish():
            run.emit(TextDelta(self._step, text))


def size_of_tools(request: ModelRequest) -> int:
    return len(to_json(request.tools).encode()) if request.tools else 0


def reply_of(
    model: str | None, response: ModelResponse, first_token_ms: int | None, schema_bytes: int
) -> ModelReply:
    return ModelReply(
        model,
        well_formed(response.content or ""),
        [
            ToolCall(call.id or "", call.name, well_formed(to_text(call.arguments or "")))
            for call in response.tool_calls or ()
        ],
        to_builtins(response.reasoning) if response.reasoning else [],
        response.finish_reason,
        to_builtins(vars(response.usage or Usage())),
        first_token_ms,
        schema_bytes,
        list(getattr(response, "warnings", None) or ()),
    )
