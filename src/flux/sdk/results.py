"""The results of a run, whole or streamed."""

from __future__ import annotations

from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from flux.agent import Agent
from flux.context import Usage
from flux.models.base import Message

if TYPE_CHECKING:
    from flux.streaming.events import StreamEvent


@dataclass
class RunResult:
    """The outcome of an agent's run."""

    final_output: Any = None
    last_agent: Agent | None = None
    usage: Usage = field(default_factory=Usage)
    messages: list[Message] = field(default_factory=list)
    handoffs: list[dict[str, str]] = field(default_factory=list)
    turns: int = 0
    status: str = "done"
    pending: list[dict[str, Any]] = field(default_factory=list)
    """The requests that a parked run waits for."""
    session: str | None = None
    """The run's id in the journal."""
    finish_reason: str | None = None
    """The last reply's: "length" means that the answer was cut off."""


class StreamResult:
    """A streamed run. It goes on as it is iterated over, and has its `result` once that ends."""

    def __init__(self, agent: Agent, gen: AsyncIterator[StreamEvent]) -> None:
        self.current_agent, self._events = agent, gen
        self.result: RunResult | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> StreamEvent:
        return await anext(self._events)

    async def receive(self) -> StreamEvent:
        """The next event. Raises `StopAsyncIteration` after the last."""
        return await anext(self)

    async def aclose(self) -> None:
        """Cancel the run, if it has not ended."""
        if close := getattr(self._events, "aclose", None):
            await close()
