import asyncio
import json
import socket
from contextlib import contextmanager
from copy import copy

import pytest

from flux.auth.keyring import Keyring, Login, TokenEndpoint
from flux.exceptions import ConfigurationError
from flux.models.catalog import VENDORS
from flux.settings.config import load_config
from tests.support.project import INTENT, call, reply
from tests.support.providers import KEY, StandIn

READING = [INTENT, reply(call("read", path="note.txt")), "It says hello."]
WIRE_OF = {
    "anthropic": "anthropic",
    "claude": "anthropic",
    "openai": "openai",
    "codex": "codex",
    "aws": "aws",
    "openrouter": "openai",
    "ollama": "openai",
    "ollama-anthropic": "anthropic",
}


async def store_login(project, prefix):
    async with Keyring(project.home).editing() as stored:
        stored.logins[prefix] = Login(TokenEndpoint("unused", False, "client"), KEY)


@contextmanager
def serving(project, prefix, replies):
    """A stand-in for the prefix, with only that prefix's own variables pointing at it."""
    with StandIn(WIRE_OF[prefix], replies) as api:
        host, env, model = f"127.0.0.1:{api.port}", api.env, api.model.partition("/")[2]
        if prefix == "claude":
            env = {"ANTHROPIC_BASE_URL": f"http://{host}"}
            asyncio.run(store_login(project, prefix))
        elif prefix == "openrouter":
            env = {"OPENROUTER_BASE_URL": f"http://{host}/v1", "OPENROUTER_API_KEY": KEY}
        elif prefix.startswith("ollama"):
            env, api.wire = {"OLLAMA_HOST": host}, copy(api.wire)
            api.wire.authorized = lambda headers, *_: "authorization" not in headers
        project.env |= env | {"AWS_EC2_METADATA_DISABLED": "true"}
        api.model = f"{prefix}/{model}"
        yield api


def own(api, wire="openai", path="/v1"):
    return f"""
        [providers.mine]
        wire = "{wire}"
        base_url = "http://127.0.0.1:{api.port}{path}"
        key_variable = "MY_KEY"
    """


@pytest.mark.parametrize("prefix", VENDORS)
def test_each_prefix_completes_a_tool_call(project, prefix):
    project.write("note.txt", "hello from the file")
    with serving(project, prefix, READING) as api:
        done = project.flux("run", "-m", api.model, "Read the note")
    assert (done.returncode, done.stdout) == (0, "It says hello.\n"), done.stderr
    assert "hello from the file" in json.dumps(api.requests[-1])


def test_the_model_changes_between_turns_and_the_history_goes_along(project):
    project.write("note.txt", "hello from the file")
    for turn, prefix in enumerate(["anthropic", "codex", "aws", "ollama", "claude"], 1):
        with serving(project, prefix, READING) as api:
            host = project.host()
            run = host.start_turn("Read the note", session="one", model=api.model)
            asyncio.run(finish_and_close(host, run))
        assert not api.rejections
        assert json.dumps(api.requests[-1]).count("hello from the file") == turn


async def finish_and_close(host, run):
    await run.execute()
    await host.aclose()


def test_an_unpulled_model_says_what_to_run(project):
    with serving(project, "ollama", [{"status": 404, "error": "model 'qwen3:8b' not found"}]):
        done = project.flux("run", "-m", "ollama/qwen3:8b", "Hi")
    assert "`ollama pull qwen3:8b`" in done.stderr


def test_a_stopped_ollama_says_what_to_run(project):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        project.env["OLLAMA_HOST"] = f"127.0.0.1:{silent.getsockname()[1]}"
        done = project.flux("run", "-m", "ollama/qwen3", "Hi")
    assert "`ollama serve`" in done.stderr


@pytest.mark.parametrize(
    ("stand_in", "wire", "path"),
    [
        ("openai", "openai", "/v1"),
        ("codex", "openai-responses", "/v1"),
        ("anthropic", "anthropic", ""),
    ],
)
def test_an_endpoint_of_ones_own_is_a_prefix(project, stand_in, wire, path):
    with StandIn(stand_in, ["Hello."]) as api:
        project.configure(own(api, wire, path))
        with pytest.raises(ConfigurationError, match="MY_KEY is not set"):
            project.host().model("mine/m")
        project.env["MY_KEY"] = KEY
        assert project.flux("run", "-m", "mine/m", "Hi").stdout == "Hello.\n"


def test_a_projects_endpoint_waits_for_trust_but_its_key_is_redacted_at_once(project):
    project.env["MY_KEY"] = KEY
    with StandIn("openai", ["Hello."]) as api:
        project.write(".flux/config.toml", own(api))
        assert KEY not in project.host().secrets.redact(KEY)
        assert "unknown prefix 'mine'" in project.flux("run", "-m", "mine/m", "Hi").stderr
        shown = project.flux("trust", "--yes").stderr
        assert f"send MY_KEY and prompts to http://127.0.0.1:{api.port}/v1" in shown
        assert project.flux("run", "-m", "mine/m", "Hi").stdout == "Hello.\n"


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("openai", {}, "takes a built-in name"),
        ("sonnet", {}, "takes a built-in name"),
        ("mock", {}, "takes a built-in name"),
        ('"a/b"', {}, "needs a name of a-z"),
        ("mine", {"wire": "soap"}, "one of anthropic, openai, openai-responses"),
        ("mine", {"base_url": "box.test"}, "base_url does not start with http"),
        ("mine", {"key_variable": "sk-hush"}, "key_variable must be the name"),
        ("mine", {"key": "hush"}, "unknown key 'providers.mine.key'"),
    ],
)
def test_a_wrong_endpoint_is_explained(project, name, changes, message):
    table = {"wire": "openai", "base_url": "http://box.test"} | changes
    project.configure(f"[providers.{name}]\n" + "".join(f'{k} = "{v}"\n' for k, v in table.items()))
    with pytest.raises(ConfigurationError, match=message) as caught:
        load_config(project.home, project.root)
    assert "hush" not in str(caught.value)


def test_reasoning_does_not_follow_a_prefix_to_another_host(project):
    replies = [{"thought": "private musing", "text": "One"}, "Two", "Three"]
    with StandIn("anthropic", replies) as api:
        project.env |= api.env
        project.flux("run", "-m", api.model, "first")
        project.flux("run", "-c", "second")
        project.env["ANTHROPIC_BASE_URL"] = f"http://localhost:{api.port}"
        assert project.flux("run", "-c", "third").stdout == "Three\n"
    assert ["private musing" in str(request) for request in api.requests] == [False, True, False]


def test_an_endpoint_that_shares_a_key_cannot_replace_or_remove_it(project):
    project.configure("""
        [providers.mine]
        wire = "anthropic"
        base_url = "https://gateway.example"
        key_variable = "ANTHROPIC_API_KEY"
    """)
    project.flux("auth", "login", "anthropic", input="first-key-11111\n")
    assert project.flux("auth", "login", "mine", input="second-key-2222\n").returncode == 2
    assert project.flux("auth", "logout", "mine").returncode == 2
    assert "first-key-11111" in (project.home / "credentials.json").read_text()
