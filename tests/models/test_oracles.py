"""The vendors' own packages judge our requests, and read the stand-in's streams as we do."""

import asyncio
import json
import types
from collections.abc import Iterable, Sequence
from contextlib import aclosing
from typing import Annotated, Literal, Union, get_args, get_origin

import pytest
from typing_extensions import get_type_hints, is_typeddict

from flux.models.base import Message, ModelRequest, ModelSettings, ToolDef
from flux.models.catalog import resolve_model
from flux.net.http_transport import HttpTransport
from tests.support.providers import KEY, StandIn

CLOSED = {"type": "object", "properties": {}, "additionalProperties": False}
CALLS = [{"name": "fs.read", "input": {"path": "é"}}, {"name": "now", "input": {}}]
REPLY = {"thought": "Let me see, then.", "text": "Grüße, 世界 🌍", "calls": CALLS}
HELLO = [{"role": "user", "content": "Hello"}]


def conforms(value, hint):
    """Stricter than a type checker at run time would be: a key that is not declared is wrong."""
    origin, parts = get_origin(hint), get_args(hint)
    if is_typeddict(hint):
        fields = get_type_hints(hint)
        marked = get_type_hints(hint, include_extras=True)
        required = {key for key in marked if "Required[" in repr(marked[key])[:30]}
        return (
            isinstance(value, dict)
            and required <= value.keys() <= fields.keys()
            and all(conforms(value[key], fields[key]) for key in value)
        )
    if origin in (Union, types.UnionType):
        return any(conforms(value, part) for part in parts)
    if origin is Annotated:
        return conforms(value, parts[0])
    if origin is Literal:
        return value in parts
    if origin in (Iterable, Sequence, list) or "SequenceNotStr" in repr(origin):
        return isinstance(value, list) and all(conforms(item, parts[0]) for item in value)
    return isinstance(value, int | float if hint is float else origin or hint)


def request_type(model):
    if model.startswith("anthropic/claude-opus-5"):
        from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming as Type
    elif model.startswith("anthropic"):
        from anthropic.types.message_create_params import MessageCreateParamsStreaming as Type
    elif model.startswith("openai"):
        from openai.types.chat.completion_create_params import (
            CompletionCreateParamsStreaming as Type,
        )
    else:
        from openai.types.responses.response_create_params import (
            ResponseCreateParamsStreaming as Type,
        )
    return Type


def ask(api, request, model=None):
    async def main():
        async with aclosing(HttpTransport(environ={})) as transport:
            return await resolve_model(model or api.model, api.env, transport).complete(request)

    return asyncio.run(main())


@pytest.mark.parametrize(
    "model",
    [
        "anthropic/claude-opus-5-6",
        "anthropic/claude-sonnet-4-6",
        "anthropic/claude-haiku-4-5",
        "openai/m",
        "codex/m",
    ],
)
def test_requests_have_the_official_types(model):
    wire = model.partition("/")[0]
    tools = [ToolDef("fs.read", "Read", CLOSED), ToolDef("now", "", {})]
    opening = [Message("system", "Be brief"), Message("user", "Hello")]
    # OpenAI's own Chat servers send no reasoning, and its types have no place for any.
    with StandIn(wire, [REPLY | {"thought": ""} if wire == "openai" else REPLY, "1", "2"]) as api:
        settings = ModelSettings(effort="xhigh", max_tokens=4000, parallel_tool_calls=False)
        first = ask(api, ModelRequest(opening, "Sys", tools, CLOSED, settings), model)
        history = [
            *opening,
            Message("assistant", first.content, None, None, first.tool_calls, first.reasoning),
            *(Message("tool", "No", call.id, is_error=True) for call in first.tool_calls),
        ]
        settings = ModelSettings(tool_choice="fs.read", stop=["END"])
        ask(api, ModelRequest(history, None, tools, None, settings), model)
        ask(api, ModelRequest(history), model)
    official = request_type(model)
    for request in api.requests:
        assert conforms(request, official), request
    assert not conforms(request | {"made_up": 1}, official)
    assert not conforms({"model": "m"}, official)


def read_by_anthropic(api):
    from anthropic import Anthropic

    with (
        Anthropic(api_key=KEY, base_url=api.env["ANTHROPIC_BASE_URL"]) as client,
        client.messages.stream(model="m", max_tokens=9, messages=HELLO) as stream,
    ):
        message = stream.get_final_message()
    thought, text, *calls = message.content
    used = message.usage
    sent = used.input_tokens + used.cache_creation_input_tokens + used.cache_read_input_tokens
    counts = sent, used.output_tokens, used.cache_read_input_tokens
    return thought.signature, text.text, [(c.id, c.name, c.input) for c in calls], counts


def openai_client(api):
    from openai import OpenAI

    return OpenAI(api_key=KEY, base_url=api.env["OPENAI_BASE_URL"])


def read_by_chat(api):
    with (
        openai_client(api) as client,
        client.chat.completions.stream(model="m", messages=HELLO) as stream,
    ):
        completion = stream.get_final_completion()
    message, used = completion.choices[0].message, completion.usage
    calls = [(c.id, c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls]
    counts = used.prompt_tokens, used.completion_tokens, used.prompt_tokens_details.cached_tokens
    return message.reasoning_details[0]["signature"], message.content, calls, counts


def read_by_responses(api):
    hello = [HELLO[0] | {"type": "message"}]
    with (
        openai_client(api) as client,
        client.responses.stream(model="m", input=hello, store=False) as stream,
    ):
        response = stream.get_final_response()
    (thought, _, *calls), used = response.output, response.usage
    calls = [(call.call_id, call.name, json.loads(call.arguments)) for call in calls]
    counts = used.input_tokens, used.output_tokens, used.input_tokens_details.cached_tokens
    return thought.encrypted_content, response.output_text, calls, counts


@pytest.mark.parametrize(
    ("wire", "read"),
    [("anthropic", read_by_anthropic), ("openai", read_by_chat), ("codex", read_by_responses)],
)
def test_the_official_client_reads_a_stream_as_we_do(wire, read):
    reply = REPLY | {"calls": [call | {"id": f"id{n}"} for n, call in enumerate(CALLS)]}
    with StandIn(wire, [reply, reply]) as api:
        ours, theirs = ask(api, ModelRequest([Message("user", "Hello")])), read(api)
    (thought,), used = ours.reasoning, ours.usage
    assert theirs == (
        thought.block.get("signature") or thought.block["encrypted_content"],
        ours.content,
        [(call.id, call.name, json.loads(call.arguments)) for call in ours.tool_calls],
        (used.input_tokens, used.output_tokens, used.cache_read_tokens),
    )
