"""The lines of `--jsonl`. Scripts read them, so a type or a key is only ever added."""

from msgspec import structs

from flux.host.run import Outcome
from flux.journal.views.queries import describe_request
from flux.present import activities as a
from flux.values import Object


def result_line(outcome: Outcome) -> Object:
    return {"type": "result", **structs.asdict(outcome)}


def activity_line(activity: a.Activity | None) -> Object | None:
    """None for an activity that has no line."""
    if not isinstance(activity, a.AtStep) or not (found := _type_and_fields(activity)):
        return None
    agent = activity.agent.role if activity.agent else None
    return {"type": found[0], "step": activity.step, "agent": agent, **found[1]}


def _type_and_fields(activity: a.AtStep) -> tuple[str, Object] | None:
    match activity:
        case a.Text(speaker="agent" | "nested"):
            return "text", {"text": activity.text}
        case a.Retry():
            return "retry", {"reason": activity.why}
        case a.ModelEnded(reply=reply, record=record):
            return "model.end", {
                "text": reply.text if reply else None,
                "usage": reply.usage if reply else None,
                "error": record.error and record.error.message,
            }
        case a.ToolStarted():
            return "tool.start", {"op": activity.op, "input": activity.input}
        case a.ToolEnded(record=record):
            return "tool.end", {
                "op": activity.op,
                "input": activity.input,
                "value": record.value,
                "error": record.error and record.error.message,
            }
        case a.Request():
            return "request", {"request": describe_request(activity.record)}
        case a.Reviewed(receipt=receipt):
            return "approval", {"approved": receipt.approved, "by": receipt.by}
        case a.Compacted():
            return "compacted", {}
    return None
