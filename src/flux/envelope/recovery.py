"""What becomes of an effect that has a start and no outcome. It is never repeated silently."""

from flux.envelope.operation import Operation
from flux.envelope.run import Run
from flux.exceptions import RunError
from flux.journal.journal import Parked
from flux.journal.records import Answered, Asked, Doubt, Started

RESOLUTIONS = ("retry", "done", "fail")


async def has_happened(run: Run, operation: Operation, started: Started) -> bool:
    """True if the effect took place, and false if it may be run. Parks where nobody can tell."""
    step = f"{started.step}/doubt:{run.journal.starts[started.step]}"
    if answer := run.journal.find(Answered, step):
        if answer.value == "fail":
            raise RunError(f"{operation.name} was interrupted, and {answer.by} marked it as failed")
        return bool(answer.value == "done")
    if run.journal.find(Asked, step) is None:
        if started.changes:
            settlement = await run.system.settle(started.changes)
            if settlement != "unknown":
                return settlement == "applied"
        elif operation.idempotency == "idempotent":
            return False
        run.journal.append(Asked(step, Doubt(started.op, started.input)))
    raise Parked
