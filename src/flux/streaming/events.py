"""The events of a streamed run. `StreamEvent` lists them all, so a `match` can be exhaustive."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

__all__ = [
    "AgentUpdatedEvent",
    "ErrorEvent",
    "MessageCompleteEvent",
    "RequestEvent",
    "StreamEvent",
    "TextDeltaEvent",
    "ToolCallDeltaEvent",
    "ToolCallEvent",
    "ToolResultEvent",
    "UsageEvent",
]


@dataclass(frozen=True)
class TextDeltaEvent:
    delta: str


@dataclass(frozen=True)
class ToolCallDeltaEvent:
    tool_call_id: str
    name: str | None = None
    arguments_delta: str = ""


@dataclass(frozen=True)
class ToolCallEvent:
    """A whole tool call. Its arguments are JSON text, as the model wrote it."""

    tool_call_id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class ToolResultEvent:
    """The outcome of a tool call, also of one that was refused or skipped."""

    tool_call_id: str
    name: str
    output: str
    """The result as text, or the error's message."""
    is_error: bool = False


@dataclass(frozen=True)
class RequestEvent:
    """The run needs a person. Unless an approver answers, it then parks."""

    kind: str
    """`approval`, `question` or `doubt`."""
    session: str
    """The id that `Runner.resume` takes."""
    request: dict[str, Any]
    """The request as `RunResult.pending` lists it."""
    tool_call_ids: list[str] = field(default_factory=list)
    """The agent's calls that wait for the answer."""


@dataclass(frozen=True)
class MessageCompleteEvent:
    content: str | None = None
    tool_calls: list[Any] = field(default_factory=list)


@dataclass(frozen=True)
class UsageEvent:
    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0


@dataclass(frozen=True)
class ErrorEvent:
    message: str
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class AgentUpdatedEvent:
    agent_name: str


StreamEvent: TypeAlias = (
    TextDeltaEvent
    | ToolCallDeltaEvent
    | ToolCallEvent
    | ToolResultEvent
    | RequestEvent
    | MessageCompleteEvent
    | UsageEvent
    | ErrorEvent
    | AgentUpdatedEvent
)
