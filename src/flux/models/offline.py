"""Stream chunks for the offline models, which stream their replies as a provider does."""

from collections.abc import Iterator, Sequence

from flux.context import Usage
from flux.exceptions import ProviderError
from flux.models.base import StreamChunk, ToolCall, ToolCallDelta


def reply_chunks(
    text: str, calls: Sequence[ToolCall], error: str | None = None
) -> Iterator[StreamChunk]:
    """The text, and then the error or the calls. No tokens were spent, so none are counted."""
    for line in text.splitlines(keepends=True):
        yield StreamChunk(delta_text=line)
    if error is not None:
        raise ProviderError("mock", error)
    for call in calls:
        yield StreamChunk(tool_call_delta=ToolCallDelta(call.id, call.name, call.arguments))
        yield StreamChunk(tool_call=call)
    reason = "tool_calls" if calls else "stop"
    yield StreamChunk(done=True, usage=Usage(requests=1), finish_reason=reason)
