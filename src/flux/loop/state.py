"""The state that passes from round to round, and the outcomes of a round."""

from typing import TypeAlias, assert_never

from msgspec import Struct, to_builtins

from flux.envelope.batch import Proposal
from flux.exceptions import RunError
from flux.ops.ai.model_call import ModelReply
from flux.values import Object


class LoopState(Struct, frozen=True, omit_defaults=True):
    """Where a conversation stands between two rounds. A flow holds it as a step's `state`."""

    thread: str
    """The name of the conversation. The session's own has none."""
    round: int
    """How many rounds have begun."""
    capabilities: list[str]
    tools: list[str]
    """The names of those on offer. A Python agent is offered all of its own instead."""
    asked: list[str | int] | None = None
    """The fields of the `ToolUse` of a question that waits for its answer."""
    overflows: int = 0
    """How many requests in a row were refused as too long."""
    agent: str | None = None
    """The key of the Python agent whose turn it is."""
    handoff_calls: list[Proposal] = []
    """Those of the last reply, which wait until its other calls have run."""
    repaired: bool = False
    """Whether the review has sent an answer back."""
    failed_checks: int = 0
    """How many answers have failed the turn's `--check` or `--output-schema`."""


class Continue(Struct, frozen=True):
    """The outcome of a round that leaves nothing to do but start another."""

    state: LoopState
    reply: ModelReply | None = None
    """None if the request was too long, and is to be made again."""


class Answer(Struct, frozen=True):
    state: LoopState
    reply: ModelReply


class Batch(Struct, frozen=True):
    """The outcome of a round that has frozen calls, to be approved and executed."""

    state: LoopState
    reply: ModelReply
    batch: Object


class Question(Struct, frozen=True):
    state: LoopState
    question: str
    options: list[str]


class Failed(Struct, frozen=True):
    state: LoopState
    error: RunError


RoundOutcome: TypeAlias = Continue | Answer | Batch | Question | Failed


def step_of(outcome: RoundOutcome) -> Object:
    """The object that a stage gives its flow."""
    state = to_builtins(outcome.state)
    match outcome:
        case Continue():
            return {"kind": "intent", "state": state}
        case Answer(reply=reply):
            return {"kind": "chat", "state": state, "text": reply.text}
        case Batch(batch=batch):
            return {"kind": "batch", "batch": batch, "state": state}
        case Question(question=question, options=options):
            return {"kind": "decision", "question": question, "options": options, "state": state}
        case Failed(error=error):
            return {"kind": "error", "state": state, "message": str(error)}
    assert_never(outcome)
