"""Activities: what a run is doing, in the terms that a surface shows.

`Activities` is the one fold from a run's events to them, so every surface agrees on who is speaking
and on what is a tool call. It reads stored records as it reads live ones.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, TypeAlias

from msgspec import Struct

from flux.envelope.services import Event, OutputTail, Retrying, TextDelta
from flux.envelope.steering import is_steering
from flux.journal import records as r
from flux.present.subagents import SubAgent, SubAgents, ancestors
from flux.values import Json, Object, to_text

if TYPE_CHECKING:
    from flux.ops.ai.model_call import ModelReply

_REPLY_STEP = "model"
"""The name of the step at which a round calls its model."""

Speaker: TypeAlias = Literal["agent", "nested", "internal"]
"""Whose model call it is: the run's own agent's, that of a loop inside a tool call (a sub-agent or
a segment), or one that is part of no conversation (a summary, or an `ai` operation)."""


class Began(Struct, frozen=True):
    title: str
    """What the user said, or else the flow's name."""
    is_turn: bool


class Ended(Struct, frozen=True):
    """The run has ended or parked."""

    status: r.Status
    result: Json
    error: str | None


class AtStep(Struct, frozen=True):
    """What the activities of a step have in common."""

    step: str
    agent: SubAgent | None
    """The innermost sub-agent that the step is inside."""


class Text(AtStep, frozen=True):
    """A piece of a model's reply, as it arrives."""

    speaker: Speaker
    text: str


class Retry(AtStep, frozen=True):
    """A model call starts over, and its text so far is void."""

    why: str


class ModelEnded(AtStep, frozen=True):
    speaker: Speaker
    record: r.Finished
    reply: ModelReply | None
    """None if the call failed."""
    warnings: list[str]
    """The reply's that no earlier reply gave, such as of a tool that was left out."""

    @property
    def is_main(self) -> bool:
        """Whether the reply joins the session's conversation."""
        return (self.record.input or {}).get("thread") == ""


class ToolCall(AtStep, frozen=True):
    """What the start and the end of an operation's call have in common."""

    op: str
    input: Object
    use: r.ToolUse | None
    """The model's tool call that this answers. None if a flow made the call."""
    by_agent: bool
    """Whether the run's own agent made the call, and not a flow or a nested loop."""


class ToolStarted(ToolCall, frozen=True):
    """An effect is about to happen, or a container is entered. A read only ever ends."""


class ToolEnded(ToolCall, frozen=True):
    record: r.Finished
    was_started: bool
    diff: str | None
    """What was put to the approver, for a change to a file."""

    @property
    def is_answered_question(self) -> bool:
        """Such a call is shown as a `Request` and an `Answer`, and not as a tool's."""
        return self.op == "ask_user" and self.record.error is None


class IntentDeclared(ToolEnded, frozen=True):
    summary: str
    capabilities: list[str]


class Output(AtStep, frozen=True):
    """The end of what a running command has printed. Each replaces the one before."""

    stdout: str
    stderr: str


class Request(AtStep, frozen=True):
    """The run asks a person for an answer, an approval, or their word on a doubt."""

    record: r.Asked


class Answer(AtStep, frozen=True):
    text: str


class Reviewed(AtStep, frozen=True):
    """A person or `--yes`, and not a rule, approved or refused a batch."""

    receipt: r.Receipt


class Steered(AtStep, frozen=True):
    """A message that the user sent during the turn has joined the session's conversation."""

    text: str


class Compacted(AtStep, frozen=True):
    """These messages now stand for a conversation's earlier ones."""

    messages: list[Object]
    is_main: bool
    """Whether it is the session's conversation, and not a nested loop's."""


Activity: TypeAlias = (
    Began
    | Text
    | Retry
    | ModelEnded
    | ToolStarted
    | Output
    | ToolEnded
    | Request
    | Answer
    | Reviewed
    | Steered
    | Compacted
    | Ended
)


class Activities:
    """The fold. It takes the events of one run, or of several, one run after the other."""

    def __init__(self, earlier: Iterable[r.Record] = ()) -> None:
        """`earlier` are the records of a run that is joined midway. Their warnings stay new."""
        self.agents = SubAgents()
        self._started: dict[str, r.Started] = {}
        self._diffs: dict[r.ToolUse | None, str] = {}
        self._warnings: set[str] = set()
        for record in earlier:
            self._note(record)

    def take(self, event: Event) -> Activity | None:
        """None for an event that no surface shows."""
        self._note(event)
        match event:
            case r.Opened():
                return Began(event.title, event.mode == "turn")
            case r.Closed():
                return Ended(event.status, event.result, event.error)
            case r.Resumed():
                return None
        step, agent = event.step, self.agents.around(event.step)
        match event:
            case TextDelta():
                return Text(step, agent, self._speaker(step), event.text)
            case Retrying():
                return Retry(step, agent, event.why)
            case OutputTail():
                return Output(step, agent, event.stdout, event.stderr)
            case r.Started():
                by_agent = self._is_by_agent(event.use)
                return ToolStarted(step, agent, event.op, event.input, event.use, by_agent)
            case r.Finished(op=r.MODEL_CALL, use=None):
                return self._model_ended(event, agent)
            case r.Finished():
                return self._tool_ended(event, agent)
            case r.Asked():
                return Request(step, agent, event)
            case r.Answered():
                return Answer(step, agent, to_text(event.value))
            case r.Receipt(how="yes" | "person"):
                return Reviewed(step, agent, event)
            case r.Told(thread="") if is_steering(event):
                return Steered(step, agent, event.messages[0]["content"])
            case r.Told(replaces=True):
                return Compacted(step, agent, event.messages, not event.thread)
        return None

    def _note(self, event: Event) -> None:
        match event:
            case r.Opened():
                self.agents = SubAgents()
                self._started.clear()
                self._diffs.clear()
            case r.Frozen():
                self._diffs |= {a.use: a.diff for a in event.actions if a.use and a.diff}
            case r.Started():
                self._started[event.step] = event
                self.agents.note(event)

    def _speaker(self, step: str) -> Speaker:
        """A round's stages have no start record, so a reply beneath one is some tool's."""
        if step.rpartition("/")[2] != _REPLY_STEP:
            return "internal"
        return "agent" if self._started.keys().isdisjoint(ancestors(step)) else "nested"

    def _is_by_agent(self, use: r.ToolUse | None) -> bool:
        return use is not None and self._speaker(use.reply) == "agent"

    def _model_ended(self, event: r.Finished, agent: SubAgent | None) -> ModelEnded:
        from flux.ops.ai.model_call import ModelReply  # A flow with no model never loads it.

        reply = None if event.error else ModelReply.from_json(event.value)
        warnings = [each for each in reply.warnings if each not in self._warnings] if reply else []
        self._warnings.update(warnings)
        return ModelEnded(event.step, agent, self._speaker(event.step), event, reply, warnings)

    def _tool_ended(self, event: r.Finished, agent: SubAgent | None) -> ToolEnded:
        started, use = self._started.get(event.step), event.use
        input = started.input if started else event.input or {}
        call = event.step, agent, event.op, input, use, self._is_by_agent(use)
        outcome = event, started is not None, self._diffs.get(use)
        match event.op, event.value:
            case r.DECLARE, {"summary": summary, "capabilities": capabilities}:
                return IntentDeclared(*call, *outcome, summary, capabilities)
        return ToolEnded(*call, *outcome)
