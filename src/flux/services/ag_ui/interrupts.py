"""A request that waits, as an AG-UI interrupt, and a resume entry as its answer."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import get_args

from ag_ui import core as ui

from flux.envelope.approval import Review
from flux.envelope.recovery import Settled
from flux.host.answers import Answer, Resolution, Value, as_json
from flux.journal.records import Answered, Approval, Asked, Doubt, Question, Receipt, Record
from flux.values import Object, to_text

_APPROVAL: Object = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": ["string", "null"]}},
    "required": ["approved"],
    # A client that sends `editedArgs` must not have the unedited call run.
    "additionalProperties": False,
}
_DOUBT: Object = {
    "type": "object",
    "properties": {"resolution": {"enum": list(get_args(Settled))}},
    "required": ["resolution"],
}


def interrupt_of(asked: Asked, listed: Object, calls: list[str], may_answer: bool) -> ui.Interrupt:
    """`listed` is the request as the API lists it. `calls` has the ids of the calls that wait."""
    match asked.request:
        case Approval():
            reason, schema = "tool_call" if calls else "confirmation", _APPROVAL
            message = f"Approve {listed['tool']}?" if may_answer else "This waits for an approver."
        case Doubt(op=op):
            reason, schema = "flux:doubt", _DOUBT
            message = f"Did {op} take effect? {listed['why']}".rstrip()
        case Question(source=source, schema=schema):
            question = source.get("question", source) if isinstance(source, dict) else source
            reason, message = "input_required", to_text(question)
    deadline = listed.get("expires_at")
    return ui.Interrupt(
        id=listed["id"],
        reason=reason,
        message=message,
        tool_call_id=calls[0] if calls else None,
        response_schema=schema,
        expires_at=datetime.fromtimestamp(deadline / 1000, UTC).isoformat() if deadline else None,
        metadata={"request": listed, "toolCallIds": calls, "mayAnswer": may_answer},
    )


def answer_in(entry: ui.ResumeEntry, asked: Asked, by: str) -> Answer:
    """The answer that a resolved entry gives. Raises `UserError` if its payload does not fit."""
    payload = Value(as_json("the payload", entry.payload))
    match asked.request:
        case Approval():
            decision = payload.meeting(_APPROVAL)
            return Review(decision["approved"], by, decision.get("reason"))
        case Doubt():
            return Resolution(payload.meeting(_DOUBT)["resolution"])
        case Question(schema=schema):
            return Value(payload.meeting(schema))


def is_on_record(answer: Answer, asked: Asked, later: Sequence[Record]) -> bool:
    """Whether the records that follow the request hold this very answer."""
    for record in later:
        if isinstance(record, Receipt) and record.step == asked.step:
            return isinstance(answer, Review) and record.approved == answer.approved
        if isinstance(record, Answered) and record.step == asked.step:
            return not isinstance(answer, Review) and record.value == answer.value
    return False
