"""An agent's tools, as operations. What goes wrong in one is its call's result."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import to_builtins
from msgspec.structs import replace

from flux.context import ToolContext
from flux.envelope.operation import Call, Operation, ValueWithNote
from flux.envelope.services import RunServices
from flux.envelope.validation import check_schema
from flux.exceptions import Interrupted, InvalidValue, RunError, ToolTimeoutError, UserError
from flux.host.flux import Flux
from flux.interpreter.gather import most_pressing
from flux.journal.journal import Journal
from flux.journal.records import Finished, ToolUse
from flux.loop.subagents import effects_of
from flux.media import File, check_files, to_recorded
from flux.schemas import declared
from flux.sdk.agents import ResolvedAgent, is_own_tool, maybe_await
from flux.sdk.parent_call import ParentCall, current_call
from flux.sdk.state import AgentRunState
from flux.secrets.registry import Secrets
from flux.tools.agent_tool import AgentTool
from flux.tools.base import ToolResult
from flux.tools.builtins import GuardedTool
from flux.tools.decorator import may_ask, tool_result
from flux.values import Json, Object, well_formed

_UNSURE = "It may still take effect; check before you repeat it."
_DECLARED = ("effects", "risk", "idempotent")
_log = logging.getLogger("flux")


def tool_operations(state: AgentRunState, resolved: ResolvedAgent, given: Any) -> list[Operation]:
    """Those that one entry of `Agent.tools` stands for."""
    if is_own_tool(given):
        return [_own_operation(state, resolved, given)]
    from flux.sdk.host_tools import operations_of

    decides = getattr(given, "needs_approval", None)
    return [
        _with_approval_function(state, _as_tool(state, operation), decides)
        for operation in operations_of(state.host, resolved.agent, given)
    ]


def _as_tool(state: AgentRunState, operation: Operation) -> Operation:
    if operation.files:
        return replace(operation, group="tools")
    return replace(operation, group="tools", perform=_with_start_event(state, operation.perform))


def _own_operation(state: AgentRunState, resolved: ResolvedAgent, tool: Any) -> Operation:
    # One with another host or an `execute` of its own is called like any other tool.
    is_guarded = isinstance(tool, GuardedTool) and tool._works_on(state.host)
    if is_guarded and type(tool).execute is GuardedTool.execute:
        return _as_tool(state, tool._operation)
    seconds = getattr(tool, "timeout", None)
    seconds = seconds if isinstance(seconds, int | float) else resolved.agent.settings.tool_timeout

    is_agent, needs_approval = isinstance(tool, AgentTool), getattr(tool, "needs_approval", None)

    async def perform(call: Call) -> str | ValueWithNote:
        assert call.site.use
        if is_agent and (finished := call.run.journal.find(Finished, call.site.step)):
            if finished.error:  # A container is entered again, and this one has nothing to do.
                raise finished.error.error()
            return str(finished.value)
        context = _context(state, tool.name, call.run.journal, call.site.use, call.arguments)
        context._call = parent = ParentCall(state, resolved, call)
        token = current_call.set(parent)
        try:
            return await _with_children(parent, execute(context))
        finally:
            parent.has_ended = True
            current_call.reset(token)

    async def execute(context: ToolContext[Any]) -> str | ValueWithNote:
        arguments = context.tool_arguments
        deadline = None if seconds is None or is_agent else asyncio.timeout(seconds)
        try:
            if deadline is None:
                result = await maybe_await(tool.execute(context, arguments))
            else:
                async with deadline:
                    result = await maybe_await(tool.execute(context, arguments))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            if seconds is not None and deadline and deadline.expired():
                raise Interrupted(
                    f"Error: {ToolTimeoutError(tool.name, seconds)}. {_UNSURE}"
                ) from None
            raise RunError(f"Error: {str(error) or type(error).__name__}") from error
        if type(result) is ToolResult and result.success and type(result.output) is str:
            output = well_formed(result.output)  # The usual case, and cheaper.
            return _with_files(output, [*result.parts]) if result.parts else output
        given = tool_result(getattr(result, "output", result))
        output = well_formed(given.output)
        if not getattr(result, "success", True):
            raise RunError(output or "Error: the tool failed")
        own = result.parts if isinstance(result, ToolResult) else None
        files = [*(given.parts or ()), *(own or ())]
        return _with_files(output, files) if files else output

    effects, risk, idempotent = (getattr(tool, name, None) for name in _DECLARED)
    operation = Operation(
        name=tool.name,
        description=state.host.secrets.redact(tool.description),
        schema=_checked_schema(tool, state.host.secrets),
        group="tools",
        perform=_with_start_event(state, perform),
        polls=getattr(tool, "polls", False) is True,
        container=is_agent,
        **declared(effects, risk, idempotent, may_ask(needs_approval)),
    )
    return _with_approval_function(state, operation, needs_approval)


def _with_files(output: str, files: list[File]) -> ValueWithNote:
    """The tool has run, so files that cannot be sent do not make its call a failure."""
    try:
        check_files(files)
    except UserError as error:
        return ValueWithNote(output, f"its files were left out: {error}")
    return ValueWithNote(output, "", to_recorded(files))


async def _with_children(
    parent: ParentCall, executing: Awaitable[str | ValueWithNote]
) -> str | ValueWithNote:
    """The tool's result, once its child runs have ended. If one has parked, so does the call."""
    try:
        result = await executing
    except BaseException as error:
        if not parent.children:
            raise
        is_cancelled = isinstance(error, asyncio.CancelledError)
        await parent.end(cancel=is_cancelled or isinstance(error, Interrupted))
        if parent.stops and not is_cancelled:
            raise most_pressing(parent.stops) from None
        if isinstance(error, RunError):
            parent.call.run.journal.withdraw(parent.call.site.step)
            error.args = (f"{error}{effects_of(parent.call)}",)
        raise
    if parent.children:
        await parent.end(cancel=False)
        if parent.stops:
            raise most_pressing(parent.stops)
        parent.call.run.journal.withdraw(parent.call.site.step)
    return result


def _with_approval_function(state: AgentRunState, operation: Operation, decides: Any) -> Operation:
    """Only a plain False lets a call run unasked: not an error, nor a forgotten `return`."""
    if not callable(decides):
        return operation
    properties = operation.schema.get("properties", {}).items()
    described = ((name, own) for name, own in properties if isinstance(own, dict))
    defaults = {name: own["default"] for name, own in described if "default" in own}

    async def needs_approval(run: RunServices, use: ToolUse, arguments: Object) -> bool:
        context = _context(state, operation.name, run.journal, use, defaults | arguments)
        try:
            return await maybe_await(decides(context, context.tool_arguments)) is not False
        except Exception as error:
            problem = run.secrets.redact(f"{type(error).__name__}: {error}")
            _log.warning("%s asks, as its needs_approval raised %s", operation.name, problem)
            return True

    return replace(operation, needs_approval=needs_approval)


def _context(
    state: AgentRunState, name: str, journal: Journal, use: ToolUse, arguments: Object
) -> ToolContext[Any]:
    # The arguments are copied, as the journal holds the original.
    context = ToolContext(state.context, name, call_id(journal, use), to_builtins(arguments))
    context._host = Flux._around(state.host, state.options)
    return context


def call_id(journal: Journal, use: ToolUse) -> str:
    reply = journal.find(Finished, use.reply)
    assert reply is not None
    return str(reply.value["calls"][use.index]["id"])


def _checked_schema(tool: Any, secrets: Secrets) -> Object:
    """Redacted. A default with a secret is left out, or the model would send back its mask."""
    given = tool.parameters_schema
    try:
        check_schema(given)
    except InvalidValue as error:
        raise UserError(f"the parameters_schema of {tool.name} is {error}") from None
    schema: Object = secrets.redact(given)
    for name, own in schema.get("properties", {}).items() if schema != given else ():
        if own.get("default") != given["properties"].get(name, {}).get("default"):
            own.pop("default", None)
    return schema


def _with_start_event(
    state: AgentRunState, perform: Callable[[Call], Awaitable[Json]]
) -> Callable[[Call], Awaitable[Json]]:
    """A read has no start record from which telemetry could learn that it has begun."""

    def announced(call: Call) -> Awaitable[Json]:
        if call.site.use and not state.telemetry.is_idle:
            id = call_id(call.run.journal, call.site.use)
            state.telemetry.tool_starts(call.site.step, call.operation.name, id, call.arguments)
        return perform(call)

    return announced


def transferred(handed: Object, arguments: Object) -> str:
    return f"Transferred to {handed['target']}."
