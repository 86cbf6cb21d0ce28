"""The codec for OpenAI's Responses API. The server stores nothing, and is sent everything.

Reasoning comes encrypted, and goes back unchanged only to the provider that made it. So does a
message's phase, which is kept among the reasoning as a mark on the text that follows.
"""

from collections.abc import Iterator

import msgspec
from msgspec.structs import asdict

from flux.media import File
from flux.models.base import Message, ModelRequest, StreamChunk, ToolCall
from flux.models.codecs.attachments import attached_to, joined, unknown_fields
from flux.models.codecs.base import Encoded, request_body, stream_error
from flux.models.codecs.decoding import OpenCall, ReplyDecoder, TokenDetails
from flux.models.codecs.families import is_openai, never_reasons
from flux.models.codecs.fitting import FittedRequest
from flux.models.codecs.history import cache_key, pdf_name, result_text
from flux.models.codecs.reasoning import Position, reply_parts, seal
from flux.models.codecs.strict_schemas import openai_format
from flux.models.codecs.tools import declaration
from flux.values import Object, without_nulls

_HEADERS = {"accept": "text/event-stream"}
_FEWEST_OUTPUT_TOKENS = 16
_LACKS = ("stop", "seed", "frequency_penalty", "presence_penalty")


class OpenAIResponses:
    def __init__(self, provider: str, model: str) -> None:
        self._provider = provider
        self.model = model
        self._author = f"{provider}/{model} (responses)"

    def encode(self, request: ModelRequest) -> Encoded:
        fitted = FittedRequest(request, self._provider, self.model, _LACKS)
        output = self._format(fitted, request.output_schema) if request.output_schema else None
        settings, limit = fitted.settings, fitted.settings.max_tokens
        body = {
            "model": self.model,
            "stream": True,
            "store": False,
            "include": None if never_reasons(self.model) else ["reasoning.encrypted_content"],
            "instructions": fitted.instructions,
            "input": [item for message in fitted.history for item in self._items(message)],
            "prompt_cache_key": cache_key(request),
            "max_output_tokens": max(limit, _FEWEST_OUTPUT_TOKENS) if limit else None,
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "reasoning": {"effort": settings.effort} if settings.effort else None,
            "text": output,
            **(_offer(fitted) if fitted.tools.offered else {}),
            **settings.extra,
        }
        sent_limit = body["max_output_tokens"]
        decoder = _Decoder(fitted, self._author, sent_limit if isinstance(sent_limit, int) else 0)
        return Encoded("/responses", _HEADERS, request_body(body), fitted.with_stops(decoder))

    def _format(self, fitted: FittedRequest, schema: Object) -> Object | None:
        """Other servers on this wire ignore the format, so their models get it in the prompt."""
        found = openai_format(schema)
        as_given = found and found["schema"] == schema and self._provider in ("openai", "codex")
        if not found or not (is_openai(self.model) or as_given):
            fitted.describe_output()
        return found and {"format": {"type": "json_schema", **found}}

    def _items(self, message: Message) -> list[Object]:
        if message.role == "tool":
            output = _content(result_text(message), message.parts)
            result = {"call_id": message.tool_call_id, "output": output}
            return [{"type": "function_call_output", **result}]
        role = "developer" if message.role == "system" else message.role
        items, phase = list[Object](), None
        attached = attached_to(message, self._author)
        on_calls = iter(attached.calls)
        for part in reply_parts(message, self._provider, self._author):
            if isinstance(part, ToolCall):
                call = {"call_id": part.id, "name": part.name, "arguments": part.arguments}
                items.append({"type": "function_call", **call} | next(on_calls))
            elif isinstance(part, str):
                text = {"type": "message", "role": role, "content": _content(part, message.parts)}
                items.append(text | ({"phase": phase} if phase else {}) | attached.message)
            elif part.get("type") == "phase":
                phase = part["phase"]
            else:
                items.append(part)
        # Reasoning that led to nothing, as in a reply that was cut off, is refused.
        while items[-1]["type"] == "reasoning":
            items.pop()
        return items


def _content(text: str | None, files: list[File] | None) -> str | list[Object] | None:
    return [*map(_file, files), {"type": "input_text", "text": text}] if files else text


def _file(file: File) -> Object:
    if file.is_image:
        return {"type": "input_image", "image_url": file.data_url, "detail": "auto"}
    return {"type": "input_file", "filename": pdf_name(file), "file_data": file.data_url}


def _offer(fitted: FittedRequest) -> Object:
    # Left out, `strict` would be on, and every optional parameter would become required.
    functions = [
        {"type": "function", **declaration(tool), "strict": tool.strict}
        for tool in fitted.tools.offered
    ]
    return fitted.openai_tool_options(functions, lambda name: {"name": name})


class _Counts(msgspec.Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: TokenDetails | None = None
    output_tokens_details: TokenDetails | None = None


class _Incomplete(msgspec.Struct):
    reason: str | None = None


class _Response(msgspec.Struct):
    status: str | None = None
    usage: _Counts | None = None
    incomplete_details: _Incomplete | None = None
    error: object = None


class _Part(msgspec.Struct):
    text: str = ""
    refusal: str = ""


class _Item(msgspec.Struct):
    type: str
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | None = None
    content: list[Object] | None = None
    summary: list[Object] | None = None
    encrypted_content: str | None = None
    phase: str | None = None


class _Event(msgspec.Struct):
    type: str = ""
    delta: object = None
    output_index: int | None = None
    item_id: str | None = None
    item: _Item | None = None
    response: _Response | None = None
    error: object = None
    code: object = None
    message: object = None


_decode_event = msgspec.json.Decoder(_Event).decode
_ITEM_FIELDS = (*_Item.__struct_fields__, "role")


class _Decoder(ReplyDecoder):
    def __init__(self, request: FittedRequest, author: str, limit: int) -> None:
        super().__init__(request, author)
        self._is_openai = is_openai(request.model)
        self._limit = limit
        self._provider = request.provider
        self._open_calls: list[OpenCall] = []
        self._refused = False
        self._phase: str | None = None
        self._done_text_length = 0
        """How much text the messages that are done have given."""

    def _read(self, data: bytes) -> Iterator[StreamChunk]:
        if data.strip() == b"[DONE]":
            return
        event = _decode_event(data)
        if event.error or event.type == "error":
            raise stream_error(event.error or {"code": event.code, "message": event.message})
        delta = event.delta if isinstance(event.delta, str) else ""
        match event.type:
            case "response.output_text.delta" if delta:
                yield self._text(delta)
            case "response.function_call_arguments.delta" if delta:
                if found := self._find(event.output_index, event.item_id):
                    yield found.call.extend(delta)
            case "response.refusal.delta" if delta:
                self._refused = True
                yield self._text(delta)
            case "response.output_item.added" if event.item:
                if event.item.type == "function_call":
                    yield self._open(event.output_index, event.item).call.announce()
            case "response.output_item.done" if event.item:
                fields = {} if self._is_openai else msgspec.json.decode(data)["item"]
                attached = unknown_fields(fields, _ITEM_FIELDS)
                yield from self._end_item(event.output_index, event.item, attached)
            case "response.completed" | "response.incomplete" | "response.failed":
                yield from self._end(event.type, event.response or _Response())

    def _open(self, index: int | None, item: _Item) -> OpenCall:
        self._open_calls.append(OpenCall(index, item.id, self._begin_call(item.call_id, item.name)))
        return self._open_calls[-1]

    def _find(self, index: int | None, item_id: str | None) -> OpenCall | None:
        """Servers leave out or repeat either mark, so the latest call that fits best is meant."""
        return max(
            reversed(self._open_calls),
            key=lambda found: (found.id == item_id) + (found.index == index),
            default=None,
        )

    def _end_item(self, index: int | None, item: _Item, attached: Object) -> Iterator[StreamChunk]:
        match item.type:
            case "function_call":
                if not (found := self._find(index, item.id)):
                    found = self._open(index, item)
                    yield found.call.announce()
                self._open_calls.remove(found)
                found.call.closed, found.call.attached = True, attached
                if item.arguments and found.call.pieces:
                    found.call.pieces = [item.arguments]
                elif item.arguments:
                    yield found.call.extend(item.arguments)
            case "message":
                self._attached = joined(self._attached, attached)
                if self._written == self._done_text_length:
                    parts = msgspec.convert(item.content or [], list[_Part])
                    self._refused |= any(part.refusal for part in parts)
                    if text := "".join(part.text or part.refusal for part in parts):
                        yield self._text(text)
                if item.phase != self._phase:
                    self._phase = item.phase
                    start = Position(self._done_text_length, len(self._calls))
                    mark = {"type": "phase", "phase": item.phase}
                    yield StreamChunk(reasoning=seal(self._provider, mark, start))
                self._done_text_length = self._written
            # With nothing stored, reasoning that lacks its content could not be looked up again.
            case "reasoning" if item.encrypted_content or (item.content and not self._is_openai):
                block = without_nulls(asdict(item) | {"summary": item.summary or []})
                owner = self._provider if item.encrypted_content else self._author
                yield self._thought(owner, block | attached)

    def _end(self, kind: str, response: _Response) -> Iterator[StreamChunk]:
        yield from self._count_openai_tokens(response.usage)
        if response.error or kind == "response.failed":
            raise stream_error(response.error)
        reason = (response.incomplete_details or _Incomplete()).reason
        # llama-server says "completed" of a reply that it cut off at the limit.
        at_limit = self._usage and 0 < self._limit <= self._usage.output_tokens
        if self._refused or reason == "content_filter":
            self._finish_reason = "refusal"
        elif kind == "response.incomplete" or response.status == "incomplete" or at_limit:
            self._finish_reason = "length"
        yield from self._finish()
