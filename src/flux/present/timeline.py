"""A run as a person reads it: a heading, and a line for each step, named as `fork` takes it."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from textwrap import dedent
from typing import TypeAlias

import msgspec
from msgspec import Struct

from flux.journal import records as r
from flux.journal.views import queries
from flux.journal.views.by_step import StepRecords, in_step_records, records_by_step, step_of
from flux.present import summaries
from flux.present.subagents import SubAgents
from flux.present.terminal import one_line
from flux.values import Json, to_json

Line: TypeAlias = tuple[str, str | None]
"""Text and its colour."""

_COLOURS = {"✗": "red", "!": "yellow", "?": "yellow", "·": "dim"}
_INDENT = " " * 14


class Filter(Struct, frozen=True):
    """A record must pass all that is set. An operation or an error selects its whole step."""

    kinds: tuple[str, ...]
    ops: tuple[str, ...]
    step: str | None
    errors: bool


class Timeline:
    """`status` is the run's, telling one that is running from one whose process has died."""

    def __init__(self, number: int, status: str, records: Sequence[r.Record]) -> None:
        self.number, self.records, self.status = number, records, status
        self.stories = records_by_step(records)
        self._spent = {spent.step: spent.receipt for spent in records if isinstance(spent, r.Spent)}
        self.places = _places(records)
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
                if record is self.places[step]:
                    yield from self._step(record, step, wanted, everything)
            elif everything or wanted.kinds:
                said = f"{step}  {queries.kind_of(record)}: {summaries.summary(record)}"
                yield _line(record, "·", said)

    def tell(self, step: str) -> tuple[str, str]:
        """A step's mark, and what became of it."""
        story = self.stories[step]
        return self._call(step, story) if story.call else _request(story)

    def is_routine(self, step: str, *, with_set_up: bool = False) -> bool:
        """Whether it is a rule's approval of a batch, or a sub-agent's uneventful set-up."""
        story = self.stories[step]
        if story.receipt and story.receipt.how == "policy" and not story.call:
            return True
        is_set_up = step.rpartition("/")[2].startswith("role.") and self.agents.tag(step)
        return bool(is_set_up) and not (with_set_up or story.went_wrong or story.asked)

    def whole(self, step: str, longest: int) -> str:
        """A step's input and its outcome, each cut short."""
        parts = (text for text, _ in _whole(self.stories[step]))
        return dedent("\n".join(text[:longest] + "…" * (len(text) > longest) for text in parts))

    def _passes(self, record: r.Record, wanted: Filter) -> bool:
        step = step_of(record)
        story = self.stories.get(step or "") or StepRecords()
        if wanted.kinds and queries.kind_of(record) not in wanted.kinds:
            return False
        if wanted.step and not f"{step or ''}/".startswith(f"{wanted.step}/"):
            return False
        if wanted.ops and not any(fnmatchcase(op, like) for op in story.ops for like in wanted.ops):
            return False
        if not wanted.errors or story.went_wrong:
            return True
        if isinstance(record, r.Closed):
            return record.error is not None
        return bool(story.started and not story.finished and self.status == "interrupted")

    def _heading(self) -> str:
        opened = self.records[0]
        assert isinstance(opened, r.Opened)
        about = f"{summaries.summary(opened)}, {summaries.moment(opened.at)}"
        return one_line(f"Run {self.number} [{self.status}]: {about}")

    def _step(self, place: r.Record, step: str, wanted: Filter, everything: bool) -> Iterator[Line]:
        story = self.stories[step]
        if self.is_routine(step, with_set_up=bool(wanted.ops)) and not (everything or wanted.step):
            return
        mark, said = self.tell(step)
        yield _line(place, mark, f"{step}  {self.agents.tag(step)}{said}")
        if wanted.step:
            yield from _whole(story)
        elif story.finished:
            yield from ((_INDENT + line, "dim") for line in summaries.last_output(story.finished))

    def _call(self, step: str, story: StepRecords) -> tuple[str, str]:
        assert story.call is not None
        finished, called = story.finished, summaries.call(*story.call)
        notes = [self.approval(step, story)]
        if story.answered:
            notes.append(f"was in doubt; {summaries.answer(story.answered)}")
        aside = "".join(f"  [{note}]" for note in notes if note)
        if finished is None:
            if story.is_in_doubt:
                return "!", f"{called} → IN DOUBT: it may or may not have happened{aside}"
            if self.status == "interrupted":
                return "!", f"{called} → INTERRUPTED: no outcome was recorded{aside}"
            return "…", f"{called} → not finished{aside}"
        mark = "!" if finished.was_interrupted else "✗" if story.went_wrong else "✓"
        if finished.op == r.MODEL_CALL:
            return mark, summaries.reply(finished)
        return mark, f"{called} → {summaries.result(finished)}{aside}"

    def approval(self, step: str, story: StepRecords) -> str | None:
        """An action of a batch runs on the receipt that the step above it spent."""
        if story.receipt:
            return summaries.receipt(story.receipt)
        if not (story.started and story.started.by):
            return None
        review = self.stories.get(self._spent.get(step.rpartition("/")[0], ""))
        if review and review.receipt and review.receipt.by == story.started.by:
            return summaries.receipt(review.receipt)
        return f"approved by {story.started.by}"


def _places(records: Sequence[r.Record]) -> dict[str, r.Record]:
    """The record at which each step is told: its first, or for a call that waited, where it ran."""
    places: dict[str, r.Record] = {}
    waiting = set[str]()
    for record in records:
        match record:
            case r.Asked(step):
                waiting.add(step)
            case r.Started(step) | r.Finished(step, input=dict()) if step in waiting:
                waiting.remove(step)
                places[step] = record
        if in_step_records(record):
            places.setdefault(step_of(record) or "", record)
    return places


def of_the_run(record: r.Record) -> tuple[str, str]:
    """The mark and the words for a record that belongs to no step."""
    return "✗" if isinstance(record, r.Closed) and record.error else "—", summaries.summary(record)


def _line(record: r.Record, mark: str, text: str) -> Line:
    return one_line(f"  {summaries.moment(record.at, '%H:%M:%S')} {mark} {text}"), _COLOURS.get(
        mark
    )


def _request(story: StepRecords) -> tuple[str, str]:
    asked = summaries.summary(story.asked) if story.asked else "a batch"
    if story.receipt:
        return (
            "✓" if story.receipt.approved else "✗",
            f"{asked} → {summaries.receipt(story.receipt)}",
        )
    if story.answered:
        return "✓", f"{asked} → {summaries.answer(story.answered)}"
    return ("·", f"{asked} → withdrawn") if story.withdrawn else ("?", f"{asked} → no answer yet")


def parts_of(story: StepRecords) -> dict[str, Json]:
    """What went into a step and what came of it, by name."""
    parts: dict[str, Json] = {}
    if story.call:
        parts["input"] = story.call[1]
    elif story.asked:
        parts["request"] = queries.describe_request(story.asked)
    if story.answered:
        parts["answer"] = story.answered.value
    if story.finished and story.finished.error:
        parts["error"] = story.finished.error.message
    elif story.finished:
        parts["value"] = story.finished.value
    return parts


def laid_out(value: Json) -> str:
    return value if isinstance(value, str) else msgspec.json.format(to_json(value))


def _whole(story: StepRecords) -> Iterator[Line]:
    for name, value in parts_of(story).items():
        text = laid_out(value)
        body = f"{name}: " + "\n" * ("\n" in text and isinstance(value, str)) + text
        yield _INDENT + body.removesuffix("\n").replace("\n", f"\n{_INDENT}  "), None
