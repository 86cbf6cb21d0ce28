"""The dispatcher: the one function through which every call runs.

    validate → authorize → approve → record start → guarded IO → redact → record outcome

A step that has an outcome gets it from the journal, and is neither authorized nor redacted again.
"""

from flux.envelope.approval import Approvals, Permit
from flux.envelope.budgets import Meters
from flux.envelope.cancellation import ReplayEnded, stop_if_cancelled
from flux.envelope.gate import Gate
from flux.envelope.missing_paths import with_nearest_paths
from flux.envelope.operation import Aborted, Call, Operation, ValueWithNote
from flux.envelope.recovery import AlreadyApplied, Recovery
from flux.envelope.seen_files import note_appends
from flux.envelope.site import CallSite
from flux.envelope.step import Step
from flux.envelope.undo_snapshots import save
from flux.exceptions import Divergence, FluxError, InDoubt, RunError
from flux.journal.journal import Journal, Parked
from flux.journal.records import Failure, Finished, Started
from flux.secrets.registry import Secrets
from flux.system.base import SymlinkInPath, System
from flux.values import Json, Object


class Dispatcher:
    def __init__(
        self, journal: Journal, secrets: Secrets, system: System, gate: Gate, approvals: Approvals
    ) -> None:
        self._journal, self._secrets = journal, secrets
        self._gate, self._approvals = gate, approvals
        self._recovery = Recovery(journal, secrets, system)

    async def dispatch(
        self, site: CallSite, operation: Operation, arguments: Object, permit: Permit | None = None
    ) -> Json:
        journal, gate, recovery = self._journal, self._gate, self._recovery
        step = Step(journal, self._secrets, site, operation, arguments)
        if step.finished and not (step.started and operation.container):
            return step.recorded_outcome()
        earlier = step.started
        try:
            if step.started and operation.container:
                return step.succeed(await _perform(gate.reenter(site, operation, step.started)))
            if earlier and site.cancellation and self._outlives_cancelling(earlier):
                await recovery.recover(operation, earlier, permit)
            if not operation.is_stage:
                stop_if_cancelled(journal, site)
            if step.started:
                permit = await recovery.recover(operation, step.started, permit)
            if site.meters and not operation.internal:
                journal.view(Meters).charge(site)
            if (
                permit is None
                and operation.opens_paths
                and (call := await gate.authorize_unresolved_read(site, operation, step.input))
            ):
                try:
                    step.start(call)
                    return step.succeed(await _perform(call))
                except SymlinkInPath:  # Nothing was read through the link. Authorize its target.
                    step = Step(journal, self._secrets, site, operation, arguments)
            while True:
                mode = gate.policy.mode
                call = await gate.authorize(site, operation, step.input)  # validate, authorize
                call = await self._approvals.admit(call, permit)  # approve
                if gate.policy.mode == mode:  # A person may change it while the call waits.
                    break
            if operation.idempotency_service:
                call = recovery.with_key(call, step.started)
            step.start(call, await save(call) if call.changes else ())  # record start
            return step.succeed(await _perform(call))  # guarded IO, redact, record outcome
        except AlreadyApplied as applied:
            value = operation.files.value(step.input) if operation.files else None
            return step.succeed(ValueWithNote(value, applied.note) if applied.note else value)
        except (RunError, InDoubt) as error:
            raise self._failed_or_in_doubt(step, earlier, error) from None
        except (ReplayEnded, Aborted) as stop:
            step.cancel(stop.partial if isinstance(stop, Aborted) else "")
            raise

    def refuse(self, site: CallSite, name: str, arguments: Object, failure: Failure) -> Failure:
        """Record a call that will not be dispatched. Returns the failure as recorded."""
        journal, redact = self._journal, self._secrets.redact
        finished = journal.find(Finished, site.step)
        if finished is None:
            if started := journal.find(Started, site.step):  # It may have happened.
                raise Divergence.at(site.step, f"{started.op} was started", failure.message)
            stop_if_cancelled(journal, site)
            failure = Failure(failure.kind, redact(failure.message))
            finished = Finished(site.step, name, redact(arguments), error=failure, use=site.use)
            journal.append(finished)
        return finished.error or failure

    def _outlives_cancelling(self, started: Started) -> bool:
        """Cancelling a Python agent stops neither a tool's thread nor a request that was sent."""
        journal = self._journal
        return started.needs_settling and bool(journal.opened.agent) and not journal.replaying

    def _failed_or_in_doubt(
        self, step: Step, earlier: Started | None, error: RunError | InDoubt
    ) -> BaseException:
        if isinstance(error, InDoubt):
            if step.started:
                return self._recovery.doubt(step.started, str(error))
            return step.fail(RunError(str(error)))
        # A repeat that is refused does not prove that the first attempt had no effect.
        if earlier and step.started is earlier and self._recovery.is_unsettled(earlier):
            return self._recovery.doubt(earlier, f"its outcome cannot be asked for: {error}")
        return step.fail(error)


async def _perform(call: Call) -> Json | ValueWithNote:
    try:
        result = await call.operation.perform(call)
        if call.changes:
            await note_appends(call)
        return result
    except RunError as error:
        error.args = (await with_nearest_paths(call, str(error)),)
        raise
    except (FluxError, Parked, ReplayEnded):
        raise
    except Exception as error:  # If it were not recorded, every resume would raise it again.
        raise RunError(f"{call.operation.name} raised {type(error).__name__}: {error}") from error
