import asyncio
import json
import subprocess
import sys

import pytest

from flux.exceptions import ConfigurationError, ProviderError
from flux.models.base import Message, Model, ModelRequest
from flux.models.catalog import KEY_VARIABLES, canonical_name, check_model_name, resolve_model
from flux.net.transport import TransportError

KEYS = dict.fromkeys(KEY_VARIABLES, "secret-key")


class Recorder:
    def post(self, request):
        self.request = request
        raise TransportError("recorded")


def request_of(name, environ):
    transport = Recorder()
    model = resolve_model(name, environ, transport)
    assert isinstance(model, Model)
    with pytest.raises(ProviderError, match="recorded"):
        asyncio.run(model.complete(ModelRequest([Message("user", "Hi")])))
    return transport.request


@pytest.mark.parametrize(
    ("name", "url", "model"),
    [
        ("sonnet", "https://api.anthropic.com/v1/messages", "claude-sonnet-5-6"),
        ("claude-x", "https://api.anthropic.com/v1/messages", "claude-x"),
        ("openai/org/m:free", "https://api.openai.com/v1/responses", "org/m:free"),
        ("codex/m", "https://api.openai.com/v1/responses", "m"),
        ("openrouter/org/m", "https://openrouter.ai/api/v1/chat/completions", "org/m"),
    ],
)
def test_a_name_picks_a_vendor_whose_default_address_is_no_grant(name, url, model):
    request = request_of(name, KEYS)
    assert (request.url, json.loads(request.body)["model"]) == (url, model)
    assert not request.allow_private
    assert "secret-key" not in repr(request)


@pytest.mark.parametrize(
    ("base", "wire", "path"),
    [
        ("", "", "/responses"),
        ("https://API.openai.com:443/v1/", "", "/responses"),
        ("https://eu.api.openai.com/v1", "", "/responses"),
        ("https://api.openai.com.box.test/v1", "", "/chat/completions"),
        ("https://box.test/v1", " Responses", "/responses"),
        ("", "chat", "/chat/completions"),
    ],
)
def test_openai_speaks_responses_at_its_own_address_unless_told_otherwise(base, wire, path):
    request = request_of("openai/gpt-5", KEYS | {"OPENAI_BASE_URL": base, "FLUX_OPENAI_WIRE": wire})
    assert request.url.endswith(f"/v1{path}")
    assert json.loads(request.body)["model"] == "gpt-5"


def test_a_configured_address_is_its_own_grant():
    request = request_of("openai/m", KEYS | {"OPENAI_BASE_URL": "http://box.test:81/v1/?v=2"})
    assert request.url == "http://box.test:81/v1/chat/completions?v=2"
    assert request.allow_private


@pytest.mark.parametrize(
    ("host", "origin"),
    [
        ("", "http://127.0.0.1:11434"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        ("0.0.0.0:81", "http://127.0.0.1:81"),
        (":81", "http://127.0.0.1:81"),
        ("::", "http://[::1]:11434"),
        ("[::]:81", "http://[::1]:81"),
        (' "box.test" ', "http://box.test:11434"),
        ("http://box.test:81/v1/", "http://box.test:81"),
        ("https://box.test/ollama", "https://box.test/ollama"),
    ],
)
def test_ollama_is_granted_wherever_its_variable_puts_it(host, origin):
    for prefix, path in [("ollama", "chat/completions"), ("ollama-anthropic", "messages")]:
        request = request_of(f"{prefix}/m", {"OLLAMA_HOST": host})
        assert (request.url, request.allow_private) == (f"{origin}/v1/{path}", True)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("openrouter/m", "OPENROUTER_API_KEY is not set"),
        ("claude/m", "run `flux auth login claude`"),
        ("codex/m", "run `flux auth login codex`, or set OPENAI_API_KEY"),
        ("ollama/m", "OLLAMA_HOST has a malformed host or port"),
    ],
)
def test_what_a_prefix_lacks_is_named(name, message):
    with pytest.raises(ConfigurationError, match=message):
        resolve_model(name, {"OLLAMA_HOST": "box.test:port"}, Recorder())


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("opnai/gpt", "prefixes are anthropic, claude, .*, mock.*did you mean 'openai'"),
        ("sonet", "did you mean 'sonnet'"),
        ("", "unknown model"),
        ("openai", "write openai/MODEL"),
        ("anthropic/", "write anthropic/MODEL"),
        ("mock/", "names no script"),
        ("mock/absent.json", "absent.json: No such file"),
    ],
)
def test_a_wrong_name_is_explained(name, message):
    with pytest.raises(ConfigurationError, match=message):
        check_model_name(name)
    with pytest.raises(ConfigurationError, match=message):
        resolve_model(name, KEYS, Recorder())


def test_only_resolving_needs_the_key():
    check_model_name("opus")
    with pytest.raises(ConfigurationError, match="ANTHROPIC_API_KEY is not set"):
        resolve_model("opus", {}, Recorder())


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("OPENAI_API_KEY", "hush\n"),
        ("OPENAI_API_KEY", "hush…"),
        ("FLUX_OPENAI_WIRE", "hush"),
        ("OPENAI_BASE_URL", "hush.test:8080"),
        ("OPENAI_BASE_URL", "http:///hush"),
        ("OPENAI_BASE_URL", "http://box.test:hush"),
        ("OPENAI_BASE_URL", "http://[hush"),
        ("OPENAI_BASE_URL", "http://me:hush@box.test"),
        ("OPENAI_BASE_URL", "http://box.test/hush "),
    ],
)
def test_a_malformed_variable_is_named_and_not_shown(variable, value):
    with pytest.raises(ConfigurationError, match=variable) as caught:
        resolve_model("openai/m", KEYS | {variable: value}, Recorder())
    assert "hush" not in str(caught.value)


def test_only_a_scripts_name_depends_on_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = canonical_name("mock/a.json")
    assert script == canonical_name(script) == f"mock/{tmp_path.resolve()}/a.json"
    assert [canonical_name(name) for name in ("mock", "openai/a")] == ["mock", "openai/a"]


@pytest.mark.parametrize(
    ("code", "heavy"),
    [
        ("import flux.models.catalog", ["flux.models.base", "dataclasses", "msgspec"]),
        ("import flux.net.http_transport as t; t.HttpTransport()", ["httpx2", "flux.models.base"]),
    ],
)
def test_importing_loads_nothing_heavy(code, heavy):
    script = f"{code}; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not set(heavy) & set(loaded)
