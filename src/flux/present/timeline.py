"""A run's timeline: a heading, and a line for each step, named as `fork` takes it."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from textwrap import dedent
from typing import TypeAlias

import msgspec
from msgspec import Struct

from flux.journal import records as r
from flux.journal.views import queries
from flux.journal.views.by_step import StepRecords, in_step_records, records_by_step, step_of
from flux.media import without_data
from flux.present import summaries
from flux.present.subagents import SubAgents
from flux.present.terminal import one_line
from flux.values import Json, digest, to_json

Line: TypeAlias = tuple[str, str | None]
"""Text and its colour."""

_COLOURS = {"✗": "red", "!": "yellow", "?": "yellow", "·": "dim"}
_INDENT = " " * 14


class Filter(Struct, frozen=True):
    """Conditions that a record must all meet. An operation or an error selects its whole step."""

    kinds: tuple[str, ...]
    ops: tuple[str, ...]
    step: str | None
    errors: bool


class Timeline:
    """The steps of one run. `status` tells a run that is live from one whose process has died."""

    def __init__(self, number: int, status: str, records: Sequence[r.Record]) -> None:
        self.number, self.records, self.status = number, records, status
        self.steps = records_by_step(records)
        self._spent = {spent.step: spent.receipt for spent in records if isinstance(spent, r.Spent)}
        self.anchors = _anchors(records)
        self.agents = SubAgents(records)

    def select(self, wanted: Filter) -> list[r.Record]:
        return [record for record in self.records if self._passes(record, wanted)]

    def lines(self, wanted: Filter, *, everything: bool) -> Iterator[Line]:
        """Nothing, not even the heading, if no record passes."""
        chosen = self.select(wanted)
        if chosen:
            yield self._heading(), "bold"
        for record in chosen:
            step = step_of(record)
            if step is None:
                if wanted.kinds or not isinstance(record, r.Opened):
                    yield _line(record, *of_the_run(record))
            elif in_step_records(record) and not wanted.kinds:
                if record is self.anchors[step]:
                    yield from self._step(record, step, wanted, everything)
            elif self.is_only_sign_of_cancelling(record) and not wanted.kinds:
                yield _line(record, *of_the_run(record))
            elif everything or wanted.kinds or self._is_only_sign_of_changes(record):
                text = f"{step}  {queries.kind_of(record)}: {summaries.summary(record)}"
                yield _line(record, "·", text)

    def outcome(self, step: str) -> tuple[str, str]:
        """A step's mark, and what became of it."""
        recorded = self.steps[step]
        return self._call(step, recorded) if recorded.call else self._request(recorded)

    def is_routine(self, step: str, *, with_set_up: bool = False) -> bool:
        """Whether it is a rule's approval of a batch, or a sub-agent's uneventful set-up."""
        recorded = self.steps[step]
        if recorded.receipt and recorded.receipt.how == "policy" and not recorded.call:
            return True
        is_set_up = step.rpartition("/")[2].startswith("role.") and self.agents.tag(step)
        return bool(is_set_up) and not (with_set_up or recorded.went_wrong or recorded.asked)

    def whole(self, step: str, longest: int) -> str:
        """A step's input and its outcome, each cut short."""
        parts = (text for text, _ in _whole(self.steps[step]))
        return dedent("\n".join(text[:longest] + "…" * (len(text) > longest) for text in parts))

    def is_only_sign_of_cancelling(self, record: r.Record) -> bool:
        """Whether it says who cancelled a run that has not ended as cancelled, or not yet."""
        return isinstance(record, r.Decided) and bool(record.by) and self.status != "cancelled"

    def _is_only_sign_of_changes(self, record: r.Record) -> bool:
        """Whether it holds a command's changes that no step's outcome names."""
        if not (isinstance(record, r.Changed) and (record.changes or record.put_back)):
            return False
        return not (record.step in self.steps and self.steps[record.step].finished)

    def _passes(self, record: r.Record, wanted: Filter) -> bool:
        step = step_of(record)
        recorded = self.steps.get(step or "") or StepRecords()
        if wanted.kinds and queries.kind_of(record) not in wanted.kinds:
            return False
        if wanted.step and not f"{step or ''}/".startswith(f"{wanted.step}/"):
            return False
        if wanted.ops and not any(
            fnmatchcase(op, like) for op in recorded.ops for like in wanted.ops
        ):
            return False
        if not wanted.errors or recorded.went_wrong:
            return True
        if isinstance(record, r.Closed):
            return record.error is not None
        return bool(recorded.started and not recorded.finished and self.status == "interrupted")

    def _heading(self) -> str:
        opened = self.records[0]
        assert isinstance(opened, r.Opened)
        about = f"{summaries.summary(opened)}, {summaries.moment(opened.at)}"
        return one_line(f"Run {self.number} [{self.status}]: {about}")

    def _step(
        self, anchor: r.Record, step: str, wanted: Filter, everything: bool
    ) -> Iterator[Line]:
        recorded = self.steps[step]
        if self.is_routine(step, with_set_up=bool(wanted.ops)) and not (everything or wanted.step):
            return
        mark, text = self.outcome(step)
        yield _line(anchor, mark, f"{step}  {self.agents.tag(step)}{text}")
        if wanted.step:
            yield from _whole(recorded)
        elif recorded.finished:
            yield from (
                (_INDENT + line, "dim") for line in summaries.last_output(recorded.finished)
            )

    def _call(self, step: str, recorded: StepRecords) -> tuple[str, str]:
        assert recorded.call is not None
        finished, called = recorded.finished, summaries.call(*recorded.call)
        notes = [self._approval_note(step, recorded)]
        if recorded.answered:
            notes.append(f"was in doubt; {summaries.answer(recorded.answered)}")
        aside = "".join(f"  [{note}]" for note in notes if note)
        if finished is None:
            if recorded.is_in_doubt:
                return "!", f"{called} → IN DOUBT: it may or may not have happened{aside}"
            if self.status == "interrupted":
                return "!", f"{called} → INTERRUPTED: no outcome was recorded{aside}"
            return "…", f"{called} → not finished{aside}"
        mark = "!" if finished.was_interrupted else "✗" if summaries.has_failed(finished) else "✓"
        if finished.op == r.MODEL_CALL:
            return mark, summaries.reply(finished)
        return mark, f"{called} → {summaries.result(finished)}{aside}"

    def _approval_note(self, step: str, recorded: StepRecords) -> str | None:
        """A batch's approval has a line of its own, so its actions only name who gave it."""
        receipt, started = recorded.receipt, recorded.started
        if receipt is None:
            return f"approved by {started.by}" if started and started.by else None
        is_earlier = self.anchors[step].at - receipt.at >= 1000
        given = summaries.moment(receipt.at, "%Y-%m-%d %H:%M:%S")
        return summaries.receipt(receipt) + f", at {given}" * is_earlier

    def _request(self, recorded: StepRecords) -> tuple[str, str]:
        asked = summaries.summary(recorded.asked) if recorded.asked else None
        if receipt := recorded.receipt:
            mark = "✓" if receipt.approved else "✗"
            if receipt.question is not None:
                return mark, summaries.summary(receipt)
            return mark, f"{asked or self._batch_of(receipt)} → {summaries.receipt(receipt)}"
        if recorded.answered:
            return "✓", f"{asked} → {summaries.answer(recorded.answered)}"
        if recorded.withdrawn or self.status == "cancelled":
            return "·", f"{asked} → withdrawn"
        return "?", f"{asked} → no answer yet"

    def _batch_of(self, receipt: r.Receipt) -> str:
        """What was approved with nobody asked. 0.1.0 kept no question for such a `confirm`."""
        actions = self._batches.get(receipt.batch)
        return summaries.request(actions) if actions else "a request"

    @cached_property
    def _batches(self) -> dict[str, tuple[r.Action, ...]]:
        frozen = (each.actions for each in self.records if isinstance(each, r.Frozen))
        return {digest(actions): actions for actions in frozen}

    def batch_receipt(self, step: str) -> r.Receipt | None:
        """The receipt that an action of a batch ran on, which the step above it spent."""
        review = self.steps.get(self._spent.get(step.rpartition("/")[0], ""))
        receipt, started = review.receipt if review else None, self.steps[step].started
        return receipt if receipt and started and receipt.by == started.by else None

    def approval(self, step: str, recorded: StepRecords) -> str | None:
        receipt = recorded.receipt or self.batch_receipt(step)
        return summaries.receipt(receipt) if receipt else self._approval_note(step, recorded)


def _anchors(records: Sequence[r.Record]) -> dict[str, r.Record]:
    """The record at which each step is shown: its first, its answer, or where its call ran."""
    anchors: dict[str, r.Record] = {}
    waiting = set[str]()
    for record in records:
        match record:
            case r.Asked(step):
                waiting.add(step)
            case r.Receipt(step) | r.Answered(step) if isinstance(anchors.get(step), r.Asked):
                anchors[step] = record
            case r.Started(step) | r.Finished(step, input=dict()) if step in waiting:
                waiting.remove(step)
                anchors[step] = record
        if in_step_records(record):
            anchors.setdefault(step_of(record) or "", record)
    return anchors


def of_the_run(record: r.Record) -> tuple[str, str]:
    """The mark and the words for a record that belongs to no step."""
    return "✗" if isinstance(record, r.Closed) and record.error else "—", summaries.summary(record)


def _line(record: r.Record, mark: str, text: str) -> Line:
    clock = summaries.moment(record.at, "%H:%M:%S")
    return one_line(f"  {clock} {mark} {text}"), _COLOURS.get(mark)


def parts_of(recorded: StepRecords) -> dict[str, Json]:
    """What went into a step and what came of it, by name."""
    parts: dict[str, Json] = {}
    if recorded.call:
        parts["input"] = recorded.call[1]
    elif recorded.asked:
        parts["request"] = queries.describe_request(recorded.asked)
    elif recorded.receipt and recorded.receipt.question is not None:
        parts["question"] = recorded.receipt.question
    if recorded.answered:
        parts["answer"] = recorded.answered.value
    if recorded.finished and recorded.finished.error:
        parts["error"] = recorded.finished.error.message
    elif recorded.finished:
        parts["value"] = without_data(recorded.finished.value)
        if files := recorded.finished.parts:
            parts["files"] = without_data({"parts": files})["parts"]
    return parts


def laid_out(value: Json) -> str:
    return value if isinstance(value, str) else msgspec.json.format(to_json(value))


def _whole(recorded: StepRecords) -> Iterator[Line]:
    for name, value in parts_of(recorded).items():
        text = laid_out(value)
        body = f"{name}: " + "\n" * ("\n" in text and isinstance(value, str)) + text
        yield _INDENT + body.removesuffix("\n").replace("\n", f"\n{_INDENT}  "), None
