"""The tool protocol, which a class meets without inheriting from it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias, runtime_checkable

from flux.context import ToolContext
from flux.media import File

__all__ = ["Tool", "ToolResult"]

NeedsApproval: TypeAlias = (
    bool | Callable[[ToolContext[Any], dict[str, Any]], bool | Awaitable[bool]]
)
"""Whether a call asks: always, never, or as a function of its context and arguments says."""


@dataclass
class ToolResult:
    output: str
    success: bool = True
    metadata: dict[str, Any] = field(default_factory=dict)
    parts: list[File] | None = None
    """Images and PDFs, which the model sees with the output of a call that succeeded."""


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
