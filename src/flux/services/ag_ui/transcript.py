"""One run as AG-UI's messages, read off its records.

Ids come from the run and the step, so they are the same in every request and process. A model's own
ids would not do: some servers give none, or repeat one.
"""

from ag_ui import core as ui

from flux.envelope.services import Event
from flux.journal.records import DECLARE, Decided, Finished, Opened, Record, ToolUse
from flux.loop.agents import REVIEW
from flux.loop.tools import ASK_USER
from flux.ops.ai.model_call import ModelReply
from flux.present import activities as a
from flux.present.agent_calls import AgentCalls, bare_output
from flux.values import digest

MESSAGE_STEP = ":ag-ui"
"""The step whose `Decided` record holds the client's id for the message that began the run."""

_HIDDEN = (ASK_USER.name, DECLARE)
_ID_LENGTH = 24


class Transcript:
    def __init__(self, session: str, run: int, shows_details: bool) -> None:
        self._shows_details = shows_details
        """If not, calls have no arguments, and a result says only whether it succeeded."""
        self.session, self.run = session, run
        self.records: list[Record] = []
        self.messages: list[ui.Message] = []
        self.calls = AgentCalls()
        self._activities = a.Activities()
        self._is_reviewed = False
        """Whether an answer must pass guardrails and an `output_type`, as a Python agent's must."""
        self._unreviewed: ui.AssistantMessage | None = None

    def id_of(self, *place: object) -> str:
        return digest([self.session, self.run, *place])[-_ID_LENGTH:]

    def call_id(self, use: ToolUse) -> str:
        return self.id_of(use.reply, use.index)

    def take(self, event: Event) -> a.Activity | None:
        """Add the message that the event completes, if any, and give its activity."""
        if isinstance(event, Record):
            self.records.append(event)
        activity = self._activities.take(event)
        result = self.calls.take(activity)
        match event, activity:
            case Opened(agent=agent, inputs=inputs), a.Began(is_turn=True, title=text):
                self._is_reviewed = agent is not None
                if "refused" not in inputs:
                    self.messages.append(ui.UserMessage(id=self.id_of(), content=text))
            case Decided(step=step, value=id), _ if step == MESSAGE_STEP and self.messages:
                self.messages[0].id = id
            case _, a.ModelEnded(step=step, speaker="agent", reply=reply) if reply:
                self._take_reply(step, reply)
            case Finished(op=op, error=None, value=repair), _ if op == REVIEW and self._unreviewed:
                if not repair:
                    self.messages.append(self._unreviewed)
                self._unreviewed = None
            case _, a.ToolEnded(use=ToolUse() as use) if result and result["name"] not in _HIDDEN:
                output = result["output"] if self._shows_details else bare_output(result)
                message = ui.ToolMessage(
                    id=self.id_of(use.reply, use.index, "result"),
                    tool_call_id=self.call_id(use),
                    content=output,
                    error=output if result["is_error"] else None,
                )
                self.messages.append(message)
        return activity

    def _take_reply(self, step: str, reply: ModelReply) -> None:
        calls = [
            ui.ToolCall(
                id=self.call_id(ToolUse(step, index)),
                function=ui.FunctionCall(
                    name=call.name, arguments=(self._shows_details and call.arguments) or "{}"
                ),
            )
            for index, call in enumerate(reply.calls)
            if call.name not in _HIDDEN
        ]
        self._unreviewed = None
        if not (reply.text or calls):
            return
        message = ui.AssistantMessage(
            id=self.id_of(step), content=reply.text or None, tool_calls=calls or None
        )
        if self._is_reviewed and not reply.calls:
            self._unreviewed = message
        else:
            self.messages.append(message)
