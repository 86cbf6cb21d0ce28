"""The codec for OpenAI's Chat Completions API.

OpenAI has no place for reasoning on it. What a compatible server adds goes back only to the same
model there, since a router's models come from different makers.
"""

import re

from flux.exceptions import ProviderError
from flux.media import File
from flux.models.base import Message, ModelRequest, ToolCall
from flux.models.codecs.attachments import attached_to
from flux.models.codecs.base import Encoded, request_body
from flux.models.codecs.families import is_openai
from flux.models.codecs.fitting import FittedRequest
from flux.models.codecs.history import cache_key, pdf_name, result_text, with_files_after_results
from flux.models.codecs.openai_chat_stream import PART, ChatDecoder
from flux.models.codecs.reasoning import reply_parts
from flux.models.codecs.strict_schemas import openai_format
from flux.models.codecs.tools import declaration
from flux.models.errors import TOO_MANY_TOOLS
from flux.values import Object

_HEADERS = {"accept": "text/event-stream"}
_OLLAMA_EFFORTS = {"xhigh": "high", "max": "high"}
_MAX_TOOLS = 128
_UNWANTED = re.compile(
    r"unsupported|not (?:permitted|allowed|supported)|unknown|unrecognized|unexpected|forbidden",
    re.IGNORECASE,
)


class OpenAIChat:
    def __init__(self, model: str, provider: str = "openai") -> None:
        self.model = model
        self._provider = provider
        self._author = f"{provider}/{model}"
        self._sent_fields: set[str] = set()
        """The names of the attached fields that have gone back."""
        self._refused_fields: set[str] = set()

    def encode(self, request: ModelRequest) -> Encoded:
        fitted = FittedRequest(request, self._provider, self.model)
        self._check_tool_count(len(fitted.tools.offered))
        output = openai_format(request.output_schema) if request.output_schema else None
        if request.output_schema and not output:
            fitted.describe_output()
        settings, prompt = fitted.settings, fitted.instructions
        messages = [Message("system", prompt)] if prompt.strip() else []
        messages += with_files_after_results(fitted.history)
        body = {
            "model": self.model,
            "stream": True,
            "stream_options": {"include_usage": True},
            "messages": [self._message(message) for message in messages],
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "frequency_penalty": settings.frequency_penalty,
            "presence_penalty": settings.presence_penalty,
            "stop": settings.stop or None,
            "seed": settings.seed,
            "response_format": output and {"type": "json_schema", "json_schema": output},
            **self._dialect(request, settings.max_tokens, settings.effort),
            **(_offer(fitted) if fitted.tools.offered else {}),
            **settings.extra,
        }
        decoder = fitted.with_stops(ChatDecoder(fitted, self._author))
        data = request_body(body)
        return Encoded("/chat/completions", _HEADERS, data, decoder, self._drop_refused_fields)

    def _drop_refused_fields(self, message: str) -> bool:
        """Stop sending the attached fields that a 400 names. True if the request will now differ.

        Some servers refuse in a request a field that they put in their own replies.
        """
        named = self._sent_fields.intersection(re.findall(r"\w+", message))
        if not named - self._refused_fields or not _UNWANTED.search(message):
            return False
        self._refused_fields |= named
        return True

    def _check_tool_count(self, count: int) -> None:
        routed_elsewhere = self._provider == "openrouter" and not is_openai(self.model)
        if count > _MAX_TOOLS and self._provider != "ollama" and not routed_elsewhere:
            raise ProviderError(
                self._provider,
                f"{count} tools are on offer, and the Chat wire takes {_MAX_TOOLS} at most; offer "
                "fewer (give the agent fewer tools, or turn off a plugin or connector), or use a "
                "model on the Responses or Anthropic wire",
                code=TOO_MANY_TOOLS,
            )

    def _dialect(self, request: ModelRequest, limit: int | None, effort: str | None) -> Object:
        """OpenAI's newer models refuse `max_tokens`, which is all that some other servers read."""
        match self._provider:
            case "openai":
                return {
                    "max_completion_tokens": limit,
                    "reasoning_effort": effort,
                    "prompt_cache_key": cache_key(request),
                }
            case "openrouter":
                # Its other makers cache unasked.
                asks = self.model.startswith("anthropic/")
                return {
                    "max_tokens": limit,
                    "reasoning": {"effort": effort} if effort else None,
                    "cache_control": {"type": "ephemeral"} if asks else None,
                }
            case "ollama" if effort:
                effort = _OLLAMA_EFFORTS.get(effort, effort)
        return {"max_tokens": limit, "reasoning_effort": effort}

    def _message(self, message: Message) -> Object:
        if message.role == "tool":
            content = result_text(message)
            return {"role": "tool", "content": content, "tool_call_id": message.tool_call_id}
        encoded: Object = {"role": message.role, "content": message.content}
        if message.parts and message.role == "user":
            text = {"type": "text", "text": message.content}
            encoded["content"] = [*map(_file, message.parts), text]
        attached = attached_to(message, self._author, self._refused_fields)
        self._sent_fields.update(attached.message, *attached.calls)
        if message.tool_calls:
            encoded["tool_calls"] = list(map(_call, message.tool_calls, attached.calls))
        if message.reasoning:
            encoded |= _with_blocks(list(reply_parts(message, self._author)))
        return encoded | attached.message


def _file(file: File) -> Object:
    if file.is_image:
        return {"type": "image_url", "image_url": {"url": file.data_url}}
    return {"type": "file", "file": {"filename": pdf_name(file), "file_data": file.data_url}}


def _with_blocks(parts: list[Object | str | ToolCall]) -> Object:
    """A message's `reasoning_details`, and its content as a list if it came as one."""
    details, content, is_list = list[Object](), list[Object](), False
    for part in parts:
        if isinstance(part, str):
            content.append({"type": "text", "text": part})
        elif isinstance(part, dict) and PART not in part:
            details.append(part)
        elif isinstance(part, dict):
            is_list = True
            if part[PART].get("type") != "text":
                content.append(part[PART])
            elif content and content[-1].get("type") == "text":
                content[-1] |= part[PART]
    fields = {"content": content if is_list else None, "reasoning_details": details}
    return {name: value for name, value in fields.items() if value}


def _call(call: ToolCall, attached: Object) -> Object:
    function = attached.get("function", {}) | {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", **attached, "function": function}


def _offer(fitted: FittedRequest) -> Object:
    functions = [
        declaration(tool) | ({"strict": True} if tool.strict else {})
        for tool in fitted.tools.offered
    ]
    tools = [{"type": "function", "function": function} for function in functions]
    return fitted.openai_tool_options(tools, lambda name: {"function": {"name": name}})
