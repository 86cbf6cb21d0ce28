"""A call to the run's model. It crosses the envelope like any read, and is recorded like one."""

import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from itertools import chain, islice

from msgspec import to_builtins

from flux.context import Usage
from flux.envelope.operation import Call, Operation
from flux.envelope.services import Retrying, RunServices, TextDelta
from flux.envelope.site import CallSite
from flux.exceptions import LimitReached
from flux.journal.journal import Journal
from flux.journal.records import MODEL_CALL, Finished, Opened, Record, Resumed, now_ms
from flux.journal.session_cache import folded
from flux.journal.views.queries import is_model_call
from flux.journal.views.usage import paid_in_run
from flux.journal.views.work_done import work_done
from flux.models.base import (
    CALL_NUMBER,
    WINDOW,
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


def model_operation(perform: Callable[[Call], Awaitable[Object]]) -> Operation:
    """`perform` gives what `reply_of` makes."""
    return Operation(
        name=MODEL_CALL,
        description="Ask the run's model.",
        schema={"type": "object"},
        effects=frozenset({"model"}),
        unredacted_fields=("usage", "first_token_ms", "schema_bytes"),
        internal=True,
        perform=perform,
    )


async def ask_model(
    run: RunServices, site: CallSite, about: Object, request: Callable[[], ModelRequest]
) -> Object:
    """The model's reply: its `text`, `calls`, `reasoning` and `finish_reason`, and what it took.

    `about` is the step's input. It says what the request is made from, so that the request itself
    is built only for a call that is not served from the journal, and is never stored.
    """
    about = about | {"model": site.model} if site.model else about
    operation = model_operation(lambda call: _call_model(call, request()))
    reply: Object = await run.dispatcher.dispatch(site, operation, about)
    return reply


def incomplete_reason(reply: Object) -> str | None:
    """Why a reply is no answer, if the model refused or was cut off."""
    if reply["finish_reason"] == "refusal":
        return f"the model refused: {reply['text']}" if reply["text"] else "the model refused"
    if reply["finish_reason"] == "length":
        return "the model's reply was cut off at its output limit"
    return None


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
        for record in chain(*journal.later_runs(), journal.records):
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


async def _call_model(call: Call, request: ModelRequest) -> Object:
    run = call.run
    opened, tally = run.journal.opened, run.journal.view(_Tally)
    name = call.site.model or tally.model
    if opened.max_model_calls is not None and tally.in_run >= opened.max_model_calls:
        raise LimitReached(_out_of_calls(run, tally.in_run))
    if opened.max_cost is not None:
        _check_cost(run, tally, name, opened.max_cost)
    request.stream, request.settings.effort = True, call.site.effort or opened.effort
    apply_limits(run, name, request)
    request.extra[CALL_NUMBER] = tally.in_session[name]
    tally.in_run += 1
    tally.in_session[name] += 1
    relay, model = TextStreamer(call), run.model(call.site.model)
    if hasattr(model, "stream"):
        response = await collect(relay.shown(model.stream(request)))
    else:
        response = await model.complete(request)
    response.usage = replace(response.usage or Usage(), requests=1)
    return reply_of(name and full_name(name), request, response, relay.first_token_ms)


def apply_limits(run: RunServices, model: str | None, request: ModelRequest) -> None:
    """Give a request the output limit and the window that the user has set for its model."""
    limit = configured_limit(model, run.settings.output_limits)
    if limit and not request.settings.max_tokens:
        request.settings = replace(request.settings, max_tokens=limit)
    if window := configured_limit(model, run.settings.windows):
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


def _arguments(call: ToolCall) -> str:
    return well_formed(to_text(call.arguments or ""))


def reply_of(
    model: str | None, request: ModelRequest, response: ModelResponse, first_token_ms: int | None
) -> Object:
    """The reply as it is recorded. It has `warnings` only if part of the request was left out."""
    warnings = getattr(response, "warnings", None)
    return {
        "model": model,
        "text": well_formed(response.content or ""),
        "calls": [
            {"id": call.id or "", "name": call.name, "arguments": _arguments(call)}
            for call in response.tool_calls or ()
        ],
        "reasoning": to_builtins(response.reasoning),
        "finish_reason": response.finish_reason,
        "usage": to_builtins(response.usage or Usage()),
        "first_token_ms": first_token_ms,
        "schema_bytes": len(to_json(request.tools).encode()) if request.tools else 0,
        **({"warnings": list(warnings)} if warnings else {}),
    }
