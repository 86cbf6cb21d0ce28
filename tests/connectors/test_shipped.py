import asyncio
import hmac
import json

import pytest
from msgspec.structs import replace

from flux.exceptions import Denied
from flux.net.messages import Fetched
from flux_connectors import Connection, load, read_pack
from flux_connectors.building.manifest import manifest_of, read_manifest
from flux_connectors.calling import call
from flux_connectors.inputs import input_schema
from flux_connectors.loading import shipped
from flux_connectors.webhooks import Request, receive

PROVIDERS = {file.stem: load(file) for file in shipped()}
TOKEN = "a-token-for-tests"
SAMPLES = {"string": "x", "integer": 7, "array": ["x"]}


def sent(name, arguments, *answers, **settings):
    """The requests that a call makes, and its result. Nothing goes on the network."""
    provider = PROVIDERS[name.partition("-")[0]]
    (operation,) = (each for each in provider.operations if each.id == name)
    given = {"organization": "acme"} | settings
    connection = Connection(
        {each.name: TOKEN for each in provider.auth},
        {("default", s.binds): given[s.name] for s in provider.config if s.name in given},
    )
    requests, bodies = [], iter(answers)

    async def send(request):
        requests.append(request)
        body = json.dumps(next(bodies, [])).encode()
        return Fetched(status=200, headers={"content-type": "application/json"}, body=body)

    return requests, asyncio.run(call(provider, operation, arguments, connection, send))


def test_the_shipped_providers_build_without_a_warning_to_flux_that_checks(project):
    done = project.flux("connectors", "build", "-o", "out")
    assert (done.returncode, done.stderr) == (0, "")
    assert list(PROVIDERS) == ["github", "gitlab", "sentry", "slack"]
    assert read_pack(project.root / "out/tool-pack.json") == list(PROVIDERS.values())
    checked = project.flux("flow", "check", "out")
    assert checked.stderr == "4 files checked: 0 errors, 0 warnings\n"
    (project.root / "out/slack.flux").unlink()
    found = project.flux("connectors", "diff", "-o", "out")
    assert (found.returncode, found.stdout) == (1, "missing out/slack.flux\n")


@pytest.mark.parametrize(
    ("name", "base"),
    [
        ("github", "https://api.github.com/"),
        ("gitlab", "https://gitlab.com/api/v4/"),
        ("sentry", "https://sentry.io/api/0/organizations/acme/"),
        ("slack", "https://slack.com/api/"),
    ],
)
def test_every_operation_reaches_its_vendor_with_the_token(name, base):
    provider = PROVIDERS[name]
    assert len(provider.operations) >= 12
    for operation in provider.operations:
        schema = input_schema(provider, operation)
        arguments = {
            each: SAMPLES[schema["properties"][each]["type"]] for each in schema.get("required", ())
        }
        (request,), _ = sent(operation.id, arguments)
        assert request.url.startswith(base) and "%7B" not in request.url
        assert {TOKEN, f"Bearer {TOKEN}"} & set(request.headers.values())


def test_a_server_of_ones_own_is_paged_to_the_bound():
    full = [[{"iid": n}] * 25 for n in range(4)]
    requests, result = sent(
        "gitlab-issue-list", {"project": 7}, *full, origin="https://git.example"
    )
    assert [each.url.partition("?")[0] for each in requests] == [
        "https://git.example/api/v4/projects/7/issues"
    ] * 3
    assert result["body"] == full[0] + full[1] + full[2]


def test_slacks_cursor_is_followed():
    pages = (
        {"ok": True, "members": [member], "response_metadata": {"next_cursor": cursor}}
        for member, cursor in [("U1", "next"), ("U2", "")]
    )
    requests, result = sent("slack-member-list", {"channel": "C1"}, *pages)
    assert "cursor=next" in requests[1].url
    assert result["body"]["members"] == ["U1", "U2"]


@pytest.mark.parametrize(
    ("name", "header", "prefix", "before", "others", "event"),
    [
        ("github", "X-Hub-Signature-256", "sha256=", "", {"X-GitHub-Event": "push"}, "push"),
        ("sentry", "Sentry-Hook-Signature", "", "", {"Sentry-Hook-Resource": "issue"}, "issue"),
        (
            "slack",
            "X-Slack-Signature",
            "v0=",
            "v0:99:",
            {"X-Slack-Request-Timestamp": "99"},
            "message",
        ),
    ],
)
def test_a_manifest_is_enough_to_verify_a_webhook(
    tmp_path, name, header, prefix, before, others, event
):
    (tmp_path / "m.toml").write_text(manifest_of(PROVIDERS[name], "default"), "utf-8")
    provider = read_manifest(tmp_path / "m.toml")
    assert provider.channels == PROVIDERS[name].channels
    body = b'{"event": {"type": "message"}, "event_id": "E1"}'
    signature = prefix + hmac.digest(TOKEN.encode(), before.encode() + body, "sha256").hex()
    request = Request("https://hooks.example/", others | {header: signature}, body)
    assert receive(provider, *provider.channels, request, TOKEN, 100).event == event
    with pytest.raises(Denied):
        receive(provider, *provider.channels, replace(request, body=body + b" "), TOKEN, 100)
