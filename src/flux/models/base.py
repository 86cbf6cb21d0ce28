"""The one model protocol, and the message types that every surface and provider shares."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, runtime_checkable

from flux.context import Usage
from flux.media import File

__all__ = [
    "Message",
    "Model",
    "ModelRequest",
    "ModelResponse",
    "ModelSettings",
    "StreamChunk",
    "ToolCall",
    "ToolDef",
]

ASKED_BY = "flux.asked_by"
"""The key in `ModelRequest.extra` that holds the asking operation's name and arguments."""

CALL_NUMBER = "flux.call"
"""The key in `ModelRequest.extra` that counts the session's earlier calls to this model."""

WINDOW = "flux.window"
"""The key in `ModelRequest.extra` that holds the context window that the user has set."""


@dataclass
class ToolCall:
    """A model's request to call a tool."""

    id: str
    name: str
    arguments: str
    """JSON text, as the model wrote it."""


@dataclass
class ToolCallDelta:
    id: str
    name: str | None = None
    arguments: str = ""


@dataclass
class Reasoning:
    """A model's reasoning block. It goes back unchanged, only to its `provider` and `host`."""

    provider: str
    block: dict[str, Any]
    host: str = field(default="", compare=False)


@dataclass
class Message:
    """One message of a conversation."""

    role: str
    """One of "system", "user", "assistant" and "tool"."""
    content: str | None = None
    tool_call_id: str | None = None
    name: str | None = None
    tool_calls: list[ToolCall] | None = None
    reasoning: list[Reasoning] | None = None
    is_error: bool = False
    parts: list[File] | None = None
    """The images and PDFs of a user's message or of a tool's result."""


@dataclass
class ToolDef:
    """A tool as it is described to a model."""

    name: str
    description: str
    parameters: dict[str, Any]
    strict: bool = True


@dataclass
class ModelSettings:
    """Sampling and tool options for a request. None leaves the provider's default."""

    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    stop: list[str] | None = None
    seed: int | None = None
    tool_choice: str | dict[str, Any] | None = None
    parallel_tool_calls: bool | None = None
    extra: dict[str, Any] = field(default_factory=dict)
    effort: str | None = None

    def resolve(self, override: "ModelSettings | None") -> "ModelSettings":
        """These settings, with those that `override` sets in their place."""
        if override is None:
            return self
        given = {name: value for name, value in vars(override).items() if value is not None}
        given["extra"] = self.extra | override.extra
        return replace(self, **given)


@dataclass
class ModelRequest:
    messages: list[Message]
    system_prompt: str | None = None
    tools: list[ToolDef] | None = None
    output_schema: dict[str, Any] | None = None
    settings: ModelSettings = field(default_factory=ModelSettings)
    stream: bool = False
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass
class ModelResponse:
    """A model's complete reply."""

    content: str | None = None
    tool_calls: list[ToolCall] = field(default_factory=list)
    usage: Usage | None = None
    finish_reason: str | None = None
    """From a built-in model, "stop", "tool_calls", "length" or "refusal"."""
    raw: Any = None
    reasoning: list[Reasoning] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """What had to be left out of the request, such as a tool, in words for the user."""


@dataclass
class StreamChunk:
    """One piece of a streamed reply. Its `tool_call` and `reasoning` are complete."""

    delta_text: str | None = None
    tool_call: ToolCall | None = None
    usage: Usage | None = None
    """The call's total so far."""
    done: bool = False
    raw: Any = None
    tool_call_delta: ToolCallDelta | None = None
    reasoning: Reasoning | None = None
    finish_reason: str | None = None
    retry: str | None = None
    """Why the call starts over. All earlier chunks are to be discarded."""
    warnings: tuple[str, ...] = ()
    """The response's warnings, which come with the chunk that is `done`."""


@runtime_checkable
class Model(Protocol):
    async def complete(self, request: ModelRequest) -> ModelResponse: ...

    def stream(self, request: ModelRequest) -> AsyncIterator[StreamChunk]: ...


async def collect(chunks: AsyncIterator[StreamChunk]) -> ModelResponse:
    """The reply that a stream adds up to."""
    response, text = ModelResponse(), list[str]()
    async for chunk in chunks:
        if chunk.retry:
            response, text = ModelResponse(), []
        if chunk.delta_text:
            text.append(chunk.delta_text)
        if chunk.tool_call:
            response.tool_calls.append(chunk.tool_call)
        if chunk.reasoning:
            response.reasoning.append(chunk.reasoning)
        if chunk.warnings:
            response.warnings += chunk.warnings
        response.usage = chunk.usage or response.usage
        response.finish_reason = chunk.finish_reason or response.finish_reason
    response.content = "".join(text) or None
    return response
