"""One run of an agent: `direct.flux` on a host, with the program's objects as its operations.

All that it reports is read off the journal, so a run that is resumed reports the whole of itself.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from traceback import format_exception
from typing import TYPE_CHECKING, NoReturn

from flux.agent import Agent
from flux.context import Usage
from flux.events import bus as events
from flux.exceptions import (
    Denied,
    GuardrailTripwireError,
    RunError,
    UserError,
)
from flux.host import kinds
from flux.host.answers import Answer, unfinished
from flux.host.run import Outcome, Run
from flux.journal.records import (
    Closed,
    Record,
)
from flux.journal.views import queries
from flux.loop.history import History
from flux.sdk.hooks import RunHooks
from flux.sdk.operations import prepare_tools
from flux.sdk.options import Options
from flux.sdk.reporter import handoffs_in
from flux.sdk.results import RunResult
from flux.sdk.state import turns_in
from flux.values import Object

if TYPE_CHECKING:
    pass


class AgentRun:
    """A run that `Runner` drives, with `start` or `resume`. Making it starts nothing."""

    def __init__(self, agent: Agent, options: Options, *, streamed: bool = False) -> None:
        self.hooks = RunHooks(agent, options, streamed=streamed)
        self.host = self.hooks.host

    async def start(self, messages: list[Object]) -> RunResult:
        async def begin() -> Run:
            self.hooks.state.telemetry.run_starts()  # The input guardrails are inside its span.
            inputs, session = await self.hooks.first_inputs(messages)
            kind = kinds.AgentRun(name=self.hooks.current.key)
            return self.host.start_agent(kind, inputs, self.hooks.options, session)

        return await self._run_to_end(begin)

    async def resume(self, session: str, answer: Answer | None, step: str | None) -> RunResult:
        async def begin() -> Run:
            info = unfinished(self.host.store, session, step)
            kind = kinds.kind_of(self.host.store.opened(session, info.run))
            if not isinstance(kind, kinds.AgentRun):
                raise UserError(f"session {session} is no agent's; use the host's `resume`")
            self.host.check_workspace(info)
            kind.check(self.hooks.options)
            return self.host.resume(info, answer, options=self.hooks.options, step=step)

        return await self._run_to_end(begin)

    async def _run_to_end(self, begin: Callable[[], Awaitable[Run]]) -> RunResult:
        telemetry = self.hooks.state.telemetry
        try:
            if self.hooks.names_tools:
                await self.host.prepare()
                await prepare_tools(self.host, self.hooks.agent)
                self.hooks.add_operations()
            await self.host.prepare(self.hooks.options)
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
            if self.hooks.given.host is None:
                await self.host.aclose()

    async def _result(self, run: Run, outcome: Outcome) -> RunResult:
        if outcome.error is not None:
            self._fail(outcome, run.journal.records[-1])
        if self.hooks.session_error:
            raise self.hooks.session_error
        journal, shape, output = run.journal, self.hooks.current.shape, outcome.result
        replies = list(queries.paid_in_run(journal.records))
        if outcome.status == "done":
            output = shape.parse(output) if shape else output
            self.hooks.state.telemetry.emit(events.AGENT_END)
        handoffs = [
            {"source": each.value["source"], "target": each.value["target"], "tool_name": each.op}
            for each in handoffs_in(journal.records)
        ]
        return RunResult(
            output,
            self.hooks.current.agent,
            Usage(**outcome.usage or {}),
            (self.hooks.state.history or History(journal)).messages(""),
            handoffs,
            turns_in(replies),
            outcome.status,
            outcome.pending,
            outcome.session,
            replies[-1].value["finish_reason"],
        )

    def _fail(self, outcome: Outcome, last: Record) -> NoReturn:
        """With the error that the program's code or the SDK raised, unless it holds a secret."""
        failure = self.hooks.state.failure
        if failure and isinstance(last, Closed) and last.status == "interrupted":
            failure.add_note(f"`Runner.resume` goes on with the run, in session {outcome.session}")
            vars(failure)["session"] = outcome.session
        traceback = "".join(format_exception(failure)) if failure else ""
        if failure and self.host.secrets.redact(traceback) == traceback:
            raise failure
        if isinstance(failure, GuardrailTripwireError):
            raise type(failure)(failure.guardrail_name, self.host.secrets.redact(failure.details))
        raise (Denied if outcome.status == "denied" else RunError)(outcome.error)
