"""Where a model's window comes from, and what becomes of a prompt that does not fit in it."""

import asyncio
import json
import subprocess
import sys

import pytest

from flux import Message, ModelRequest, ProviderError
from flux.exceptions import ConfigurationError
from flux.journal.records import Told
from flux.models import OllamaModel, servers
from flux.models.catalog import KEY_VARIABLES
from flux.models.context_window import context_window, known_window, server_of
from flux.models.prices import listed_window
from flux.services.chat.status import SessionStatus
from flux.settings.config_file import parse_config
from tests.models.test_prefixes import own
from tests.support.providers import KEY, StandIn
from tests.support.servers import LlamaServer, Ollama, Server, Silent

REMEDY = "OLLAMA_CONTEXT_LENGTH=32768 ollama serve"


def with_host(project, work):
    async def play():
        host = project.host()
        try:
            return await work(host)
        finally:
            await host.aclose()

    return asyncio.run(play())


def window(project, name):
    return with_host(project, lambda it: context_window(it.model(name), name, it.settings.windows))


def turn(project, model, prompt="Hi", session=None):
    return with_host(
        project, lambda host: host.start_turn(prompt, model=model, session=session).execute()
    )


def ask(api, text):
    model = OllamaModel("m", f"http://127.0.0.1:{api.port}")
    return asyncio.run(model.complete(ModelRequest([Message("user", text)])))


@pytest.mark.parametrize(
    ("name", "tokens", "source"),
    [
        ("sonnet", 1_000_000, "listed by genai-prices"),
        ("claude/claude-haiku-4-5", 200_000, "listed by genai-prices"),
        ("openai/gpt-5", 272_000, "listed by genai-prices"),
        ("codex/gpt-5.6-sol", 922_000, "listed by genai-prices"),
        ("openai/gpt-4.1", 1_000_000, "listed by genai-prices"),
        ("aws/us.anthropic.claude-sonnet-4-6", 1_000_000, "listed by genai-prices"),
        ("openrouter/openai/gpt-6.2-sol", 922_000, "listed by genai-prices"),
        ("anthropic/unheard-of", 200_000, "assumed"),
        ("openrouter/unheard/of", 128_000, "assumed"),
    ],
)
def test_a_hosted_model_has_its_listed_input_limit(name, tokens, source):
    assert known_window(None, name, {})[:2] == (tokens, source)
    assert known_window(None, name, {name: 5000})[:2] == (5000, "set in config.toml")


def test_an_endpoint_of_ones_own_is_found_in_the_list_by_its_address():
    assert listed_window("mine/openai/gpt-oss-120b", "https://api.groq.com/openai/v1") == 131072
    assert listed_window("mine/openai/gpt-oss-120b", "https://box.test/v1") is None


def test_a_vendors_own_address_has_no_server_to_ask(project):
    project.env |= dict.fromkeys(KEY_VARIABLES, KEY) | {"OPENAI_BASE_URL": "https://api.openai.com"}
    for name in ("sonnet", "openai/m", "codex/m", "openrouter/m"):
        assert server_of(project.host().model(name)) is None


def test_a_million_token_model_is_not_compacted_at_200k(project):
    with StandIn("anthropic", ["Read"]) as api:
        project.env |= api.env
        outcome = turn(project, "sonnet", "word " * 200_000)
    assert (outcome.result, project.records(outcome.session, Told)) == ("Read", [])


def test_a_short_turn_does_not_load_the_price_list(project):
    script = (
        "import asyncio, sys; from flux.host.host import Host\n"
        "async def main(): return await Host('.').start_turn('Hi', model='sonnet').execute()\n"
        "print(asyncio.run(main()).result, 'genai_prices' in sys.modules)"
    )
    with StandIn("anthropic", ["Hello"]) as api:
        command, env = [sys.executable, "-c", script], project.env | api.env
        assert subprocess.check_output(command, env=env, cwd=project.root) == b"Hello False\n"


@pytest.mark.parametrize("name", ["ollama/m", "ollama-anthropic/M:latest", "openai/m"])
@pytest.mark.parametrize("loaded", [{}, {"other:8b": 512, "m:latest": 65536}])
def test_ollama_gives_the_window_that_our_call_will_have(project, name, loaded):
    with Ollama("openai", []) as api:
        api.loaded |= loaded
        project.env |= api.env
        assert window(project, name)[:2] == (4096, "reported by Ollama")


@pytest.mark.parametrize(
    ("wire", "name"), [("openai", "openai/m"), ("anthropic", "sonnet"), ("openai", "mine/m")]
)
def test_llama_server_gives_its_window_behind_any_prefix(project, wire, name):
    with LlamaServer(wire, [], 8192) as api:
        project.env |= api.env | {"MY_KEY": KEY}
        project.configure(own(api))
        assert window(project, name)[:2] == (8192, "reported by llama-server")


@pytest.mark.parametrize(("configured", "tokens"), [(3000, 3000), (32000, 4096)])
def test_a_setting_can_lower_a_servers_window_and_cannot_raise_it(project, configured, tokens):
    project.configure(f"[context_windows]\nollama = {configured}")
    with Ollama("openai", []) as api:
        project.env |= api.env
        assert window(project, "ollama/m").tokens == tokens


@pytest.mark.parametrize(("kind", "asked"), [(Server, ["/props", "/api/ps"]), (Silent, ["/props"])])
def test_a_server_that_does_not_say_is_asked_once(project, monkeypatch, kind, asked):
    monkeypatch.setattr(servers, "_PROBE_SECONDS", 0.5 if kind is Silent else 30)
    monkeypatch.setattr(servers, "_ANSWER_LASTS", 0)

    async def twice(host):
        return [(await host.start_turn("Hi", model=api.model).execute()).result for _ in range(2)]

    with kind("openai", ["One", "Two"]) as api:
        project.env |= api.env
        assert with_host(project, twice) == ["One", "Two"]
    assert api.asked == asked[: len(api.asked) if kind is Silent else None]


@pytest.mark.parametrize(
    ("wire", "name"), [("openai", "ollama"), ("anthropic", "ollama-anthropic")]
)
def test_tools_that_cannot_fit_end_the_turn_with_the_remedy_and_replay_offline(project, wire, name):
    with Ollama(wire, ["Hello"], window=512) as api:
        project.env |= api.env
        outcome = turn(project, f"{name}/m")
        assert (outcome.status, api.requests) == ("failed", [])
        assert "window is 512 tokens (reported by Ollama)" in outcome.error
        assert REMEDY in outcome.error

        api.window, api.asked = 32768, []
        assert asyncio.run(project.host().replay(outcome.session)) == outcome
        assert api.asked == []
        assert turn(project, f"{name}/m", session=outcome.session).result == "Hello"


def test_a_small_llama_server_names_its_own_remedy(project):
    with LlamaServer("openai", [], 512) as api:
        project.env |= api.env
        assert "--ctx-size" in turn(project, api.model).error


def test_a_model_call_that_is_denied_asks_no_server(project):
    project.configure('[permissions]\ndeny = ["model.call"]')
    with Ollama("openai", []) as api:
        project.env |= api.env
        assert turn(project, "ollama/m").status == "denied"
    assert (api.asked, api.loaded) == ([], {})


@pytest.mark.parametrize("text", ["word " * 5000, "0.1234," * 700], ids=["words", "digits"])
def test_a_program_is_refused_before_ollama_can_cut_its_prompt(text):
    with Ollama("openai", ["Hello"]) as api:
        with pytest.raises(ProviderError, match=REMEDY) as caught:
            ask(api, text)
        assert (caught.value.code, api.requests) == ("context_length_exceeded", [])
        assert ask(api, text[:2000]).content == "Hello"


def test_an_answer_to_a_prompt_that_was_cut_all_the_same_is_not_used():
    # Every reply of a stand-in reports 100 tokens in.
    refused = pytest.raises(ProviderError, match="the prompt was cut to fit in 100 tokens")
    with Ollama("openai", ["Hello"], window=100) as api, refused:
        ask(api, "Hi")


@pytest.mark.parametrize("filler", ["word " * 2000, "0.1234," * 450], ids=["words", "digits"])
def test_a_long_session_on_ollama_is_compacted_and_never_truncated(project, filler):
    with Ollama("openai", ["Noted"] * 40, window=10_000) as api:
        project.env |= api.env
        outcomes = [turn(project, "ollama/m", f"Note {n}: {filler}", "one") for n in "abcde"]
        assert ({outcome.result for outcome in outcomes}, api.truncated) == ({"Noted"}, 0)
        assert "A summary stands for" in json.dumps(api.requests)

        # What was learnt from a refusal does not outlive the window that it was learnt of.
        api.window, before = 65536, len(api.requests)
        turn(project, "ollama/m", filler * 4, "one")
        assert len(api.requests) == before + 1


def test_the_gauge_shows_the_real_window(project):
    async def readings(host):
        gauges, changed = SessionStatus(host.settings, host.model), asyncio.Event()
        host.observe(lambda session, run, event: gauges.take(event))
        keeping = asyncio.create_task(gauges.keep_current(changed.set))

        async def reading(model):
            while not gauges.context(model):
                changed.clear()
                await changed.wait()
            return gauges.context(model)

        hosted, unasked = await reading("sonnet"), gauges.context("ollama/m")
        await host.start_turn("Hi", model="ollama/m").execute()
        local = await reading("ollama/m")
        keeping.cancel()
        return hosted, unasked, local

    with Ollama("openai", ["Hello"], window=8192) as api:
        project.env |= api.env | {"ANTHROPIC_API_KEY": KEY}
        shown = with_host(project, lambda host: asyncio.wait_for(readings(host), 30))
    assert shown == ("0% of 1M context", "", "1% of 8k context")


def test_a_key_that_fits_no_model_is_named(project):
    project.configure(
        '[context_windows]\nantropic = 50000\nsonnet = 50000\n"ollama/m" = 9000\nollama = 9000\n'
        '[max_output_tokens]\n"gpt-6.2-sol" = 500\nclaude-opus-4-1 = 500'
    )
    said = project.flux("run", "-m", project.script("Hello."), "Hi").stderr
    assert said.splitlines() == [
        "warning: 'antropic' under [context_windows] has no effect, as it names no provider;"
        " did you mean 'anthropic'?",
        "warning: 'gpt-6.2-sol' under [max_output_tokens] has no effect, as it names no provider;"
        ' write "PROVIDER/MODEL"',
    ]


@pytest.mark.parametrize("value", ['"272k"', "0"])
def test_a_bad_limit_is_named_by_its_key(value):
    with pytest.raises(ConfigurationError, match=r"integer.* at `max_output_tokens.openai/m`"):
        parse_config(f'[max_output_tokens]\nollama = 5\n"openai/m" = {value}', "config.toml")


def test_a_run_says_that_it_compacted(project):
    with Ollama("openai", ["Noted.", *["Summary."] * 5], window=8192) as api:
        project.env |= api.env
        assert "compacted" not in project.flux("run", "-m", "ollama/m", "word " * 2500).stderr
        assert "compacted: a summary" in project.flux("run", "-c", "more " * 2000).stderr


def test_the_gauge_shows_a_configured_window_before_any_turn(project):
    project.configure("[context_windows]\nollama = 50000")

    async def shown(host):
        gauges, changed = SessionStatus(host.settings, host.model), asyncio.Event()
        gauges.context("ollama/m")
        keeping = asyncio.create_task(gauges.keep_current(changed.set))
        await changed.wait()
        keeping.cancel()
        return gauges.context("ollama/m")

    assert with_host(project, shown) == "0% of 50k context"


class LlamaRouter(Server):
    """`llama-server --models-dir`, which has a window only for a model that it is asked about."""

    def get(self, path, headers):
        if path == "/props":
            return 200, {"role": "router", "default_generation_settings": {"n_ctx": 0}}
        if path == "/props?model=org%2Fsmall%3AQ8":
            return 200, {"default_generation_settings": {"n_ctx": 8192}}
        return 400, {"error": {"message": "model not found"}}


def test_a_routing_llama_server_is_asked_about_the_model(project):
    with LlamaRouter("openai", []) as api:
        project.env |= api.env
        found = window(project, "openai/org/small:Q8")
        assert str(found) == "8,192 tokens (reported by llama-server)"
        assert window(project, "openai/other").source == "assumed"


def test_a_message_reaches_the_model_whole_or_is_refused_with_the_remedy(project):
    with Ollama("openai", ["Hello", "Summary", "Summary", "Read it"], window=8192) as api:
        project.env |= api.env
        refused = turn(project, "ollama/m", "word " * 5900)
        assert ("your message about" in refused.error, REMEDY in refused.error) == (True, True)
        assert api.requests == []
        long = "word " * 4400
        assert turn(project, "ollama/m", long).result == "Hello"
    assert (api.requests[0]["messages"][-1]["content"], api.truncated) == (long, 0)
