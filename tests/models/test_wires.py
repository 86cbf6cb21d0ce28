"""One set of cases for every wire, from a model's name to a server on loopback and back."""

import asyncio
import json
import re
from contextlib import aclosing, asynccontextmanager, suppress

import pytest

from flux.context import Usage
from flux.exceptions import ProviderError
from flux.models.base import Message, ModelRequest, ModelSettings, Reasoning, ToolCall, ToolDef
from flux.models.catalog import resolve_model
from flux.models.codecs.base import WireError
from flux.models.codecs.sse import SseDecoder
from flux.net.http_transport import HttpTransport
from flux.net.network import Network
from flux.net.transport import HttpResponse
from tests.support.providers import KEY, WIRES, StandIn


@pytest.fixture(params=WIRES)
def wire(request):
    return request.param


sse_wires = pytest.mark.parametrize("wire", ["anthropic", "openai", "codex"])

USER = Message("user", "Hello")
HELLO = ModelRequest([USER])
CLOSED = {
    "type": "object",
    "properties": {"path": {"type": "string"}},
    "required": ["path"],
    "additionalProperties": False,
}
READ = {"id": "a", "name": "read", "arguments": '{"path": "é.txt"}'}


def ask(api, *requests, network=None):
    """The reply to the last of the requests, all sent through one transport."""

    async def main():
        async with aclosing(HttpTransport(network, {"FLUX_MAX_RETRIES": "0"})) as transport:
            model = resolve_model(api.model, api.env, transport)
            return [await model.complete(request) for request in requests or [HELLO]][-1]

    return asyncio.run(main())


def sent(wire, request):
    with StandIn(wire, ["ok"]) as api:
        assert ask(api, request).content == "ok"
    return api.requests[0]


def failure(wire, reply, network=None):
    with StandIn(wire, [reply]) as api, pytest.raises(ProviderError) as caught:
        ask(api, network=network)
    assert len(api.requests) == 1
    return caught.value


def stream_bytes(wire, **reply):
    return b"".join(WIRES[wire].stream(reply))


class Canned:
    """A transport that delivers a body in exactly these pieces."""

    def __init__(self, pieces):
        self.pieces = pieces

    @asynccontextmanager
    async def post(self, request):
        async def body():
            for piece in self.pieces:
                yield piece

        yield HttpResponse(200, {}, body())


def chunks_of(wire, pieces, into=None):
    chunks = [] if into is None else into

    async def main():
        model = resolve_model(f"{wire}/m", WIRES[wire].env("http://unused", KEY), Canned(pieces))
        async for chunk in model.stream(HELLO):
            chunks.append(chunk)

    asyncio.run(main())
    return chunks


def test_text_comes_with_usage_and_a_finish_reason(wire):
    with StandIn(wire, ["Grüße,\u2028世界 🌍"]) as api:
        reply = ask(api)
    assert (reply.content, reply.finish_reason) == ("Grüße,\u2028世界 🌍", "stop")
    assert reply.usage == Usage(1, 100, 10, 110, 20, 30, 0 if wire == "aws" else 4)
    assert "stand-in" in api.requests[0].get("model", api.wire.path)


def test_parallel_calls_come_as_deltas_and_then_whole(wire):
    calls = [READ, {"id": "b", "name": "now", "arguments": ""}]
    chunks = chunks_of(wire, [stream_bytes(wire, calls=calls)])
    deltas = [chunk.tool_call_delta for chunk in chunks if chunk.tool_call_delta]
    assert [delta.name for delta in deltas if delta.name] == ["read", "now"]
    assert "".join(delta.arguments for delta in deltas if delta.id == "a") == READ["arguments"]
    whole = [chunk.tool_call for chunk in chunks if chunk.tool_call]
    assert whole == [ToolCall(**READ), ToolCall("b", "now", "{}")]
    assert [chunk.finish_reason for chunk in chunks if chunk.done] == ["tool_calls"]


def test_calls_that_share_an_id_are_told_apart(wire):
    chunks = chunks_of(wire, [stream_bytes(wire, calls=[READ, READ])])
    assert [chunk.tool_call.id for chunk in chunks if chunk.tool_call] == ["a", "a_2"]


@pytest.mark.parametrize("finish", ["length", "refusal"])
def test_a_call_that_was_cut_off_has_no_valid_arguments(wire, finish):
    with StandIn(wire, [{"calls": [{"name": "reset"}], "finish": finish}]) as api:
        reply = ask(api)
    assert (reply.finish_reason, reply.tool_calls[0].arguments) == (finish, "{")


def test_a_stream_may_be_split_at_any_byte(wire):
    body = stream_bytes(wire, thought="Hm", text="né 🌍", calls=[READ])
    assert chunks_of(wire, [bytes([byte]) for byte in body]) == chunks_of(wire, [body])


def test_a_call_without_an_id_is_given_one(wire):
    chunks = chunks_of(wire, [stream_bytes(wire, calls=[READ | {"id": ""}] * 2)])
    assert [chunk.tool_call.id for chunk in chunks if chunk.tool_call] == ["call_0", "call_1"]


@sse_wires
@pytest.mark.parametrize("index", [b"", rb'"\1": 0, '], ids=["missing", "repeated"])
def test_calls_need_no_index_of_their_own(wire, index):
    body = stream_bytes(wire, calls=[READ, {"id": "b", "name": "read", "arguments": '{"n": 1}'}])
    changed = re.sub(rb'"((?:output_)?index)": \d, ', index, body)
    assert changed != body
    assert chunks_of(wire, [changed]) == chunks_of(wire, [body])


class Patient(Canned):
    max_retries = 1


def is_retried(wire, body):
    async def main():
        model = resolve_model(f"{wire}/m", WIRES[wire].env("http://unused", KEY), Patient([body]))
        async with aclosing(model.stream(HELLO)) as chunks:
            with suppress(ProviderError):
                async for chunk in chunks:
                    if chunk.retry:
                        return True
        return False

    return asyncio.run(main())


def test_only_a_passing_error_or_an_early_end_is_tried_again(wire):
    assert is_retried(wire, stream_bytes(wire, text="So", error="Busy", transient=True))
    assert is_retried(wire, next(WIRES[wire].stream({})))
    assert not is_retried(wire, stream_bytes(wire, text="So", error="Too long"))


@sse_wires
@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_splits_comments_and_line_endings_change_nothing(wire, newline):
    plain = stream_bytes(wire, text="né 🌍", calls=[READ])
    dressed = b"\xef\xbb\xbf" + plain.replace(b"\n\n", b"\n: keep-alive\n\n:\n\n")
    dressed = dressed.replace(b"\n", newline)
    for size in (1, 2, 3, 17, len(dressed)):
        pieces = [dressed[at : at + size] for at in range(0, len(dressed), size)]
        assert chunks_of(wire, pieces) == chunks_of(wire, [plain])


def test_a_stream_that_just_ends_is_an_error_and_gives_no_whole_call(wire):
    events = list(WIRES[wire].stream({"calls": [READ]}))
    body = b"".join(events[: {"openai": -3, "codex": -1}.get(wire, -2)])
    for end in [*range(0, len(body), 97), len(body)]:
        chunks = []
        with pytest.raises(ProviderError, match="ended before the reply was complete"):
            chunks_of(wire, [body[:end]], chunks)
        assert not any(chunk.tool_call or chunk.done for chunk in chunks)


def test_dotted_names_map_back_without_colliding(wire):
    tools = [ToolDef(name, "", {}) for name in ("fs.read", "fs_read", "op.register")]
    calls = [{"name": name} for name in ("fs_read", "fs_read_2", "op_register", "made_up")]
    with StandIn(wire, [{"calls": calls}]) as api:
        reply = ask(api, ModelRequest([USER], tools=tools))
    names = [call.name for call in reply.tool_calls]
    assert names == ["fs.read", "fs_read", "op.register", "made_up"]


@pytest.mark.parametrize("tools", [None, [], [ToolDef("fs.read", "Read", CLOSED)]])
def test_an_untidy_history_makes_a_valid_request(wire, tools):
    calls = [
        ToolCall("fs.read:0", "fs.read", '{"path": "a'),
        ToolCall("fs_read_0", "no such tool!", "[1]"),
        ToolCall("", "", ""),
        ToolCall("x" * 99, "fs.read", "{}"),
        ToolCall("x" * 99, "fs.read", "{}"),
    ]
    results = [Message("tool", "", tool_call_id=call.id) for call in calls]
    exchange = [Message("assistant", " \n", tool_calls=calls), *results]
    history = [
        *(Message("assistant", "Welcome"), Message("user", ""), Message("system", "Be brief")),
        *(USER, *exchange, *exchange, USER, Message("assistant", None), USER),
    ]
    settings = ModelSettings(tool_choice="auto", parallel_tool_calls=True)
    body = json.dumps(sent(wire, ModelRequest(history, tools=tools, settings=settings)))
    assert "Be brief" in body
    assert "invalid_arguments" in body


def test_a_failed_result_is_marked(wire):
    history = [
        USER,
        Message("assistant", tool_calls=[ToolCall(**READ)]),
        Message("tool", "no such file", tool_call_id="a", is_error=True),
    ]
    mark = {"anthropic": '"is_error": true', "aws": "[a failed]"}.get(wire, "Error: no such")
    assert mark in json.dumps(sent(wire, ModelRequest(history)))


@pytest.mark.parametrize("answers", [[], ["a", "a"], ["b"]])
def test_the_stand_in_refuses_a_call_without_exactly_one_result(wire, answers):
    results = [Message("tool", "ok", tool_call_id=id) for id in answers]
    history = [USER, Message("assistant", tool_calls=[ToolCall(**READ)]), *results, USER]
    with pytest.raises(ProviderError, match=r"400.*one result"):
        sent(wire, ModelRequest(history, tools=[ToolDef("read", "", {})]))


@sse_wires
def test_strict_is_sent_only_when_asked_for_and_possible(wire):
    def holding(part, **more):
        return CLOSED | {"properties": {"path": part}, **more}

    reference = {"$ref": "#/$defs/part"}
    tools = [
        ToolDef("closed", "", CLOSED),
        ToolDef("referring", "", holding(reference, **{"$defs": {"part": CLOSED}})),
        ToolDef("unasked", "", CLOSED, strict=False),
        ToolDef("optional", "", CLOSED | {"required": []}),
        ToolDef("open_inside", "", holding({"type": "array", "items": {"type": "object"}})),
        ToolDef("bounded", "", holding({"type": "integer", "minimum": 1})),
        ToolDef("recursive", "", holding(reference, **{"$defs": {"part": holding(reference)}})),
    ]
    offered = [t.get("function", t) for t in sent(wire, ModelRequest([USER], tools=tools))["tools"]]
    assert [tool["name"] for tool in offered if tool.get("strict")] == ["closed", "referring"]


@sse_wires
def test_settings_and_the_output_schema_take_the_wires_names(wire):
    settings = ModelSettings(
        max_tokens=9,
        temperature=0,
        stop=["END"],
        effort="low",
        tool_choice="fs.read",
        parallel_tool_calls=False,
        extra={"service_tier": "auto"},
    )
    body = sent(wire, ModelRequest([USER], "Sys", [ToolDef("fs.read", "", {})], CLOSED, settings))
    expected = {
        "anthropic": {
            "system": [{"type": "text", "text": "Sys", "cache_control": {"type": "ephemeral"}}],
            "max_tokens": 9,
            "stop_sequences": ["END"],
            "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": CLOSED}},
            "tool_choice": {"type": "tool", "name": "fs_read", "disable_parallel_tool_use": True},
        },
        "openai": {
            "messages": [
                {"role": "system", "content": "Sys"},
                {"role": "user", "content": "Hello"},
            ],
            "max_completion_tokens": 9,
            "stop": ["END"],
            "reasoning_effort": "low",
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "output", "schema": CLOSED, "strict": True},
            },
            "tool_choice": {"type": "function", "function": {"name": "fs_read"}},
            "parallel_tool_calls": False,
        },
        "codex": {
            "instructions": "Sys",
            "max_output_tokens": 16,
            "reasoning": {"effort": "low"},
            "text": {
                "format": {
                    "type": "json_schema",
                    "name": "output",
                    "schema": CLOSED,
                    "strict": True,
                }
            },
            "tool_choice": {"type": "function", "name": "fs_read"},
            "parallel_tool_calls": False,
        },
    }[wire] | {"temperature": 0, "service_tier": "auto"}
    assert {key: body[key] for key in expected} == expected


def test_a_schema_that_cannot_be_enforced_still_reaches_the_model(wire):
    body = sent(wire, ModelRequest([USER], output_schema={"type": "array", "minItems": 2}))
    assert "minItems" in json.dumps(body)
    assert "output_config" not in body
    assert '"strict": true' not in json.dumps(body)


def test_the_hosts_extras_and_anothers_reasoning_are_never_sent(wire):
    thought = Reasoning("other", {"type": "thinking", "thinking": "private", "signature": "s"})
    history = [USER, Message("assistant", "Hi", reasoning=[thought]), USER]
    assert "private" not in json.dumps(sent(wire, ModelRequest(history, extra={"private": 1})))


@pytest.mark.parametrize(
    ("reply", "status", "message"),
    [
        ({"status": 529, "error": "Overloaded"}, 529, "Overloaded"),
        ({"status": 401, "error": f"Bad key {KEY}"}, 401, "Bad key [redacted]"),
        ({"status": 502, "raw": b"<h1>Bad\n gateway</h1>"}, 502, "<h1>Bad gateway</h1>"),
        ({"status": 500, "raw": b""}, 500, "no reason"),
        ({"status": 307, "raw": b"", "headers": {"location": "/moved"}}, 307, "to /moved"),
        ({"text": "So far", "error": "Overloaded"}, None, "Overloaded"),
        ({"raw": b'{\n"error": "No such model"\n}'}, None, "and got: No such model"),
        ({"raw": b": hello\n\n", "then": "drop"}, None, "broke"),
    ],
)
def test_a_failure_is_a_provider_error_that_says_why(wire, reply, status, message):
    error = failure(wire, reply)
    assert (error.provider, error.status_code) == (wire, status)
    assert message in error.message


@sse_wires
@pytest.mark.parametrize("data", [b"{oops", b"[1]", b'{"type": "\xff'])
def test_a_malformed_event_is_an_error(wire, data):
    assert "malformed event" in failure(wire, {"raw": b"data: %b\n\n" % data}).message


def test_a_server_that_stalls_is_given_up_on(wire):
    error = failure(wire, {"raw": b": hi\n\n", "then": "stall"}, Network(stall_timeout=0.2))
    assert "stalled for 0.2 s" in error.message


@pytest.mark.parametrize("then", ["stall", "drop"])
def test_a_complete_reply_stands_whatever_the_server_does_next(wire, then):
    with StandIn(wire, [{"text": "All of it", "then": then}]) as api:
        assert ask(api).content == "All of it"


def test_a_server_that_is_down_is_named(wire):
    with StandIn(wire, []) as api:
        pass
    with pytest.raises(ProviderError, match=f"connect to 127.0.0.1:{api.port}: connection refused"):
        ask(api)


def test_text_that_is_not_unicode_is_an_error(wire):
    with pytest.raises(ProviderError, match="not valid Unicode"):
        sent(wire, ModelRequest([Message("user", "\udcff")]))


def test_calls_share_a_connection(wire):
    with StandIn(wire, ["one", "two"]) as api:
        assert ask(api, HELLO, HELLO).content == "two"
    assert api.connections == 1


def test_an_event_that_never_ends_is_refused_at_the_limit():
    decoder, line = SseDecoder(), b"data: " + b"x" * (1024 * 1024 - 1) + b"\n"
    assert [event for _ in range(64) for event in decoder.feed(line)] == []
    with pytest.raises(WireError, match="over 64 M"):
        list(decoder.feed(line))
