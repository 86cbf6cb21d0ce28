"""What only one of the wires has."""

import msgspec
import pytest

from flux.models.base import Message, ModelRequest, ModelSettings, ToolCall, ToolDef
from flux.models.codecs.anthropic_messages import AnthropicMessages
from flux.models.codecs.base import WireError
from flux.models.codecs.openai_chat import OpenAIChat
from flux.models.codecs.openai_responses import OpenAIResponses
from tests.support.providers import WIRES

USER = Message("user", "Hello")


def decode(codec, events):
    decoder = codec.encode(ModelRequest([USER])).decoder
    return [*decoder.feed(b"".join(events)), *decoder.close()]


def test_signed_thinking_returns_unchanged_to_its_provider_and_no_other():
    wire, codec = WIRES["anthropic"], AnthropicMessages("anthropic", "m")
    start = {"type": "thinking", "thinking": ""}
    deltas = [
        {"type": "thinking_delta", "thinking": " Let me"},
        {"type": "thinking_delta", "thinking": " see.\n"},
        {"type": "signature_delta", "signature": "c2ln"},
    ]
    sealed = {"type": "redacted_thinking", "data": "opaque"}
    events = [
        *wire.block(0, start, deltas),
        *wire.block(1, sealed, []),
        *wire.block(2, start, deltas[:2]),
        wire.event("some_future_event"),
        wire.event("message_stop"),
    ]
    reasoning = [chunk.reasoning for chunk in decode(codec, events) if chunk.reasoning]
    request = ModelRequest([USER, Message("assistant", "Hi", reasoning=reasoning), USER])

    assert msgspec.json.decode(codec.encode(request).body)["messages"][1]["content"] == [
        {"type": "thinking", "thinking": " Let me see.\n", "signature": "c2ln"},
        sealed,
        {"type": "text", "text": "Hi"},
    ]
    for other in (AnthropicMessages("other", "m"), OpenAIChat("m")):
        assert b"thinking" not in other.encode(request).body


def test_chat_calls_may_interleave_share_an_index_or_lack_an_id():
    wire = WIRES["openai"]
    pieces = [
        {"index": 0, "id": "a", "function": {"name": "one", "arguments": '{"n"'}},
        {"index": 1, "function": {"name": "two"}},
        {"index": 0, "id": "a", "function": {"name": "one", "arguments": ":1}"}},
        {"index": 0, "id": "c", "function": {"name": "three", "arguments": "{}"}},
    ]
    events = [*(wire.delta(tool_calls=[piece]) for piece in pieces), wire.delta("stop")]
    chunks = decode(OpenAIChat("m"), events)
    assert [chunk.tool_call for chunk in chunks if chunk.tool_call] == [
        ToolCall("a", "one", '{"n":1}'),
        ToolCall("call_1", "two", "{}"),
        ToolCall("c", "three", "{}"),
    ]
    assert chunks[-1].finish_reason == "tool_calls"


def test_a_chat_refusal_keeps_its_words():
    wire = WIRES["openai"]
    first, last = decode(OpenAIChat("m"), [wire.delta(refusal="No."), wire.delta("stop")])
    assert (first.delta_text, last.finish_reason) == ("No.", "refusal")


def body(codec, *messages, **settings):
    request = ModelRequest([*messages] or [USER], settings=ModelSettings(**settings))
    return msgspec.json.decode(codec.encode(request).body)


def as_message(chunks):
    return Message(
        "assistant",
        "".join(chunk.delta_text or "" for chunk in chunks),
        tool_calls=[chunk.tool_call for chunk in chunks if chunk.tool_call],
        reasoning=[chunk.reasoning for chunk in chunks if chunk.reasoning],
    )


def test_thinking_keeps_its_place_among_text_and_calls():
    wire, codec = WIRES["anthropic"], AnthropicMessages("anthropic", "m")
    blocks = [
        {"type": "thinking", "thinking": "One", "signature": "1"},
        {"type": "text", "text": "First"},
        {"type": "redacted_thinking", "data": "2"},
        {"type": "text", "text": "Second"},
        {"type": "tool_use", "id": "a", "name": "now", "input": {}},
        {"type": "thinking", "thinking": "", "signature": "3"},
        {"type": "tool_use", "id": "b", "name": "now", "input": {}},
    ]
    events = [event for n, block in enumerate(blocks) for event in wire.block(n, block, [])]
    message = as_message(decode(codec, [*events, wire.event("message_stop")]))
    assert body(codec, USER, message)["messages"][1]["content"] == blocks

    message.reasoning[0].block["thinking"] = "[redacted]"
    kept = body(codec, USER, message)["messages"][1]["content"]
    assert [block["type"] for block in kept] == ["text", "tool_use", "tool_use"]


BOUND = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}


@pytest.mark.parametrize(
    ("model", "effort", "thinking", "sent_effort"),
    [
        ("claude-opus-5-6", None, BOUND, None),
        ("claude-haiku-5-5", "max", BOUND, "max"),
        ("claude-opus-5", "xhigh", {"type": "adaptive"}, "xhigh"),
        ("claude-sonnet-4-6", "xhigh", {"type": "adaptive"}, "high"),
        ("claude-sonnet-4-6", None, None, None),
        ("claude-haiku-4-5-20251001", "low", {"type": "enabled", "budget_tokens": 2048}, None),
        ("claude-opus-4-20250514", "max", {"type": "enabled", "budget_tokens": 28000}, None),
    ],
)
def test_each_generation_is_asked_to_think_in_its_own_way(model, effort, thinking, sent_effort):
    request = ModelRequest([USER], settings=ModelSettings(effort=effort, temperature=0))
    encoded = AnthropicMessages("anthropic", model).encode(request)
    sent = msgspec.json.decode(encoded.body)
    assert sent.get("thinking") == thinking
    assert sent.get("output_config", {}).get("effort") == sent_effort
    assert ("temperature" in sent) == (thinking is None)
    assert ("anthropic-beta" in encoded.headers) == (thinking == BOUND)


def test_four_breakpoints_mark_the_tools_the_system_and_the_last_two_requests():
    messages = [USER, *[Message("assistant", "Hi"), USER] * 2]
    request = ModelRequest(messages, "Sys", [ToolDef(name, "", {}) for name in "ab"])
    sent = msgspec.json.decode(AnthropicMessages("anthropic", "m").encode(request).body)
    parts = [*sent["tools"], *sent["system"], *(m["content"][0] for m in sent["messages"])]
    assert [n for n, part in enumerate(parts) if "cache_control" in part] == [1, 2, 5, 7]


@pytest.mark.parametrize(
    ("provider", "fields"),
    [
        ("openai", {"max_completion_tokens": 9, "reasoning_effort": "max"}),
        ("openrouter", {"max_tokens": 9, "reasoning": {"effort": "max"}}),
        ("ollama", {"max_tokens": 9, "reasoning_effort": "high"}),
        ("mine", {"max_tokens": 9, "reasoning_effort": "max"}),
    ],
)
def test_chat_servers_get_the_fields_that_they_read(provider, fields):
    sent = body(OpenAIChat("m", provider), max_tokens=9, effort="max")
    assert {key: sent[key] for key in sent if key.startswith(("max", "reasoning"))} == fields
    assert ("prompt_cache_key" in sent) == (provider == "openai")


def test_a_routers_reasoning_is_joined_and_returns_only_to_its_model():
    wire, codec = WIRES["openai"], OpenAIChat("maker/m", "openrouter")
    text = {"type": "reasoning.text", "index": 0}
    sealed = [{"type": "reasoning.encrypted", "index": 0, "data": data} for data in "xy"]
    pieces = [text | {"text": "Let"}, text | {"text": " me"}, text | {"signature": "s"}, *sealed]
    events = [wire.delta(reasoning_details=[piece]) for piece in pieces]
    message = as_message(decode(codec, [*events, wire.delta("stop", content="Hi")]))
    details = body(codec, USER, message)["messages"][1]["reasoning_details"]
    assert details == [text | {"text": "Let me", "signature": "s"}, *sealed]
    other = OpenAIChat("rival/m", "openrouter")
    assert "reasoning_details" not in body(other, USER, message)["messages"][1]


@pytest.mark.parametrize(
    ("arguments", "calls"),
    [
        (['{"n":1}', ""], ['{"n":1}']),
        (['{"n":1}', '{"n":1}'], ['{"n":1}']),
        (['{"n":1}', "", '{"n"', ":2}"], ['{"n":1}', '{"n":2}']),
        ([{"n": 1}], ['{"n":1}']),
    ],
)
def test_a_chat_call_that_is_named_again_runs_once(arguments, calls):
    wire = WIRES["openai"]
    pieces = [{"index": 0, "id": "a", "function": {"name": "f", "arguments": a}} for a in arguments]
    events = [*(wire.delta(tool_calls=[piece]) for piece in pieces), wire.delta("stop")]
    made = as_message(decode(OpenAIChat("m"), events)).tool_calls
    assert [call.arguments.replace(" ", "") for call in made] == calls


def test_responses_items_may_come_whole_with_no_deltas():
    wire = WIRES["codex"]
    items = [
        {"type": "reasoning", "id": "rs_1", "summary": []},
        {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]},
        {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"},
    ]
    events = [*(wire.event("output_item.done", item=i) for i in items), wire.event("completed")]
    chunks = decode(OpenAIResponses("codex", "m"), events)
    message = as_message(chunks)
    assert (message.content, message.reasoning) == ("No.", [])
    assert (message.tool_calls, chunks[-1].finish_reason) == ([ToolCall("a", "f", "{}")], "refusal")


@pytest.mark.parametrize(
    ("error", "transient"),
    [
        ({"code": 502}, True),
        ({"code": "429"}, True),
        ({"code": 400, "type": "server_error"}, False),
        ({"code": "rate_limit_exceeded"}, True),
        ({"code": "insufficient_quota"}, False),
        ({"code": "context_length_exceeded", "type": "server_error"}, False),
    ],
)
def test_an_errors_code_says_whether_it_will_pass(error, transient):
    error = error | {"message": "Why"}
    for codec, event in (
        (OpenAIChat("m"), {"error": error}),
        (OpenAIResponses("codex", "m"), error | {"type": "error"}),
    ):
        with pytest.raises(WireError, match=r"^Why$") as caught:
            decode(codec, [b"data: %b\n\n" % msgspec.json.encode(event)])
        assert caught.value.transient == transient


def arguments(codec, events):
    return [chunk.tool_call.arguments for chunk in decode(codec, events) if chunk.tool_call]


@pytest.mark.parametrize(
    ("reason", "expected"), [("abort", "{"), ("length", "{"), ("tool_calls", "{}")]
)
def test_chat_calls_without_arguments_are_whole_only_after_a_good_stop(reason, expected):
    wire = WIRES["openai"]
    calls = [{"index": n, "function": {"name": "now"}} for n in range(2)]
    events = [wire.delta(tool_calls=calls), wire.delta(reason)]
    assert arguments(OpenAIChat("m"), events) == [expected] * 2


def test_an_anthropic_call_left_open_is_not_whole():
    wire = WIRES["anthropic"]
    closed, left_open = ([*wire.block(n, {"type": "tool_use", "name": "now"}, [])] for n in (0, 1))
    events = [*closed, left_open[0], wire.event("message_stop")]
    assert arguments(AnthropicMessages("anthropic", "m"), events) == ["{}", "{"]


def test_a_responses_call_that_is_never_done_is_not_whole():
    wire, item = WIRES["codex"], {"type": "function_call", "name": "now"}
    done, added = ([*wire.item(n, item, {})] for n in (0, 1))
    events = [*done, added[0], wire.event("completed", response={})]
    assert arguments(OpenAIResponses("codex", "m"), events) == ["{}", "{"]


@pytest.mark.parametrize("usage", [None, {}])
def test_usage_that_is_not_reported_stays_unknown(usage):
    chat, messages, responses = WIRES["openai"], WIRES["anthropic"], WIRES["codex"]
    ending = [messages.event("message_delta", usage=usage), messages.event("message_stop")]
    for codec, events in [
        (OpenAIChat("m"), [chat.delta("stop"), chat.event([], usage=usage)]),
        (AnthropicMessages("anthropic", "m"), ending),
        (OpenAIResponses("codex", "m"), [responses.event("completed", response={"usage": usage})]),
    ]:
        assert [chunk.usage for chunk in decode(codec, events)] == [None]


@pytest.mark.parametrize(
    ("limit", "used", "reason"),
    [(20, 20, "length"), (20, 19, "stop"), (None, 20, "stop"), (5, 10, "stop"), (5, 16, "length")],
)
def test_a_completed_response_at_the_limit_that_was_sent_is_cut_off(limit, used, reason):
    request = ModelRequest([USER], settings=ModelSettings(max_tokens=limit))
    decoder = OpenAIResponses("codex", "m").encode(request).decoder
    event = WIRES["codex"].event("completed", response={"usage": {"output_tokens": used}})
    assert [*decoder.feed(event)][-1].finish_reason == reason
