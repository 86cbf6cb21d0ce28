"""The codec for Bedrock's ConverseStream API.

One prefix fronts many vendors' models, so an option is sent only to those known to take it, and
signed reasoning goes back only to the model that signed it.
"""

import re
import struct
from base64 import b64encode
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import count
from urllib.parse import quote
from zlib import crc32

import msgspec
from botocore.eventstream import EventStreamHeaderParser, ParserError

from flux.media import File
from flux.models.base import Message, ModelRequest, ModelSettings, StreamChunk, ToolCall
from flux.models.codecs.anthropic_thinking import BINDING_BETA, thinking_for
from flux.models.codecs.base import Encoded, WireError, request_body
from flux.models.codecs.decoding import STOP_REASONS, PartialCall, ReplyDecoder
from flux.models.codecs.families import SAMPLING
from flux.models.codecs.fitting import FittedRequest
from flux.models.codecs.history import alternating_turns, result_text, with_files_after_results
from flux.models.codecs.reasoning import reply_parts
from flux.models.codecs.strict_schemas import CLAUDE, enforceable
from flux.models.codecs.tools import chosen_tool
from flux.models.errors import read_error
from flux.values import Object, to_json, without_nulls

_HEADERS = {"accept": "application/vnd.amazon.eventstream"}
_CACHE_POINT = {"cachePoint": {"type": "default"}}
_LACKS = ("seed", "frequency_penalty", "presence_penalty")
_RECENT_CLAUDE = re.compile(r"anthropic\.claude-(?!v\d|instant|3-(?!7))")
_CACHING_NOVA = re.compile(r"amazon\.nova-(micro|lite|pro|premier|2-lite)")
_ENFORCES_SCHEMAS = re.compile(r"anthropic\.claude-(sonnet|opus)-4-[56]")
_RICH_RESULTS = re.compile(r"anthropic\.claude|amazon\.nova")
"""The models that take a result's status, and results and text in one turn."""

_FINISH_REASONS = STOP_REASONS | {"guardrail_intervened": "refusal", "content_filtered": "refusal"}
_TRANSIENT = re.compile(
    r"throttling|internal|serviceUnavailable|model(StreamError|Timeout|NotReady)", re.IGNORECASE
)


class Bedrock:
    def __init__(self, provider: str, model: str) -> None:
        self._provider = provider
        self.model = model
        self._signer = f"{provider}/{model}"
        self._path = f"/model/{quote(model, safe='')}/converse-stream"
        self._recent_claude = bool(_RECENT_CLAUDE.search(model))
        self._rich_results = bool(_RICH_RESULTS.search(model))

    def encode(self, request: ModelRequest) -> Encoded:
        fitted = FittedRequest(request, self._provider, self.model, _LACKS)
        history, tools, schema = fitted.history, _tool_config(fitted), request.output_schema
        if not tools and any(message.tool_calls for message in history):
            history = [_in_prose(message) for message in history]
        limit = fitted.settings.max_tokens
        if self._recent_claude:
            limit = fitted.required_output_limit()
        output, native = self._effort(fitted.settings, limit)
        if "thinking" in native:
            fitted.leave_out(*SAMPLING)
        enforces = schema and _ENFORCES_SCHEMAS.search(self.model)
        if schema and enforces and (strict := enforceable(schema, CLAUDE)):
            structure = {"jsonSchema": {"name": "output", "schema": to_json(strict)}}
            output["textFormat"] = {"type": "json_schema", "structure": structure}
        elif schema:
            fitted.describe_output()
        settings = fitted.settings
        prompts = [request.system_prompt, *(m.content for m in history if m.role == "system")]
        prompts += fitted.notes
        system: list[Object] = [{"text": text} for text in prompts if text and text.strip()]
        turns = self._turns(history)
        self._mark_for_cache(system, turns)
        inference = {
            "maxTokens": limit,
            "temperature": settings.temperature,
            "topP": settings.top_p,
            "stopSequences": settings.stop or None,
        }
        body = {
            "system": system or None,
            "messages": turns,
            "toolConfig": tools,
            "inferenceConfig": without_nulls(inference) or None,
            "outputConfig": output or None,
            "additionalModelRequestFields": native or None,
            **settings.extra,
        }
        decoder = fitted.with_stops(_Decoder(fitted, self._signer))
        return Encoded(self._path, _HEADERS, request_body(body), decoder)

    def _effort(self, settings: ModelSettings, limit: int | None) -> tuple[Object, Object]:
        """The wire's own output settings, and those in the model's native spelling."""
        if self._recent_claude and limit:
            thinking, effort = thinking_for("aws", self.model, settings, limit)
            betas = [BINDING_BETA] if thinking and "block_binding" in thinking else None
            native = {"thinking": thinking, "anthropic_beta": betas}
            return without_nulls({"effort": effort}), without_nulls(native)
        if not (effort := settings.effort):
            return {}, {}
        if "amazon.nova-2" in self.model:
            return {}, {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": effort}}
        if "openai.gpt-oss" in self.model:
            return {}, {"reasoning_effort": effort}
        return {"effort": effort}, {}

    def _turns(self, history: Sequence[Message]) -> list[Object]:
        messages: list[Message] = []
        if not self._rich_results:
            history = list(with_files_after_results(history))
        for message in (message for message in history if message.role != "system"):
            follows_result = messages and messages[-1].role == "tool"
            if follows_result and message.role == "user" and not self._rich_results:
                messages.append(Message("assistant", "(no reply)"))
            messages.append(message)
        numbers = count(1)
        return alternating_turns(messages, lambda message: self._blocks(message, numbers))

    def _blocks(self, message: Message, numbers: Iterator[int]) -> Iterator[Object]:
        files = [_file(file, numbers) for file in message.parts or ()]
        if message.role == "tool":
            text = message.content if self._rich_results else result_text(message)
            result = {"toolUseId": message.tool_call_id, "content": [*files, {"text": text}]}
            status = {"status": "error"} if message.is_error and self._rich_results else {}
            yield {"toolResult": result | status}
            return
        yield from files
        for part in reply_parts(message, self._signer):
            if isinstance(part, ToolCall):
                arguments = msgspec.Raw(part.arguments.encode())
                yield {"toolUse": {"toolUseId": part.id, "name": part.name, "input": arguments}}
            else:
                yield {"text": part} if isinstance(part, str) else part

    def _mark_for_cache(self, system: list[Object], turns: list[Object]) -> None:
        # Nova refuses a cache point among tools or after a result.
        if system and (self._recent_claude or _CACHING_NOVA.search(self.model)):
            system.append(_CACHE_POINT)
        if self._recent_claude:
            # The last point writes the cache, and the one before reads what the last call wrote.
            for turn in turns[::2][-2:]:
                turn["content"].append(_CACHE_POINT)


def _file(file: File, numbers: Iterator[int]) -> Object:
    """Documents are numbered, since their names must differ and may hold few characters."""
    block = {"format": file.media_type.partition("/")[2], "source": {"bytes": file.data}}
    if file.is_image:
        return {"image": block}
    return {"document": block | {"name": f"document-{next(numbers)}"}}


def _tool_config(fitted: FittedRequest) -> Object | None:
    choice = fitted.settings.tool_choice or "auto"
    kind = choice if isinstance(choice, str) else choice.get("type")
    if not fitted.tools.offered or kind == "none":
        return None
    specs = [
        {
            "name": tool.name,
            "description": tool.description or None,
            "inputSchema": {"json": tool.parameters},
        }
        for tool in fitted.tools.offered
    ]
    config: Object = {"tools": [{"toolSpec": without_nulls(spec)} for spec in specs]}
    if name := chosen_tool(choice):
        config["toolChoice"] = {"tool": {"name": fitted.tools.to_wire(name)}}
    elif kind in ("required", "any"):
        config["toolChoice"] = {"any": {}}
    return config


def _in_prose(message: Message) -> Message:
    """The wire refuses calls in a history unless tools are offered, and cannot forbid a tool."""
    if message.role == "tool":
        outcome = "failed" if message.is_error else "returned"
        text = f"[{message.tool_call_id} {outcome}]\n{message.content}"
        return Message("user", text, parts=message.parts)
    calls = [f"[{c.id} called {c.name} with {c.arguments}]" for c in message.tool_calls or ()]
    # Reasoning is left out, as it was signed for the history in its other form.
    text = "\n".join(filter(None, [message.content, *calls]))
    return Message(message.role, text, parts=message.parts)


_PRELUDE = struct.Struct(">III")
"""A frame's length, its headers' length, and the checksum of those two."""
_CRC_SIZE = 4
_MAX_FRAME = 25 * 1024 * 1024
_MAX_STRAY = 4096


class _Frames:
    """Splits an AWS event stream into frames whose checksums hold."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, data: bytes) -> Iterator[bytes]:
        pending = self._pending
        pending += data
        while len(pending) >= _PRELUDE.size:
            size, headers_size, checksum = _PRELUDE.unpack_from(pending)
            if crc32(pending[: _PRELUDE.size - _CRC_SIZE]) != checksum:
                raise self._not_a_frame()
            if not _PRELUDE.size + headers_size + _CRC_SIZE <= size <= _MAX_FRAME:
                raise WireError(f"a frame has an impossible length, {size} bytes")
            if len(pending) < size:
                return
            frame = bytes(pending[:size])
            del pending[:size]
            if crc32(frame[:-_CRC_SIZE]) != int.from_bytes(frame[-_CRC_SIZE:]):
                raise WireError("a frame has a bad checksum", transient=True)
            yield frame

    def _not_a_frame(self) -> WireError:
        stray = bytes(self._pending[:_MAX_STRAY])
        if b"\0" in stray:
            return WireError("a frame has a bad checksum", transient=True)
        return WireError(f"expected a stream of events, and got: {read_error(stray).message}")


@lru_cache(maxsize=16)
def _read_headers(block: bytes) -> dict[str, str]:
    """The headers whose values are text. A stream repeats the same few blocks."""
    headers = EventStreamHeaderParser().parse(block)
    return {name: value for name, value in headers.items() if isinstance(value, str)}


class _ToolUse(msgspec.Struct, rename="camel"):
    tool_use_id: str | None = None
    name: str = ""
    input: str = ""


class _Thought(msgspec.Struct, rename="camel"):
    text: str = ""
    signature: str = ""
    redacted_content: bytes = b""


class _Block(msgspec.Struct, rename="camel"):
    text: str = ""
    tool_use: _ToolUse | None = None
    reasoning_content: _Thought | None = None


class _Counts(msgspec.Struct, rename="camel"):
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_input_tokens: int | None = None
    cache_write_input_tokens: int | None = None


class _Event(msgspec.Struct, rename="camel"):
    content_block_index: int = 0
    start: _Block | None = None
    delta: _Block | None = None
    stop_reason: str = "no reason was given"
    usage: _Counts | None = None


_decode_event = msgspec.json.Decoder(_Event).decode


class _Decoder(ReplyDecoder):
    def __init__(self, request: FittedRequest, author: str) -> None:
        super().__init__(request, author)
        self._frames = _Frames()
        self._open_calls: dict[int, PartialCall] = {}
        self._open_thoughts: dict[int, list[_Thought]] = {}

    def feed(self, data: bytes) -> Iterator[StreamChunk]:
        if self._done:
            return
        for frame in self._frames.feed(data):
            try:
                yield from self._read(frame)
            except (ValueError, KeyError, RecursionError, struct.error, ParserError) as error:
                raise WireError(f"a malformed event ({error})") from None
            if self._done:
                return

    def _read(self, data: bytes) -> Iterator[StreamChunk]:
        start = _PRELUDE.size + _PRELUDE.unpack_from(data)[1]
        headers, payload = _read_headers(data[_PRELUDE.size : start]), data[start:-_CRC_SIZE]
        if failure := headers.get(":exception-type") or headers.get(":error-code"):
            message = headers.get(":error-message") or read_error(payload).message
            raise WireError(f"{message} ({failure})", transient=bool(_TRANSIENT.match(failure)))
        event = _decode_event(payload or b"{}")
        index = event.content_block_index
        match headers.get(":event-type"):
            case "contentBlockDelta" if delta := event.delta:
                if delta.text:
                    yield self._text(delta.text)
                elif delta.tool_use and delta.tool_use.input and index in self._open_calls:
                    yield self._open_calls[index].extend(delta.tool_use.input)
                elif delta.reasoning_content:
                    self._open_thoughts.setdefault(index, []).append(delta.reasoning_content)
            case "contentBlockStart" if use := event.start and event.start.tool_use:
                call = self._open_calls[index] = self._begin_call(use.tool_use_id, use.name)
                yield call.announce()
            case "contentBlockStop":
                if index in self._open_calls:
                    self._open_calls[index].closed = True
                if block := _signed(self._open_thoughts.pop(index, [])):
                    yield self._thought(self._author, {"reasoningContent": block})
            case "messageStop" if event.stop_reason.startswith(("malformed_", "schema_")):
                problem = f"the model wrote a reply that Bedrock cannot read ({event.stop_reason})"
                raise WireError(problem, transient=True)
            case "messageStop":
                self._finish_reason = _FINISH_REASONS.get(event.stop_reason, event.stop_reason)
            case "metadata" if usage := event.usage:
                written = usage.cache_write_input_tokens or 0
                read = usage.cache_read_input_tokens or 0
                sent = usage.input_tokens + written + read
                yield self._report_usage(sent, usage.output_tokens, written, read)
                # The counts come after the stop, so they end the reply.
                if self._finish_reason:
                    yield from self._finish()


def _signed(pieces: list[_Thought]) -> Object | None:
    """The block to send back. Unsigned reasoning would be refused on its return."""
    if redacted := b"".join(piece.redacted_content for piece in pieces):
        return {"redactedContent": b64encode(redacted).decode()}
    if signature := "".join(piece.signature for piece in pieces):
        text = "".join(piece.text for piece in pieces)
        return {"reasoningText": {"text": text, "signature": signature}}
    return None
