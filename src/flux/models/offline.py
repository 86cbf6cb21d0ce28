"""Stream chunks for the offline models, which stream their replies as a provider does."""

from collections.abc import Iterator, Sequence

from flux.context import Usage
from flux.models.base import StreamChunk, ToolCall, ToolCallDelta


def text_chunks(text: str) -> Iterator[StreamChunk]:
    for line in text.splitlines(keepends=True):
        yield StreamChunk(delta_text=line)


def closing_chunks(calls: Sequence[ToolCall]) -> Iterator[StreamChunk]:
    """The calls and the end of a reply. No tokens were spent, so none are counted."""
    for call in calls:
        yield StreamChunk(tool_call_delta=ToolCallDelta(call.id, call.name, call.arguments))
        yield StreamChunk(tool_call=call)
    reason = "tool_calls" if calls else "stop"
    yield StreamChunk(done=True, usage=Usage(requests=1), finish_reason=reason)
