"""An agent's call to its model: the prompt, the middleware around the call, and what it used.

The reply that is recorded is the one that the middleware gave.
"""

from __future__ import annotations

import logging
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import Struct, convert, to_builtins

from flux.context import Usage
from flux.envelope.operation import Call
from flux.envelope.services import Retrying, TextDelta
from flux.events import bus as events
from flux.exceptions import MaxTurnsExceeded, ModelBehaviorError, ProviderError, UserError
from flux.journal.records import Decided
from flux.loop.history import History
from flux.media import to_recorded
from flux.middleware.base import Middleware, NextFn, RequestContext, Response
from flux.models.base import Message, ModelRequest, ModelResponse, ToolCall, ToolDef, collect
from flux.models.context_window import is_overflow
from flux.ops.ai.model_call import (
    ModelClient,
    ModelReply,
    TextStreamer,
    apply_limits,
    reply_of,
    size_of_tools,
)
from flux.sdk.agents import ResolvedAgent, maybe_await
from flux.sdk.state import AgentRunState
from flux.values import well_formed

if TYPE_CHECKING:
    from flux.sdk.stream import StreamQueue
_RECALLED = "From memory, which is data and may be out of date:"
_TEXT_OR_NONE = (str, type(None))
_REQUEST_FIELDS = ("system_prompt", "tools", "output_schema", "settings")

_log = logging.getLogger("flux")


class ModelCalls(ModelClient):
    """An agent's model, with its instructions, memory and middleware."""

    def __init__(self, state: AgentRunState, resolved: ResolvedAgent) -> None:
        self._state, self._resolved = state, resolved
        self.name, self.model = resolved.model_name, resolved.model
        self._recalled: str | None = None
        self._warned: set[str] = set()
        self._measured: tuple[list[ToolDef] | None, int] = None, 0
        """The tools last on offer, which are the same list each turn, and their size."""
        settings = resolved.agent.settings.model_settings
        self._settings = state.config.default_model_settings.resolve(settings)
        self._middleware = (*state.middleware, *resolved.agent.middleware)

    async def send(self, call: Call, request: ModelRequest) -> ModelReply:
        """A request for a summary passes the middleware too, but is no turn and is not shown."""
        state, resolved = self._state, self._resolved
        is_turn = "agent" in call.arguments
        queue = state.stream if is_turn else None
        request.stream = state.stream is not None or (state.shows_text and is_turn)
        state.failure, state.history = None, call.run.journal.view(History)
        try:
            if is_turn:
                await self._begin_turn(call, request)
            apply_limits(call.run, self.name, request)
        except Exception as error:
            raise state.fail(error) from error
        if is_turn and (instructions := request.system_prompt or "") != state.instructions:
            state.instructions = instructions
            call.run.journal.append(Decided(call.site.step_of("instructions"), instructions))
        state.telemetry.model_starts(call.site.step, self.name)
        if request.tools is not self._measured[0]:
            self._measured = request.tools, size_of_tools(request)
        try:
            chain = _MiddlewareChain(state, resolved, call, request, TextStreamer(call), queue)
            reply = await chain.through(self._middleware, self._measured[1])
        except Exception as error:
            if is_turn and _is_transient(error):
                raise state.suspend_or_fail(error, call.run.journal.records) from error
            raise state.fail(error) from error
        state.turns += is_turn
        for warning in reply.warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                _log.warning("%s: %s", resolved.agent.name, call.run.secrets.redact(warning))
        if queue:
            await queue.complete(reply.to_json())
        return reply

    def on_repeating(self, message: str) -> None:
        self._state.failure = MaxTurnsExceeded(f"{message}. A tool that polls needs polls=True")

    async def _begin_turn(self, call: Call, request: ModelRequest) -> None:
        """Announce the turn, and give the request the agent's prompt and settings."""
        state, run, agent, shape = self._state, call.run, self._resolved.agent, self._resolved.shape
        if state.turns >= state.max_turns:
            raise MaxTurnsExceeded(f"no answer after {state.max_turns} turns, the max_turns")
        state.context.turn_count, state.telemetry.agent = state.turns + 1, agent.name
        state.telemetry.emit(events.AGENT_START, turn=state.turns + 1)
        if state.stream:
            state.stream.turn_starts(agent.name)
        if self._recalled is None:
            self._recalled = await self._recall(
                state.input if state.parent else run.journal.opened.inputs["input"]
            )
        instructions = await maybe_await(agent.get_instructions(state.context))
        if not isinstance(instructions, _TEXT_OR_NONE):
            raise UserError(f"the instructions of {agent.name} are not text")
        if instructions or self._recalled:
            prompt = "\n\n".join(filter(None, [instructions, self._recalled]))
            request.system_prompt = run.secrets.redact(well_formed(prompt))
        request.tools, request.settings = request.tools or None, self._settings
        request.output_schema = shape.schema if shape else None

    async def _recall(self, query: str) -> str:
        memory = self._resolved.agent.memory
        entries = () if memory is None else await maybe_await(memory.search(query))
        found = [f"- {entry.content}" for entry in entries]
        return "\n".join([_RECALLED, *found]) if found else ""


class _MiddlewareChain(Struct):
    """The middleware around one call. It may reach the model several times, or never."""

    state: AgentRunState
    resolved: ResolvedAgent
    call: Call
    request: ModelRequest
    streamer: TextStreamer
    queue: StreamQueue | None
    """Where the reply is shown as it arrives."""
    usage: Usage | None = None
    """None until the model has been reached."""
    warnings: list[str] = []

    async def through(self, middleware: tuple[Middleware, ...], schema_bytes: int) -> ModelReply:
        response = await (self._wrapped(middleware) if middleware else self._ask(self.request))
        call = self.call
        if not isinstance(response.content, _TEXT_OR_NONE):
            raise ModelBehaviorError(f"the reply's content is {type(response.content).__name__}")
        if self.queue and response.content and self.usage is None:
            call.run.emit(TextDelta(call.site.step, call.run.secrets.redact(response.content)))
        response = ModelResponse(
            response.content,
            response.tool_calls,
            self.usage or Usage(),
            getattr(response, "finish_reason", None),
            reasoning=getattr(response, "reasoning", []),
            warnings=self.warnings,
        )
        first_token_ms = self.streamer.first_token_ms
        return reply_of(self.resolved.model_name, response, first_token_ms, schema_bytes)

    async def _ask(self, request: ModelRequest) -> ModelResponse:
        model = self.resolved.model
        if self.queue:
            if self.streamer.first_token_ms is not None:
                self.call.run.emit(Retrying(self.call.site.step, "a middleware asks again"))
            chunks = await maybe_await(model.stream(request))
            response = await collect(self.queue.tap(self.streamer.shown(chunks)))
        elif self.state.stream:
            response = await collect(await maybe_await(model.stream(request)))
        elif self.request.stream and hasattr(model, "stream"):
            if self.streamer.first_token_ms is not None:
                self.call.run.emit(Retrying(self.call.site.step, "a middleware asks again"))
            response = await collect(self.streamer.shown(await maybe_await(model.stream(request))))
        else:
            response = await maybe_await(model.complete(request))
        if not hasattr(response, "tool_calls"):
            raise ModelBehaviorError(
                f"the model gave {type(response).__name__}, not a ModelResponse"
            )
        if response.usage is not None and not isinstance(response.usage, Usage):
            raise ModelBehaviorError(f"the reply's usage is {type(response.usage).__name__}")
        self.warnings = getattr(response, "warnings", [])
        used = replace(response.usage, requests=1) if response.usage else Usage(1)
        self.state.context.usage += used
        if self.usage:
            used += self.usage
        self.usage = used
        return response

    async def _wrapped(self, middleware: tuple[Middleware, ...]) -> ModelResponse:
        inner: NextFn = self._innermost
        for each in reversed(middleware):
            inner = partial(_process, each, inner)
        # Copies, so that what a middleware changes lasts for this call only.
        about = {name: deepcopy(getattr(self.request, name)) for name in _REQUEST_FIELDS}
        messages = convert(to_recorded(self.request.messages), list[Message])
        about["model"] = self.resolved.model_name
        given = await inner(RequestContext(self.resolved.agent.name, messages, about))
        return ModelResponse(
            given.content,
            convert(to_builtins(given.tool_calls or []), list[ToolCall]),
            finish_reason=given.metadata.get("finish_reason"),
            reasoning=given.metadata.get("reasoning", []),
        )

    async def _innermost(self, context: RequestContext) -> Response:
        redact = self.call.run.secrets.redact
        changed: dict[str, Any] = {
            name: context.metadata[name] for name in _REQUEST_FIELDS if name in context.metadata
        }
        if context.messages != self.request.messages:
            changed["messages"] = convert(redact(to_recorded(context.messages)), list[Message])
        request = replace(self.request, **changed)
        request.system_prompt = redact(request.system_prompt)
        response = await self._ask(request)
        about = {name: getattr(response, name) for name in ("usage", "finish_reason", "reasoning")}
        return Response(response.content, list(response.tool_calls or ()), about)


def _is_transient(error: Exception) -> bool:
    """Whether the same request may succeed later. With no status, the connection failed."""
    if not isinstance(error, ProviderError):
        return isinstance(error, ConnectionError | TimeoutError)
    status = error.status_code
    return (status is None or status in (408, 429) or status >= 500) and not is_overflow(str(error))


async def _process(middleware: Middleware, inner: NextFn, context: RequestContext) -> Response:
    response = await middleware.process(context, inner)
    if not isinstance(response, Response):
        kind = type(middleware).__name__
        raise UserError(f"{kind}.process gave {type(response).__name__}, not a Response")
    return response
