"""Images and PDFs on each wire."""

import asyncio
import json
from base64 import b64encode

import pytest

from flux import File, Message, ModelRequest, ProviderError, ToolCall, ToolDef, UserError
from flux.models.catalog import resolve_model
from flux.models.context_window import estimate_tokens, tokens_of
from flux.net.http_transport import HttpTransport
from tests.support.files import PDF, png
from tests.support.providers import WIRES, StandIn

PHOTO, INVOICE = File(png(), name="mug.png"), File(PDF, name="Rechnung März.v2")
BROKEN = File(png()[:100], name="broken.png")
each_wire = pytest.mark.parametrize("wire", WIRES)


def ask(api, *messages):
    async def send():
        transport = HttpTransport()
        try:
            tools = [ToolDef("look", "Look.", {"type": "object", "properties": {}}, False)]
            model = resolve_model(api.model, api.env, transport)
            return await model.complete(ModelRequest(list(messages), tools=tools))
        finally:
            await transport.aclose()

    return asyncio.run(send())


def times_sent(api, file):
    return json.dumps(api.requests[-1]).count(b64encode(file.data).decode())


@pytest.mark.parametrize(
    ("wire", "model"), [*((wire, None) for wire in WIRES), ("aws", "anthropic.claude-sonnet-4-6")]
)
def test_files_reach_the_model_from_a_user_and_from_tools(wire, model):
    calls = [ToolCall("a", "look", "{}"), ToolCall("b", "look", "{}")]
    with StandIn(wire, ["A mug."], model) as api:
        reply = ask(
            api,
            Message("user", parts=[PHOTO, INVOICE]),
            Message("assistant", tool_calls=calls),
            Message("tool", "", "a", parts=[PHOTO, INVOICE]),
            Message("tool", "Also:", "b", parts=[PHOTO]),
        )
    assert (reply.content, api.rejections) == ("A mug.", [])
    assert (times_sent(api, PHOTO), times_sent(api, INVOICE)) == (3, 2)


@each_wire
def test_a_refused_file_is_an_error_once_and_spares_the_others(wire):
    history = [Message("user", "One", parts=[PHOTO]), Message("assistant", "A mug.")]
    history.append(Message("user", "Two", parts=[BROKEN]))
    with StandIn(wire, ["Fine."]) as api:
        with pytest.raises(ProviderError, match=r"Could not process image.*broken\.png"):
            ask(api, *history)
        reply = ask(api, *history, Message("user", "Never mind."))
    assert reply.content == "Fine."
    assert times_sent(api, PHOTO) == 1
    assert "broken.png (image/png, 100 bytes) is not shown" in json.dumps(api.requests[-1])
    assert "broken.png" in reply.warnings[-1]


@each_wire
def test_a_refused_file_is_not_sent_to_that_model_again(wire):
    history = [Message("user", "One", parts=[PHOTO]), Message("assistant", "A mug.")]
    history += [Message("user", "Two", parts=[BROKEN]), Message("user", "Never mind.")]
    with StandIn(wire, ["Fine.", "Nothing."]) as api:
        history.append(Message("assistant", "Fine.", reasoning=ask(api, *history).reasoning))
        assert ask(api, *history, Message("user", "So?")).content == "Nothing."
    assert len(api.rejections) == 1
    assert times_sent(api, PHOTO) == 1


def test_a_wires_limits_refuse_a_new_file_and_leave_out_the_oldest():
    large = Message("user", "Look", parts=[File(png(1200), name="large.png")])
    with StandIn("aws", ["Yes."]) as api:
        with pytest.raises(ProviderError, match=r"large\.png.*images of 3,932,160 bytes at most"):
            ask(api, large)
        reply = ask(api, large, *[Message("user", "And", parts=[INVOICE])] * 6)
    assert (len(api.requests), times_sent(api, INVOICE), len(reply.warnings)) == (1, 5, 2)


def test_a_file_is_not_counted_as_text():
    messages = [Message("user", "Look", parts=[File(png(600))])]
    assert 1000 < tokens_of(messages) < 2000
    assert 1000 < estimate_tokens(ModelRequest(messages)) < 2000


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ((b"",), "is empty"),
        ((b"<svg/>", "image/png", "x.png"), "'x.png' is not a PNG, JPEG, GIF, WebP or PDF"),
        ((PDF, "image/png"), "said to be 'image/png', but its content is application/pdf"),
        (("mug.png",), r"File.read\(path\)"),
    ],
)
def test_a_files_type_is_that_of_its_first_bytes(given, problem):
    assert File(b"\xff\xd8\xff\xe0", "Image/JPG; q=1").media_type == "image/jpeg"
    with pytest.raises(UserError, match=problem):
        File(*given)


def test_a_file_past_the_limit_is_refused():
    with pytest.raises(UserError, match="larger than 20 MiB"):
        File(PDF + bytes(20 << 20))
