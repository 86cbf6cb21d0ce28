"""One run of an agent: `direct.flux` on a host, with the program's objects as its operations.

All that it reports is read off the journal, so a run that is resumed reports the whole of itself.
"""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from traceback import format_exception
from typing import TYPE_CHECKING, Any, NoReturn

from msgspec import Struct
from msgspec.structs import replace

from flux.agent import Agent
from flux.config import FluxConfig, get_config
from flux.context import RunContext, Usage
from flux.envelope.approval import Approver
from flux.envelope.current_caller import acting_for
from flux.events import bus as events
from flux.exceptions import (
    ConfigurationError,
    Denied,
    GuardrailTripwireError,
    InputGuardrailTripwireTriggered,
    JournalError,
    RunError,
    UserError,
)
from flux.host import kinds
from flux.host.answers import Answer, unfinished
from flux.host.flux import Flux
from flux.host.host import Host, new_session
from flux.host.options import RunOptions
from flux.host.run import Outcome, Run
from flux.interpreter.gather import undisturbed
from flux.journal.records import (
    ENDED,
    SCREENED,
    Closed,
    Decided,
    Frozen,
    Opened,
    Record,
    Resumed,
    Started,
)
from flux.journal.store import RunInfo
from flux.journal.stores.memory import MemoryStore
from flux.journal.views import queries
from flux.journal.views.tool_calls import outside_tool_calls
from flux.loop.history import History
from flux.media import File
from flux.middleware.base import Middleware
from flux.models.base import Model
from flux.sdk import context_check, conversation, earlier_runs
from flux.sdk.agents import ResolvedAgent, maybe_await, require, resolve_agents
from flux.sdk.guardrails import guard
from flux.sdk.operations import agent_catalogue, names_tools, prepare_tools, uses_workspace
from flux.sdk.reporter import Reporter, handoffs_in
from flux.sdk.results import RunResult
from flux.sdk.state import AgentRunState, Principal, turns_in
from flux.sdk.stream import StreamQueue
from flux.sdk.telemetry import Telemetry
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
    make_context: Callable[[Principal], Any] | None = None
    """A served agent's, in place of `context`."""


class AgentRun:
    """One run of an SDK agent. Making it checks everything, and starts nothing.

    It implements `AgentHooks`. `Runner` drives it with `start` or `resume`. A registered agent's
    is driven by the host, and `served` holds the options that the host was given for it.
    """

    def __init__(
        self,
        agent: Agent,
        options: Options,
        *,
        streamed: bool = False,
        served: RunOptions | None = None,
    ) -> None:
        config = options.config or get_config()
        host = options.host._host if options.host else Host()
        host.secrets.register_all(options.secrets or {})
        self._agents = resolve_agents(
            agent, options.model, config, host, "stream" if streamed else "complete"
        )
        self._options, self._is_served = options, served is not None
        self._screened: str | None = None
        """The prompt that the input guardrails saw before the run was recorded."""
        self._refusal: str | None = None
        self._is_in_session = False
        self._session_error: Exception | None = None
        self.queue = StreamQueue(host.secrets) if streamed else None
        tracer = _tracer(agent, options, config)
        _check(options, tracer)
        _log_at(config.log_level)
        bus = events.get_event_bus() if config.event_bus_enabled else None
        given = options.context
        run_options = served or replace(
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
            is_resumable=options.host is not None,
            # A served client must not read an answer that a guardrail is yet to refuse.
            shows_text=self._is_served
            and not any(it.agent.guardrails for it in self._agents.values()),
        )
        self._reporter = Reporter(
            self._agents, self._state.telemetry, self.queue, run_options.listener
        )
        self.host = host
        can_park = self._is_served or not isinstance(host.store, MemoryStore)
        self.options = replace(
            run_options,
            listener=self._reporter.on_event,
            unattended=run_options.unattended if can_park else _HOW_TO_APPROVE,
            hooks=self,
        )
        self._agent, self._names_tools = agent, names_tools(agent)
        if self._is_served or not self._names_tools:  # A host has prepared its agents' tools.
            self._add_operations()

    @property
    def current(self) -> ResolvedAgent:
        return self._reporter.current

    async def start(self, messages: list[Object]) -> RunResult:
        async def begin() -> Run:
            self._state.telemetry.run_starts()  # The input guardrails are inside its span.
            said = [each["content"] or "" for each in messages if each["role"] == "user"]
            with acting_for(self.options.caller):
                await self._screen(said)
            session, prefix = None, ""
            if self._refusal is None:
                session, prefix = self._options.session, self._prefix(self.options.caller)
            earlier = await earlier_runs.session_inputs(self.host.store, session, prefix)
            inputs = self._inputs(earlier, messages, "".join(said[-1:]))
            kind = kinds.AgentRun(name=self.current.key)
            return self.host.start_agent(kind, inputs, self.options, prefix + new_session())

        return await self._run_to_end(begin)

    async def resume(self, session: str, answer: Answer | None, step: str | None) -> RunResult:
        async def begin() -> Run:
            info = unfinished(self.host.store, session, step)
            kind = kinds.kind_of(self.host.store.opened(session, info.run))
            if not isinstance(kind, kinds.AgentRun):
                raise UserError(f"session {session} is no agent's; use the host's `resume`")
            self.host.check_workspace(info)
            kind.check(self.options)
            return self.host.resume(info, answer, options=self.options, step=step)

        return await self._run_to_end(begin)

    async def screen(self, prompt: str, options: RunOptions) -> None:
        if self._has_guardrails:
            with acting_for(options.caller):
                await self._make_context(Principal(options.caller, options.claims))
                await self._screen([prompt])
            self._screened = prompt

    def inputs(self, prompt: str, parts: Sequence[File], recent: Sequence[RunInfo]) -> Object:
        earlier = earlier_runs.served_inputs(self.host.store, recent)
        inputs = self._inputs(
            earlier, conversation.messages_of([prompt, *parts] if parts else prompt), prompt
        )
        is_due = self._has_guardrails and self._screened != prompt
        return inputs | {"unscreened": True} if is_due else inputs

    def record(self, opened: Opened) -> Opened:
        if not self._state.is_resumable:
            return opened
        if self._options.make_context:
            claims = self.host.secrets.redact(self.options.claims)
            opened = replace(opened, context=context_check.FROM_PRINCIPAL, claims=claims)
        else:
            context = context_check.fingerprint(self._state.context.user_context)
            opened = replace(opened, context=context)
        return replace(opened, portable=not uses_workspace(self.host, self._agent))

    def check(self, records: Sequence[Record]) -> None:
        self._check_tools(records)
        context, is_made = self._state.context.user_context, bool(self._options.make_context)
        context_check.check_context(records, context, from_principal=is_made)

    async def starting(self, run: Run) -> None:
        state, journal, opened = self._state, run.journal, run.journal.opened
        state.telemetry.run_is(journal)
        self._reporter.follow(journal)
        if any(isinstance(record, Resumed) for record in journal.records):
            state.context.usage = Usage(**queries.usage(journal.records) or {})
            state.turns = state.context.turn_count = turns_in(journal.records)
        try:
            await self._make_context(Principal(opened.caller, opened.claims))
            if "unscreened" in opened.inputs and not journal.find(Decided, SCREENED):
                await self._screen([opened.inputs["input"]])
                journal.append(Decided(SCREENED, self.host.secrets.redact(self._refusal)))
        except JournalError:
            raise
        except Exception as error:
            raise state.suspend_or_fail(error, journal.records) from error

    async def closing(self, run: Run, closed: Closed) -> None:
        journal, session, began = run.journal, self._options.session, run.journal.opened.context
        if closed.status not in ENDED and self._state.is_resumable:
            context = self._state.context.user_context
            is_hashed = began and context is not None and not self._options.make_context
            if is_hashed and (now := context_check.fingerprint(context, began)) != began:
                journal.append(Decided(f"{context_check.CHANGED}{len(journal.records)}", now))
        elif session is not None and not self._is_in_session:
            self._is_in_session, prefix = True, self._prefix(journal.opened.caller)
            try:
                await undisturbed(earlier_runs.add_run(journal, closed, session, prefix))
            except Exception as error:  # The run's end is recorded all the same.
                self._session_error = error

    async def stopped(self, run: Run) -> None:
        if self._is_served:
            telemetry, last = self._state.telemetry, run.journal.records[-1]
            outcome = run.outcome() if isinstance(last, Closed) else None
            if outcome and outcome.status == "done":
                telemetry.emit(events.AGENT_END)
            error = RunError(outcome.error) if outcome and outcome.error else None
            telemetry.run_ends(outcome.status if outcome else "failed", error)
            await telemetry.flush()

    @property
    def _has_guardrails(self) -> bool:
        sides = (getattr(it, "guardrail_type", "input") for it in self.current.agent.guardrails)
        return "input" in sides

    async def _make_context(self, principal: Principal) -> None:
        if (make := self._options.make_context) and self._state.context.user_context is None:
            self._state.context.user_context = await maybe_await(make(principal))

    async def _screen(self, texts: Sequence[str]) -> None:
        try:
            await guard(self._state, self.current.agent, "input", texts)
        except InputGuardrailTripwireTriggered as tripped:
            self._state.failure, self._refusal = tripped, str(tripped)

    def _inputs(self, earlier: Object, messages: list[Object], text: str) -> Object:
        """A refusal is recorded, and what was refused is not."""
        before = earlier["messages"]
        own = {"input": text, "messages": before + messages, "earlier": len(before)}
        if self._refusal is not None:
            own |= {"input": "", "messages": before, "refused": self._refusal}
        return earlier | own

    def _prefix(self, caller: str) -> str:
        if (session := self._options.session) is None or not self._state.is_resumable:
            return ""
        return earlier_runs.prefix_of(session, caller)

    async def _run_to_end(self, begin: Callable[[], Awaitable[Run]]) -> RunResult:
        telemetry = self._state.telemetry
        try:
            if self._names_tools:
                await self.host.prepare()
                await prepare_tools(self.host, self._agent)
                self._add_operations()
            await self.host.prepare(self.options)
            run = await begin()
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
            self._fail(outcome, run.journal.records[-1])
        if self._session_error:
            raise self._session_error
        journal, shape, output = run.journal, self.current.shape, outcome.result
        replies = list(queries.paid_in_run(journal.records))
        if outcome.status == "done":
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

    def _fail(self, outcome: Outcome, last: Record) -> NoReturn:
        """With the error that the program's code or the SDK raised, unless it holds a secret."""
        failure = self._state.failure
        if failure and isinstance(last, Closed) and last.status == "interrupted":
            failure.add_note(f"`Runner.resume` goes on with the run, in session {outcome.session}")
            vars(failure)["session"] = outcome.session
        traceback = "".join(format_exception(failure)) if failure else ""
        if failure and self.host.secrets.redact(traceback) == traceback:
            raise failure
        if isinstance(failure, GuardrailTripwireError):
            raise type(failure)(failure.guardrail_name, self.host.secrets.redact(failure.details))
        raise (Denied if outcome.status == "denied" else RunError)(outcome.error)

    def _check_tools(self, records: Sequence[Record]) -> None:
        """Whatever the run has called, or waits to, must still be there."""
        known = {each.name for each in self.host.catalogue_of(self.options).operations.values()}
        records = list(outside_tool_calls(records))
        called = {record.op for record in records if isinstance(record, Started)}
        for frozen in (record for record in records if isinstance(record, Frozen)):
            called |= {action.op for action in frozen.actions if not action.refusal}
        if missing := sorted(called - known):
            raise UserError(f"the run needs the tool '{missing[0]}', which the agent now lacks")

    def _add_operations(self) -> None:
        self.options = replace(self.options, catalogue=agent_catalogue(self._state, self._agents))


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
