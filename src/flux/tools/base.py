"""The tool protocol, which a class meets without inheriting from it."""

from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from flux.context import ToolContext

__all__ = ["Tool", "ToolResult"]


@dataclass
class ToolResult:
    output: str
    success: bool = True
    metadata: dict[str, Any] = field(default_factory=dict)


@runtime_checkable
class Tool(Protocol):
    """A tool. It may also have `effects`, `risk`, `idempotent`, `needs_approval` and `timeout`."""

    @property
    def name(self) -> str: ...

    @property
    def description(self) -> str: ...

    @property
    def parameters_schema(self) -> dict[str, Any]: ...

    async def execute(self, ctx: ToolContext[Any], args: dict[str, Any]) -> ToolResult: ...
