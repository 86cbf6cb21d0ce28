"""What differs between two sessions, as a pure function of their records.

Each run is reduced to facts, in the order in which they were recorded. A fact is part of the plan
(what was asked for) or of the world (what came back). Times, durations, token counts, call ids,
session ids and approvers are in none.
"""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct

from flux.exceptions import Denied
from flux.journal import records as r
from flux.journal.views.by_step import records_by_step
from flux.values import Json, digest

Kind: TypeAlias = Literal["plan", "world"]
Runs: TypeAlias = Sequence[Sequence[r.Record]]
_Key: TypeAlias = tuple[str | None, str]
"""A step, or None for the run itself, and the aspect that the fact is about."""

_OF_THE_WORLD = frozenset({"outcome", "answer", "approval", "winner", "clock", "result"})
_READS_THE_JOURNAL = ("evidence", "metrics")
_DEFAULTS = {"approval": "approved"}
"""A call that needed no approval compares equal to one that was approved."""


class Difference(Struct, frozen=True):
    """One fact that differs between the sessions `a` and `b`."""

    kind: Kind
    run: int
    step: str | None
    what: str
    a: Json
    b: Json
    only: Literal["a", "b"] | None = None  # The side that has the step or run, if just one does.


def compare(a: Runs, b: Runs) -> list[Difference]:
    """The differences, with the one that came first in front."""
    found: list[Difference] = []
    for run, (ours, theirs) in enumerate(zip_longest(a, b), 1):
        if ours and theirs:
            found += _between(run, _facts(ours), _facts(theirs))
        else:
            titles = [records and _opening(records).title for records in (ours, theirs)]
            only: Literal["a", "b"] = "a" if ours else "b"
            found.append(Difference("plan", run, None, "run", titles[0], titles[1], only))
    real = [difference for difference in found if difference.what != "clock"]
    # A clock always differs. That matters only if nothing else explains what followed it.
    if real and real[0] is not found[0] and real[0].what in ("input", "step", "result"):
        return [found[0], *real]
    return real


def _between(run: int, a: dict[_Key, Json], b: dict[_Key, Json]) -> Iterator[Difference]:
    in_a, in_b = {step for step, _ in a}, {step for step, _ in b}
    reported: set[str | None] = set()
    for step, what in _merged(list(a), list(b)):
        ours, theirs = (facts.get((step, what), _DEFAULTS.get(what)) for facts in (a, b))
        is_same = digest(ours) == digest(theirs)  # To Python, True is 1.
        if step in reported or (is_same and what == "approval"):
            continue
        if step not in in_a or step not in in_b:
            reported.add(step)
            operation = step, "operation"
            if step in in_a:
                yield Difference("plan", run, step, "step", a.get(operation, ours), None, "a")
            else:
                yield Difference("plan", run, step, "step", None, b.get(operation, theirs), "b")
        elif not is_same:
            if step is not None and what in ("operation", "input", "question", "approval"):
                reported.add(step)  # A different call is expected to have a different outcome.
            yield Difference(
                "world" if what in _OF_THE_WORLD else "plan", run, step, what, ours, theirs
            )


def _merged(a: list[_Key], b: list[_Key]) -> list[_Key]:
    """The keys of both, each of those that only `b` has placed after the one before it there."""
    order: dict[_Key, tuple[int, int]] = {key: (index, 0) for index, key in enumerate(a)}
    last = -1
    for index, key in enumerate(b, 1):
        if key in order:
            last = max(last, order[key][0])
        else:
            order[key] = (last, index)
    return sorted(order, key=order.__getitem__)


def _opening(records: Sequence[r.Record]) -> r.Opened:
    assert isinstance(records[0], r.Opened)
    return records[0]


def _facts(records: Sequence[r.Record]) -> dict[_Key, Json]:
    facts: dict[_Key, Json] = {}
    for record in records:
        facts.update(_facts_in(record))
    for step, held in records_by_step(records).items():
        if held.finished and held.receipt and not held.receipt.approved:
            facts.pop((step, "outcome"), None)  # It names who refused.
    match records[-1]:
        case r.Closed(status="denied"):
            facts[None, "result"] = {"status": "denied"}
        case r.Closed() as closed:
            error = closed.error and closed.error.removeprefix(f"{_opening(records).file}:")
            ending = {"status": closed.status, "error": error}
            facts[None, "result"] = closed.result if closed.status == "done" else ending
        case _:
            facts[None, "result"] = {"status": "unfinished"}
    return facts


def _facts_in(record: r.Record) -> Iterator[tuple[_Key, Json]]:
    match record:
        case r.Opened(mode="turn"):
            yield (None, "prompt"), record.title
            yield (None, "source"), record.source
        case r.Opened():
            yield (None, "flow"), record.entry
            yield (None, "source"), record.source
            yield (None, "inputs"), record.inputs
        case r.Started() | r.Finished():
            if record.input is not None:
                yield (record.step, "operation"), record.op
                yield (record.step, "input"), record.input
            if isinstance(record, r.Finished) and record.op not in _READS_THE_JOURNAL:
                what, value = _outcome(record)
                yield (record.step, what), value
        case r.Asked(request=r.Question(source)):
            yield (record.step, "question"), source
        case r.Asked(request=r.Approval(actions)):
            if len(actions) == 1 and actions[0].use is None:  # A lone call, yet to start.
                yield (record.step, "operation"), actions[0].op
                yield (record.step, "input"), actions[0].input
            yield (record.step, "approval"), "waiting"
        case r.Receipt():
            yield (record.step, "approval"), "approved" if record.approved else "refused"
        case r.Answered():
            yield (record.step, "answer"), record.value
        case r.Decided(value={"verdict": verdict, "elapsed_ms": _}):
            yield (record.step, "winner"), verdict


def _outcome(record: r.Finished) -> tuple[str, Json]:
    if record.error:
        # A refusal names its approver or its rule's file, and is the same refusal whichever it is.
        message = None if record.error.kind == Denied.kind else record.error.message
        return "outcome", {"error": record.error.kind, "message": message}
    match record.op, record.value:
        case r.MODEL_CALL, reply:
            calls = [{call["name"]: _arguments(call["arguments"])} for call in reply["calls"]]
            return "reply", {"text": reply["text"], "calls": calls}
        case "now", reading:
            return "clock", reading
        case "context.gather", dict(context):
            return "outcome", {name: context[name] for name in context if name != "conditions"}
        case "file_stat", dict(stat):
            return "outcome", {name: stat[name] for name in stat if name != "mtime_unix"}
    return "outcome", record.value


def _arguments(text: str) -> Json:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return text
