import asyncio
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from click.testing import CliRunner

from flux.exceptions import UserError
from flux.http import listener
from flux_exchange import accounts, invoke
from flux_exchange.cli import exchange as command
from tests.support.exchange import exchange
from tests.support.serving import started

STORE = "--database sqlite:///x.db --key-file x.key"
ISSUER = f"{STORE} --oidc-issuer http://127.0.0.1:1 --oidc-client-id flux"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, **env):
        env["FLUX_HOME"] = str(tmp_path)
        return CliRunner().invoke(command, line, env=env, catch_exceptions=False).output

    return run


@pytest.fixture(scope="module")
def e(tmp_path_factory):
    with exchange(tmp_path_factory.mktemp("exchange")) as running:
        yield running


def test_dev_starts_with_one_flag_logs_no_query_and_ends_on_sigterm(project):
    project.env |= {"FLUX_EXCHANGE_BIND": "127.0.0.1:0", "FLUX_EXCHANGE_LOG_REQUESTS": "1"}
    with started(project, "exchange", "serve", "--dev") as server:
        assert server.http.get("/health?code=hush").json() == {"status": "ok"}
        server.terminate()
        log = server.stderr.read()
        assert server.wait() == 0
    assert "GET /health 200" in log
    assert "hush" not in log
    assert {file.name for file in (project.home / "exchange").iterdir()} == {
        "dev.token",
        "exchange.db",
        "exchange.key",
    }


def test_a_request_under_way_is_answered_before_it_stops(tmp_path, monkeypatch):
    begun, stopping = threading.Event(), threading.Event()
    stop_accepting = listener.Listener.stop_accepting

    async def verify(*asked):
        begun.set()
        await asyncio.to_thread(stopping.wait)
        return {"ok": True}

    monkeypatch.setattr(invoke, "verify", verify)
    monkeypatch.setattr(listener, "_SHUTDOWN_SECONDS", 0)
    monkeypatch.setattr(
        listener.Listener, "stop_accepting", lambda self: (stop_accepting(self), stopping.set())
    )
    with ThreadPoolExecutor() as pool, exchange(tmp_path) as e:
        reply = pool.submit(httpx2.post, f"{e.url}/api/connections/slack/verify", trust_env=False)
        begun.wait()
    assert reply.result().json() == {"ok": True}


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("", "FLUX_EXCHANGE_DATABASE"),
        ("--database sqlite:///x.db", "FLUX_EXCHANGE_KEY_FILE"),
        (STORE, "FLUX_EXCHANGE_OIDC_ISSUER"),
        (f"{ISSUER} --dev", "not both"),
        (f"{STORE} {ISSUER} --no-auth", "goes with --dev"),
        (ISSUER, "give --tenant or --member"),
        (f"{ISSUER} --tenant a/b", "a tenant is 1 to 64"),
        (f"{ISSUER} --member ann=a --member ann=b", "two tenants"),
        (f"{ISSUER} --member ann=a --operator bob", "bob is in no tenant"),
        (f"{ISSUER} --tenant a", "no key file x.key"),
        (f"{ISSUER} --tenant a --bind 0.0.0.0:0", "needs --public-url"),
        (f"{ISSUER} --tenant a --public-url http://exchange.example", "must use https"),
        ("--dev --bind 0.0.0.0:0", "only loopback"),
        ("--dev --bind 127.0.0.1:0 --providers absent.toml", "absent.toml"),
    ],
)
def test_what_is_missing_or_unsafe_stops_start_up_by_name(run, tmp_path, line, said):
    with pytest.raises(UserError, match=re.escape(said)):
        run(f"serve {line}")
    assert list(tmp_path.iterdir()) == []


def test_its_commands_load_without_asyncio():
    check = "import sys, flux_exchange.cli; assert 'asyncio' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_a_missing_extra_is_named(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "flux_exchange.app", None)
    with pytest.raises(UserError, match=r"\[exchange\]"):
        run("serve --dev")


def test_a_new_key_never_replaces_one(run, tmp_path):
    run("key new", FLUX_EXCHANGE_KEY_FILE="x.key")
    key = (tmp_path / "x.key").read_text()
    with pytest.raises(UserError, match="exists"):
        run("key new --key-file x.key")
    with pytest.raises(UserError, match="never served that database"):
        run(f"key prune {STORE}")
    assert (tmp_path / "x.key").read_text() == key


def test_keys_are_rotated_and_pruned_beside_a_server(e, run):
    store = f"--database {e.deployment.database} --key-file {e.deployment.key_file}"
    assert "under the new key: 1." in run(f"key rotate {store}")
    assert run(f"key prune {store}") == "Old keys dropped: 1.\n"


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://other.example"},
        {"sec-fetch-site": "cross-site"},
        {"host": "other.example"},
        {"x-forwarded-for": "203.0.113.1"},
    ],
)
def test_dev_is_closed_to_other_sites_and_to_proxies(e, headers):
    assert e.http.get("/api/session", headers=headers).status_code == 403


def test_a_failure_is_logged_without_its_values(e, monkeypatch, caplog):
    monkeypatch.setattr(accounts, "listed", lambda db, tenant: {}[tenant * 3])
    assert e.http.get("/api/service-accounts?q=hush").status_code == 500
    assert e.http.get("/health").status_code == 200
    assert "GET /api/service-accounts failed with KeyError" in caplog.text
    assert not re.search("devdevdev|hush", caplog.text)


def test_the_api_describes_its_bodies(e):
    described = e.http.get("/openapi.json").json()["paths"]["/api/service-accounts"]["post"]
    body = described["requestBody"]["content"]["application/json"]["schema"]
    assert body["required"] == ["id", "expires_at"]


def test_the_api_describes_each_part_of_a_path(e):
    for path, methods in e.http.get("/openapi.json").json()["paths"].items():
        for described in methods.values():
            named = {it["name"] for it in described.get("parameters", ()) if it["in"] == "path"}
            assert named == set(re.findall(r"{(\w+)}", path)), path
