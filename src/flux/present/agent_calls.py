"""The tool calls of a run's own agent, as a stream shows them: each result, and each that waits."""

from collections.abc import Iterable

from flux.journal.records import Approval, Asked, Record, ToolUse
from flux.loop.history import result_text
from flux.models.base import ToolCall
from flux.present import activities as a
from flux.present.subagents import ancestors
from flux.values import Object


def bare_output(result: Object) -> str:
    """What stands for a result's output, for a reader who may not see it."""
    return "failed" if result["is_error"] else "succeeded"


class AgentCalls:
    """A fold over one run's activities. It leaves out the calls of sub-agents and of flows."""

    def __init__(self, earlier: Iterable[Record] = ()) -> None:
        self._calls: dict[ToolUse, ToolCall] = {}
        self._started: dict[str, ToolUse] = {}
        activities = a.Activities()
        for record in earlier:
            self.take(activities.take(record))

    def take(self, activity: a.Activity | None) -> Object | None:
        """If it ends a call, the call's `tool_call_id`, `name`, `output` and `is_error`."""
        match activity:
            case a.ModelEnded(speaker="agent", reply=reply) if reply:
                for index, call in enumerate(reply.calls):
                    self._calls[ToolUse(activity.step, index)] = call
            case a.ToolStarted(use=ToolUse() as use) if use in self._calls:
                self._started[activity.step] = use
            case a.ToolEnded(use=ToolUse() as use, record=record) if use in self._calls:
                return {
                    "tool_call_id": self._calls[use].id,
                    "name": self._calls[use].name,
                    "output": result_text(record),
                    "is_error": record.error is not None,
                }
        return None

    def waiting_for(self, asked: Asked) -> dict[ToolUse, ToolCall]:
        """The calls that the request is about, or else the one inside which it was made."""
        actions = asked.request.actions if isinstance(asked.request, Approval) else ()
        uses = [action.use for action in actions if not action.refusal]
        uses += map(self._started.get, [asked.step, *ancestors(asked.step)])
        return {use: self._calls[use] for use in uses if use and use in self._calls}
