"""What only one of the wires has."""

import msgspec

from flux.models.anthropic_messages import AnthropicMessages
from flux.models.base import Message, ModelRequest, ToolCall
from flux.models.openai_chat import OpenAIChat
from tests.support.wires import WIRES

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
