"""The events of a streamed run, redacted, on their way to whoever iterates over it."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator

from flux.models.base import StreamChunk, ToolCall
from flux.secrets.registry import Secrets, SecretStream
from flux.streaming import events
from flux.values import Object


class StreamQueue:
    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._queue: asyncio.Queue[events.StreamEvent | None] = asyncio.Queue()

    def put(self, event: events.StreamEvent | None) -> None:
        """None is the end."""
        self._queue.put_nowait(event)

    def turn_starts(self, agent: str) -> None:
        self.put(events.AgentUpdatedEvent(agent))

    def text(self, delta: str) -> None:
        self.put(events.TextDeltaEvent(delta))

    def tool_result(self, result: Object) -> None:
        self.put(events.ToolResultEvent(**result))

    def request(self, session: str, request: Object, call_ids: list[str]) -> None:
        self.put(events.RequestEvent(request["kind"], session, request, call_ids))

    async def read(self) -> AsyncIterator[events.StreamEvent]:
        while event := await self._queue.get():
            yield event
            self._queue.task_done()

    async def tap(self, chunks: AsyncIterator[StreamChunk]) -> AsyncIterator[StreamChunk]:
        """The same chunks. The pieces of tool calls among them go out as they pass."""
        arguments: dict[str, SecretStream] = defaultdict(lambda: SecretStream(self._secrets))
        async for chunk in chunks:
            if chunk.retry:
                arguments.clear()
            if delta := chunk.tool_call_delta:
                piece = arguments[delta.id].feed(delta.arguments)
                self.put(
                    events.ToolCallDeltaEvent(delta.id, self._secrets.redact(delta.name), piece)
                )
            yield chunk
        for id, stream in arguments.items():
            if rest := stream.finish():
                self.put(events.ToolCallDeltaEvent(id, None, rest))

    async def complete(self, reply: Object) -> None:
        """Tell of a whole reply, and wait until that is read: no tool runs ahead of the reader."""
        calls = [ToolCall(**call) for call in self._secrets.redact(reply["calls"])]
        for call in calls:
            self.put(events.ToolCallEvent(call.id, call.name, call.arguments))
        counts = [reply["usage"][f"{kind}_tokens"] for kind in ("input", "output", "total")]
        if any(counts):
            self.put(events.UsageEvent(*counts))
        self.put(events.MessageCompleteEvent(self._secrets.redact(reply["text"]) or None, calls))
        await self._queue.join()
