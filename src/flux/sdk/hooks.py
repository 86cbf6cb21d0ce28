"""What an agent does around the steps of one run: its guardrails, context, session and trace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from flux.agent import Agent
from flux.config import get_config
from flux.context import RunContext, Usage
from flux.envelope.current_caller import acting_for
from flux.events import bus as events
from flux.exceptions import (
    InputGuardrailTripwireTriggered,
    JournalError,
    RunError,
    UserError,
)
from flux.host.host import Host, new_session
from flux.host.options import RunOptions
from flux.host.run import Run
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
from flux.media import File
from flux.sdk import context_check, conversation, earlier_runs
from flux.sdk.agents import ResolvedAgent, maybe_await, resolve_agents
from flux.sdk.guardrails import guard
from flux.sdk.operations import agent_catalogue, names_tools, uses_workspace
from flux.sdk.options import Options, check_options, set_log_level, tracer_for
from flux.sdk.reporter import Reporter
from flux.sdk.state import AgentRunState, Principal, turns_in
from flux.sdk.telemetry import Telemetry
from flux.values import Object

if TYPE_CHECKING:
    from flux.sdk.stream import StreamQueue

_HOW_TO_APPROVE = "give Runner an approver=, or a host= that has a store or an allow rule"


class RunHooks:
    """The `AgentHooks` of one run. Making them checks everything, and starts nothing.

    A registered agent's run is driven by the host, and `served` holds the options given for it.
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
        self.given, self._is_served = options, served is not None
        self._screened: str | None = None
        """The prompt that the input guardrails saw before the run was recorded."""
        self._refusal: str | None = None
        self._is_in_session = False
        self.session_error: Exception | None = None
        self.queue = _stream_queue(host) if streamed else None
        tracer = tracer_for(agent, options, config)
        check_options(options, tracer)
        set_log_level(config.log_level)
        bus = events.get_event_bus() if config.event_bus_enabled else None
        given = options.context
        run_options = served or replace(
            host.options,
            caller=options.caller or host.caller,
            approver=options.approver or host.options.approver,
        )
        self.state = AgentRunState(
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
            self._agents, self.state.telemetry, self.queue, run_options.listener
        )
        self.host = host
        can_park = self._is_served or not isinstance(host.store, MemoryStore)
        self.options = replace(
            run_options,
            listener=self._reporter.on_event,
            unattended=run_options.unattended if can_park else _HOW_TO_APPROVE,
            hooks=self,
        )
        self.agent, self.names_tools = agent, names_tools(agent)
        if self._is_served or not self.names_tools:  # A host has prepared its agents' tools.
            self.add_operations()

    @property
    def current(self) -> ResolvedAgent:
        return self._reporter.current

    async def first_inputs(self, messages: list[Object]) -> tuple[Object, str]:
        """The inputs of a run that `Runner` starts, and the id of its journal session."""
        said = [each["content"] or "" for each in messages if each["role"] == "user"]
        with acting_for(self.options.caller):
            await self._screen(said)
        session, prefix = None, ""
        if self._refusal is None:
            session, prefix = self.given.session, self._prefix(self.options.caller)
        earlier = await earlier_runs.session_inputs(self.host.store, session, prefix)
        return self._inputs(earlier, messages, "".join(said[-1:])), prefix + new_session()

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
        if not self.state.is_resumable:
            return opened
        if self.given.make_context:
            claims = self.host.secrets.redact(self.options.claims)
            opened = replace(opened, context=context_check.FROM_PRINCIPAL, claims=claims)
        else:
            context = context_check.fingerprint(self.state.context.user_context)
            opened = replace(opened, context=context)
        return replace(opened, portable=not uses_workspace(self.host, self.agent))

    def check(self, records: Sequence[Record]) -> None:
        self._check_tools(records)
        context, is_made = self.state.context.user_context, bool(self.given.make_context)
        context_check.check_context(records, context, from_principal=is_made)

    async def starting(self, run: Run) -> None:
        state, journal, opened = self.state, run.journal, run.journal.opened
        state.options = replace(state.options, caller=opened.caller)  # Not whoever resumes it.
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
        journal, session, began = run.journal, self.given.session, run.journal.opened.context
        if closed.status not in ENDED and self.state.is_resumable:
            context = self.state.context.user_context
            is_hashed = began and context is not None and not self.given.make_context
            if is_hashed and (now := context_check.fingerprint(context, began)) != began:
                journal.append(Decided(f"{context_check.CHANGED}{len(journal.records)}", now))
        elif session is not None and not self._is_in_session:
            self._is_in_session, prefix = True, self._prefix(journal.opened.caller)
            try:
                await undisturbed(earlier_runs.add_run(journal, closed, session, prefix))
            except Exception as error:  # The run's end is recorded all the same.
                self.session_error = error

    async def stopped(self, run: Run) -> None:
        if self._is_served:
            telemetry, last = self.state.telemetry, run.journal.records[-1]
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
        if (make := self.given.make_context) and self.state.context.user_context is None:
            self.state.context.user_context = await maybe_await(make(principal))

    async def _screen(self, texts: Sequence[str]) -> None:
        try:
            await guard(self.state, self.current.agent, "input", texts)
        except InputGuardrailTripwireTriggered as tripped:
            self.state.failure, self._refusal = tripped, str(tripped)

    def _inputs(self, earlier: Object, messages: list[Object], text: str) -> Object:
        """A refusal is recorded, and what was refused is not."""
        before = earlier["messages"]
        own = {"input": text, "messages": before + messages, "earlier": len(before)}
        if self._refusal is not None:
            own |= {"input": "", "messages": before, "refused": self._refusal}
        return earlier | own

    def _prefix(self, caller: str) -> str:
        if (session := self.given.session) is None or not self.state.is_resumable:
            return ""
        return earlier_runs.prefix_of(session, caller)

    def _check_tools(self, records: Sequence[Record]) -> None:
        """Whatever the run has called, or waits to, must still be there."""
        known = {each.name for each in self.host.catalogue_of(self.options).operations.values()}
        records = list(outside_tool_calls(records))
        called = {record.op for record in records if isinstance(record, Started)}
        for frozen in (record for record in records if isinstance(record, Frozen)):
            called |= {action.op for action in frozen.actions if not action.refusal}
        if missing := sorted(called - known):
            raise UserError(f"the run needs the tool '{missing[0]}', which the agent now lacks")

    def add_operations(self) -> None:
        self.options = replace(self.options, catalogue=agent_catalogue(self.state, self._agents))


def _stream_queue(host: Host) -> StreamQueue:
    from flux.sdk.stream import StreamQueue

    return StreamQueue(host.secrets)
