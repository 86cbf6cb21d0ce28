"""Selects the records that a fork starts with: those before a step, and those of parallel arms."""

from collections.abc import Sequence

from flux.exceptions import UserError
from flux.journal.journal import is_under
from flux.journal.records import (
    CANCELLED,
    Asked,
    Closed,
    Decided,
    Finished,
    Kept,
    Opened,
    Record,
    Resumed,
    Started,
    StepRecord,
)
from flux.regexes import lazy_regex
from flux.values import suggestion

_ARM = lazy_regex(r"((?:parallel|parallel-each|race)(?:@\d+)?):")


def steps_of(records: Sequence[Record]) -> list[StepRecord]:
    return [record for record in records if not isinstance(record, Opened | Resumed | Closed)]


def before(records: Sequence[Record], step: str) -> list[StepRecord]:
    """What comes before the step. An arm that ran beside it is kept whole, whenever it ended."""
    steps = _uncancelled(records)
    first = next((i for i, record in enumerate(steps) if is_under(record.step, step)), None)
    if first is None:
        names = dict.fromkeys(r.step for r in steps if isinstance(r, Finished | Asked))
        hint = suggestion(step, list(names)[-1000:]) or "; `flux show` prints their names"
        raise UserError(f"that run has no step '{step}'{hint}")
    return steps[:first] + [record for record in steps[first:] if is_beside(record.step, step)]


def before_failure(records: Sequence[Record]) -> tuple[str | None, list[StepRecord]]:
    """The step that a run failed at, if one was at fault, and all that came before the failure.

    Raises `UserError` where going on from there would lose an effect or repeat one unasked.
    """
    last, steps = records[-1], _uncancelled(records)
    if not isinstance(last, Closed):
        return None, steps
    cleanups = tuple(step for step in last.unwound if step.endswith("/"))
    for record in steps:
        if isinstance(record, Started) and record.step.startswith(cleanups):
            raise UserError(
                f"{record.step} cleaned up after the failure, so the work before it may no longer"
                " stand. Say where to go on with --at: before that block to do its work again, or"
                f" {last.failed_at or 'a step in it'} if it does stand"
            )
        if (
            isinstance(record, Finished)
            and record.step == last.failed_at
            and record.was_interrupted
        ):
            raise UserError(
                f"{record.step} was interrupted, and may have taken effect. To run it again, fork"
                f" with --at {record.step}; add --inject to give it a result instead"
            )
    if last.failed_at:
        return last.failed_at, before(records, last.failed_at)
    return None, [
        record
        for record in steps
        if not record.step.startswith(cleanups)
        and (record.step not in last.unwound or not isinstance(record, Finished | Decided | Kept))
    ]


def _uncancelled(records: Sequence[Record]) -> list[StepRecord]:
    """The step records up to the run's cancellation. A fork leaves out the clean-up."""
    steps = steps_of(records)
    ends = (i for i, r in enumerate(steps) if isinstance(r, Decided) and r.step == CANCELLED)
    return steps[: next(ends, None)]


def is_beside(one: str, other: str) -> bool:
    """Whether the two are in different arms of something that runs its arms at once."""
    parts = zip(one.split("/"), other.split("/"), strict=False)
    left, right = next((pair for pair in parts if pair[0] != pair[1]), ("", ""))
    arm, other_arm = _ARM.match(left), _ARM.match(right)
    return bool(arm and other_arm and arm[1] == other_arm[1])
