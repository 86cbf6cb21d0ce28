"""An agent as another agent's tool. It has no code of its own around the child run."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from flux.context import ToolContext
from flux.tools.base import NeedsApproval, ToolResult
from flux.tools.decorator import may_ask, output_text

if TYPE_CHECKING:
    from flux.agent import Agent


class AgentTool:
    effects = ("model",)
    risk = "low"

    def __init__(
        self, agent: Agent, name: str | None, description: str | None, needs_approval: NeedsApproval
    ) -> None:
        may_ask(needs_approval)
        self.agent, self.needs_approval = agent, needs_approval
        self.name = name or re.sub(r"\W+", "_", agent.name.strip()).lower()
        self.description = description or f"Give a task to {agent.name}, and get its answer."
        about = "All that it needs: it sees nothing else of this conversation."
        self.parameters_schema: dict[str, Any] = {
            "type": "object",
            "properties": {"input": {"type": "string", "description": about, "pattern": r"\S"}},
            "required": ["input"],
            "additionalProperties": False,
        }

    async def execute(self, ctx: ToolContext[Any] | None, args: dict[str, Any]) -> ToolResult:
        if ctx is None or ctx._call is None:
            return ToolResult(f"Error: {self.name} works only in a run; use Runner.run", False)
        result = await ctx._call.run_child(self.agent, args["input"])
        return ToolResult(output_text(result.final_output))
