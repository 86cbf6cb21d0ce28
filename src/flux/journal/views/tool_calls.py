"""A run's tool calls that had an effect or asked for approval, and what became of each."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct

from flux.journal.journal import is_under, unanswered
from flux.journal.records import Approval, Asked, Doubt, Finished, Frozen, Record, Started, ToolUse
from flux.values import Object

STOPPED = "Flux stopped while it was under way"
CHILD = ":child:"
"""How the part of a step begins under which a tool call's child run is recorded."""


class CallState(Struct):
    """One call of a model's, as far as the records go."""

    op: str
    input: Object
    has_started: bool = False
    finished: Finished | None = None
    waits: bool = False
    """Whether it has started, and a flow or a child run inside it waits for a person."""


def effect_calls(records: Sequence[Record]) -> list[CallState]:
    """The calls that were started as effects, or frozen for approval, in order."""
    calls: dict[ToolUse, CallState] = {}
    waiting = steps_that_wait(records)
    for record in records:
        if isinstance(record, Frozen):
            for action in record.actions:
                if action.use and not action.refusal:
                    calls[action.use] = CallState(action.op, action.input)
        elif isinstance(record, Started) and record.use:
            calls[record.use] = CallState(
                record.op, record.input, True, waits=record.step in waiting
            )
        elif isinstance(record, Finished) and record.use and record.use in calls:
            calls[record.use].finished = record
    return list(calls.values())


def steps_that_wait(records: Sequence[Record]) -> set[str]:
    """Those inside which a call waits for approval."""
    asking = (it.step for it in unanswered(records) if isinstance(it.request, Approval))
    return {ancestor for step in asking for ancestor in _ancestors(step)}


def outside_tool_calls(records: Sequence[Record]) -> Iterator[Record]:
    """The records, without those of the flows and child runs that a model's calls contain."""
    calls: set[str] = set()
    for record in records:
        step = getattr(record, "step", "")
        if CHILD not in step and calls.isdisjoint(_ancestors(step)):
            yield record
            if isinstance(record, Started) and record.use:
                calls.add(step)


def _ancestors(step: str) -> Iterator[str]:
    while step := step.rpartition("/")[0]:
        yield step


def doubt_step(step: str, attempt: int) -> str:
    return f"{step}/doubt:{attempt}"


def unasked_doubts(records: Sequence[Record]) -> list[Asked]:
    """The requests that a run whose process has died will make as soon as it is resumed."""
    attempts: Counter[str] = Counter()
    under_way: dict[str, Started] = {}
    for record in records:
        if isinstance(record, Started):
            attempts[record.step] += 1
            if record.needs_settling:
                under_way[record.step] = record
        elif isinstance(record, Finished):
            # With those of a child run that it cut short, as at its timeout.
            under_way = {k: it for k, it in under_way.items() if not is_under(k, record.step)}
    asked = {record.step for record in records if isinstance(record, Asked)}
    return [
        Asked(step, Doubt(started.op, started.input, STOPPED), at=started.at)
        for started in under_way.values()
        if (step := doubt_step(started.step, attempts[started.step])) not in asked
    ]
