"""The base of the reply decoders. A tool call is complete only once the whole reply is."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import msgspec

from flux.context import Usage
from flux.models.base import StreamChunk, ToolCall, ToolCallDelta
from flux.models.codecs.attachments import Attached
from flux.models.codecs.base import WireError
from flux.models.codecs.fitting import FittedRequest
from flux.models.codecs.portable_schemas import unique
from flux.models.codecs.reasoning import Position, seal
from flux.models.codecs.sse import SseDecoder
from flux.models.errors import read_error
from flux.values import Object

STOP_REASONS = {
    **dict.fromkeys(("end_turn", "tool_use", "stop_sequence"), "stop"),
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
}
"""The finish reason for each stop reason that Anthropic's wire and Bedrock's share."""


def broken_off() -> WireError:
    return WireError("the stream ended before the reply was complete", transient=True)


class TokenDetails(msgspec.Struct):
    """The breakdown of a token count, on both of OpenAI's wires."""

    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class PartialCall(msgspec.Struct):
    """A tool call whose arguments are still streaming in."""

    id: str
    name: str
    wire_name: str = ""
    pieces: list[str] = []
    closed: bool = False
    """Whether the wire said that this call has ended."""
    attached: Object = {}
    """The unknown fields that the server put on the call."""

    def is_whole(self) -> bool:
        if not self.pieces or not self.pieces[-1].rstrip().endswith("}"):
            return False
        try:
            msgspec.json.decode("".join(self.pieces))
        except ValueError:
            return False
        return True

    def extend(self, piece: str) -> StreamChunk:
        self.pieces.append(piece)
        return StreamChunk(tool_call_delta=ToolCallDelta(self.id, arguments=piece))

    def announce(self) -> StreamChunk:
        return StreamChunk(tool_call_delta=ToolCallDelta(self.id, self.name))


class OpenCall(msgspec.Struct):
    """A call on an OpenAI wire, with the index and the id that the server gave it."""

    index: int | None
    id: str | None
    call: PartialCall
    renamed: bool = False


class ReplyDecoder(ABC):
    """Turns a reply's bytes into chunks. A subclass supplies `_read`.

    `_read` sets `_finish_reason` and ends with `_finish`. The reason is "stop" only if the wire
    gave one that is known to be good. An unknown reason is kept as it came, and fails a reply
    without calls, since nothing shows that its text is complete.
    """

    def __init__(self, request: FittedRequest, author: str) -> None:
        self._tools, self._warnings = request.tools, tuple(request.warnings)
        self._author = author
        """The provider, model and wire that alone get back what is attached to the reply."""
        self._attached: Object = {}
        """The unknown fields that the server put on the message."""
        self._events = SseDecoder()
        self._calls: dict[str, PartialCall] = {}
        self._usage: Usage | None = None
        self._finish_reason: str | None = None
        self._done = False
        self._written = 0

    def feed(self, data: bytes) -> Iterator[StreamChunk]:
        for event in self._events.feed(data):
            if self._done:
                return
            try:
                yield from self._read(event)
            except (ValueError, RecursionError) as error:
                text = read_error(event).message
                raise WireError(f"a malformed event ({error}): {text}") from None

    def close(self) -> Iterator[StreamChunk]:
        if self._done:
            return
        self._events.close()
        if self._finish_reason:
            yield from self._finish()
        elif stray := read_error(self._events.stray).message:
            raise WireError(f"expected a stream of events, and got: {stray}")
        else:
            raise broken_off()

    @abstractmethod
    def _read(self, data: bytes) -> Iterator[StreamChunk]: ...

    def _text(self, text: str) -> StreamChunk:
        self._written += len(text)
        return StreamChunk(delta_text=text)

    def _report_usage(
        self, sent: int | None, received: int | None, *details: int | None
    ) -> StreamChunk:
        """`details` are the tokens written to the cache, read from it, and spent on reasoning."""
        sent, received = sent or 0, received or 0
        self._usage = Usage(1, sent, received, sent + received, *(n or 0 for n in details))
        return StreamChunk(usage=self._usage)

    def _count_openai_tokens(self, counts: msgspec.Struct | None) -> Iterator[StreamChunk]:
        """Both wires count the input and the output, then detail each, under different names."""
        if counts is None or counts == type(counts)():
            return
        sent, received, of_input, of_output = msgspec.structs.astuple(counts)
        cache, output = of_input or TokenDetails(), of_output or TokenDetails()
        details = cache.cache_write_tokens, cache.cached_tokens, output.reasoning_tokens
        yield self._report_usage(sent, received, *details)

    def _thought(self, provider: str, block: Object) -> StreamChunk:
        position = Position(self._written, len(self._calls))
        return StreamChunk(reasoning=seal(provider, block, position))

    def _begin_call(self, id: str | None, wire_name: str | None) -> PartialCall:
        if not wire_name:
            raise WireError("the stream has a tool call with no name")
        id = unique(id or f"call_{len(self._calls)}", self._calls)
        call = self._calls[id] = PartialCall(id, self._tools.from_wire(wire_name), wire_name)
        return call

    def _finish(self) -> Iterator[StreamChunk]:
        self._done = True
        cut_off = self._finish_reason in ("length", "refusal")
        if not (cut_off or self._calls or self._finish_reason in (None, "stop")):
            raise WireError(f"the reply stopped before its end ({self._finish_reason})")
        attached = Attached(self._attached, [call.attached for call in self._calls.values()])
        if stored := attached.stored(self._author):
            yield StreamChunk(reasoning=stored)
        for number, call in enumerate(self._calls.values(), 1):
            # A call cut off before its arguments began must not pass for one that has none.
            # Wires also close the call that they cut off, which is the last.
            interrupted = cut_off and number == len(self._calls)
            ended = self._finish_reason == "stop" or (call.closed and not interrupted)
            arguments = "".join(call.pieces).strip() or ("{}" if ended else "{")
            arguments = self._tools.arguments_from_wire(call.name, arguments)
            yield StreamChunk(tool_call=ToolCall(call.id, call.name, arguments))
        # Some servers say "stop" after calls, so the calls themselves decide.
        reason = self._finish_reason if cut_off else "tool_calls" if self._calls else "stop"
        yield StreamChunk(
            done=True, usage=self._usage, finish_reason=reason, warnings=self._warnings
        )
