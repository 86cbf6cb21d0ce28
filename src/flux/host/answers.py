"""A person's answer to a parked run, and the one request that it reaches."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TypeAlias, get_args

from msgspec import Struct

from flux.envelope.approval import Review
from flux.envelope.recovery import Settled
from flux.envelope.validation import check_value
from flux.exceptions import InvalidValue, UserError
from flux.journal.journal import Journal, unanswered
from flux.journal.records import ENDED, Approval, Asked, Doubt, Question
from flux.journal.store import RunInfo, Store
from flux.journal.views.tool_calls import unasked_doubts
from flux.lang.semantics import from_json
from flux.values import Json, Object

NO_VALUE: Any = object()
"""No answer to a question, which None would be."""


class Value(Struct, frozen=True):
    """The answer to a question. Text that `is_typed` is read as JSON if text will not do."""

    value: Json
    is_typed: bool = False

    def meeting(self, schema: Object) -> Json:
        """The value, if it is what the question asks for."""
        value = self.value
        if self.is_typed and schema.get("type", "string") != "string":
            with suppress(InvalidValue):
                value = from_json(value)
        try:
            check_value("the answer", schema, value)
        except InvalidValue as error:
            raise UserError(str(error)) from None
        return value


class Resolution(Struct, frozen=True):
    """What to make of an effect in doubt: run it again, or take it as done or as failed."""

    value: Settled


Answer: TypeAlias = Value | Review | Resolution


class Pending(Struct, frozen=True):
    """A request that waits for a person. `since` is in Unix milliseconds."""

    session: str
    run: int
    step: str
    kind: str
    since: int
    request: Question | Approval | Doubt


_CHOOSE = "choose one with --run or run="
_ANSWERS: dict[type, type] = {Question: Value, Approval: Review, Doubt: Resolution}
HOW_TO_ANSWER: dict[type, str] = {
    Question: "--value JSON",
    Approval: "--approve (or --deny)",
    Doubt: "--resolve retry|done|fail",
}


def answer_of(
    by: str,
    *,
    approve: bool | None = None,
    reason: str | None = None,
    value: object = NO_VALUE,
    resolve: Settled | None = None,
) -> Answer | None:
    """The one answer that these give, if they give any."""
    if (approve is not None) + (value is not NO_VALUE) + (resolve is not None) > 1:
        raise UserError("give one answer: approve, value or resolve")
    if approve is not None:
        if not isinstance(approve, bool):  # "no" must not pass for true.
            raise UserError(f"approve takes True or False, not {approve!r}")
        return Review(approve, by, reason)
    if reason is not None:
        raise UserError("a reason goes with an approval or a refusal")
    if resolve is not None:
        if resolve not in get_args(Settled):
            raise UserError(f"resolve takes one of {', '.join(get_args(Settled))}, not {resolve!r}")
        return Resolution(resolve)
    if value is NO_VALUE:
        return None
    return Value(as_json("the answer", value))


def as_json(what: str, value: object) -> Json:
    """A Python value that a program hands to a run, as the journal will give it back."""
    from flux.schemas import to_value

    try:
        return to_value(value)
    except InvalidValue as error:
        raise UserError(f"{what}: {error}") from None


def runs_of(store: Store, session: str) -> list[RunInfo]:
    """Those of the session with just that id, which must exist."""
    check_session(store, session)
    return [info for info in store.runs(session) if info.session == session]


def check_session(store: Store, session: str) -> None:
    if not store.recent(session):
        raise UserError(f"there is no session '{session}' in this store")


def pending_in(store: Store, runs: Iterable[RunInfo]) -> list[Pending]:
    return [
        Pending(info.session, info.run, asked.step, _kind(asked), asked.at, asked.request)
        for info in runs
        if info.status not in ENDED
        for asked in requests_of(store, info)
    ]


def requests_of(store: Store, info: RunInfo) -> list[Asked]:
    """What a run waits for, with the calls that the death of its process has left in doubt."""
    records = store.records(info.session, info.run)
    doubts = unasked_doubts(records) if info.status == "running" else []
    is_live = doubts and store.is_owned(info.session, info.run)
    return unanswered(records) + ([] if is_live else doubts)


def _kind(asked: Asked) -> str:
    return str(asked.request.__struct_config__.tag)


def unfinished(
    store: Store, session: str, step: str | None = None, run: int | None = None
) -> RunInfo:
    """The run that an answer is for. Among several, `step` or `run` must tell which.

    Runs of one flow ask at the same steps, so a step that several have asked at tells nothing.
    """
    every = runs_of(store, session)
    named = [info for info in every if run in (None, info.run)]
    if not named:
        raise UserError(f"session {session} has no run {run}")
    if step and len(named) > 1:
        asking = [info for info in named if _has_asked(store, info, step)]
        if len(asking) > 1:
            raise UserError(f"runs {_numbers(asking)} have each asked at that step; {_CHOOSE}")
        named = asking or named
    runs = [info for info in named if info.status not in ENDED]
    if len(runs) > 1:
        raise UserError(f"runs {_numbers(runs)} of that session are unfinished; {_CHOOSE}")
    if runs:
        return runs[0]
    if others := [info for info in every if info.status not in ENDED]:
        raise UserError(
            f"run {named[0].run} has ended ({named[0].status});"
            f" run {others[-1].run} of that session is unfinished"
        )
    raise UserError(f"session {session} has nothing to resume: its run has ended")


def _has_asked(store: Store, info: RunInfo, step: str) -> bool:
    records = store.records(info.session, info.run)
    return any(isinstance(record, Asked) and record.step == step for record in records)


def _numbers(runs: Iterable[RunInfo]) -> str:
    return ", ".join(str(info.run) for info in runs)


def run_to_cancel(store: Store, session: str, run: int | None = None) -> RunInfo:
    if all(info.status in ENDED for info in runs_of(store, session)):
        raise UserError(f"session {session} has nothing to cancel: its run has ended")
    return unfinished(store, session, run=run)


def find_request(journal: Journal, answer: Answer, step: str | None) -> tuple[Asked, Answer]:
    """The request that the answer is for, and the answer as it reads there.

    Raises `UserError` unless there is exactly one.
    """
    if not (pending := journal.waiting):
        raise UserError("this run waits for no answer; resume it without one")
    named = [asked for asked in pending if step in (None, asked.step)]
    fitting = [asked for asked in named if isinstance(answer, _ANSWERS[type(asked.request)])]
    if len(fitting) != 1:
        ways = (
            f"\n  --run {journal.run} --step {asked.step} {HOW_TO_ANSWER[type(asked.request)]}"
            for asked in pending
        )
        problem = "several requests fit" if fitting else "no pending request fits"
        raise UserError(f"{problem} that answer; the run waits for:{''.join(ways)}")
    (asked,) = fitting
    if isinstance(asked.request, Question) and isinstance(answer, Value):
        return asked, Value(answer.meeting(asked.request.schema))
    return asked, answer
