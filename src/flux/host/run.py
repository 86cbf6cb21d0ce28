"""One run in this process: the envelope around its journal, from its first step to its end."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from flux.envelope.approval import Approvals, Review
from flux.envelope.batch import Batches
from flux.envelope.cancellation import ReplayEnded
from flux.envelope.current_caller import acting_for
from flux.envelope.dispatcher import Dispatcher
from flux.envelope.gate import Gate
from flux.envelope.modes import Mode, checked_mode, mode_set_by, recorded_mode
from flux.envelope.policy import Caller
from flux.envelope.recording import recorded_run
from flux.envelope.rules import Rule
from flux.envelope.services import Event
from flux.envelope.site import CallSite, Stopwatch
from flux.envelope.steering import Steering
from flux.exceptions import Denied, FluxError, RunError, Suspended
from flux.fairness import give_way
from flux.host.answers import Answer
from flux.host.crash_loops import end_trial
from flux.host.kinds import RunKind, Turn
from flux.host.options import RunOptions
from flux.host.registered_ops import RunRegistry
from flux.interpreter.compiler import makes_steps
from flux.interpreter.flows import Interpreter
from flux.interpreter.gather import undisturbed
from flux.journal.journal import MODE_CHANGE, Journal, Parked, unanswered
from flux.journal.records import (
    CANCELLED,
    Answered,
    Approval,
    Asked,
    Closed,
    Decided,
    Kept,
    Opened,
    Record,
    Status,
    now_ms,
)
from flux.journal.task_group import Group
from flux.journal.views import queries
from flux.lang import tree
from flux.lang.limits import size_of
from flux.loop.user_notes import COMMAND_FILE, COMMAND_FILE_LINES
from flux.values import Json, Object

if TYPE_CHECKING:
    from flux.host.host import Host
    from flux.models.base import Model

LOOP_FILE, DIRECT_FILE = "adaptive.flux", "direct.flux"
_LARGEST_SYMBOL = 1024 * 1024


class Outcome(Struct, frozen=True):
    """How a run ended, or why it is parked. `status` is one of those that set the exit code."""

    session: str | None
    status: str
    result: Json = None
    error: str | None = None
    pending: list[Object] = []
    usage: dict[str, int] | None = None
    withdrawn: list[Object] = []
    """The requests of the parked turn whose place this one took."""


def outcome_of(session: str, run: int, records: Sequence[Record]) -> Outcome:
    """That of a run which has ended or parked."""
    opened, closed = records[0], records[-1]
    assert isinstance(opened, Opened) and isinstance(closed, Closed)
    pending = [queries.describe_request(asked) | {"run": run} for asked in unanswered(records)]
    usage = queries.usage(records)
    status = "failed" if closed.status == "interrupted" else closed.status
    withdrawn = list(opened.withdrew)
    return Outcome(session, status, closed.result, closed.error, pending, usage, withdrawn)


def _is_kept(record: Record) -> bool:
    return isinstance(record, Kept)


class Run:
    """A run in this process. It implements `RunServices`, and is owned until `execute` returns."""

    def __init__(
        self,
        host: Host,
        kind: RunKind,
        options: RunOptions,
        journal: Journal,
        program: tree.Program,
        flow: tree.Flow,
        model: str | None,
    ) -> None:
        self._host, self._flow, self._model = host, flow, model
        self._has_stopped = False
        self.tasks = Group()
        self.cancelled_by = None if options.origin else options.caller
        """Who is on record if its task is cancelled. A service says who, as it cancels."""
        self.kind, self.options, self.program = kind, options, program
        self.journal, self.system, self.secrets = journal, host.system, host.secrets
        self.registry = RunRegistry(self, host.catalogue_of(options))
        self.catalogue, self.settings = self.registry.operations, options.settings
        if journal.opened.file in (COMMAND_FILE, COMMAND_FILE_LINES):
            from flux.ops.process.user_command import RUN_LINE

            self.catalogue[RUN_LINE.name] = RUN_LINE  # Here, so that a resumed run has it too.
        self._site = kind.site(program, journal.opened)
        for name, operation in kind.operations(self, self._site).items():
            self.catalogue.setdefault(name, operation)
        policy = replace(host.policy, mode=recorded_mode(journal.filtered(mode_set_by)))
        if options.unattended and not (options.approver or options.assume_yes):
            policy = replace(policy, unattended=options.unattended)
        self._interpreter = Interpreter(self, program, self.catalogue)
        self.gate = Gate(self, Caller(journal.opened.caller), policy)
        self.approvals = Approvals(
            journal,
            self.secrets,
            self.gate,
            options.approver,
            assume_yes=options.assume_yes,
            adopt=self._save_rules,
        )
        self.dispatcher = Dispatcher(journal, self.secrets, self.system, self.gate, self.approvals)
        self.steering = Steering(journal, self.secrets, options.person)
        self.batches = Batches(
            journal, self.secrets, self.gate, self.approvals, self.dispatcher, self.steering
        )

    @property
    def mode(self) -> Mode:
        return self.gate.policy.mode

    def set_mode(self, mode: Mode) -> None:
        """Change the mode from the next call on. It does nothing once the run has stopped."""
        journal = self.journal
        if checked_mode(mode) == self.mode or self._has_stopped or self.kind.fixed_mode:
            return
        journal.append(Decided(f"{MODE_CHANGE}{len(journal.records)}", mode), sync=True)
        self.gate.policy = replace(self.gate.policy, mode=mode)

    def model(self, name: str | None = None) -> Model:
        return self._host.model(name or self._model)

    def user_files(self, pattern: str) -> Mapping[str, Callable[[], str]]:
        return self._host.user_files(pattern)

    def emit(self, event: Event) -> None:
        self._host.emit(self.options, self.journal.session, self.journal.run, event)

    def answer(self, asked: Asked, answer: Answer) -> None:
        if isinstance(answer, Review):
            assert isinstance(asked.request, Approval)
            self.approvals.issue(asked.step, asked.request.actions, answer)
        else:
            value, by = self.secrets.redact(answer.value), self.options.caller
            self.journal.append(Answered(asked.step, value, by, now_ms() - asked.at))

    async def execute(self) -> Outcome:
        """Run from the top until the run ends or parks. Cancelling it ends it for good."""
        with acting_for(self.journal.opened.caller), self.tasks.entered():
            return await self._execute()

    async def _execute(self) -> Outcome:
        running, watch = asyncio.create_task(self._begin()), Stopwatch()
        try:
            try:
                closed = await asyncio.shield(running)
                await give_way()
                await self._close(closed)
            except asyncio.CancelledError:
                await undisturbed(self._cancel(running, watch))
                raise
        except FluxError as error:
            # The journal, the record or the set-up is at fault, so the run stays open to resume.
            end_trial(self.journal)
            return Outcome(self.journal.session, "failed", error=self.secrets.redact(str(error)))
        finally:
            self._has_stopped = True
            self.journal.release()
            self._keep_warm()
            if self.options.hooks:
                await self.options.hooks.stopped(self)
        return self.outcome()

    def outcome(self) -> Outcome:
        journal = self.journal
        replies = journal.filtered(queries.is_model_call)
        telling = [journal.opened, *replies, *journal.waiting, journal.records[-1]]
        return outcome_of(journal.session, journal.run, telling)

    def _keep_warm(self) -> None:
        # These steps leave something in this object, which the next one will lack.
        self.journal.parked_rounds.must_replay([*self.registry.installed_at, *self.batches.unspent])
        self._host.warm_journals.keep(self.journal)

    async def _begin(self) -> Closed:
        try:
            if self.options.hooks:
                await self.options.hooks.starting(self)
        except (RunError, Suspended) as error:
            status: Status = "failed" if isinstance(error, RunError) else "interrupted"
            return Closed(status, error=self.secrets.redact(str(error)))
        return await self.interpret()

    async def _close(self, closed: Closed) -> None:
        if closed.status == "cancelled" and (decided := self.journal.find(Decided, CANCELLED)):
            closed = replace(closed, by=decided.by)
        if self.options.hooks:
            await self.options.hooks.closing(self, closed)
        self.journal.append(closed)

    async def _cancel(self, running: asyncio.Task[Closed], watch: Stopwatch) -> None:
        """Recorded first, as a timeout is, so that a crash in the clean-up resumes just that."""
        try:
            self.journal.append(Decided(CANCELLED, round(watch.elapsed()), self.cancelled_by))
        finally:
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)
        await self._close(
            await self.interpret() if makes_steps(self._flow) else Closed("cancelled")
        )

    async def interpret(self) -> Closed:
        """From the top, as far as it can go. The record that it gives is not yet appended."""
        opened, cancelled = self.journal.opened, self.journal.find(Decided, CANCELLED)
        site = self._site.cancelled_after(cancelled.value) if cancelled else self._site
        env, progress = dict(opened.inputs), self._progress()
        try:
            result = await self._run_flow(env, site)
            closed = Closed("done", self.secrets.redact(result))
        except ReplayEnded:
            closed = Closed("cancelled")
        except Suspended as error:
            closed = Closed("interrupted", error=self.secrets.redact(str(error)))
        except Parked:
            if pending := self.journal.waiting:
                closed = Closed(queries.parked_status(pending))
            elif self.journal.unrecorded:
                closed = Closed("awaiting")
            elif self._progress() > progress:
                # An arm parked behind another at a `once`, and that one has since gone on.
                return await self.interpret()
            else:
                closed = Closed("failed", error="two arms each wait for the other at a `once`")
        except RunError as error:
            is_declared = any(each is self._flow for each in self.program.declarations)
            is_shipped = opened.file in (LOOP_FILE, DIRECT_FILE) or not is_declared
            is_ours = isinstance(self.kind, Turn) and is_shipped
            message = str(error) if is_ours or not error.where else f"{error.where}: {error}"
            status: Status = "denied" if isinstance(error, Denied) else "failed"
            closed = Closed(
                status,
                error=self.secrets.redact(message),
                failed_at=error.step,
                unwound=error.unwound,
            )
        if isinstance(self.kind, Turn):
            return closed
        kept = {name: value for name, value in env.items() if size_of(value) <= _LARGEST_SYMBOL}
        too_large = tuple(name for name in env if name not in kept)
        return replace(closed, symbols=self.secrets.redact(kept), too_large=too_large)

    async def _run_flow(self, env: Object, site: CallSite) -> Json:
        try:
            async with recorded_run(self):
                result = await self._interpreter.run(self._flow, env, site)
        except (Parked, RunError, ReplayEnded):
            await self.kind.after(self, site, None)
            raise
        await self.kind.after(self, site, result)
        return result

    def _progress(self) -> int:
        return len(self.journal.filtered(_is_kept))

    def _save_rules(self, rules: Sequence[Rule]) -> None:
        self._host.save_rules(rules)
        self.gate.policy = self.gate.policy.adding(rules)
