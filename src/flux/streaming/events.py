"""The events of a streamed run. `StreamEvent` lists them all, so a `match` can be exhaustive."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

__all__ = [
    "AgentUpdatedEvent",
    "ErrorEvent",
    "MessageCompleteEvent",
    "StreamEvent",
    "TextDeltaEvent",
    "ToolCallDeltaEvent",
    "ToolCallEvent",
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
    | MessageCompleteEvent
    | UsageEvent
    | ErrorEvent
    | AgentUpdatedEvent
)
