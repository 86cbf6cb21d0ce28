"""What a compatible server attaches to a reply goes back to the same model, and to no other."""

import json

import pytest

from flux import Agent, Runner, SQLiteSession
from flux.exceptions import ProviderError
from flux.models import OpenAIModel
from flux.models.base import Message, ModelRequest
from flux.models.codecs.anthropic_messages import AnthropicMessages
from flux.models.codecs.attachments import attachments_of
from flux.models.codecs.openai_chat import OpenAIChat
from flux.models.codecs.openai_responses import OpenAIResponses
from tests.models.test_quirks import USER, as_message, body, decode
from tests.models.test_wires import ask
from tests.support.providers import KEY, WIRES, StandIn

CHAT = WIRES["openai"]
SIGNED = {"extra_content": {"google": {"thought_signature": "c2ln"}}}


def replied(*deltas):
    events = [*(CHAT.delta(**delta) for delta in deltas), CHAT.delta("stop")]
    return as_message(decode(OpenAIChat("m"), events))


def returned(*deltas):
    return body(OpenAIChat("m"), USER, replied(*deltas))["messages"][1]


@pytest.mark.parametrize(
    ("name", "pieces", "whole"),
    [
        ("reasoning_content", ["Ha", "Ha", None, "!"], "HaHa!"),
        ("reasoning_content", [""], ""),
        ("never_seen", ["a", "b"], "ab"),
        ("opaque", ["token", "token"], "token"),
        ("nested", [{"text": "a", "id": "1"}, {"text": "b", "id": "1"}], {"text": "ab", "id": "1"}),
        (
            "thinking_blocks",
            [[{"thinking": "a"}], [{"thinking": "b"}], [{"signature": "s"}], [{"thinking": "c"}]],
            [{"thinking": "ab", "signature": "s"}, {"thinking": "c"}],
        ),
    ],
)
def test_a_streamed_field_is_joined(name, pieces, whole):
    message = returned(*({name: piece} for piece in pieces), {"content": "Hi"})
    assert message == {"role": "assistant", "content": "Hi", name: whole}


def test_fields_that_are_only_output_stay_behind():
    extras = {"annotations": [{"type": "url_citation"}], "channel": "final", "token_id": 7}
    delta = {"role": "assistant", "content": "Hi", "refusal": None, "unset": None, **extras}
    assert returned(delta) == {"role": "assistant", "content": "Hi"}


def test_each_call_gets_back_its_own_fields():
    function = {"name": "f", "arguments": "{}"}
    calls = [
        {"id": "a", "type": "function", "function": function},
        {"id": "b", "type": "function", "function": function | {"mark": 1}},
    ]
    pieces = [call | {"index": index} for index, call in enumerate(calls)]
    message = returned({"tool_calls": pieces}, {"tool_calls": [{"index": 0, **SIGNED}]})
    assert message["tool_calls"] == [calls[0] | SIGNED, calls[1]]


def test_content_may_be_a_list_of_parts():
    def thinking(text):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}

    marked = {"type": "text", "mark": "m"}
    parts = [thinking("Let"), thinking(" me"), marked | {"text": "He"}, marked | {"text": "llo"}]
    deltas = [*({"content": [part]} for part in parts), {"content": "!"}]
    assert replied(*deltas).content == "Hello!"
    assert returned(*deltas)["content"] == [
        thinking("Let me"),
        marked | {"text": "Hello"},
        {"type": "text", "text": "!"},
    ]
    assert returned({"content": [{"type": "text", "text": "Hi"}]})["content"] == "Hi"


@pytest.mark.parametrize(
    "other",
    [
        OpenAIChat("rival"),
        OpenAIChat("m", "rival"),
        OpenAIResponses("openai", "m"),
        AnthropicMessages("openai", "m"),
    ],
)
def test_no_other_model_or_wire_gets_them(other):
    private = [{"type": "thinking", "thinking": "private"}]
    delta = {"reasoning_content": "private", "reasoning_details": private, "content": private}
    sent = json.dumps(body(other, USER, replied(delta, {"content": "Hi"}), USER))
    assert "Hi" in sent
    assert "private" not in sent


def test_fields_can_be_kept_without_the_signed_blocks():
    message = replied({"reasoning_content": "Hm", "reasoning_details": [{}], "content": "Hi"})
    message.reasoning = attachments_of(message)
    kept = body(OpenAIChat("m"), USER, message)["messages"][1]
    assert kept == {"role": "assistant", "content": "Hi", "reasoning_content": "Hm"}


@pytest.mark.parametrize(
    ("error", "sent"),
    [
        ("'messages.1' : property 'reasoning' is unsupported", ["role", "content", "mark"]),
        ("The `reasoning` must be passed back", ["role", "content", "reasoning", "mark"]),
    ],
)
def test_a_field_that_the_server_refuses_is_no_longer_sent(project, error, sent):
    first = {"deltas": [{"reasoning": "Hm", "mark": 1}], "text": "Hi"}
    with StandIn("openai", [first, *[{"status": 400, "error": error}] * 3]) as api:
        project.env |= api.env
        project.flux("run", "-m", api.model, "Go")
        assert error in project.flux("run", "-c", "More").stderr
    assert [*api.requests[-1]["messages"][2]] == sent
    assert len(api.requests) == (2 if "reasoning" in sent else 3)


def test_they_outlast_a_compaction(project):
    project.configure("context_windows.openai = 6300")
    project.write("a", "word " * 200)
    read = {"calls": [{"name": "read", "input": {"path": "a"}, "extra": SIGNED}]}
    with StandIn("openai", [{"text": "word " * 2000} | read, read, "Summary", "Done"]) as api:
        project.env |= api.env
        assert project.flux("run", "-m", api.model, "Go").stdout == "Done\n"
    last = json.dumps(api.requests[-1])
    assert ("Summary" in last, "c2ln" in last, api.rejections) == (True, True, [])


def test_unsigned_thinking_returns_to_a_model_that_is_not_claude():
    wire, block = WIRES["anthropic"], {"type": "thinking", "thinking": "Hm", "signature": ""}
    events = [*wire.block(0, block, []), *wire.block(1, {"type": "text", "text": "Hi"}, [])]
    for model, first in (("kimi", "thinking"), ("claude-sonnet-4-6", "text")):
        codec = AnthropicMessages("mine", model)
        message = as_message(decode(codec, [*events, wire.event("message_stop")]))
        assert body(codec, USER, message)["messages"][1]["content"][0]["type"] == first


def test_plain_reasoning_returns_on_the_responses_wire():
    wire, codec = WIRES["codex"], OpenAIResponses("mine", "m")
    item = {
        "type": "reasoning",
        "summary": [],
        "content": [{"type": "reasoning_text", "text": "H"}],
    }
    text = wire.event("output_text.delta", delta="Hi")
    events = [wire.event("output_item.done", item=item), text, wire.event("completed")]
    message = as_message(decode(codec, events))
    assert body(codec, USER, message)["input"][1] == item
    assert len(body(OpenAIResponses("mine", "rival"), USER, message)["input"]) == 2


@pytest.mark.parametrize(
    "reply",
    [
        {"calls": [{"name": "now", "extra": SIGNED}]},
        {"calls": [{"name": "now"}], "deltas": [{"reasoning_content": "Hm"}] * 2},
    ],
    ids=["gemini", "deepseek"],
)
def test_a_second_call_is_refused_without_them(reply):
    with StandIn("openai", [reply, "Noon"]) as api:
        first = ask(api)
        said = Message("assistant", tool_calls=first.tool_calls)
        second = ModelRequest([USER, said, Message("tool", "12:00", first.tool_calls[0].id)])
        with pytest.raises(ProviderError, match="400"):
            ask(api, second)
        said.reasoning = first.reasoning
        assert ask(api, second).content == "Noon"


@pytest.mark.parametrize("wire", ["openai", "anthropic", "codex"])
def test_they_return_after_a_restart(project, wire):
    intent = {"summary": "Read", "capabilities": ["workspace.read"]}
    call = {"name": "declare_intent", "input": intent, "extra": SIGNED}
    answer = {"deltas": [{"reasoning_content": f"The key is {KEY}"}], "text": "One"}
    with StandIn(wire, [{"calls": [call]}, answer, "Two"]) as api:
        project.env |= api.env
        assert project.flux("run", "-m", api.model, "Go").stdout == "One\n"
        assert project.flux("run", "--continue", "-m", api.model, "More").stdout == "Two\n"
    assert [json.dumps(SIGNED)[1:-1] in json.dumps(each) for each in api.requests] == [0, 1, 1]
    assert KEY not in json.dumps(api.requests)
    if wire == "openai":
        assert api.requests[2]["messages"][-2]["reasoning_content"].startswith("The key is")


def test_they_return_through_a_programs_session(tmp_path):
    with StandIn(
        "openai", [{"deltas": [{"reasoning_content": "Hm"}], "text": "One"}, "Two"]
    ) as api:
        for text in ("Go", "More"):
            agent = Agent(name="a", model=OpenAIModel("m", KEY, api.env["OPENAI_BASE_URL"]))
            Runner.run_sync(agent, text, session=SQLiteSession(str(tmp_path / "chat.db"), "ada"))
    answer = {"role": "assistant", "content": "One", "reasoning_content": "Hm"}
    assert api.requests[1]["messages"][-2] == answer
