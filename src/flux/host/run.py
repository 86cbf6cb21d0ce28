"""One run in this process: the envelope around its journal, from its first step to its end."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from flux.envelope.approval import Approvals, Review
from flux.envelope.batch import Batches
from flux.envelope.dispatcher import Dispatcher
from flux.envelope.gate import Gate
from flux.envelope.policy import Caller
from flux.envelope.rules import Rule
from flux.envelope.run import Event
from flux.envelope.site import Site
from flux.exceptions import Denied, FluxError, RunError
from flux.host.answers import Answer
from flux.interpreter.flows import run_flow
from flux.journal import views
from flux.journal.journal import Journal, Parked, unanswered
from flux.journal.records import Answered, Approval, Asked, Closed, Status, now_ms
from flux.lang import tree
from flux.values import Json, Object

if TYPE_CHECKING:
    from flux.host.flux import Flux
    from flux.models.base import Model

LOOP_FILE = "adaptive.flux"


class Outcome(Struct, frozen=True):
    """How a run ended, or why it is parked. `status` is one of those that set the exit code."""

    session: str | None
    status: str
    result: Json = None
    error: str | None = None
    pending: list[Object] = []
    usage: dict[str, int] | None = None


class LiveRun:
    """Implements `envelope.run.Run`. It owns the run until `finish` returns."""

    def __init__(self, host: Flux, journal: Journal, flow: tree.Flow, model: str | None) -> None:
        self._host, self._flow, self._model = host, flow, model
        self.journal = journal
        self.operations, self.system, self.secrets = host.operations, host.system, host.secrets
        self.gate = Gate(self, Caller(journal.opened.caller), host.policy)
        self._approvals = Approvals(
            self, host.approver, assume_yes=host.assume_yes, adopt=self._adopt
        )
        self.dispatcher = Dispatcher(self, self._approvals)
        self.batches = Batches(self, self._approvals)

    def model(self) -> Model:
        return self._host.model(self._model)

    def emit(self, event: Event) -> None:
        self._host.listener(event)

    def answer(self, asked: Asked, answer: Answer, by: str) -> None:
        if isinstance(answer, Review):
            assert isinstance(asked.request, Approval)
            self._approvals.issue(asked.step, asked.request.actions, answer)
        else:
            value = self.secrets.redact(answer.value)
            self.journal.append(Answered(asked.step, value, by, now_ms() - asked.at))

    async def finish(self) -> Outcome:
        """Run from the top until the run ends or parks. Cancelling it ends it for good."""
        try:
            self.journal.append(await self._run())
        except asyncio.CancelledError:
            self.journal.append(Closed("cancelled"))
            raise
        except FluxError as error:
            # The journal, the record or the set-up is at fault, so the run stays open to resume.
            return Outcome(self.journal.session, "failed", error=self.secrets.redact(str(error)))
        finally:
            self.journal.release()
        return self.outcome()

    def outcome(self) -> Outcome:
        records = self.journal.records
        closed = records[-1]
        assert isinstance(closed, Closed)
        pending = [views.describe_request(asked) for asked in unanswered(records)]
        usage = views.usage(records)
        return Outcome(
            self.journal.session, closed.status, closed.result, closed.error, pending, usage
        )

    async def _run(self) -> Closed:
        opened = self.journal.opened
        try:
            result = await run_flow(self, opened.file, self._flow, opened.inputs, Site())
        except Parked:
            return Closed(views.parked_status(unanswered(self.journal.records)))
        except RunError as error:
            is_ours = opened.mode == "turn" and opened.file == LOOP_FILE
            message = str(error) if is_ours or not error.where else f"{error.where}: {error}"
            status: Status = "denied" if isinstance(error, Denied) else "failed"
            return Closed(status, error=self.secrets.redact(message))
        return Closed("done", self.secrets.redact(result))

    def _adopt(self, rules: Sequence[Rule]) -> None:
        self._host.adopt(rules)
        self.gate.policy = self.gate.policy.adding(rules)
