"""The one function that every call takes.

    validate → authorize → approve → record start → guarded IO → redact → record outcome

A step that has an outcome is served from the journal, and is neither authorized nor redacted again.
"""

from msgspec import Struct
from msgspec.structs import replace

from flux.envelope.approval import ASSUMED, Approvals, refusal_of
from flux.envelope.operation import Call, Operation
from flux.envelope.recovery import has_happened
from flux.envelope.run import Run
from flux.envelope.site import Site
from flux.envelope.step import Step
from flux.exceptions import Denied, RunError
from flux.journal.records import Action, Approval, Asked, Failure, Finished
from flux.values import Json, Object


class Permit(Struct, frozen=True):
    """Leave to run one action as it was frozen. `by` approved it, unless policy alone did."""

    action: Action
    by: str | None


class Dispatcher:
    def __init__(self, run: Run, approvals: Approvals) -> None:
        self._run, self._approvals = run, approvals

    async def dispatch(
        self, site: Site, operation: Operation, arguments: Object, permit: Permit | None = None
    ) -> Json:
        run = self._run
        arguments = run.secrets.redact(arguments)
        started, finished = run.journal.recall(site.step, operation.name, arguments)
        if finished and not (started and operation.container):
            return _outcome(finished)
        step = Step(run, site, operation, arguments, finished)
        try:
            if started and operation.container:
                call = run.gate.reenter(site, operation, started)
                return step.succeed(await operation.perform(call))
            if started and await has_happened(run, operation, started):
                return step.succeed(operation.files.value(arguments) if operation.files else None)
            call = await run.gate.examine(site, operation, arguments)
            call, by = await self._admit(call, permit)
            step.start(call, by)
            return step.succeed(await operation.perform(call))
        except RunError as error:
            raise step.fail(error) from None

    def refuse(self, site: Site, name: str, arguments: Object, failure: Failure) -> Failure:
        """Record a call that will not be dispatched. Gives the failure that stands for it."""
        journal, redact = self._run.journal, self._run.secrets.redact
        finished = journal.find(Finished, site.step)
        if finished is None:
            failure = Failure(failure.kind, redact(failure.message))
            finished = Finished(site.step, name, redact(arguments), error=failure, use=site.use)
            journal.append(finished)
        return finished.error or failure

    async def _admit(self, call: Call, permit: Permit | None) -> tuple[Call, str | None]:
        """The call, bound to the file hashes that it may act on, and who approved it."""
        asks = call.verdict.decision == "ask"
        if permit is None or (asks and permit.by is None):
            if not (asks or call.operation.files or self._run.journal.find(Asked, call.site.step)):
                return call, None
            permit = await self._obtain(call, asks)
        action = permit.action
        if (action.op, action.input, action.subjects) != (
            call.operation.name,
            call.arguments,
            call.subjects,
        ):
            raise Denied(f"the approval is stale: {action.op} now leads elsewhere than was shown")
        return replace(call, changes=action.changes), permit.by

    async def _obtain(self, call: Call, asks: bool) -> Permit:
        """A call made outside a batch is approved as a batch of one."""
        asked = self._run.journal.find(Asked, call.site.step)
        if asked and isinstance(asked.request, Approval):
            (action,) = asked.request.actions
        else:
            shown = asks and not self._approvals.assume_yes
            (action,) = await self._run.gate.freeze([call], shown=shown)
            if action.refusal:
                raise action.refusal.error()
            if not shown:
                return Permit(action, ASSUMED if asks else None)
        receipt = await self._approvals.obtain(call.site.step, (action,))
        if not receipt.approved:
            raise Denied(f"{action.op} was refused: {refusal_of(receipt)}")
        return Permit(action, receipt.by)


def _outcome(finished: Finished) -> Json:
    if finished.error:
        raise finished.error.error()
    return finished.value
