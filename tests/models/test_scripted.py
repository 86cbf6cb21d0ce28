import asyncio
import json

import pytest

from flux.exceptions import ConfigurationError, ProviderError
from flux.models.base import Message, ModelRequest, ToolCall
from flux.models.catalog import resolve_model
from flux.models.scripted import ScriptFileModel


def play(model, messages=(), **extra):
    return asyncio.run(model.complete(ModelRequest(list(messages), extra=extra)))


def test_the_request_says_which_reply_is_due():
    model = ScriptFileModel(["first", "second"])
    earlier = [Message("assistant", "first")]
    assert [play(model).content, play(model).content] == ["first", "first"]
    assert play(model, earlier).content == "second"
    assert play(model, earlier, **{"flux.call": 0}).content == "first"
    with pytest.raises(ProviderError, match="run out of replies: it has 2, and this is call 3"):
        play(model, **{"flux.call": 2})


def test_calls_take_an_object_a_raw_string_or_nothing():
    calls = [
        {"name": "a", "input": {"n": 1}, "id": "x"},
        {"name": "b", "input": "{"},
        {"name": "c"},
    ]
    reply = play(ScriptFileModel([{"text": "On it", "calls": calls}]))
    assert (reply.content, reply.finish_reason) == ("On it", "tool_calls")
    assert reply.tool_calls == [
        ToolCall("x", "a", '{"n":1}'),
        ToolCall("call_0_1", "b", "{"),
        ToolCall("call_0_2", "c", "{}"),
    ]


def test_an_error_reply_is_a_provider_error():
    with pytest.raises(ProviderError, match="overloaded"):
        play(ScriptFileModel([{"error": "overloaded"}]))


@pytest.mark.parametrize("script", [["Hi"], {"replies": [{"text": "Hi"}]}])
def test_a_file_has_either_form_and_may_have_a_bom(tmp_path, script):
    (tmp_path / "s.json").write_text(json.dumps(script), encoding="utf-8-sig")
    assert play(resolve_model(f"mock/{tmp_path}/s.json", {}, None)).content == "Hi"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[1,", "not valid JSON.*line 1"),
        (b'["a",]', "not valid JSON.*found '[],]'"),
        (b"", "the file is empty"),
        (b'["\xff"]', "not UTF-8"),
        (b'["\\ud800"]', "not UTF-8"),
        (b'"Hi"', "expected a list"),
        (b'{"replys": []}', "did you mean 'replies'"),
        (b'["a", 3]', "reply 2: expected a string or an object"),
        (b'[{"txt": "a"}]', "reply 1: unknown key 'txt'.*did you mean 'text'"),
        (b'[{"calls": {}}]', "'calls' must be a list"),
        (b'[{"calls": [{}]}]', "reply 1, call 1: 'name' is missing"),
        (b'[{"calls": [{"name": "a", "inputs": {}}]}]', "did you mean 'input'"),
    ],
)
def test_a_malformed_script_names_the_file_and_the_cause(tmp_path, content, message):
    (tmp_path / "s.json").write_bytes(content)
    with pytest.raises(ConfigurationError, match=f"s.json: .*{message}"):
        resolve_model(f"mock/{tmp_path}/s.json", {}, None)
