"""What the vendors' own references ask of a client."""

import pytest

from flux.models.codecs.anthropic_messages import AnthropicMessages
from flux.models.codecs.base import WireError
from flux.models.codecs.bedrock import Bedrock
from flux.models.codecs.openai_chat import OpenAIChat
from flux.models.codecs.openai_responses import OpenAIResponses
from tests.models.test_quirks import USER, as_message, body, decode
from tests.support.providers import WIRES


def test_each_message_returns_with_its_phase():
    wire, codec = WIRES["codex"], OpenAIResponses("codex", "m")
    said = [("Looking", "commentary"), ("Hm", None), ("Found", "final_answer")]
    items = [{"type": "message", "content": [{"text": t}], "phase": phase} for t, phase in said]
    events = [*(wire.event("output_item.done", item=i) for i in items), wire.event("completed")]
    message = as_message(decode(codec, events))
    sent = body(codec, USER, message)["input"][1:]
    assert [(item["content"], item.get("phase")) for item in sent] == said
    assert "phase" not in str(body(OpenAIResponses("other", "m"), USER, message))


def test_text_is_finished_only_for_a_known_reason():
    wire, codec = WIRES["openai"], OpenAIChat("m")
    for reason, meant in [("STOP", "stop"), ("eos", "stop"), ("model_length", "length")]:
        assert decode(codec, [wire.delta(reason, content="Hi")])[-1].finish_reason == meant
    with pytest.raises(WireError, match=r"stopped before its end \(abort\)"):
        decode(codec, [wire.delta("abort", content="Hi")])


@pytest.mark.parametrize(
    ("block", "reason", "transient"),
    [
        ({"type": "text", "text": "Hi"}, "pause_turn", False),
        ({"type": "tool_use", "name": "f", "input": {"n": 1}}, "schema_enforcement_failed", True),
    ],
)
def test_a_reply_that_claude_disowns_is_not_used(block, reason, transient):
    wire = WIRES["anthropic"]
    stop = wire.event("message_delta", delta={"stop_reason": reason})
    with pytest.raises(WireError) as caught:
        decode(AnthropicMessages("anthropic", "m"), [*wire.block(0, block, []), stop])
    assert caught.value.transient == transient


@pytest.mark.parametrize(
    ("model", "effort", "samples"),
    [
        ("claude-sonnet-4-6", None, True),
        ("claude-sonnet-4-6", "xhigh", False),
        ("claude-haiku-4-5", "low", False),
        ("claude-opus-4-7", None, False),
        ("claude-opus-5-6", None, False),
    ],
)
def test_claude_is_asked_the_same_on_both_of_its_wires(model, effort, samples):
    direct = body(AnthropicMessages("anthropic", model), effort=effort, temperature=0)
    aws = body(Bedrock("aws", f"us.anthropic.{model}"), effort=effort, temperature=0)
    assert aws.get("additionalModelRequestFields", {}).get("thinking") == direct.get("thinking")
    assert aws.get("outputConfig") == direct.get("output_config")
    assert ("temperature" in direct, "temperature" in aws["inferenceConfig"]) == (samples, samples)
