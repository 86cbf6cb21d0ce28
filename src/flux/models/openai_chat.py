"""The OpenAI Chat wire. It has no place for reasoning blocks, so none is ever sent on it."""

from collections.abc import Iterator, Sequence

import msgspec

from flux.context import Usage
from flux.models.base import Message, ModelRequest, ModelSettings, StreamChunk, ToolDef
from flux.models.codec import Encoded, WireError, error_message
from flux.models.decoding import PartialCall, ReplyDecoder
from flux.models.history import wire_history
from flux.models.tools import ToolNames, allows_strict, chosen_tool, object_schema
from flux.values import Object

_HEADERS = {"accept": "text/event-stream"}
_FINISH_REASONS = {"length": "length", "content_filter": "refusal"}


class OpenAIChat:
    def __init__(self, model: str) -> None:
        self._model = model

    def encode(self, request: ModelRequest) -> Encoded:
        names, settings = ToolNames(request), request.settings
        messages = [Message("system", request.system_prompt), *request.messages]
        body = {
            "model": self._model,
            "stream": True,
            "stream_options": {"include_usage": True},
            "messages": [_message(message) for message in wire_history(messages, names)],
            "max_completion_tokens": settings.max_tokens,
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "frequency_penalty": settings.frequency_penalty,
            "presence_penalty": settings.presence_penalty,
            "stop": settings.stop or None,
            "seed": settings.seed,
            "reasoning_effort": settings.effort,
            "response_format": _format(request.output_schema) if request.output_schema else None,
            **(_offer(request.tools, settings, names) if request.tools else {}),
            **settings.extra,
        }
        given = msgspec.json.encode({k: value for k, value in body.items() if value is not None})
        return Encoded("/chat/completions", _HEADERS, given, _Decoder(names))


def _message(message: Message) -> Object:
    encoded: Object = {"role": message.role, "content": message.content}
    if message.role == "tool":
        encoded["tool_call_id"] = message.tool_call_id
        if message.is_error:
            # The wire has no flag for it.
            encoded["content"] = f"Error: {message.content}"
    elif message.tool_calls:
        encoded["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in message.tool_calls
        ]
    return encoded


def _format(schema: Object) -> Object:
    described = {"name": "output", "schema": schema, "strict": allows_strict(schema)}
    return {"type": "json_schema", "json_schema": described}


def _offer(tools: Sequence[ToolDef], settings: ModelSettings, names: ToolNames) -> Object:
    choice = "required" if settings.tool_choice == "any" else settings.tool_choice
    if choice and (name := chosen_tool(choice)):
        choice = {"type": "function", "function": {"name": names.to_wire(name)}}
    functions = [
        {
            "name": names.to_wire(tool.name),
            "description": tool.description,
            "parameters": object_schema(tool.parameters),
            **({"strict": True} if tool.strict and allows_strict(tool.parameters) else {}),
        }
        for tool in tools
    ]
    return {
        "tools": [{"type": "function", "function": function} for function in functions],
        "tool_choice": choice,
        "parallel_tool_calls": settings.parallel_tool_calls,
    }


class _Function(msgspec.Struct):
    name: str | None = None
    arguments: str | None = None


class _CallDelta(msgspec.Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Delta(msgspec.Struct):
    content: str | None = None
    refusal: str | None = None
    tool_calls: list[_CallDelta] | None = None


class _Choice(msgspec.Struct):
    index: int | None = None
    delta: _Delta | None = None
    finish_reason: str | None = None


class _Details(msgspec.Struct):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Counts(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None

    def usage(self) -> Usage:
        sent, received = self.prompt_tokens or 0, self.completion_tokens or 0
        prompt = self.prompt_tokens_details or _Details()
        completion = self.completion_tokens_details or _Details()
        return Usage(
            requests=1,
            input_tokens=sent,
            output_tokens=received,
            total_tokens=sent + received,
            cache_creation_tokens=prompt.cache_write_tokens or 0,
            cache_read_tokens=prompt.cached_tokens or 0,
            reasoning_tokens=completion.reasoning_tokens or 0,
        )


class _Event(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: _Counts | None = None
    error: object = None


_decode_event = msgspec.json.Decoder(_Event).decode


class _Decoder(ReplyDecoder):
    def __init__(self, names: ToolNames) -> None:
        super().__init__(names)
        self._open_calls: dict[int | None, tuple[str | None, PartialCall]] = {}
        """By index, each with the id that the server gave it."""

    def _read(self, data: bytes) -> Iterator[StreamChunk]:
        if data.strip() == b"[DONE]":
            yield from self._finish()
            return
        event = _decode_event(data)
        if event.error:
            raise WireError(error_message(data))
        for choice in event.choices or ():
            if not choice.index:
                yield from self._read_choice(choice)
        if event.usage:
            self._usage = event.usage.usage()
            yield StreamChunk(usage=self._usage)

    def _read_choice(self, choice: _Choice) -> Iterator[StreamChunk]:
        delta = choice.delta or _Delta()
        if text := delta.content or delta.refusal:
            yield StreamChunk(delta_text=text)
        for piece in delta.tool_calls or ():
            yield from self._read_call(piece)
        if choice.finish_reason == "error":
            raise WireError("the reply ended with an error, and no reason was given")
        if delta.refusal:
            self._finish_reason = "refusal"
        elif choice.finish_reason and self._finish_reason != "refusal":
            self._finish_reason = _FINISH_REASONS.get(choice.finish_reason, "stop")

    def _read_call(self, piece: _CallDelta) -> Iterator[StreamChunk]:
        function = piece.function or _Function()
        id, call = self._open_calls.get(piece.index, (None, None))
        # Some servers give every call one index, or none, so a new id with a name starts a call.
        if call is None or (function.name and piece.id and piece.id != id):
            if not function.name:
                raise WireError("the stream has a tool call with no name")
            call = self._begin_call(piece.id, function.name)
            self._open_calls[piece.index] = piece.id, call
            yield call.announce()
        if function.arguments:
            yield call.extend(function.arguments)
