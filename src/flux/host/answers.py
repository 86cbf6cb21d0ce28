"""A person's answer to a parked run, and the one request that it reaches."""

from contextlib import suppress
from typing import TypeAlias

from msgspec import Struct

from flux.envelope.approval import Review
from flux.envelope.recovery import Settled
from flux.envelope.validation import check_value
from flux.exceptions import InvalidValue, UserError
from flux.journal.records import Approval, Asked, Doubt, Question
from flux.lang.semantics import from_json
from flux.values import Json, Object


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

_ANSWERS: dict[type, type] = {Question: Value, Approval: Review, Doubt: Resolution}
HOW_TO_ANSWER: dict[type, str] = {
    Question: "--value JSON",
    Approval: "--approve (or --deny)",
    Doubt: "--resolve retry|done|fail",
}


def addressee(pending: list[Asked], answer: Answer, step: str | None) -> tuple[Asked, Answer]:
    """The request that the answer is for, and the answer as it reads there.

    Raises `UserError` unless there is exactly one.
    """
    if not pending:
        raise UserError("this run waits for no answer; resume it without one")
    named = [asked for asked in pending if step in (None, asked.step)]
    fitting = [asked for asked in named if isinstance(answer, _ANSWERS[type(asked.request)])]
    if len(fitting) != 1:
        ways = (f"\n  --step {a.step} {HOW_TO_ANSWER[type(a.request)]}" for a in pending)
        problem = "several requests fit" if fitting else "no pending request fits"
        raise UserError(f"{problem} that answer; the run waits for:{''.join(ways)}")
    (asked,) = fitting
    if isinstance(asked.request, Question) and isinstance(answer, Value):
        return asked, Value(answer.meeting(asked.request.schema))
    return asked, answer
