"""Recovery of an effect that has a start record and no outcome. It is never repeated silently."""

import os
from typing import Literal, TypeAlias

from msgspec.structs import replace

from flux.envelope.approval import Permit
from flux.envelope.operation import Call, Operation
from flux.exceptions import RunError
from flux.journal.journal import Journal, Parked, unanswered
from flux.journal.records import CANCELLED, DURING, Answered, Asked, Decided, Doubt, Grant, Started
from flux.journal.views.command_changes import changes_in_words
from flux.journal.views.tool_calls import CHILD, STOPPED, doubt_step, steps_that_wait
from flux.secrets.registry import Secrets
from flux.system.base import System

Settled: TypeAlias = Literal["retry", "done", "fail"]
_HAD_CHILD = (
    "its code stopped in a run that it had started; a retry runs that code again from the top,"
    " and that run goes on from where it was"
)


class AlreadyApplied(Exception):
    """The effect took place, and only its outcome was lost."""

    def __init__(self, note: str | None = None) -> None:
        self.note = note
        """What a model is told in place of the result."""


class Recovery:
    def __init__(self, journal: Journal, secrets: Secrets, system: System) -> None:
        self._journal, self._secrets, self._system = journal, secrets, system

    async def recover(
        self, operation: Operation, started: Started, permit: Permit | None
    ) -> Permit | None:
        """The permit to run the effect again, if that is safe. Parks if its outcome is unknown."""
        self._journal.withdraw(f"{started.step}/{DURING}")
        step = self._doubt_step(started)
        match self._journal.find(Answered, step):
            case Answered(value="retry", by=by):
                return Permit(Grant("person", by, started.unattended))
            case Answered(value="done", by=by):
                note = f"{operation.name} was interrupted, and {by} confirmed that it took effect"
                raise AlreadyApplied(f"{note}; its result was lost" if started.use else None)
            case Answered(by=by):
                raise RunError(f"{operation.name} was interrupted, and {by} marked it as failed")
        if started.changes:
            try:
                settlement = await self._system.settle(started.changes)
            except RunError as error:
                raise self.doubt(started, f"its files cannot be checked: {error}") from None
            if settlement == "unknown":
                raise self.doubt(started, "its files are neither as before it nor as after it")
            self._journal.withdraw(step)
            if settlement == "applied":
                raise AlreadyApplied
        elif operation.idempotency == "idempotent" or _has_same_service(operation, started):
            self._journal.withdraw(step)
        else:
            was_cancelled = self._journal.find(Decided, CANCELLED)
            why = "the run was cancelled while it was under way" if was_cancelled else STOPPED
            if was_cancelled:
                for asked in unanswered(self._journal.records):
                    if asked.step.startswith(f"{started.step}/{CHILD}"):
                        self._journal.withdraw(asked.step)
            elif self._journal.find(Decided, f"{started.step}/{CHILD}0"):
                if started.step in steps_that_wait(self._journal.records):
                    raise Parked  # One question at a time, and the child's came first.
                why = _HAD_CHILD
            if made := changes_in_words(self._journal.records, started.step):
                why += f" (since it began: {made})"
            raise self.doubt(started, why)
        return permit

    def with_key(self, call: Call, started: Started | None) -> Call:
        """The call with an idempotency key: the last attempt's, unless a person said to retry."""
        if (service := call.operation.idempotency_service) is None:
            return call
        if started and self.is_unsettled(started):
            return replace(call, key=started.key, is_repeat=True)
        return replace(call, key=f"{service}:{os.urandom(16).hex()}")

    def is_unsettled(self, started: Started) -> bool:
        """Whether only the service that has the attempt's key knows the outcome."""
        step = self._doubt_step(started)
        return started.key is not None and not self._journal.find(Answered, step)

    def doubt(self, started: Started, why: str) -> Parked:
        """Ask a person whether the effect happened."""
        if not self._journal.is_waiting(step := self._doubt_step(started)):
            doubt = Doubt(started.op, started.input, self._secrets.redact(why))
            self._journal.append(Asked(step, doubt))
        return Parked()

    def _doubt_step(self, started: Started) -> str:
        return doubt_step(started.step, self._journal.starts[started.step])


def _has_same_service(operation: Operation, started: Started) -> bool:
    """Whether a repeat would go to the service that was given the attempt's key."""
    key = started.key
    return key is not None and key.rpartition(":")[0] == operation.idempotency_service
