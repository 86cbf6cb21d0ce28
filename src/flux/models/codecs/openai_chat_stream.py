"""Reads a reply on the OpenAI Chat wire, with whatever a compatible server adds to it."""

from collections.abc import Iterator

import msgspec

from flux.models.base import StreamChunk
from flux.models.codecs.attachments import continues, joined, unknown_fields
from flux.models.codecs.base import WireError, stream_error
from flux.models.codecs.decoding import OpenCall, ReplyDecoder, TokenDetails, broken_off
from flux.models.codecs.fitting import FittedRequest
from flux.models.codecs.reasoning import Position, seal
from flux.values import Object, to_text

_FINISH_REASONS = {
    **dict.fromkeys(("stop", "tool_calls", "function_call"), "stop"),
    "length": "length",
    "content_filter": "refusal",
    # Compatible servers' own words.
    **dict.fromkeys(("eos", "eos_token", "end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("max_tokens", "model_length"), "length"),
}
PART = "flux.part"
"""The key of a stored block that holds a content part. A text part is stored without its text."""


class _Function(msgspec.Struct):
    name: str | None = None
    arguments: str | Object | None = None


class _CallDelta(msgspec.Struct):
    index: int | None = None
    id: str | None = None
    type: object = None
    function: _Function | None = None


class _Delta(msgspec.Struct):
    role: object = None
    content: str | list[str | Object] | Object | None = None
    refusal: str | None = None
    tool_calls: list[Object] | None = None
    reasoning_details: list[Object] | None = None


class _Choice(msgspec.Struct):
    index: int | None = None
    delta: Object | None = None
    finish_reason: str | None = None
    error: object = None


class _Counts(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: TokenDetails | None = None
    completion_tokens_details: TokenDetails | None = None


class _Event(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: _Counts | None = None
    error: object = None


_decode_event = msgspec.json.Decoder(_Event).decode


def _attached_to_call(fields: Object) -> Object:
    inner = unknown_fields(fields.get("function") or {}, _Function.__struct_fields__)
    outer = unknown_fields(fields, _CallDelta.__struct_fields__)
    return outer | {"function": inner} if inner else outer


class ChatDecoder(ReplyDecoder):
    def __init__(self, request: FittedRequest, author: str) -> None:
        super().__init__(request, author)
        self._details: list[Object] = []
        self._parts: list[tuple[Object, int]] = []
        """The content parts that are more than text, each with the length of the text so far."""
        self._open_calls: list[OpenCall] = []

    def _read(self, data: bytes) -> Iterator[StreamChunk]:
        if data.strip() == b"[DONE]":
            # A proxy may close a stream this way when the server behind it broke off.
            has_output = self._written or self._calls
            whole = has_output and all(call.is_whole() for call in self._calls.values())
            if not self._finish_reason and not whole:
                raise broken_off()
            yield from self._finish()
            return
        event = _decode_event(data)
        if event.error:
            raise stream_error(event.error)
        for choice in event.choices or ():
            if not choice.index:
                yield from self._read_choice(choice)
        yield from self._count_openai_tokens(event.usage)

    def _read_choice(self, choice: _Choice) -> Iterator[StreamChunk]:
        if choice.error:
            raise stream_error(choice.error)
        fields = choice.delta or {}
        if len(fields) == 1 and isinstance(text := fields.get("content"), str):
            if text:
                yield self._text(text)
        elif fields:
            yield from self._read_delta(fields)
        if choice.finish_reason == "error":
            raise WireError("the reply ended with an error, and no reason was given")
        if choice.finish_reason and self._finish_reason != "refusal":
            reason = choice.finish_reason.lower()
            self._finish_reason = _FINISH_REASONS.get(reason, reason)

    def _read_delta(self, fields: Object) -> Iterator[StreamChunk]:
        delta = msgspec.convert(fields, _Delta)
        if attached := unknown_fields(fields, _Delta.__struct_fields__):
            self._attached = joined(self._attached, attached)
        if delta.reasoning_details:
            self._details = joined(self._details, delta.reasoning_details)
        for part in delta.content if isinstance(delta.content, list) else [delta.content]:
            if text := self._read_part(part) if isinstance(part, dict) else part:
                yield self._text(text)
        if delta.refusal:
            self._finish_reason = "refusal"
            yield self._text(delta.refusal)
        for piece in delta.tool_calls or ():
            yield from self._read_call(piece)

    def _read_part(self, part: Object) -> str:
        """Gives the part's text for the reader, and keeps the rest of it to send back."""
        if part.get("type") == "refusal":
            self._finish_reason = "refusal"
            return to_text(part.get("refusal") or "")
        text, is_text = "", part.get("type", "text") in ("text", "output_text")
        if is_text:
            text = msgspec.convert(part.get("text") or "", str)
            if not (attached := unknown_fields(part, ("type", "text"))):
                return text
            part = {"type": "text", **attached}
        last, end = self._parts[-1] if self._parts else ({}, -1)
        is_more = last.get("type") == "text" if is_text else continues(last, part)
        if is_more and end == self._written:
            part = joined(self._parts.pop()[0], part)
        self._parts.append((part, self._written + len(text)))
        return text

    def _finish(self) -> Iterator[StreamChunk]:
        for part, end in self._parts:
            yield StreamChunk(reasoning=seal(self._author, {PART: part}, Position(end)))
        for detail in self._details:
            yield self._thought(self._author, detail)
        if self._details:
            self._attached.pop("reasoning", None)  # A router repeats the details' text in it.
        yield from super()._finish()

    def _read_call(self, fields: Object) -> Iterator[StreamChunk]:
        piece = msgspec.convert(fields, _CallDelta)
        function = piece.function or _Function()
        arguments = to_text(function.arguments or "")
        found = self._continued(piece, function.name)
        if found and function.name and found.call.is_whole():
            found.renamed = True
        # A whole call that is named again is followed by another only if new arguments come.
        if found and found.renamed and arguments.strip():
            if found.id and arguments == "".join(found.call.pieces):
                return
            function = _Function(found.call.wire_name)
            found = None
        if found is None:
            found = OpenCall(piece.index, piece.id, self._begin_call(piece.id, function.name))
            self._open_calls.append(found)
            yield found.call.announce()
        if attached := _attached_to_call(fields):
            found.call.attached = joined(found.call.attached, attached)
        if arguments:
            yield found.call.extend(arguments)

    def _continued(self, piece: _CallDelta, name: str | None) -> OpenCall | None:
        """Servers leave out or repeat an index or an id. Only a piece with a name starts a call."""
        fallback: OpenCall | None = None
        for found in reversed(self._open_calls):
            if piece.index in (None, found.index) and name in (None, "", found.call.wire_name):
                if not piece.id or piece.id == found.id:
                    return found
                fallback = fallback or found
        return None if name else fallback
