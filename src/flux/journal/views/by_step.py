"""A run's records gathered by step, so that a call, its approval and its outcome read as one."""

from collections.abc import Iterable

from msgspec import Struct

from flux.journal import records as r
from flux.values import Object


class StepRecords(Struct):
    """The latest record of each kind for one step."""

    started: r.Started | None = None
    finished: r.Finished | None = None
    asked: r.Asked | None = None
    answered: r.Answered | None = None
    receipt: r.Receipt | None = None
    withdrawn: r.Withdrawn | None = None

    @property
    def call(self) -> tuple[str, Object] | None:
        """The operation and its input, if the step got as far as either record."""
        record = self.started or self.finished
        return (record.op, record.input or {}) if record else None

    @property
    def ops(self) -> list[str]:
        """Its operation, or those that it put to an approver."""
        if self.call:
            return [self.call[0]]
        match self.asked:
            case r.Asked(request=r.Approval(actions)):
                return [action.op for action in actions]
        return []

    @property
    def is_in_doubt(self) -> bool:
        return bool(self.asked and isinstance(self.asked.request, r.Doubt) and not self.finished)

    @property
    def went_wrong(self) -> bool:
        """Whether it failed, was refused, is in doubt, or ran a process that failed."""
        match self.finished:
            case None:
                return self.is_in_doubt or bool(self.receipt and not self.receipt.approved)
            case r.Finished(value={"exit_code": int(code), "stdout": _, "stderr": _}):
                return code != 0
        return self.finished.error is not None


_KINDS = (r.Started, r.Finished, r.Asked, r.Answered, r.Receipt, r.Withdrawn)
_FIELDS: dict[type, str] = {kind: kind.__name__.lower() for kind in _KINDS}


def step_of(record: r.Record) -> str | None:
    return None if isinstance(record, r.Opened | r.Resumed | r.Closed) else record.step


def in_step_records(record: r.Record) -> bool:
    """Whether `StepRecords` holds records of this kind."""
    return type(record) in _FIELDS


def records_by_step(records: Iterable[r.Record]) -> dict[str, StepRecords]:
    found: dict[str, StepRecords] = {}
    for record in records:
        if (step := step_of(record)) is not None and in_step_records(record):
            held = found.setdefault(step, StepRecords())
            if isinstance(record, r.Asked):  # What was answered before is not the answer to this.
                held.answered = held.withdrawn = None
                if isinstance(record.request, r.Approval):
                    held.receipt = None
            setattr(held, _FIELDS[type(record)], record)
    return found
