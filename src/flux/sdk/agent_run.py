"""One run of an agent: `direct.flux` on a host, with the program's objects as its operations.

All that it reports is read off the journal, so a run that is resumed reports the whole of itself.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from traceback import format_exception
from typing import TYPE_CHECKING, Any, NoReturn, cast

from msgspec import Struct
from msgspec.structs import replace

from flux.agent import Agent
from flux.config import FluxConfig, get_config
from flux.context import RunContext, Usage
from flux.envelope.approval import Approver
from flux.envelope.operation import Operation
from flux.events import bus as events
from flux.exceptions import (
    ConfigurationError,
    Denied,
    GuardrailTripwireError,
    InputGuardrailTripwireTriggered,
    RunError,
    UserError,
)
from flux.host import kinds
from flux.host.answers import Answer, unfinished
from flux.host.entrypoints import built_in_loop
from flux.host.flux import Flux
from flux.host.host import Host
from flux.host.run import DIRECT_FILE, Outcome, Run
from flux.journal.records import Frozen, Opened, Record, Started
from flux.journal.stores.memory import MemoryStore
from flux.journal.views import queries
from flux.lang.entries import entry_of
from flux.loop import stages
from flux.loop.history import History
from flux.middleware.base import Middleware
from flux.models.base import Model
from flux.ops.ai.model_call import model_operation
from flux.sdk import conversation
from flux.sdk.agents import ResolvedAgent, require, resolve_agents
from flux.sdk.guardrails import guard, review_operation
from flux.sdk.model_calls import ModelCalls
from flux.sdk.reporter import Reporter, handoffs_in
from flux.sdk.results import RunResult
from flux.sdk.state import AgentRunState, turns_in
from flux.sdk.stream import StreamQueue
from flux.sdk.telemetry import Telemetry
from flux.sdk.tool_calls import handoff_operation, tool_operation
from flux.values import Object

if TYPE_CHECKING:
    from flux.sessions.base import Session
    from flux.tracing.base import Tracer

_HOW_TO_APPROVE = "give Runner an approver=, or a host= that has a store or an allow rule"
_log = logging.getLogger("flux")


class Options(Struct, frozen=True, kw_only=True):
    """The keywords of `Runner.run`, and the runner's own middleware."""

    context: Any = None
    config: FluxConfig | None = None
    session: Session | None = None
    model: Model | str | None = None
    host: Flux | None = None
    caller: str | None = None
    secrets: Mapping[str, str] | None = None
    approver: Approver | None = None
    tracer: Tracer | None = None
    middleware: Sequence[Middleware] = ()


class AgentRun:
    """One run of an SDK agent. Making it checks everything, and starts nothing."""

    def __init__(self, agent: Agent, options: Options, *, streamed: bool = False) -> None:
        config = options.config or get_config()
        host = options.host._host if options.host else Host()
        host.secrets.register_all(options.secrets or {})
        self._agents = resolve_agents(
            agent, options.model, config, host, "stream" if streamed else "complete"
        )
        self._options = options
        self.queue = StreamQueue(host.secrets) if streamed else None
        tracer = _tracer(agent, options, config)
        _check(options, tracer)
        _log_at(config.log_level)
        bus = events.get_event_bus() if config.event_bus_enabled else None
        given = options.context
        run_options = replace(
            host.options,
            caller=options.caller or host.caller,
            approver=options.approver or host.options.approver,
        )
        self._state = AgentRunState(
            host,
            run_options,
            given if isinstance(given, RunContext) else RunContext(given),
            config,
            Telemetry(agent.name, host.secrets, bus, tracer),
            options.middleware,
            agent.settings._turns(config.default_max_turns),
            self.queue,
        )
        self._reporter = Reporter(
            self._agents, self._state.telemetry, self.queue, run_options.listener
        )
        operations = {
            f"{resolved.key}/{operation.name}": operation
            for resolved in self._agents.values()
            for operation in self._operations_of(resolved)
        }
        self.host = host
        self.options = replace(
            run_options,
            catalogue=host.catalogue.only((stage.name for stage in stages.OPERATIONS), operations),
            listener=self._reporter.on_event,
            unattended=_HOW_TO_APPROVE if isinstance(host.store, MemoryStore) else None,
        )

    @property
    def current(self) -> ResolvedAgent:
        return self._reporter.current

    async def start(self, messages: list[Object]) -> RunResult:
        async def begin() -> Run:
            said = [each["content"] or "" for each in messages if each["role"] == "user"]
            inputs: Object = {"input": "", "messages": [], "earlier": 0}
            try:
                await guard(self._state, self.current.agent, "input", said)
            except InputGuardrailTripwireTriggered as tripped:
                # The refusal is recorded, and what was refused is not.
                self._state.failure, inputs["refused"] = tripped, str(tripped)
            else:
                earlier = await conversation.history_in(self._options.session)
                inputs = {"input": "".join(said[-1:]), "messages": earlier + messages}
                inputs["earlier"] = len(earlier)
            program = built_in_loop(DIRECT_FILE)
            flow = entry_of(program, None, ("agent_loop",))
            kind = kinds.AgentRun(name=self.current.key)
            return self.host.start(kind, program, flow, inputs, self.options)

        return await self._run_to_end(begin)

    async def resume(self, session: str, answer: Answer | None, step: str | None) -> RunResult:
        async def begin() -> Run:
            info = unfinished(self.host.store, session, step)
            records = self.host.store.records(session, info.run)
            kind = kinds.kind_of(cast(Opened, records[0]))
            if not isinstance(kind, kinds.AgentRun):
                raise UserError(f"session {session} is no agent's; use the host's `resume`")
            self.host.check_workspace(info)
            kind.check(self.options)
            self._check_tools(records)
            run = self.host.resume(info, answer, options=self.options, step=step)
            records, context = run.journal.records, self._state.context
            context.usage = Usage(**queries.usage(records) or {})
            self._state.turns = context.turn_count = turns_in(records)
            return run

        return await self._run_to_end(begin)

    async def _run_to_end(self, begin: Callable[[], Awaitable[Run]]) -> RunResult:
        telemetry = self._state.telemetry
        try:
            await self.host.prepare(self.options)
            telemetry.run_starts()
            run = await begin()
            self._reporter.follow(run.journal)
            telemetry.run_is(run.journal.session)
            result = await self._result(run, await run.execute())
        except BaseException as error:
            telemetry.run_ends("failed" if isinstance(error, Exception) else "cancelled", error)
            raise
        else:
            telemetry.run_ends(result.status, None)
            return result
        finally:
            await telemetry.flush()
            if self._options.host is None:
                await self.host.aclose()

    async def _result(self, run: Run, outcome: Outcome) -> RunResult:
        if outcome.error is not None:
            self._fail(outcome)
        journal, shape, output = run.journal, self.current.shape, outcome.result
        replies = list(queries.paid_in_run(journal.records))
        if outcome.status == "done":
            if (session := self._options.session) is not None:
                await conversation.keep(session, journal.opened, output, replies[-1].value)
            output = shape.parse(output) if shape else output
            self._state.telemetry.emit(events.AGENT_END)
        handoffs = [
            {"source": each.value["source"], "target": each.value["target"], "tool_name": each.op}
            for each in handoffs_in(journal.records)
        ]
        return RunResult(
            output,
            self.current.agent,
            Usage(**outcome.usage or {}),
            (self._state.history or History(journal)).messages(""),
            handoffs,
            turns_in(replies),
            outcome.status,
            outcome.pending,
            outcome.session,
            replies[-1].value["finish_reason"],
        )

    def _fail(self, outcome: Outcome) -> NoReturn:
        """With the error that the program's code or the SDK raised, unless it holds a secret."""
        failure = self._state.failure
        traceback = "".join(format_exception(failure)) if failure else ""
        if failure and self.host.secrets.redact(traceback) == traceback:
            raise failure
        if isinstance(failure, GuardrailTripwireError):
            raise type(failure)(failure.guardrail_name, self.host.secrets.redact(failure.details))
        raise (Denied if outcome.status == "denied" else RunError)(outcome.error)

    def _check_tools(self, records: Sequence[Record]) -> None:
        """Whatever the run has called, or waits to, must still be there."""
        known = {each.name for each in self.host.catalogue_of(self.options).operations.values()}
        called = {record.op for record in records if isinstance(record, Started)}
        for frozen in (record for record in records if isinstance(record, Frozen)):
            called |= {action.op for action in frozen.actions if not action.refusal}
        if missing := sorted(called - known):
            raise UserError(f"the run needs the tool '{missing[0]}', which the agent now lacks")

    def _operations_of(self, resolved: ResolvedAgent) -> list[Operation]:
        state = self._state
        tools = [tool_operation(state, resolved, tool) for tool in resolved.agent.tools]
        tools += [handoff_operation(state, resolved, *handoff) for handoff in resolved.handoffs]
        for name, times in Counter(tool.name for tool in tools).items():
            if times > 1:
                _log.warning(
                    "%s has %d tools called %s; the last counts", resolved.key, times, name
                )
        tools = list({tool.name: tool for tool in tools}.values())
        asking = model_operation(ModelCalls(state, resolved))
        return [*tools, asking, review_operation(state, resolved)]


def _tracer(agent: Agent, options: Options, config: FluxConfig) -> Tracer | None:
    tracer = agent.tracer if options.tracer is None else options.tracer
    if tracer is None and config.tracing_enabled:
        from flux.tracing.console import ConsoleTracer

        return ConsoleTracer()
    return tracer


def _check(options: Options, tracer: Tracer | None) -> None:
    if options.session is not None:
        require(options.session, "a session", "get_messages", "add_messages")
    if options.approver is not None:
        require(options.approver, "an approver", "review")
    if tracer is not None:
        require(tracer, "a tracer", "start_span", "flush")
    for middleware in options.middleware:
        require(middleware, "a middleware", "process")


def _log_at(level: str) -> None:
    """The usual level leaves the logger as the program has set it up."""
    if level != FluxConfig.log_level:
        try:
            _log.setLevel(level.upper())
        except ValueError:
            raise ConfigurationError(f"log_level is {level!r}, not a level of `logging`") from None
