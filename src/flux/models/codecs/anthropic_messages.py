"""The codec for Anthropic's Messages API. A thinking block goes back only to its signer."""

from collections.abc import Iterator, Sequence

import msgspec

from flux.media import File
from flux.models.base import Message, ModelRequest, StreamChunk, ToolCall
from flux.models.codecs.anthropic_thinking import BINDING_BETA, thinking_for
from flux.models.codecs.attachments import attached_to, joined, unknown_fields
from flux.models.codecs.base import Encoded, WireError, request_body, stream_error
from flux.models.codecs.decoding import STOP_REASONS, PartialCall, ReplyDecoder
from flux.models.codecs.families import SAMPLING, claude_version
from flux.models.codecs.fitting import FittedRequest
from flux.models.codecs.history import alternating_turns
from flux.models.codecs.reasoning import reply_parts
from flux.models.codecs.strict_schemas import CLAUDE, enforceable
from flux.models.codecs.tools import chosen_tool, declaration
from flux.values import Object, to_json, without_nulls

_HEADERS = {"anthropic-version": "2023-06-01", "accept": "text/event-stream"}
_BINDING_HEADER = {"anthropic-beta": BINDING_BETA}
_LACKS = ("seed", "frequency_penalty", "presence_penalty")
_ENFORCES_SINCE = (4, 5)
_BLOCK_FIELDS = ("type", "text", "id", "name", "input", "caller")
_MAX_STRICT_TOOLS = 20
_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}


class AnthropicMessages:
    def __init__(self, provider: str, model: str) -> None:
        self._provider = provider
        self.model = model
        self._author = f"{provider}/{model} (messages)"
        self._version = claude_version(model)
        self._enforces = not self._version or self._version >= _ENFORCES_SINCE

    def encode(self, request: ModelRequest) -> Encoded:
        fitted = FittedRequest(request, self._provider, self.model, _LACKS)
        output = self._format(fitted, request.output_schema) if request.output_schema else {}
        history, max_tokens = fitted.history, fitted.required_output_limit()
        thinking, effort = thinking_for(self._provider, self.model, fitted.settings, max_tokens)
        if thinking:
            fitted.leave_out(*SAMPLING)
        system = [fitted.instructions, *(m.content for m in history if m.role == "system")]
        prompt = "\n\n".join(text for text in system if text and text.strip())
        settings = fitted.settings
        body = {
            "model": self.model,
            "stream": True,
            "max_tokens": max_tokens,
            "system": [{"type": "text", "text": prompt, **_BREAKPOINT}] if prompt else None,
            "messages": self._turns(history),
            "thinking": thinking,
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "stop_sequences": settings.stop or None,
            "output_config": ({"effort": effort} | output if effort else output) or None,
            **(_offer(fitted, self._enforces) if fitted.tools.offered else _withhold(history)),
            **settings.extra,
        }
        is_bound = thinking and "block_binding" in thinking
        headers = _HEADERS | _BINDING_HEADER if is_bound else _HEADERS
        decoder = _Decoder(fitted, self._author)
        return Encoded("/v1/messages", headers, request_body(body), fitted.with_stops(decoder))

    def _format(self, fitted: FittedRequest, schema: Object) -> Object:
        """This wire refuses a schema that it cannot enforce, and other servers on it ignore one."""
        strict = enforceable(schema, CLAUDE) if self._enforces else None
        as_given = strict == schema and self._provider in ("anthropic", "claude")
        if not strict or not (self._version or as_given):
            fitted.describe_output()
        return {"format": {"type": "json_schema", "schema": strict}} if strict else {}

    def _turns(self, history: Sequence[Message]) -> list[Object]:
        turns = alternating_turns(history, self._blocks)
        # The server looks only so far back for a cached prefix, so the last request's end is marked
        # as well as this one's.
        for turn in turns[::2][-2:]:
            turn["content"][-1] |= _BREAKPOINT
        return turns

    def _blocks(self, message: Message) -> Iterator[Object]:
        files = [_file(file) for file in message.parts or ()]
        if message.role == "tool":
            text = message.content
            yield {
                "type": "tool_result",
                "tool_use_id": message.tool_call_id,
                "content": [*files, {"type": "text", "text": text}] if files else text,
                "is_error": message.is_error,
            }
            return
        yield from files
        attached = attached_to(message, self._author)
        on_calls = iter(attached.calls)
        for part in reply_parts(message, self._provider, self._author):
            if isinstance(part, ToolCall):
                use = {"id": part.id, "name": part.name, "input": msgspec.Raw(part.arguments)}
                yield {"type": "tool_use", **use} | next(on_calls)
            elif isinstance(part, str):
                yield {"type": "text", "text": part} | attached.message
            else:
                yield part


def _file(file: File) -> Object:
    source = {"type": "base64", "media_type": file.media_type, "data": file.data}
    if file.is_image:
        return {"type": "image", "source": source}
    return without_nulls({"type": "document", "source": source, "title": file.name or None})


def _offer(fitted: FittedRequest, enforces: bool) -> Object:
    tools = fitted.tools.offered
    strict = [tool.name for tool in tools if tool.strict and enforces][:_MAX_STRICT_TOOLS]
    described = [
        declaration(tool, "input_schema") | ({"strict": True} if tool.name in strict else {})
        for tool in tools
    ]
    described[-1] |= _BREAKPOINT
    return {"tools": described, "tool_choice": _tool_choice(fitted)}


def _withhold(history: Sequence[Message]) -> Object:
    """A history with calls needs its tools defined, so they are defined and then forbidden."""
    called = dict.fromkeys(call.name for m in history for call in m.tool_calls or ())
    anything = {"type": "object", "properties": {}}
    tools = [{"name": name, "input_schema": anything} for name in called]
    return {"tools": tools, "tool_choice": {"type": "none"}} if tools else {}


def _tool_choice(fitted: FittedRequest) -> Object:
    settings = fitted.settings
    wanted = settings.tool_choice or "auto"
    choice: Object
    if name := chosen_tool(wanted):
        choice = {"type": "tool", "name": fitted.tools.to_wire(name)}
    elif isinstance(wanted, str):
        choice = {"type": "any" if wanted == "required" else wanted}
    else:
        choice = dict(wanted)
    if settings.parallel_tool_calls is False and choice.get("type") != "none":
        choice["disable_parallel_tool_use"] = True
    return choice


class _OutputDetails(msgspec.Struct):
    thinking_tokens: int | None = None


class _Counts(msgspec.Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    output_tokens_details: _OutputDetails | None = None


class _Start(msgspec.Struct):
    usage: _Counts | None = None


class _Block(msgspec.Struct):
    type: str
    text: str = ""
    id: str | None = None
    name: str = ""
    input: Object | None = None
    thinking: str = ""
    signature: str | None = None
    data: str = ""


class _StopDetails(msgspec.Struct):
    explanation: str | None = None


class _Delta(msgspec.Struct):
    text: str = ""
    partial_json: str = ""
    thinking: str = ""
    signature: str = ""
    stop_reason: str | None = None
    stop_details: _StopDetails | None = None


class _Event(msgspec.Struct):
    type: str = ""
    index: int | None = None
    message: _Start | str | None = None
    content_block: _Block | None = None
    delta: _Delta | None = None
    usage: _Counts | None = None
    error: object = None


_decode_event = msgspec.json.Decoder(_Event).decode


class _Decoder(ReplyDecoder):
    def __init__(self, request: FittedRequest, author: str) -> None:
        super().__init__(request, author)
        self._provider = request.provider
        self._is_claude = bool(claude_version(request.model))
        self._signs = self._is_claude
        """Whether the server signs thinking, and so would refuse a block that has no signature."""
        self._counts = _Counts()
        self._latest: int | None = None
        self._open_calls: dict[int | None, PartialCall] = {}
        self._open_thoughts: dict[int | None, Object] = {}

    def _read(self, data: bytes) -> Iterator[StreamChunk]:
        event = _decode_event(data)
        if event.error or event.type == "error":
            raise stream_error(event.error or msgspec.json.decode(data))
        index = self._latest if event.index is None else event.index
        match event.type:
            case "content_block_delta" if event.delta:
                yield from self._extend_block(index, event.delta)
            case "content_block_start" if event.content_block:
                self._latest = index
                yield from self._start_block(index, event.content_block)
                if not self._is_claude:
                    self._attach(index, msgspec.json.decode(data)["content_block"])
            case "content_block_stop":
                if call := self._open_calls.get(index):
                    call.closed = True
                thought = self._open_thoughts.pop(index, None)
                if thought and thought["signature"]:
                    self._signs = True
                    yield self._thought(self._provider, thought)
                elif thought and thought["thinking"] and not self._signs:
                    yield self._thought(self._author, thought)
            case "message_start" if isinstance(event.message, _Start):
                yield from self._count(event.message.usage)
            case "message_delta":
                yield from self._stop(event.delta or _Delta())
                yield from self._count(event.usage)
            case "message_stop":
                yield from self._finish()

    def _stop(self, delta: _Delta) -> Iterator[StreamChunk]:
        if delta.stop_reason == "schema_enforcement_failed":
            # Its calls may look whole, and must not run.
            raise WireError("the model's reply did not match its schema", transient=True)
        if delta.stop_reason:
            self._finish_reason = STOP_REASONS.get(delta.stop_reason, delta.stop_reason)
        why = delta.stop_details and delta.stop_details.explanation
        if why and self._finish_reason == "refusal" and not self._written:
            yield self._text(why)

    def _start_block(self, index: int | None, block: _Block) -> Iterator[StreamChunk]:
        match block.type:
            case "text" if block.text:
                yield self._text(block.text)
            case "tool_use":
                call = self._open_calls[index] = self._begin_call(block.id, block.name)
                yield call.announce()
                if block.input:
                    yield call.extend(to_json(block.input))
            case "thinking":
                self._open_thoughts[index] = {
                    "type": block.type,
                    "thinking": block.thinking,
                    "signature": block.signature or "",
                }
            case "redacted_thinking":
                sealed = {"type": block.type, "data": block.data}
                yield self._thought(self._provider, sealed)

    def _attach(self, index: int | None, block: Object) -> None:
        fields = unknown_fields(block, _BLOCK_FIELDS)
        if block["type"] == "tool_use":
            self._open_calls[index].attached = fields
        elif block["type"] == "text":
            self._attached = joined(self._attached, fields)

    def _extend_block(self, index: int | None, delta: _Delta) -> Iterator[StreamChunk]:
        if delta.text:
            yield self._text(delta.text)
        elif delta.partial_json and index in self._open_calls:
            yield self._open_calls[index].extend(delta.partial_json)
        elif thought := self._open_thoughts.get(index):
            thought["thinking"] += delta.thinking
            thought["signature"] += delta.signature

    def _count(self, update: _Counts | None) -> Iterator[StreamChunk]:
        """Counts are running totals, and an update may leave out those that have not changed."""
        if update is None or update == _Counts():
            return
        given = without_nulls(msgspec.structs.asdict(update))
        counts = self._counts = msgspec.structs.replace(self._counts, **given)
        written = counts.cache_creation_input_tokens or 0
        read = counts.cache_read_input_tokens or 0
        sent = (counts.input_tokens or 0) + written + read
        thinking = (counts.output_tokens_details or _OutputDetails()).thinking_tokens
        yield self._report_usage(sent, counts.output_tokens, written, read, thinking)
