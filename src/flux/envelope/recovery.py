"""What becomes of an effect that has a start and no outcome. It is never repeated silently."""

from typing import Literal, TypeAlias

from flux.envelope.approval import Permit
from flux.envelope.operation import Operation
from flux.envelope.run import Run
from flux.exceptions import RunError
from flux.journal.journal import Parked
from flux.journal.records import Answered, Asked, Doubt, Grant, Started

Settled: TypeAlias = Literal["retry", "done", "fail"]


class Happened(Exception):
    """The effect took place, and only its outcome was lost."""


async def recover(
    run: Run, operation: Operation, started: Started, permit: Permit | None
) -> Permit | None:
    """The permit to run it again under, if it may be. Parks where nobody can tell."""
    step = f"{started.step}/doubt:{run.journal.starts[started.step]}"
    match run.journal.find(Answered, step):
        case Answered(value="retry", by=by):
            return Permit(Grant("person", by))
        case Answered(value="done"):
            raise Happened
        case Answered(by=by):
            raise RunError(f"{operation.name} was interrupted, and {by} marked it as failed")
    if run.journal.find(Asked, step) is None:
        if started.changes:
            settlement = await run.system.settle(started.changes)
            if settlement == "applied":
                raise Happened
            if settlement == "untouched":
                return permit
        elif operation.idempotency == "idempotent":
            return permit
        run.journal.append(Asked(step, Doubt(started.op, started.input)))
    raise Parked
