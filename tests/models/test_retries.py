"""What is sent again, after how long, and what is not, against a provider on loopback."""

import asyncio
import json
from contextlib import aclosing

import pytest

from flux.exceptions import ConfigurationError, ProviderError
from flux.models import provider
from flux.models.base import Message, ModelRequest, StreamChunk
from flux.models.catalog import resolve_model
from flux.models.codecs.base import Encoded, WireError
from flux.models.codecs.openai_chat import OpenAIChat
from flux.models.credentials import read_endpoint
from flux.net.http_transport import HttpTransport
from flux.net.network import Network
from flux.net.retry_after import retry_after
from tests.support.providers import KEY, WIRES, StandIn
from tests.support.servers import Server

HELLO = ModelRequest([Message("user", "Hello")])
NOON = "Wed, 21 Oct 2026 12:00:00 GMT"


def refusal(status, headers=None, **error):
    body = json.dumps({"error": {"message": "Not now", **error}}).encode()
    return {"status": status, "raw": body, "headers": headers or {}}


@pytest.fixture
def waits(monkeypatch):
    """The seconds that a provider would have slept."""
    slept = []

    async def sleep(seconds):
        slept.append(seconds)

    monkeypatch.setattr(provider, "sleep", sleep)
    return slept


def stream(api, network=None, model=None, **environ):
    async def main():
        async with aclosing(HttpTransport(network, environ)) as transport:
            chosen = model(transport) if model else resolve_model(api.model, api.env, transport)
            return [chunk async for chunk in chosen.stream(HELLO)]

    return asyncio.run(main())


def notices(*replies, **options):
    with StandIn("openai", [*replies, "Hi"]) as api:
        chunks = stream(api, **options)
    assert chunks[-1].done
    assert api.requests == [api.requests[0]] * (len(replies) + 1)
    return [chunk.retry for chunk in chunks if chunk.retry]


def failure(*replies, **options):
    with StandIn("openai", [*replies, "Hi"]) as api, pytest.raises(ProviderError) as caught:
        stream(api, **options)
    assert len(api.requests) == len(replies)
    return str(caught.value)


@pytest.mark.parametrize("status", [408, 429, 500, 502, 503, 504, 529])
def test_a_passing_refusal_is_announced_and_sent_again(status, waits):
    assert notices(refusal(status, {"retry-after": "3"})) == [
        f"openai (HTTP {status}): Not now; trying again in 3 s (attempt 2 of 5)"
    ]
    assert waits == [3]


@pytest.mark.parametrize(
    "reply",
    [
        *(refusal(status) for status in (400, 401, 402, 403, 404, 413, 422, 501)),
        refusal(307, {"location": "/elsewhere", "x-should-retry": "true"}),
        refusal(503, {"x-should-retry": "false"}),
        refusal(429, {"x-should-retry": "true"}, type="insufficient_quota"),
        refusal(429, code="project_spend_limit_exceeded"),
        refusal(429, details={"error_code": "enforced_spend_limit_reached"}),
        {"raw": b"data: {not json\n\n"},
    ],
)
def test_a_permanent_error_is_sent_once(reply, waits):
    failure(reply)
    assert waits == []


@pytest.mark.parametrize(
    "error",
    [
        {"type": "usage_limit_reached", "code": 429},
        {"type": "rate_limit_error", "code": "credit_balance_exhausted"},
        {"type": "insufficient_quota", "code": 429},
    ],
)
def test_an_exhausted_quota_inside_a_stream_is_sent_once(error, waits):
    failure({"raw": b"data: %s\n\n" % refusal(429, **error)["raw"]})
    assert waits == []


def test_a_stream_that_ends_with_nothing_said_is_sent_again(waits):
    (notice,) = notices({"raw": b"data: [DONE]\n\n"})
    assert "ended before the reply was complete" in notice


def test_the_server_may_ask_for_a_retry(waits):
    assert len(notices(refusal(400, {"x-should-retry": "true"}))) == 1
    assert len(notices(refusal(409))) == 1


def test_waits_grow_with_jitter_until_the_attempts_run_out(waits):
    assert failure(*[refusal(529)] * 5).endswith("Not now; gave up after 5 attempts")
    shares = [wait / most for wait, most in zip(waits, [0.5, 1, 2, 4], strict=True)]
    assert all(0.75 <= share <= 1 for share in shares)
    assert len(set(shares)) > 1


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "0"}, 0),
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after": "9", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": "Wed, 21 Oct 2026 12:00:07 GMT", "date": NOON}, 7),
        ({"retry-after": "Wed, 21 Oct 2026 11:00:00 GMT", "date": NOON}, None),
        *(({"retry-after": text}, None) for text in ("soon", "-1", "nan", "inf", "")),
    ],
)
def test_retry_after_in_each_form(headers, seconds):
    assert retry_after(headers) == seconds


def test_a_wait_past_the_bound_ends_the_call_and_is_named(waits):
    assert failure(refusal(429, {"retry-after": "3600"})).endswith("asks you to wait 60 min")
    assert waits == []
    assert failure(*[refusal(429, {"retry-after": "50"})] * 3).endswith("asks you to wait 50 s")
    assert waits == [50, 50]


def test_the_bound_is_a_setting(waits):
    failure(refusal(529), FLUX_MAX_RETRIES="0")
    failure(refusal(529), refusal(529), FLUX_MAX_RETRIES="1")
    for bad in ("-1", "many", "21"):
        with StandIn("openai", []) as api, pytest.raises(ConfigurationError, match="0 to 20"):
            stream(api, FLUX_MAX_RETRIES=bad)


@pytest.mark.parametrize(("then", "reason"), [("drop", "broke"), ("stall", "stalled")])
def test_a_reply_that_breaks_off_is_void(then, reason, monkeypatch):
    half = {"raw": b'data: {"choices":[{"index":0,"delta":{"content":"Half"}}]}\n\n', "then": then}

    def impatient_once():
        """A network that soon gives up on the reply that stalls, and waits for the next."""

        async def sleep(seconds):
            network.stall_timeout = 60

        network = Network(stall_timeout=0.5 if then == "stall" else 60)
        monkeypatch.setattr(provider, "sleep", sleep)
        return network

    async def main(api):
        async with aclosing(HttpTransport(impatient_once(), {})) as transport:
            return await resolve_model(api.model, api.env, transport).complete(HELLO)

    assert reason in notices(half, network=impatient_once())[0]
    with StandIn("openai", [half, "Whole"]) as api:
        assert asyncio.run(main(api)).content == "Whole"


def test_a_notice_does_not_show_the_key(waits):
    [notice] = notices(refusal(503, message=f"{'x' * 190}{KEY}"))
    assert KEY[:8] not in notice


def test_a_wait_can_be_cancelled():
    async def main(api):
        async with aclosing(HttpTransport(environ={})) as transport:
            chunks = resolve_model(api.model, api.env, transport).stream(HELLO)
            assert (await anext(chunks)).retry
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(chunks), 0.01)

    with StandIn("openai", [refusal(429, {"retry-after": "100"}), "Hi"]) as api:
        asyncio.run(main(api))
    assert len(api.requests) == 1


class Token:
    """A credential that holds each of these keys in turn."""

    def __init__(self, *keys):
        self.keys = list(keys)

    async def headers(self, url, body):
        return {"authorization": f"Bearer {self.keys[0]}"}

    async def renew(self, status, sent):
        assert (status, sent) == (401, {"authorization": f"Bearer {self.keys[0]}"})
        del self.keys[0]
        return True

    def conceal(self, text):
        return text


def assembled(api, credential, codec=None, hints=None, **options):
    endpoint = read_endpoint(api.env, "OPENAI_BASE_URL", "")
    return lambda transport: provider.Provider(
        "p", codec or OpenAIChat("m"), credential, endpoint, transport, hints, **options
    )


def test_a_refused_credential_is_renewed_once():
    with StandIn("openai", ["Hi"]) as api:
        assert stream(api, model=assembled(api, Token("old", KEY)), FLUX_MAX_RETRIES="0")[-1].done
        with pytest.raises(ProviderError, match="HTTP 401"):
            stream(api, model=assembled(api, Token("old", "older", KEY)))
    assert len(api.requests) == 4


@pytest.mark.parametrize("padding", [180, 980])
def test_a_secret_across_the_cut_is_redacted_whole(padding, waits):
    secret = "hush-" + "0123456789" * 4
    replies = [refusal(status, message="x" * padding + secret) for status in (503, 400)]
    with StandIn("openai", [replies[0], "Hi", replies[1]]) as api:
        model = assembled(api, Token(KEY), redact=lambda text: text.replace(secret, "[gone]"))
        notice = stream(api, model=model)[0].retry
        with pytest.raises(ProviderError, match=r"x\[gone\]$"):
            stream(api, model=model)
    assert "hush" not in notice


def test_a_transient_error_inside_a_stream_is_sent_again(waits):
    errors = [WireError("Overloaded", transient=True)]

    class OverloadedOnce:
        def encode(self, request):
            chat = OpenAIChat("m").encode(request)
            return Encoded(chat.path, chat.headers, chat.body, self)

        def feed(self, data):
            if errors:
                raise errors.pop()
            yield StreamChunk(done=True)

    with StandIn("openai", ["One", "Two"]) as api:
        retry, last = stream(api, model=assembled(api, Token(KEY), OverloadedOnce()))
    assert retry.retry.startswith("p: Overloaded; trying again")
    assert last.done


def test_errors_carry_advice_and_a_stopped_local_server_fails_at_once(waits):
    with StandIn("openai", [refusal(404)]) as api:
        model = assembled(api, Token(KEY), hints=lambda status, message: f"advice on {status}")
        with pytest.raises(ProviderError, match=r"Not now; .*advice on 404$"):
            stream(api, model=model)
    with pytest.raises(ProviderError, match=r"connection refused.*advice on None$"):
        stream(api, model=model)
    assert waits == []


def test_a_turn_outlives_an_overload_on_one_connection(project):
    with Server("anthropic", [refusal(529, {"retry-after-ms": "1"}), "Hi there"]) as api:
        project.env |= api.env | {"FLUX_MAX_RETRIES": "1"}
        done = project.flux("run", "-m", api.model, "Hello")
    assert (done.returncode, done.stdout.strip()) == (0, "Hi there")
    assert "attempt 2 of 2" in done.stderr
    assert (len(api.requests), api.connections) == (2, 1)


@pytest.mark.parametrize("wire", WIRES)
def test_a_turn_imports_no_vendor_sdk_and_botocore_only_for_aws(project, wire):
    with StandIn(wire, ["Hi"]) as api:
        project.env |= api.env | {
            "PYTHONPROFILEIMPORTTIME": "1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        done = project.flux("run", "-m", api.model, "Hello")
    assert done.returncode == 0
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    needed = {"httpx2", "botocore"} if wire == "aws" else {"httpx2"}
    assert imported & {"httpx2", "anthropic", "openai", "boto3", "botocore"} == needed
