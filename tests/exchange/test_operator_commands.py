"""The operators' commands, against an Exchange on loopback."""

import json
import webbrowser

import pytest
from click.testing import CliRunner

from flux.exceptions import UserError
from flux_connectors.loading import shipped
from flux_exchange.cli import exchange as commands
from tests.support.exchange import exchange
from tests.support.loom import loom
from tests.support.oidc import Issuer
from tests.support.vendor import CREDENTIALS, KEY, SIGNING_SECRET, vendor


@pytest.fixture(scope="module")
def kiln():
    with vendor() as running:
        yield running


@pytest.fixture(scope="module")
def served(tmp_path_factory, kiln):
    folder = tmp_path_factory.mktemp("commands")
    with exchange(folder, [kiln.definition(folder), loom(folder)]) as running:
        yield running


@pytest.fixture(autouse=True)
def _at_exchange(served, tmp_path, monkeypatch):
    monkeypatch.setenv("FLUX_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("FLUX_EXCHANGE_URL", served.url)
    yield
    served.http.put("/api/grants", json={"grants": []})
    for each in served.http.get("/api/connections").json()["connections"]:
        served.http.delete(f"/api/connections/{each['connector']}/instances/{each['label']}")


def run(line, input=None, **env):
    options = {"catch_exceptions": False, "standalone_mode": False}
    return CliRunner().invoke(commands, line.split(), input, env, **options)


def listed(line):
    return json.loads(run(f"{line} --json").stdout)


def test_a_connection_is_made_tested_rotated_renamed_and_deleted():
    run("connection create kiln", "a-mistaken-key\n")
    assert run("connection test kiln").return_value == 1
    run("connection rotate kiln", f"\ufeff{KEY}\r\n\r\n", KILN_KEY="a-mistaken-key")
    assert run("connection test kiln").stdout.startswith("Works")
    run("connection rotate kiln --add", KILN_SIGNING_SECRET=SIGNING_SECRET)
    run("connection rename kiln north")
    row = run("connection list").stdout.splitlines()[1].split()
    assert row == ["kiln", "north", "kiln.key,", "kiln.signing", "-", "-"]
    run("connection delete kiln --label north")
    assert listed("connection list") == []


def test_a_connection_takes_the_definitions_variables_and_says_what_it_lacks():
    done = run("connection create loom --set weave=twill", LOOM_TOKEN="loom-token", LOOM_USER="me")
    assert "$LOOM_TOKEN" in done.stderr
    assert "connection set loom mill VALUE" in done.stderr
    run("connection set loom mill weavers")
    run("connection set loom weave --clear")
    [made] = listed("connection list")
    assert [each["name"] for each in made["settings"] if each["set"]] == ["mill", "user"]


@pytest.mark.parametrize(
    ("line", "input", "said"),
    [
        (f"connection create kiln {KEY}", None, "never an argument"),
        (f"connection rotate kiln {KEY}", None, "no such credential"),
        (f"connection create kiln --set kiln.key={KEY}", None, "no such setting"),
        ("connection create kiln --label b", f"{KEY}\n{KEY}\n{KEY}", "too many lines"),
        ("connection create kiln --label b", b"\xff" + KEY.encode(), "not UTF-8"),
        ("connection create kiln --label b", None, "needs a credential"),
        ("connection rotate kiln key", None, "no value"),
        ("connection delete kiln", None, "name one with --label"),
        ("connection delete kiln --label ..", None, "a name cannot"),
        ("grant set kiln", None, "needs --max-risk"),
        ("grant set kiln --max-risk low --inbound post", None, "hooks, live"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is_repeated(served, line, input, said):
    for label in ("north", "south"):
        served.http.post(
            f"/api/connections/kiln/instances/{label}", json={"credentials": CREDENTIALS}
        )
    with pytest.raises(UserError, match=said) as raised:
        run(line, input)
    assert KEY not in str(raised.value)


def test_a_grant_keeps_the_terms_that_are_not_named():
    assert "admits 0 of 4" in run("grant set kiln --max-risk none --inbound hooks").stdout
    assert "admits 3 of 4" in run("grant set kiln --max-risk low").stdout
    assert len(listed("grant preview kiln --max-risk high")) == 4
    row = run("grant list").stdout.splitlines()[1].split()
    assert row == ["kiln", "low", "any", "hooks=firing.done,firing.failed"]
    run("grant remove kiln")
    assert listed("grant list") == []


def test_an_accounts_token_works_until_it_is_revoked(served):
    run("connection create kiln", KEY)
    run("grant set kiln --max-risk low")
    agent = served.client(run("account create bot --days 365").stdout.strip())
    assert agent.post("/api/operations/kiln-oven-get/invoke", json={"oven": "a"}).status_code == 200
    assert "service_account:bot  kiln-oven-get" in run("executions --limit 1").stdout
    assert "\nbot " in run("account list").stdout
    run("account revoke bot")
    assert agent.get("/api/session").status_code == 401


def test_a_channel_is_opened_listed_and_deleted(served):
    run("connection create kiln", f"{KEY}\n{SIGNING_SECRET}\n")
    id = run("channel create kiln hooks --event firing.done").stdout.strip()
    assert f"running  {served.url}/api/webhooks/{id}" in run("channel list").stdout
    run(f"channel delete {id}")
    assert listed("channel list") == []


def test_a_second_connection_warns_and_its_advice_has_its_label():
    assert "ID__" not in run("connection create loom", "loom-token").stderr
    said = run("connection create loom --label z", "loom-token").stderr
    assert "ID__default and ID__z" in said
    assert "connection set loom mill VALUE --label z`" in said


def test_a_service_account_cannot_sign_out(served):
    reply = served.account("stayer").delete("/api/session")
    assert reply.status_code == 403
    assert "account revoke" in reply.json()["error"]


def test_a_workflow_is_published_listed_and_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = tmp_path / "echo.flux"
    file.write_text("flow echo()\n  return nowhere()\n")
    with pytest.raises(UserError, match="has errors"):
        run("workflow publish echo.flux")
    file.write_text("\ufeffflow echo(n: Number)\r\n  return n\r\n")
    assert "version 1 of workflow.echo.run" in run("workflow publish echo.flux").stdout
    assert run("workflow list").stdout.split()[3:] == ["echo", "1", "echo"]
    run("grant set workflow.echo --max-risk low")
    assert run('workflow run echo --inputs {"n":3}').stdout == "3\n"
    file.write_text("flow echo(n: Number)\n  return 1 / n\n")
    assert "version 2" in run("workflow publish echo.flux").stdout
    assert run('workflow run echo --inputs {"n":0}').return_value == 1


PAIR = """
id = "ID"
authority = "test.pair"
base_url = "https://127.0.0.1:PORT"
default_auth = [{ credentials = ["ID.key", "ID.token"] }]
auth = [
  { name = "ID.key", env = ["PAIR_KEY"], scheme = { query = { name = "key" } } },
  { name = "ID.token", env = ["PAIR_TOKEN"], scheme = { query = { name = "token" } } },
]
[[operations]]
id = "ID-me"
method = "GET"
path = "/me"
direction = "read"
risk = "low"
idempotency = "idempotent"
"""


def pair(folder, id, served):
    port = served.url.rpartition(":")[2]
    (file := folder / "pair.toml").write_text(PAIR.replace("ID", id).replace("PORT", port))
    return file


def test_a_definition_replaces_a_shipped_one_and_what_it_lacks_is_named(
    tmp_path, monkeypatch, caplog, served
):
    id = shipped()[0].stem
    with exchange(tmp_path, [pair(tmp_path, id, served)], private_hosts=()) as own:
        monkeypatch.setenv("FLUX_EXCHANGE_URL", own.url)
        assert f"replaces the shipped definition of {id}" in caplog.text
        assert f"rotate {id} {id}.token --add" in run(f"connection create {id}", KEY).stderr
        assert run("connection list").stdout.split()[-1] == f"{id}.token"
        run(f"connection rotate {id} --add", KEY)
        run(f"grant set {id} --max-risk low")
        agent = own.account()
        [entry] = agent.get("/api/catalogue/effective").json()["operations"]
        assert entry["description"] == "GET /me"
        assert "--private-host" in agent.post(f"/api/operations/{id}-me/invoke", json={}).text


def test_what_has_lost_its_definition_is_marked_and_kept(tmp_path, monkeypatch, caplog, served):
    with exchange(tmp_path, [pair(tmp_path, "pair", served)]) as before:
        monkeypatch.setenv("FLUX_EXCHANGE_URL", before.url)
        run("connection create pair", KEY)
        run("grant set pair --max-risk low")
    with exchange(tmp_path) as after:
        monkeypatch.setenv("FLUX_EXCHANGE_URL", after.url)
        assert "pair has connections or grants but no definition" in caplog.text
        assert "a definition" in run("connection list").stdout
        assert "pair (no definition)" in run("grant list").stdout
        held = after.http.get("/api/grants").json()
        assert after.http.put("/api/grants", json=held).json() == held
        held["grants"][0]["selector"]["max_risk"] = "high"
        assert after.http.put("/api/grants", json=held).status_code == 422


def test_a_terminal_signs_in_and_out(tmp_path, monkeypatch, served):
    with Issuer() as issuer, exchange(tmp_path, issuer=issuer) as real:
        monkeypatch.setenv("FLUX_EXCHANGE_URL", real.url)

        def consent(url):
            back = real.come_back("operator", url).headers["location"]
            real.client().get(back.partition("?")[0] + "favicon.ico")  # It must not end the wait.
            real.client().get(back)

        monkeypatch.setattr(webbrowser, "open", consent)
        with pytest.raises(UserError, match="flux exchange login"):
            run("grant list")
        assert "as operator, of the tenant acme" in run("login").stdout
        assert listed("grant list") == []
        # Another Exchange would refuse this one's token, if it were sent.
        assert run("grant list --json", FLUX_EXCHANGE_URL=served.url).stdout == "[]\n"
        kept = tmp_path / "home/credentials.json"
        [token] = json.loads(kept.read_text())["keys"].values()
        run("logout")
        assert token not in kept.read_text()
        assert real.client(token).get("/api/session").status_code == 401
