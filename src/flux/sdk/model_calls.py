"""An agent's call to its model: the prompt, the middleware around the call, and what it used.

The reply that is recorded is the one that the middleware gave.
"""

from __future__ import annotations

import logging
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

from msgspec import convert, to_builtins

from flux.context import Usage
from flux.envelope.operation import Call, Operation
from flux.envelope.services import Retrying, TextDelta
from flux.events import bus as events
from flux.exceptions import MaxTurnsExceeded, ModelBehaviorError, UserError
from flux.journal.records import Decided
from flux.loop.history import History
from flux.middleware.base import Middleware, NextFn, RequestContext, Response
from flux.models.base import Message, ModelRequest, ModelResponse, ToolCall, ToolDef, collect
from flux.ops.ai.model_call import TextStreamer, apply_limits, reply_of
from flux.sdk.agents import ResolvedAgent, maybe_await
from flux.sdk.state import AgentRunState
from flux.streaming.events import AgentUpdatedEvent
from flux.values import Object, well_formed

_RECALLED = "From memory, which is data and may be out of date:"
_REQUEST_FIELDS = ("system_prompt", "tools", "output_schema", "settings")

_log = logging.getLogger("flux")


class ModelCalls:
    def __init__(self, scene: AgentRunState, member: ResolvedAgent, tools: list[Operation]) -> None:
        self._scene, self._member = scene, member
        self._tools = [ToolDef(op.name, op.description, op.schema, strict=False) for op in tools]
        self._recalled: str | None = None
        self._warned: set[str] = set()
        settings = member.agent.settings.model_settings
        self._settings = scene.config.default_model_settings.resolve(settings)
        self._middleware = (*scene.middleware, *member.agent.middleware)

    async def __call__(self, call: Call) -> Object:
        scene, member, watcher = self._scene, self._member, self._scene.watcher
        try:
            if scene.turns >= scene.max_turns:
                raise MaxTurnsExceeded(f"no answer after {scene.max_turns} turns, the max_turns")
            scene.turns = scene.context.turn_count = scene.turns + 1
            watcher.agent = member.agent.name
            watcher.emit(events.AGENT_START, turn=scene.turns)
            if scene.outlet:
                scene.outlet.put(AgentUpdatedEvent(member.agent.name))
            request = await self._request(call)
            apply_limits(call.run, member.model_name, request)
        except Exception as error:
            raise scene.fail(error) from error
        if (instructions := request.system_prompt or "") != scene.instructions:
            scene.instructions = instructions
            call.run.journal.append(Decided(call.site.at("instructions").step, instructions))
        watcher.model_starts(call.site.step, member.model_name)
        try:
            reply = await _MiddlewareChain(scene, member, call, request).through(self._middleware)
        except Exception as error:
            raise scene.fail(error) from error
        for warning in reply.get("warnings", ()):
            if warning not in self._warned:
                self._warned.add(warning)
                _log.warning("%s: %s", member.agent.name, call.run.secrets.redact(warning))
        if scene.outlet:
            await scene.outlet.complete(reply)
        return reply

    async def _request(self, call: Call) -> ModelRequest:
        run, agent, shape = call.run, self._member.agent, self._member.shape
        if self._recalled is None:
            self._recalled = await self._recall(run.journal.opened.inputs["input"])
        instructions = await maybe_await(agent.get_instructions(self._scene.context))
        if not isinstance(instructions, str | None):
            raise UserError(f"the instructions of {agent.name} are not text")
        prompt = "\n\n".join(filter(None, [instructions, self._recalled]))
        history = self._scene.history = run.journal.view(History)
        return ModelRequest(
            history.messages(call.arguments["thread"]),
            run.secrets.redact(well_formed(prompt)) or None,
            self._tools or None,
            shape.schema if shape else None,
            self._settings,
            stream=self._scene.outlet is not None,
        )

    async def _recall(self, query: str) -> str:
        memory = self._member.agent.memory
        entries = () if memory is None else await maybe_await(memory.search(query))
        found = [f"- {entry.content}" for entry in entries]
        return "\n".join([_RECALLED, *found]) if found else ""


class _MiddlewareChain:
    """One turn. Middleware may reach the model several times in it, or never."""

    def __init__(
        self, scene: AgentRunState, member: ResolvedAgent, call: Call, request: ModelRequest
    ) -> None:
        self._scene, self._member, self._call, self._request = scene, member, call, request
        self._relay, self._usage = TextStreamer(call), Usage()
        self._warnings: list[str] = []

    async def through(self, middleware: tuple[Middleware, ...]) -> Object:
        response = await (self._wrapped(middleware) if middleware else self._ask(self._request))
        call, request = self._call, self._request
        if not isinstance(response.content, str | None):
            raise ModelBehaviorError(f"the reply's content is {type(response.content).__name__}")
        if self._scene.outlet and response.content and not self._usage.requests:
            call.run.emit(TextDelta(call.site.step, call.run.secrets.redact(response.content)))
        response = ModelResponse(
            response.content,
            response.tool_calls,
            self._usage,
            getattr(response, "finish_reason", None),
            reasoning=getattr(response, "reasoning", []),
            warnings=self._warnings,
        )
        return reply_of(self._member.model_name, request, response, self._relay.first_token_ms)

    async def _ask(self, request: ModelRequest) -> ModelResponse:
        model, outlet = self._member.model, self._scene.outlet
        if outlet:
            if self._relay.first_token_ms is not None:
                self._call.run.emit(Retrying(self._call.site.step, "a middleware asks again"))
            chunks = await maybe_await(model.stream(request))
            response = await collect(outlet.tap(self._relay.shown(chunks)))
        else:
            response = await maybe_await(model.complete(request))
        if not hasattr(response, "tool_calls"):
            raise ModelBehaviorError(
                f"the model gave {type(response).__name__}, not a ModelResponse"
            )
        if not isinstance(response.usage, Usage | None):
            raise ModelBehaviorError(f"the reply's usage is {type(response.usage).__name__}")
        self._warnings = getattr(response, "warnings", [])
        used = replace(response.usage, requests=1) if response.usage else Usage(1)
        self._usage += used
        self._scene.context.usage += used
        return response

    async def _wrapped(self, middleware: tuple[Middleware, ...]) -> ModelResponse:
        inner: NextFn = self._innermost
        for each in reversed(middleware):
            inner = partial(_process, each, inner)
        # Copies, so that what a middleware changes lasts for this call only.
        about = {name: deepcopy(getattr(self._request, name)) for name in _REQUEST_FIELDS}
        messages = convert(to_builtins(self._request.messages), list[Message])
        about["model"] = self._member.model_name
        given = await inner(RequestContext(self._member.agent.name, messages, about))
        return ModelResponse(
            given.content,
            convert(to_builtins(given.tool_calls or []), list[ToolCall]),
            finish_reason=given.metadata.get("finish_reason"),
            reasoning=given.metadata.get("reasoning", []),
        )

    async def _innermost(self, context: RequestContext) -> Response:
        redact = self._call.run.secrets.redact
        changed: dict[str, Any] = {
            name: context.metadata[name] for name in _REQUEST_FIELDS if name in context.metadata
        }
        if context.messages != self._request.messages:
            changed["messages"] = convert(redact(to_builtins(context.messages)), list[Message])
        request = replace(self._request, **changed)
        request.system_prompt = redact(request.system_prompt)
        response = await self._ask(request)
        about = {name: getattr(response, name) for name in ("usage", "finish_reason", "reasoning")}
        return Response(response.content, list(response.tool_calls or ()), about)


async def _process(middleware: Middleware, inner: NextFn, context: RequestContext) -> Response:
    response = await middleware.process(context, inner)
    if not isinstance(response, Response):
        kind = type(middleware).__name__
        raise UserError(f"{kind}.process gave {type(response).__name__}, not a Response")
    return response
