"""What a provider's failure says: its code, its cause, and what to change."""

import asyncio
import json

import pytest

from flux import Message, ModelRequest, ProviderError
from flux.models import OpenAIModel
from flux.models.context_window import is_overflow
from flux.models.names import GPT
from tests.models.test_prefixes import own, serving
from tests.support.providers import KEY, StandIn
from tests.support.servers import OpenAIGateway, refusal

NEW_WORDS = {"message": "That is a lot to read.", "code": "context_length_exceeded"}


def passed_on(raw):
    metadata = {"raw": raw, "provider_name": "Azure"}
    return {"message": "Provider returned error", "code": 400, "metadata": metadata}


def in_stream(error):
    return {"raw": f"data: {json.dumps({'error': error})}\n\n".encode()}


def failure_of(reply):
    with StandIn("openai", [reply]) as api, pytest.raises(ProviderError) as caught:
        model = OpenAIModel("m", KEY, f"http://127.0.0.1:{api.port}/v1")
        asyncio.run(model.complete(ModelRequest([Message("user", "Hi")])))
    return caught.value


def turn(project, model):
    async def play():
        host = project.host()
        outcome = await host.start_turn("Hi", model=model).execute()
        await host.aclose()
        return outcome

    return asyncio.run(play())


@pytest.mark.parametrize("send", [in_stream, lambda error: refusal(400, {"error": error})])
@pytest.mark.parametrize(
    ("error", "words", "code", "overflows"),
    [
        (NEW_WORDS, "a lot to read", "context_length_exceeded", True),
        (NEW_WORDS | {"message": "long " * 900}, "long …", "context_length_exceeded", True),
        ({"message": "No", "type": "exceed_context_size_error"}, "No", ..., True),
        ({"message": "No", "code": 400, "status": "FAILED_PRECONDITION"}, "No", ..., False),
        ({"message": "No such context window", "code": "model_not_found"}, "No such", ..., False),
        ({"message": "No", "type": "invalid_request_error", "code": None}, "No", None, False),
        (
            passed_on(json.dumps({"error": NEW_WORDS})),
            "Provider returned error; Azure said: That is a lot to read",
            "context_length_exceeded",
            True,
        ),
        (passed_on({"error": NEW_WORDS}), "Azure said: That is", "context_length_exceeded", True),
        (passed_on(f"bad\nkey {KEY}"), "Azure said: bad key [redacted]", None, False),
        ({"message": "No", "code": KEY, "metadata": []}, "No", "[redacted]", False),
    ],
)
def test_an_error_keeps_its_code_and_its_cause(send, error, words, code, overflows):
    failure = failure_of(send(error))
    if code is ...:
        code = error.get("status") or error.get("type") or error["code"]
    assert (failure.code, is_overflow(str(failure))) == (code, overflows)
    assert words in str(failure)
    assert str(failure).count(code or "No code") == bool(code)


def test_an_error_in_a_list_is_read_as_any_other():
    failure = failure_of(refusal(400, [{"error": NEW_WORDS}]))
    assert str(failure) == "openai (HTTP 400): That is a lot to read. [context_length_exceeded]"


def test_bedrock_gives_its_code_in_a_header(project):
    headers = {"x-amzn-errortype": "ValidationException:http://bedrock.test/"}
    with serving(project, "aws", [refusal(400, {"message": "No"}) | {"headers": headers}]) as api:
        assert turn(project, api.model).error == "aws (HTTP 400): No [ValidationException]"


def test_an_overflow_known_only_by_its_code_is_compacted_and_replayed(project):
    with StandIn("openai", [refusal(400, {"error": NEW_WORDS}), "Hello"]) as api:
        project.env |= api.env
        outcome = turn(project, api.model)
    assert (outcome.status, outcome.result) == ("done", "Hello")
    assert asyncio.run(project.host().replay(outcome.session)) == outcome


@pytest.mark.parametrize(
    ("prefix", "status", "source"),
    [
        ("openai", 401, "the key in OPENAI_API_KEY"),
        ("anthropic", 404, "the key in ANTHROPIC_API_KEY"),
        ("claude", 404, "your login from `flux auth login claude`"),
        ("aws", 404, "keys from the AWS credential chain"),
        ("ollama", 401, "no key"),
    ],
)
def test_a_refused_key_is_named_by_its_source_with_the_address(project, prefix, status, source):
    with serving(project, prefix, [{"status": status, "error": "No"}]) as api:
        error = turn(project, api.model).error
    assert f"the request went to http://127.0.0.1:{api.port}/" in error
    assert (f" with {source}" in error, KEY in error) == (True, False)


def test_a_stored_key_and_a_given_key_are_told_from_the_variable(project):
    project.flux("auth", "login", "openai", input="an-old-key-12345\n")
    with StandIn("openai", []) as api:
        project.env["OPENAI_BASE_URL"] = api.env["OPENAI_BASE_URL"] + "?code=hush"
        error = turn(project, api.model).error
    assert error.endswith(
        "/v1/chat/completions with the key that `flux auth login` stored for OPENAI_API_KEY"
    )
    assert "the key passed as api_key=" in str(failure_of({"status": 401, "error": "No"}))


def test_a_gateway_that_wants_responses_names_the_setting_that_works(project):
    with OpenAIGateway("codex", ["Hello", "Hello"]) as api:
        project.env |= api.env | {"MY_KEY": KEY}
        assert turn(project, f"openai/{GPT}").error.endswith("set FLUX_OPENAI_WIRE=responses")
        project.env["FLUX_OPENAI_WIRE"] = "responses"
        assert turn(project, f"openai/{GPT}").result == "Hello"

        project.configure(own(api))
        assert 'wire = "openai-responses" in [providers.mine]' in turn(project, f"mine/{GPT}").error
        project.configure(own(api, "openai-responses"))
        assert turn(project, f"mine/{GPT}").result == "Hello"
