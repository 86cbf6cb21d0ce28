import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flux import Flux
from flux.exceptions import ConfigurationError
from flux.host.answers import Value
from flux.secrets.registry import Secrets, SecretStream
from tests.support.project import INTENT, call, reply
from tests.support.providers import KEY, StandIn

TOKEN = "tok-4f9a1c77e0b3"


def test_a_secret_reaches_no_output_store_or_provider(project):
    project.configure('secrets = ["DEPLOY_TOKEN"]')
    project.write("notes", f"token={TOKEN}\nkey={KEY}\n")
    replies = [
        INTENT,
        reply(call("read", path="notes"), call("read", path=TOKEN)),
        reply(call("edit", path="notes", old_string="token=", new_string="t=")),
        f"It is {TOKEN}",
    ]
    with StandIn("anthropic", replies) as api:
        project.env |= api.env | {"DEPLOY_TOKEN": TOKEN}
        parked = project.flux("run", "-m", api.model, f"Is it {TOKEN}?")
        done = project.flux("resume", "last", "--approve")
    assert done.stdout == "It is [redacted:DEPLOY_TOKEN]\n"
    assert project.read("notes") == f"t={TOKEN}\nkey={KEY}\n"
    seen = [parked.stderr, done.stderr, json.dumps(api.requests), repr(project.stored_bytes())]
    assert not [text for text in seen if TOKEN in text or KEY in text]


def test_a_flow_binds_the_mask_and_never_the_secret(project):
    project.configure('secrets = ["DEPLOY_TOKEN"]')
    project.env["DEPLOY_TOKEN"] = TOKEN
    project.write("notes", TOKEN)
    outcome = project.run('flow f\n  len(read("notes"))')
    assert outcome.result == len("[redacted:DEPLOY_TOKEN]")


@pytest.mark.parametrize("secret", ["abcd", "пароль", "🔑🔑🔑🔑", TOKEN])
def test_a_text_no_longer_than_the_secret_is_masked(secret):
    secrets = Secrets()
    secrets.register("KEY", secret)
    value = {secret: [secret, secret[:-1], "", 0, None]}
    assert secrets.redact(value) == {"[redacted:KEY]": ["[redacted:KEY]", secret[:-1], "", 0, None]}


def test_secrets_are_given_with_their_values():
    with pytest.raises(ConfigurationError, match="not a list"):
        Flux(secrets=["TOKEN"])


@settings(derandomize=True, max_examples=300, database=None)
@given(st.lists(st.text("abcd", max_size=5), max_size=8))
def test_a_stream_is_redacted_as_its_whole_text_is(pieces):
    secrets = Secrets()
    for name, value in {"A": "abab", "B": "babcd", "C": "dddd"}.items():
        secrets.register(name, value)
    stream = SecretStream(secrets)
    shown = "".join(map(stream.feed, pieces)) + stream.finish()
    assert shown == secrets.redact("".join(pieces))


def test_writing_a_file_back_never_replaces_a_secret_with_its_mask(project):
    project.configure('secrets = ["DEPLOY_TOKEN"]')
    project.env["DEPLOY_TOKEN"] = TOKEN
    project.write("notes", TOKEN)
    source = 'flow f\n  write(path: "notes", content: read("notes") + "more")'
    assert "with its mask" in project.run(source, assume_yes=True).error
    assert project.read("notes") == TOKEN


def test_a_secret_registered_while_a_run_is_parked_does_not_break_its_record(project):
    project.write(TOKEN, "")
    parked = project.run('flow f\n  read(glob("*")[0])\n  await "go"\n  "done"')
    project.configure('secrets = ["DEPLOY_TOKEN"]')
    project.env["DEPLOY_TOKEN"] = TOKEN
    assert project.resume(parked.session, Value(None)).result == "done"


def test_a_copy_that_holds_a_mask_says_so(project):
    project.write(".env", f"API_KEY={TOKEN}\n")
    flow = project.flow_file('flow f\n  write(path: "backup", content: read(".env"))')
    assert "the mask of API_KEY" in project.flux("flow", "run", flow, "--yes").stderr


def test_a_proxys_password_is_a_secret(project):
    project.env["https_proxy"] = f"http://me:{TOKEN}@proxy.example:3128"
    project.write("notes", TOKEN)
    assert project.run('flow f\n  read("notes")').result == "[redacted:https_proxy]"
