"""An agent and its settings. It holds no state: `Runner` runs it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from flux.context import RunContext
from flux.models.base import Model, ModelSettings

if TYPE_CHECKING:
    from flux.envelope.operation import Operation
    from flux.handoffs.handoff import Handoff
    from flux.memory.base import Memory
    from flux.middleware.base import Middleware
    from flux.tools.base import NeedsApproval, Tool
    from flux.tools.sources import MCPServer, SavedFlow
    from flux.tracing.base import Tracer

__all__ = ["Agent", "AgentSettings"]


class _Default(int):
    """A default number, which can be told from an equal one that the program chose."""


@dataclass
class AgentSettings:
    max_turns: int = _Default(10)
    model_settings: ModelSettings = field(default_factory=ModelSettings)
    tool_timeout: float | None = None
    """In seconds, for the tools that have no timeout of their own."""

    def _turns(self, default: int) -> int:
        return default if isinstance(self.max_turns, _Default) else self.max_turns


@dataclass(frozen=True)
class Agent:
    name: str
    instructions: str | Callable[[RunContext[Any]], str] = ""
    model: Model | str | None = None
    tools: Sequence[Tool | str | Operation | Sequence[Operation] | MCPServer | SavedFlow] = ()
    """Text names an operation, a capability or a saved flow of the run's host."""
    handoffs: Sequence[Handoff | Agent] = ()
    guardrails: Sequence[Any] = ()
    output_type: Any = None
    settings: AgentSettings = field(default_factory=AgentSettings)
    memory: Memory | None = None
    middleware: Sequence[Middleware] = ()
    tracer: Tracer | None = None

    def __post_init__(self) -> None:
        if isinstance(self.tools, str):
            object.__setattr__(self, "tools", (self.tools,))
        for name in ("tools", "handoffs", "guardrails", "middleware"):
            object.__setattr__(self, name, tuple(getattr(self, name) or ()))

    def get_instructions(self, context: RunContext[Any] | None = None) -> str:
        if callable(self.instructions):
            return self.instructions(context or RunContext())
        return self.instructions

    def as_tool(
        self,
        name: str | None = None,
        description: str | None = None,
        *,
        needs_approval: NeedsApproval = False,
    ) -> Tool:
        """A tool that gives this agent an `input`, as a child run, and returns its answer."""
        from flux.tools.agent_tool import AgentTool

        return AgentTool(self, name, description, needs_approval)

    def clone(self, **kwargs: Any) -> Self:
        return replace(self, **kwargs)
