"""What becomes of an effect that has a start and no outcome. It is never repeated silently."""

import os
from typing import Literal, TypeAlias

from msgspec.structs import replace

from flux.envelope.approval import Permit
from flux.envelope.operation import Call, Operation
from flux.envelope.services import RunServices
from flux.exceptions import RunError
from flux.journal.journal import Parked
from flux.journal.records import Answered, Asked, Doubt, Grant, Started

Settled: TypeAlias = Literal["retry", "done", "fail"]


class AlreadyApplied(Exception):
    """The effect took place, and only its outcome was lost."""


async def recover(
    run: RunServices, operation: Operation, started: Started, permit: Permit | None
) -> Permit | None:
    """The permit to run it again under, if it may be. Parks where nobody can tell."""
    step = _doubt_step(run, started)
    match run.journal.find(Answered, step):
        case Answered(value="retry", by=by):
            return Permit(Grant("person", by, started.unattended))
        case Answered(value="done"):
            raise AlreadyApplied
        case Answered(by=by):
            raise RunError(f"{operation.name} was interrupted, and {by} marked it as failed")
    if started.changes:
        try:
            settlement = await run.system.settle(started.changes)
        except RunError as error:
            raise doubt(run, started, f"its files cannot be checked: {error}") from None
        if settlement == "unknown":
            raise doubt(run, started, "its files are neither as before it nor as after it")
        run.journal.withdraw(step)
        if settlement == "applied":
            raise AlreadyApplied
    elif operation.idempotency == "idempotent" or _is_remembered(operation, started):
        run.journal.withdraw(step)
    else:
        raise doubt(run, started, "Flux stopped while it was under way")
    return permit


def with_key(call: Call, started: Started | None) -> Call:
    """The key of the attempt that was cut off, unless a person has asked for another."""
    run, operation = call.run, call.operation
    if operation.idempotency_service is None:
        return call
    if started and is_unsettled(run, started):
        return replace(call, key=started.key, is_repeat=True)
    return replace(call, key=f"{operation.idempotency_service}:{os.urandom(16).hex()}")


def is_unsettled(run: RunServices, started: Started) -> bool:
    """Whether only the service that has its key can say what became of it."""
    return started.key is not None and not run.journal.find(Answered, _doubt_step(run, started))


def doubt(run: RunServices, started: Started, why: str) -> Parked:
    """Ask a person what became of the effect."""
    step = _doubt_step(run, started)
    if not run.journal.is_waiting(step):
        run.journal.append(Asked(step, Doubt(started.op, started.input, run.secrets.redact(why))))
    return Parked()


def _is_remembered(operation: Operation, started: Started) -> bool:
    """Whether the very service that was given its key would be asked again."""
    return (
        started.key is not None and started.key.rpartition(":")[0] == operation.idempotency_service
    )


def _doubt_step(run: RunServices, started: Started) -> str:
    return f"{started.step}/doubt:{run.journal.starts[started.step]}"
