"""A model that replays a script file. The request says which reply is due, so it has no state."""

import json
from collections.abc import AsyncIterator, Sequence
from typing import Self

import msgspec

from flux.exceptions import ConfigurationError, ProviderError
from flux.models.base import (
    CALL_NUMBER,
    ModelRequest,
    ModelResponse,
    StreamChunk,
    ToolCall,
    collect,
)
from flux.models.offline import reply_chunks
from flux.values import (
    MAX_SOURCE_BYTES,
    Json,
    Object,
    excerpt,
    suggestion,
    syntax_problem,
    to_json,
    to_text,
)

_Shape = dict[str, tuple[type | tuple[type, ...], str]]
_SCRIPT: _Shape = {"replies": (list, "a list")}
_REPLY: _Shape = {"text": (str, "a string"), "calls": (list, "a list"), "error": (str, "a string")}
_CALL: _Shape = {
    "name": (str, "a string"),
    "input": ((dict, str), "an object or a string"),
    "id": (str, "a string"),
}


class _Reply(msgspec.Struct, frozen=True):
    text: str = ""
    calls: Sequence[ToolCall] = ()
    error: str | None = None


class ScriptFileModel:
    """A scripted model. Each reply is a string, or an object with `text`, `calls` or `error`."""

    def __init__(self, replies: Sequence[str | Object], source: str = "the script") -> None:
        self._source = source
        self._replies = [
            _read_reply(reply, f"{source}: reply {number}")
            for number, reply in enumerate(replies, 1)
        ]

    @classmethod
    def from_file(cls, path: str) -> Self:
        source = f"script {path}"
        script = _load(path, source)
        if isinstance(script, dict):
            script = _checked(script, _SCRIPT, source).get("replies")
        if not isinstance(script, list):
            raise ConfigurationError(f'{source}: expected a list of replies, or {{"replies": […]}}')
        return cls(script, source)

    async def complete(self, request: ModelRequest) -> ModelResponse:
        return await collect(self.stream(request))

    async def stream(self, request: ModelRequest) -> AsyncIterator[StreamChunk]:
        answered = sum(message.role == "assistant" for message in request.messages)
        index = request.extra.get(CALL_NUMBER, answered)
        if index >= len(self._replies):
            raise ProviderError(
                "mock",
                f"{self._source} has run out of replies: "
                f"it has {len(self._replies)}, and this is call {index + 1}",
            )
        reply = self._replies[index]
        calls = [
            ToolCall(call.id or f"call_{answered}_{position}", call.name, call.arguments)
            for position, call in enumerate(reply.calls)
        ]
        for chunk in reply_chunks(reply.text, calls, reply.error):
            yield chunk


def _load(path: str, source: str) -> Json:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_SOURCE_BYTES + 1)
        if len(data) > MAX_SOURCE_BYTES:
            raise ConfigurationError(f"{source}: larger than 8 MiB, the limit for a script")
        script = json.loads(text := data.decode("utf-8-sig"))
        to_json(script)  # `json` lets through half a surrogate pair, which nothing could store.
    except OSError as error:
        raise ConfigurationError(f"{source}: {error.strerror}") from None
    except UnicodeError:
        raise ConfigurationError(f"{source}: not UTF-8 text") from None
    except RecursionError:
        raise ConfigurationError(f"{source}: it is nested too deeply") from None
    except ValueError as error:
        problem = syntax_problem(error, text)
        raise ConfigurationError(f"{source}: not valid JSON: {problem}") from None
    return script


def _read_reply(reply: Json, where: str) -> _Reply:
    if isinstance(reply, str):
        return _Reply(reply)
    if not isinstance(reply, dict):
        raise ConfigurationError(f"{where}: expected a string or an object, got {excerpt(reply)}")
    calls = [
        _read_call(call, f"{where}, call {number}")
        for number, call in enumerate(_checked(reply, _REPLY, where).get("calls", ()), 1)
    ]
    return _Reply(reply.get("text", ""), calls, reply.get("error"))


def _read_call(call: Json, where: str) -> ToolCall:
    if not isinstance(call, dict):
        raise ConfigurationError(f"{where}: expected an object, got {excerpt(call)}")
    if not _checked(call, _CALL, where).get("name"):
        raise ConfigurationError(f"{where}: 'name' is missing")
    return ToolCall(call.get("id", ""), call["name"], to_text(call.get("input", {})))


def _checked(fields: Object, shape: _Shape, where: str) -> Object:
    for key, value in fields.items():
        if key not in shape:
            raise ConfigurationError(
                f"{where}: unknown key '{key}' (the keys are {', '.join(shape)})"
                + suggestion(key, shape)
            )
        types, expected = shape[key]
        if not isinstance(value, types):
            raise ConfigurationError(f"{where}: '{key}' must be {expected}, got {excerpt(value)}")
    return fields
