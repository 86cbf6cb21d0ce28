"""A handoff from one agent to another. The model sees it as a tool."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from flux.context import RunContext
from flux.models.base import Message

if TYPE_CHECKING:
    from flux.agent import Agent

__all__ = ["Handoff", "HandoffData"]


@dataclass
class HandoffData:
    """The conversation as the target will see it. `input_text` is the user's last message."""

    source_agent_name: str
    target_agent_name: str
    input_text: str
    context: dict[str, Any] = field(default_factory=dict)
    messages: list[Message] = field(default_factory=list)


@dataclass
class Handoff:
    source: Agent
    target: Agent
    description: str = ""
    condition: Callable[[RunContext[Any], str], bool] | None = None
    input_filter: Callable[[HandoffData], HandoffData] | None = None

    @property
    def tool_name(self) -> str:
        return f"transfer_to_{self.target.name}"

    @property
    def tool_description(self) -> str:
        return self.description or f"Transfer the conversation to {self.target.name}."

    def should_handoff(self, ctx: RunContext[Any], user_input: str) -> bool:
        return self.condition is None or self.condition(ctx, user_input)
