"""Stop sequences for a wire or a model that takes none: the reply is cut as it is read."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from flux.models.base import StreamChunk
from flux.models.codecs.base import Decoder


class StopSequences:
    """Drops the first stop sequence and the text and calls that follow it."""

    def __init__(self, decoder: Decoder, stops: Sequence[str]) -> None:
        self._decoder, self._stops = decoder, [stop for stop in stops if stop]
        self._held = ""
        """The end of the text, which may be the start of a stop sequence."""
        self._calls: set[str] = set()
        """The ids of the calls that began before the stop."""
        self._stopped = False

    def feed(self, data: bytes) -> Iterator[StreamChunk]:
        for chunk in self._decoder.feed(data):
            yield from self._pass_on(chunk)

    def close(self) -> Iterator[StreamChunk]:
        for chunk in self._decoder.close():
            yield from self._pass_on(chunk)

    def _pass_on(self, chunk: StreamChunk) -> Iterator[StreamChunk]:
        call = chunk.tool_call or chunk.tool_call_delta
        if self._stopped:
            if chunk.done:
                yield replace(chunk, finish_reason="tool_calls" if self._calls else "stop")
            elif chunk.usage or chunk.reasoning or (call and call.id in self._calls):
                yield chunk
        elif chunk.delta_text:
            if text := self._before_stop(self._held + chunk.delta_text):
                yield StreamChunk(delta_text=text)
        else:
            if self._held and (call or chunk.done):
                yield StreamChunk(delta_text=self._held)
                self._held = ""
            if call:
                self._calls.add(call.id)
            yield chunk

    def _before_stop(self, text: str) -> str:
        if found := [at for stop in self._stops if (at := text.find(stop)) >= 0]:
            self._stopped = True
            return text[: min(found)]
        end = max(0, len(text) - max(map(len, self._stops)))
        while not any(stop.startswith(text[end:]) for stop in self._stops):
            end += 1
        self._held = text[end:]
        return text[:end]
