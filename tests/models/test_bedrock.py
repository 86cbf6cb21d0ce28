"""What is particular to Bedrock: its frames, its models' options, and the AWS credential chain."""

import asyncio
import json
import os
import struct
import subprocess
import sys
from base64 import b64encode
from contextlib import aclosing, asynccontextmanager, closing
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from zlib import crc32

import pytest
from botocore.exceptions import EventStreamError
from botocore.session import Session

from flux.context import Usage
from flux.exceptions import ConfigurationError, ProviderError
from flux.models.base import Message, ModelRequest, ModelSettings, ToolCall, ToolDef
from flux.models.catalog import resolve_model
from flux.models.codecs.base import WireError
from flux.models.codecs.bedrock import Bedrock
from flux.net.http_transport import HttpTransport
from flux.net.transport import HttpResponse
from tests.support import providers
from tests.support.bedrock import ACCESS_KEY, BEDROCK, REGION, frame
from tests.support.providers import KEY, StandIn

CLAUDE = "us.anthropic.claude-sonnet-4-6"
NOVA = "us.amazon.nova-2-lite-v1:0"
LLAMA = "meta.llama3-3-70b-instruct-v1:0"
ARN = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc123"
USER = Message("user", "Hello")
HELLO = ModelRequest([USER])
TOOLS = [ToolDef("fs.read", "", {})]
CLOSED = {"type": "object", "properties": {}, "additionalProperties": False}
READ = {"id": "a", "name": "read", "arguments": '{"path": "é.txt"}'}
ROUND = [
    USER,
    Message("assistant", tool_calls=[ToolCall("a", "fs.read", "{}")]),
    Message("tool", "no such file", tool_call_id="a", is_error=True),
    Message("user", "Go on"),
]
NO_KEYS = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setitem(providers.WIRES, "aws", BEDROCK)
    (tmp_path / "user/.aws").mkdir(parents=True)
    return tmp_path / "user"


def sent(model, messages=(USER,), **fields):
    body = json.loads(Bedrock("aws", model).encode(ModelRequest(list(messages), **fields)).body)
    BEDROCK.validate(body)
    return body


def decode(*pieces):
    decoder = Bedrock("aws", CLAUDE).encode(HELLO).decoder
    return [*(chunk for piece in pieces for chunk in decoder.feed(piece)), *decoder.close()]


def stream(**reply):
    return b"".join(BEDROCK.stream(reply))


def stop(reason):
    return BEDROCK.event("messageStop", stopReason=reason)


def ask(env, times=1):
    """The last reply, and the secrets that were registered."""
    secrets = {}

    async def main():
        async with aclosing(HttpTransport()) as transport:
            model = resolve_model(
                "aws/stand-in", env, transport, register=lambda n, v: secrets.update({v: n})
            )
            return [await model.complete(HELLO) for _ in range(times)][-1]

    return asyncio.run(main()), secrets


def profile_env(api, home):
    kept = {name: api.env[name] for name in ("AWS_ENDPOINT_URL", "AWS_EC2_METADATA_DISABLED")}
    return kept | {"HOME": str(home), "AWS_PROFILE": "work"}


def posted(env, model="stand-in"):
    """The request that would be sent. Nothing is."""
    requests = []

    async def body():
        yield stream(text="ok")

    class Recorder:
        @asynccontextmanager
        async def post(self, request):
            requests.append(request)
            yield HttpResponse(200, {}, body())

    env = BEDROCK.env("", KEY) | env
    asyncio.run(resolve_model(f"aws/{model}", env, Recorder()).complete(HELLO))
    return requests[0]


def botocore_events(api):
    def state_hash(request, **_):
        request.headers["x-amz-content-sha256"] = sha256(request.body).hexdigest()

    client = Session().create_client(
        "bedrock-runtime",
        REGION,
        endpoint_url=api.env["AWS_ENDPOINT_URL"],
        aws_access_key_id=ACCESS_KEY,
        aws_secret_access_key=KEY,
    )
    client.meta.events.register("before-sign", state_hash)
    with closing(client):
        return list(client.converse_stream(modelId="stand-in", **sent("stand-in"))["stream"])


def test_botocores_client_reads_a_stream_as_we_do():
    calls = [{"id": "a", "name": "read", "input": {"path": "é"}}, {"id": "b", "name": "list"}]
    reply = {"thought": "Let me think", "text": "Voilà, two calls", "calls": calls}
    with StandIn("aws", [reply, reply, {"error": "slow down", "transient": True}]) as api:
        ours, _ = ask(api.env)
        events = botocore_events(api)
        with pytest.raises(EventStreamError, match=r"throttlingException.*slow down"):
            botocore_events(api)

    def joined(index, *path):
        found = [e["contentBlockDelta"] for e in events if "contentBlockDelta" in e]
        found = [event["delta"] for event in found if event["contentBlockIndex"] == index]
        for key in path:
            found = [part[key] for part in found if key in part]
        return "".join(found)

    starts = [
        e["contentBlockStart"]["start"]["toolUse"] for e in events if "contentBlockStart" in e
    ]
    assert ours.reasoning[0].block["reasoningContent"]["reasoningText"] == {
        key: joined(0, "reasoningContent", key) for key in ("text", "signature")
    }
    assert ours.content == joined(1, "text") == reply["text"]
    assert ours.tool_calls == [
        ToolCall(use["toolUseId"], use["name"], joined(index, "toolUse", "input") or "{}")
        for index, use in enumerate(starts, 2)
    ]
    assert ours.usage == Usage(1, 100, 10, events[-1]["metadata"]["usage"]["totalTokens"], 20, 30)


def test_frames_may_be_split_at_any_byte():
    data = stream(thought="hm", text="Voilà", calls=[READ])
    whole = decode(data)
    assert decode(*(bytes([byte]) for byte in data)) == whole
    assert all(decode(data[:at], data[at:]) == whole for at in range(0, len(data), 5))


def test_any_damaged_byte_is_noticed():
    data = stream(text="Hi")
    for at in range(len(data)):
        with pytest.raises(WireError, match="bad checksum"):
            decode(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])


@pytest.mark.parametrize(
    ("data", "message", "transient"),
    [
        (BEDROCK.exception("throttlingException", "Slow down"), "Slow down", True),
        (BEDROCK.exception("internalServerException", "Oops"), "Oops", True),
        (BEDROCK.exception("serviceUnavailableException", "Busy"), "Busy", True),
        (BEDROCK.exception("modelStreamErrorException", "Broke"), "Broke", True),
        (BEDROCK.exception("validationException", "Too long"), "Too long", False),
        (frame(b"", {":error-code": "InternalFailure", ":error-message": "Oops"}), "Oops", True),
        (frame(b"{", {":event-type": "messageStop"}), "malformed event", False),
        (stream(calls=[READ | {"name": ""}]), "a tool call with no name", False),
        (stop("malformed_tool_use"), "malformed_tool_use", True),
        (stream(calls=[READ])[:-400], "ended before", True),
        (b"", "ended before", True),
        (b'{"message": "Not a stream"}', "expected a stream of events.*Not a stream", False),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failure_says_why_and_whether_to_try_again(data, message, transient):
    with pytest.raises(WireError, match=message) as caught:
        decode(data)
    assert caught.value.transient is transient


@pytest.mark.parametrize(
    ("reason", "finish"),
    [
        ("stop_sequence", "stop"),
        ("model_context_window_exceeded", "length"),
        ("guardrail_intervened", "refusal"),
        ("content_filtered", "refusal"),
    ],
)
def test_stop_reasons(reason, finish):
    assert decode(stop(reason))[-1].finish_reason == finish


def test_a_call_cut_off_does_not_pass_for_one_with_no_arguments():
    bare = READ | {"arguments": ""}
    chunks = decode(stream(calls=[bare, bare], finish="length"))
    assert [c.tool_call.arguments for c in chunks if c.tool_call] == ["{}", "{"]


def test_redacted_reasoning_returns_whole_and_only_to_its_model():
    parts = [{"redactedContent": b64encode(part).decode()} for part in (b"\xff", b"\0\1")]
    unsigned = BEDROCK.block(1, None, [{"reasoningContent": {"text": "unsigned"}}])
    redacted = BEDROCK.block(0, None, [{"reasoningContent": part} for part in parts])
    thoughts = [c.reasoning for c in decode(*redacted, *unsigned, stop("end_turn")) if c.reasoning]
    history = [USER, Message("assistant", "Hi", reasoning=thoughts), USER]
    block = {"reasoningContent": {"redactedContent": b64encode(b"\xff\0\1").decode()}}
    assert sent(CLAUDE, history)["messages"][1]["content"] == [block, {"text": "Hi"}]
    assert sent(LLAMA, history)["messages"][1]["content"] == [{"text": "Hi"}]


@pytest.mark.parametrize(
    ("model", "in_system", "in_messages", "turns"),
    [(CLAUDE, 1, 2, 3), (NOVA, 1, 0, 3), ("anthropic.claude-3-haiku", 0, 0, 3), (LLAMA, 0, 0, 5)],
)
def test_each_model_gets_the_cache_points_and_turns_it_takes(model, in_system, in_messages, turns):
    body = sent(model, ROUND, system_prompt="Be brief", tools=TOOLS)
    assert str(body["system"]).count("cachePoint") == in_system
    assert str(body["messages"]).count("cachePoint") == in_messages
    assert len(body["messages"]) == turns


@pytest.mark.parametrize(
    "fields", [{}, {"tools": TOOLS, "settings": ModelSettings(tool_choice="none")}]
)
def test_with_no_tools_offered_earlier_calls_are_told_in_prose(fields):
    body = sent(LLAMA, ROUND, **fields)
    assert "toolConfig" not in body
    assert [block["text"] for turn in body["messages"][1:] for block in turn["content"]] == [
        "[a called fs_read with {}]",
        "[a failed]\nno such file",
        "Go on",
    ]


def test_options_are_spelled_as_each_model_takes_them():
    settings = ModelSettings(effort="low", tool_choice="fs.read")
    claude, nova = (
        sent(model, tools=TOOLS, output_schema=CLOSED, settings=settings)
        for model in (CLAUDE, NOVA)
    )
    assert claude["toolConfig"]["toolChoice"] == {"tool": {"name": "fs_read"}}
    assert claude["outputConfig"]["effort"] == "low"
    enforced = claude["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"]
    assert json.loads(enforced) == CLOSED
    assert "outputConfig" not in nova
    assert nova["additionalModelRequestFields"]["reasoningConfig"]["maxReasoningEffort"] == "low"
    assert "matches this schema" in nova["system"][0]["text"]


def test_an_arn_is_escaped_and_signed_with_the_body(monkeypatch):
    request = posted({"AWS_ENDPOINT_URL": "http://127.0.0.1", "AWS_SESSION_TOKEN": "token"}, ARN)
    path = f"/model/{ARN.replace(':', '%3A').replace('/', '%2F')}/converse-stream"
    monkeypatch.setattr(BEDROCK, "path", path)
    headers = {"host": "127.0.0.1", **request.headers}
    assert request.url == f"http://127.0.0.1{path}"
    assert headers["x-amz-security-token"] == "token"
    assert BEDROCK.authorized(headers, KEY, request.body)
    assert not BEDROCK.authorized(headers, KEY, request.body + b" ")


def test_the_most_particular_address_wins_and_is_its_own_grant():
    general = {"AWS_ENDPOINT_URL": "http://127.0.0.1/all"}
    request = posted(general | {"AWS_ENDPOINT_URL_BEDROCK_RUNTIME": "http://127.0.0.1/one"})
    assert request.url.startswith("http://127.0.0.1/one/model/")
    assert request.allow_private


@pytest.mark.parametrize(
    ("region", "domain"), [("eu-west-1", "amazonaws.com"), ("cn-north-1", "amazonaws.com.cn")]
)
def test_the_default_address_follows_the_region_and_is_no_grant(region, domain):
    request = posted({"AWS_REGION": region})
    assert request.url.startswith(f"https://bedrock-runtime.{region}.{domain}/model/")
    assert not request.allow_private


def test_a_bearer_token_is_sent_and_registered():
    with StandIn("aws", ["ok"]) as api:
        reply, secrets = ask(api.env | NO_KEYS | {"AWS_BEARER_TOKEN_BEDROCK": KEY})
    assert (reply.content, secrets) == ("ok", {KEY: "AWS_BEARER_TOKEN_BEDROCK"})


def test_a_profile_gives_the_region_and_keys_which_no_error_shows(home):
    (home / ".aws/config").write_text(f"[profile work]\nregion = {REGION}")
    (home / ".aws/credentials").write_text(
        f"[work]\naws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {KEY}"
    )
    with StandIn("aws", ["ok", {"status": 403, "error": f"bad {KEY}"}]) as api:
        assert ask(profile_env(api, home))[1] == {KEY: "AWS_SECRET_ACCESS_KEY"}
        with pytest.raises(ProviderError, match=r"bad \[redacted\]"):
            ask(profile_env(api, home))


def test_keys_about_to_expire_are_renewed_and_registered(home):
    expiry = (datetime.now(UTC) + timedelta(minutes=1)).isoformat()
    keys = {"Version": 1, "AccessKeyId": ACCESS_KEY, "SecretAccessKey": KEY, "Expiration": expiry}
    (home / "keys").write_text(json.dumps(keys | {"SessionToken": "token-PID"}))
    (home / "issue").write_text(f'sed "s/PID/$$/" {home}/keys')
    (home / ".aws/config").write_text(
        f"[profile work]\nregion = {REGION}\ncredential_process = sh {home}/issue"
    )
    with StandIn("aws", ["one", "two"]) as api:
        _, secrets = ask(profile_env(api, home), times=2)
    assert list(secrets.values()).count("AWS_SESSION_TOKEN") == 2


@pytest.mark.parametrize("command", ["false", "echo nonsense", "echo []", "no-such-program"])
def test_a_credential_process_that_fails_is_a_configuration_error(home, command):
    (home / ".aws/config").write_text(
        f"[profile work]\nregion = {REGION}\ncredential_process = {command}"
    )
    with StandIn("aws", []) as api, pytest.raises(ConfigurationError, match="cannot be loaded"):
        ask(profile_env(api, home))


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (NO_KEYS, "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"),
        ({"AWS_SECRET_ACCESS_KEY": ""}, "missing: AWS_SECRET_ACCESS_KEY"),
        ({"AWS_SESSION_TOKEN": "two\nlines"}, "AWS_SESSION_TOKEN has a space"),
        ({"AWS_REGION": ""}, "AWS_REGION is not set"),
        ({"AWS_REGION": "US East"}, "AWS_REGION.*malformed"),
        ({"AWS_PROFILE": "nobody"}, r"profile \(nobody\) could not be found"),
        ({"AWS_ENDPOINT_URL": "127.0.0.1"}, "AWS_ENDPOINT_URL does not start with http"),
    ],
)
def test_bad_settings_are_named_and_nothing_is_sent(env, message):
    with StandIn("aws", []) as api, pytest.raises(ConfigurationError, match=message):
        ask(api.env | env)
    assert not api.requests


def test_without_botocore_the_error_gives_the_install_command():
    script = (
        "import sys; sys.modules['botocore'] = None\n"
        "from flux.models.catalog import resolve_model\n"
        "resolve_model('aws/stand-in', {}, None)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install 'flux-agent-runtime[aws]'" in done.stderr.splitlines()[-1]


def test_the_command_completes_a_turn(project):
    with StandIn("aws", ["Hello from Bedrock"]) as api:
        project.env |= api.env
        done = project.flux("run", "-m", api.model, "Hello")
    assert "Hello from Bedrock" in done.stdout, done.stderr


@pytest.mark.parametrize(("model", "is_bound"), [("sonnet-5-6", True), ("sonnet-4-5", False)])
def test_thinking_that_is_bound_to_the_tools_is_dropped_when_they_change(model, is_bound):
    codec = Bedrock("aws", f"us.anthropic.claude-{model}")
    body = codec.encode(ModelRequest([Message("user", "Hi")])).body
    assert (b"drop_block" in body) == is_bound


def test_a_frame_past_the_limit_is_refused_at_its_start():
    sizes = struct.pack(">II", 25 * 1024 * 1024 + 1, 0)
    with pytest.raises(WireError, match="impossible length"):
        decode(sizes + struct.pack(">I", crc32(sizes)))
