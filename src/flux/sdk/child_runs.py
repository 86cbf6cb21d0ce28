"""A child run: an agent that a tool call runs, recorded in its parent's journal under that call.

Its calls take the parent's dispatcher, so the caller, rules, approver and limits are the parent's.
"""

from __future__ import annotations

from itertools import count
from typing import TYPE_CHECKING, Any

from flux.agent import Agent
from flux.context import RunContext, ToolContext, Usage
from flux.envelope.operation import Call
from flux.envelope.site import CallSite
from flux.exceptions import MaxTurnsExceeded, RunError, UserError
from flux.interpreter.decisions import decide
from flux.journal.journal import is_under
from flux.journal.records import Closed, Decided, Failure, Opened, Record, Resumed, Told
from flux.journal.views import queries
from flux.journal.views.tool_calls import CHILD
from flux.loop.child_runs import run_child
from flux.loop.history import History
from flux.loop.state import Answer
from flux.models.base import ModelRequest
from flux.ops.ai.model_call import ModelReply
from flux.sdk import conversation
from flux.sdk.agents import maybe_await, resolve_agents
from flux.sdk.guardrails import guard
from flux.sdk.model_calls import ModelCalls
from flux.sdk.operations import agent_operations, names_tools, prepare_tools
from flux.sdk.parent_call import ChildStopped, ParentCall, current_call
from flux.sdk.reporter import handoffs_in
from flux.sdk.results import RunResult
from flux.sdk.state import AgentRunState, turns_in
from flux.values import Object, digest

if TYPE_CHECKING:
    from flux.sdk.options import Options


class ChildRun:
    """Making one checks it, and gives it its step. `options` are those of `Runner.run`, if any."""

    def __init__(
        self, parent: ParentCall, agent: Agent, input: Any, options: Options | None
    ) -> None:
        outer = parent.state
        if options:
            _check_no_wider(parent, options)
            outer.host.secrets.register_all(options.secrets or {})
        config = (options and options.config) or outer.config
        model, inherited = options.model if options else None, parent.agent.model
        if getattr(inherited, "answers_for_children", False) is True:
            model = inherited
        self._agents = resolve_agents(agent, model, config, outer.host, "complete", parent.agent)
        self._parent, self._agent, self._run = parent, agent, parent.call.run
        self._session = options.session if options else None
        self._messages = self._run.secrets.redact(conversation.messages_of(input))
        self._site = _site_for(parent, {"agent": agent.name, "input": digest(self._messages)})
        self._said = [each["content"] or "" for each in self._messages if each["role"] == "user"]
        own = [it for it in options.middleware if it not in outer.middleware] if options else []
        self._state = AgentRunState(
            host=outer.host,
            options=outer.options,
            context=_context_for(outer.context, options.context if options else None),
            config=config,
            telemetry=outer.telemetry,
            middleware=(*outer.middleware, *own),
            max_turns=agent.settings._turns(config.default_max_turns),
            stream=None,
            is_resumable=outer.is_resumable,
            turns=turns_in(self._records()),
            parent=outer,
            thread=self._site.step,
            input="".join(self._said[-1:]),
        )

    async def run(self) -> RunResult:
        current_call.set(None)  # A guardrail's own run is no child of the tool's.
        state, run, speaker = self._state, self._run, self._state.telemetry.agent
        if names_tools(self._agent) and not self._parent.call.operation.container:
            await state.host.prepare()  # Those of `as_tool` were found with its parent's.
            await prepare_tools(state.host, self._agent)
        catalogue = agent_operations(state, self._agents, _ChildModelCalls)
        await self._open_thread()
        name, failure = self._agent.name, None
        state.telemetry.open(self._site.step, "invoke_agent", name, {"agent.name": name})
        try:
            answer = await run_child(run, self._site, next(iter(self._agents)), catalogue)
        except RunError as error:
            failure = Failure.of(error)
            raise state.failure or error from None
        except Exception as stop:
            self._parent.stops.append(stop)
            self._parent.state.failure = state.failure
            raise ChildStopped from None
        finally:
            state.telemetry.agent = speaker
            state.telemetry.close(self._site.step, failure)
        await self._keep(answer)
        return self._result(answer)

    async def _open_thread(self) -> None:
        run, step = self._run, self._site.step_of("input")
        if run.journal.find(Told, step) is None:
            await guard(self._state, self._agent, "input", self._said)
            earlier = run.secrets.redact(await conversation.history_in(self._session))
            run.journal.append(Told(step, self._site.step, [*earlier, *self._messages]))

    async def _keep(self, answer: Answer) -> None:
        """Add the input and the answer to the child's own session, once."""
        journal, step = self._run.journal, self._site.step_of("kept")
        if self._session is not None and journal.find(Decided, step) is None:
            answered = conversation.answer_message(answer.reply.text, answer.reply.to_json())
            await maybe_await(self._session.add_messages([*self._messages, answered]))
            journal.append(Decided(step, True))

    def _result(self, answer: Answer) -> RunResult:
        journal, records = self._run.journal, self._records()
        last, text = self._agents[answer.state.agent or ""], answer.reply.text
        handoffs = [
            {"source": each.value["source"], "target": each.value["target"], "tool_name": each.op}
            for each in handoffs_in(records, self._site.step)
        ]
        return RunResult(
            last.shape.parse(text) if last.shape else text,
            last.agent,
            Usage(**queries.usage([journal.opened, *records]) or {}),
            journal.view(History).messages(self._site.step),
            handoffs,
            turns_in(records),
            session=journal.session,
            finish_reason=answer.reply.finish_reason,
        )

    def _records(self) -> list[Record]:
        return [
            record
            for record in self._run.journal.records
            if not isinstance(record, Opened | Resumed | Closed)
            and is_under(record.step, self._site.step)
        ]


class _ChildModelCalls(ModelCalls):
    """A child's turn also counts against the `max_turns` of each run above it."""

    async def send(self, call: Call, request: ModelRequest) -> ModelReply:
        above, state = [], self._state.parent
        while state and "agent" in call.arguments:
            if state.turns >= state.max_turns:
                problem = f"no answer after {state.max_turns} turns, the parent run's max_turns"
                raise self._state.fail(MaxTurnsExceeded(problem))
            above.append(state)
            state = state.parent
        for state in above:  # Before the call, so that children that run at once cannot overspend.
            state.turns += 1
        try:
            return await super().send(call, request)
        except BaseException:
            for state in above:
                state.turns -= 1
            raise


def _check_no_wider(parent: ParentCall, options: Options) -> None:
    state = parent.state
    others = {
        "host": options.host and options.host._host is not state.host,
        "caller": options.caller not in (None, parent.call.run.gate.caller.name),
        "approver": options.approver is not None and options.approver is not state.options.approver,
    }
    for name, is_other in others.items():
        if is_other:
            raise UserError(f"a run that a tool starts has its parent's {name}; leave out {name}=")


def _site_for(parent: ParentCall, identity: Object) -> CallSite:
    """A tool that runs again finds each child where it was. A new one could repeat its effects."""
    call, journal, is_skipping = parent.call, parent.call.run.journal, False
    for index in count():
        site = call.site.at(f"{CHILD}{index}")
        if site.step not in parent.steps:
            if (recorded := journal.find(Decided, site.step)) is None or recorded.value == identity:
                break
            is_skipping = True
    if recorded is None and is_skipping:
        raise RunError(
            f"{call.operation.name} ran again, and gave another agent or input than before to the"
            " run that it starts; that run was not made"
        )
    parent.steps.add(site.step)
    decide(journal, site, lambda: identity)
    return site if call.operation.container else site.entered()


def _context_for(outer: RunContext[Any], given: Any) -> RunContext[Any]:
    """It shares its parent's usage and metadata, and counts its own turns."""
    inherits = given is None or isinstance(given, ToolContext)
    value = given.user_context if isinstance(given, RunContext) else given
    context: RunContext[Any] = RunContext(outer.user_context if inherits else value, outer.usage)
    context._metadata = (given if isinstance(given, RunContext) else outer)._metadata
    return context
