import asyncio
import json
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, asynccontextmanager
from copy import copy
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx2
import pytest

from flux.auth.accounts import Accounts
from flux.auth.keyring import Keyring, Login, TokenEndpoint
from flux.exceptions import ConfigurationError, ProviderError
from flux.models.base import Message, ModelRequest
from flux.net.transport import HttpResponse
from flux.settings.config import load_config
from tests.support import forking
from tests.support.oidc import Issuer, needs_oidc, query_of, real_issuer
from tests.support.project import FLUX
from tests.support.providers import KEY, StandIn


@pytest.fixture
def issuer(project):
    with Issuer() as issuer:
        tables = (
            f'[oauth.{name}]\nclient_id = "me"\nissuer = "{issuer.url}"\n'
            for name in ("claude", "codex")
        )
        project.configure("".join(tables))
        yield issuer


def browse(url, method="GET", **options):
    return httpx2.request(method, url, trust_env=False, **options)


def log_in(project, consent, prefix="codex", *, paste=True):
    """`consent` plays the person: from the URL that Flux shows to the one that they end at."""
    command = ["auth", "login", prefix, *["--no-browser"] * paste]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    env = project.env | {"BROWSER": "true"}
    with forking.start(command, project.root, env, **pipes) as flux:
        try:
            first = flux.stderr.readline()
            assert first.startswith("Log in here"), first
            address = consent(flux.stderr.readline().strip())
            if not paste:
                assert browse(address).status_code == 200
            return "".join(flux.communicate(address))
        finally:
            flux.kill()


def accepting(project, api, accepts):
    """Point the project at the stand-in, which takes the bearer tokens that `accepts` does."""
    project.env |= {name: value for name, value in api.env.items() if name.endswith("_URL")}
    api.wire = copy(api.wire)
    api.wire.authorized = lambda headers, *_: accepts(headers["authorization"].split()[1])


def sources(project):
    return {row["provider"]: row["source"] for row in project.json("auth", "status")}


def test_a_stored_key_is_private_used_never_shown_and_forgotten(project):
    done = project.flux("auth", "login", "openai", input=f"{KEY}\n")
    assert KEY not in done.stdout + done.stderr + project.flux("auth", "status").stdout
    assert (project.home / "credentials.json").stat().st_mode & 0o777 == 0o600
    assert (
        sources(project).items() >= {"openai": "file", "codex": "file", "claude": "missing"}.items()
    )
    with StandIn("openai", ["Hello."]) as api:
        project.env["OPENAI_BASE_URL"] = api.env["OPENAI_BASE_URL"]
        assert project.flux("run", "-m", api.model, "Hi").stdout == "Hello.\n"
    assert project.flux("auth", "logout", "openai").stdout == "Logged out of openai.\n"
    assert KEY not in (project.home / "credentials.json").read_text()


def test_a_key_typed_at_a_terminal_is_not_echoed(project):
    keyboard, terminal = os.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
    command = [*FLUX, "auth", "login", "anthropic"]
    with (
        open(keyboard, "r+b", buffering=0) as screen,
        subprocess.Popen(
            command, cwd=project.root, env=project.env, start_new_session=True, **streams
        ),
    ):
        os.close(terminal)
        shown = b""
        while not shown.endswith(b" ") or b":" not in shown:
            shown += screen.read(1000)
        screen.write(f"{KEY}\n".encode())
        while b"is stored" not in shown:
            shown += screen.read(1000)
    assert KEY.encode() not in shown
    assert Keyring(project.home).read().keys == {"ANTHROPIC_API_KEY": KEY}


def test_the_environment_wins_over_a_stored_key(project):
    project.flux("auth", "login", "openai", input="an-outdated-key")
    with StandIn("openai", ["Hello."]) as api:
        project.env |= api.env
        assert project.flux("run", "-m", api.model, "Hi").stdout == "Hello.\n"
    assert sources(project)["openai"] == "environment"


@pytest.mark.parametrize(
    ("arguments", "given", "message"),
    [
        (["openai", "hush"], "", "a key is never an argument"),
        (["hush"], "", "the providers are anthropic, claude"),
        (["openai"], "", "stdin is empty"),
        (["openai"], "hush hush", "cannot be sent in a header"),
        pytest.param(["openai"], "hush" * 5000, "longer than 16 KiB", id="long"),
        (["ollama"], "", "it needs no key"),
        (["claude"], "", "[oauth.claude]"),
    ],
)
def test_a_wrong_login_is_explained_and_stores_nothing(project, arguments, given, message):
    done = project.flux("auth", "login", *arguments, input=given)
    assert done.returncode == 2
    assert message in done.stderr
    assert "hush" not in done.stderr
    assert not (project.home / "credentials.json").exists()


@pytest.mark.parametrize(
    ("text", "mode", "fix"), [("{}", 0o644, "chmod 600"), ("[", 0o600, "delete it")]
)
def test_an_open_or_damaged_file_is_refused_with_the_fix(project, text, mode, fix):
    file = project.home / "credentials.json"
    file.write_text(text)
    file.chmod(mode)
    with pytest.raises(ConfigurationError, match=fix):
        project.host()


def test_credentials_that_a_run_does_not_use_are_redacted(project, issuer):
    project.flux("auth", "login", "openrouter", input="the-stored-key")
    log_in(project, issuer.consent)
    project.env |= {"OPENROUTER_API_KEY": "the-variable", "AWS_SESSION_TOKEN": "the-aws-token"}
    secrets = [
        "the-stored-key",
        "the-variable",
        "the-aws-token",
        "access-token-1",
        "refresh-token-1",
    ]
    project.write("leak.txt", " ".join(secrets))
    done = project.flux("flow", "run", project.flow_file('flow main\n  return read("leak.txt")\n'))
    assert "CODEX_ACCESS_TOKEN" in done.stdout, done.stderr
    seen = done.stdout + project.flux("auth", "status").stdout
    assert not [s for s in secrets if s in seen or s.encode() in project.stored_bytes()]


def test_the_redirect_is_taken_on_loopback_and_only_with_its_state(project, issuer):
    def consent(url):
        assert browse(issuer.consent(url, state="another")).status_code == 400
        return issuer.consent(url)

    assert log_in(project, consent, "claude", paste=False) == "Logged in to claude.\n"
    assert (issuer.issued, issuer.refused, sources(project)["claude"]) == (1, 0, "oauth")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"state": "another"}, "this login's `state`"),
        ({"code_challenge": "another"}, "invalid_grant"),
    ],
)
def test_a_code_from_another_login_is_worthless(project, issuer, changes, message):
    assert message in log_in(project, lambda url: issuer.consent(url, **changes))
    assert not Keyring(project.home).read().logins


def test_a_refused_consent_is_reported(project, issuer):
    said = log_in(
        project, lambda url: f"/callback?error=access_denied&state={query_of(url)['state']}"
    )
    assert "refused the login: access_denied" in said


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"issuer": "https://other.test"}, "describes another issuer"),
        ({"token_endpoint": "http://other.test"}, "must use https://"),
        ({"token_endpoint": None}, "does not describe an issuer"),
    ],
)
def test_an_issuers_description_is_checked(project, issuer, changes, message):
    issuer.metadata |= changes
    assert message in project.flux("auth", "login", "codex", "--no-browser").stderr


def test_processes_that_meet_an_expired_token_refresh_it_once(project, issuer):
    issuer.lifetime = 0
    log_in(project, issuer.consent)
    with StandIn("codex", ["Hello."] * 4) as api, ThreadPoolExecutor(4) as pool:
        accepting(project, api, lambda token: token == "access-token-2")
        runs = pool.map(lambda _: project.flux("run", "-m", api.model, "Hi").stdout, range(4))
        assert list(runs) == ["Hello.\n"] * 4
    assert (issuer.issued, issuer.refused) == (2, 0)


def test_hosts_that_hold_one_refused_token_share_a_refresh_and_redact_it(project, issuer):
    async def ask(host):
        async with aclosing(host):
            return await host.model("claude/m").complete(ModelRequest([Message("user", "Hi")]))

    async def together(hosts):
        return [answer.content for answer in await asyncio.gather(*map(ask, hosts))]

    log_in(project, issuer.consent, "claude")
    with StandIn("anthropic", ["Hello."] * 3) as api:
        accepting(project, api, lambda token: token == "access-token-2")
        hosts = [project.host() for _ in range(3)]
        assert asyncio.run(together(hosts)) == ["Hello."] * 3
    assert (issuer.issued, issuer.refused) == (2, 0)
    assert not any("-2" in host.secrets.redact("access-token-2 refresh-token-2") for host in hosts)


def test_a_revoked_login_says_to_log_in_again_and_codex_falls_back_after_logout(project, issuer):
    issuer.lifetime = 0
    log_in(project, issuer.consent)
    issuer.refresh_token = None
    with StandIn("codex", ["Hello."]) as api:
        project.env |= api.env
        said = project.flux("run", "-m", api.model, "Hi").stderr
        assert "`flux auth login codex`" in said
        assert "refresh-token-1" not in said
        project.flux("auth", "logout", "codex")
        assert project.flux("run", "-m", api.model, "Hi").stdout == "Hello.\n"


@pytest.mark.parametrize(
    ("name", "table", "message"),
    [
        ("codex", {}, "either issuer, or both"),
        ("codex", {"issuer": "http://login.test"}, "must use https://"),
        ("openai", {"issuer": "https://login.test"}, "only claude and codex"),
    ],
)
def test_a_wrong_client_is_explained(project, name, table, message):
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in table.items())
    project.configure(f'[oauth.{name}]\nclient_id = "me"\n{"".join(lines)}')
    with pytest.raises(ConfigurationError, match=message):
        load_config(project.home, project.root)


def test_a_project_cannot_choose_where_its_user_logs_in(project):
    project.write(".flux/config.toml", '[oauth.codex]\nclient_id = "x"\nissuer = "https://a.test"')
    with pytest.raises(ConfigurationError, match="not a project's"):
        load_config(project.home, project.root)


HELLO = ModelRequest([Message("user", "Hi")])
COMPLETED = b'data: {"type": "response.completed", "response": {}}\n\n'
ROTATED = b'{"access_token": "access-token-2", "refresh_token": "refresh-token-2"}'


def store_login(project, url="https://login.test/token", refresh_at=None):
    async def store():
        async with Keyring(project.home).editing() as stored:
            endpoint = TokenEndpoint(url, True, "me")
            stored.logins["codex"] = Login(endpoint, "access-token-1", "refresh-1", refresh_at)

    asyncio.run(store())


class Servers:
    """A transport that plays both the issuer, and an API whose status `answer` gives."""

    def __init__(self, answer, issuer_status=200):
        self.answer, self.issuer_status, self.refreshes = answer, issuer_status, 0

    def model(self, project):
        accounts = Accounts(load_config(project.home, project.root), project.env)
        return accounts.model("codex/m", self)

    @asynccontextmanager
    async def post(self, request):
        async def body(data):
            yield data

        if request.url.endswith("/token"):
            self.refreshes += 1
            yield HttpResponse(self.issuer_status, {}, body(ROTATED))
        else:
            status = await self.answer(request.headers["authorization"].split()[1])
            yield HttpResponse(status, {}, body(COMPLETED))


def test_a_late_refusal_of_a_replaced_token_refreshes_nothing(project):
    renewed, refused = asyncio.Event(), []

    async def answer(token):
        if token == "access-token-2":
            renewed.set()
            return 200
        refused.append(token)
        await (renewed.wait() if len(refused) == 2 else asyncio.sleep(0))
        return 401

    async def both(model):
        await asyncio.gather(model.complete(HELLO), model.complete(HELLO))

    store_login(project)
    servers = Servers(answer)
    asyncio.run(both(servers.model(project)))
    assert (len(refused), servers.refreshes) == (2, 1)


def test_a_403_spends_no_refresh_token(project):
    store_login(project)
    servers = Servers(lambda token: asyncio.sleep(0, 403))
    with pytest.raises(ProviderError, match="403"):
        asyncio.run(servers.model(project).complete(HELLO))
    assert servers.refreshes == 0


@pytest.mark.parametrize("status", [429, 503])
def test_a_token_that_is_due_serves_while_its_issuer_is_in_trouble(project, status):
    store_login(project, refresh_at=1)
    servers = Servers(lambda token: asyncio.sleep(0, 200 if token[-1] == "1" else 401), status)
    asyncio.run(servers.model(project).complete(HELLO))
    assert servers.refreshes == 1


def test_ctrl_c_during_a_refresh_keeps_the_new_tokens(project):
    class Interrupting(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            flux.send_signal(signal.SIGINT)
            time.sleep(0.5)
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + ROTATED)

    with HTTPServer(("127.0.0.1", 0), Interrupting) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        store_login(project, f"{url}/token", refresh_at=1)
        with subprocess.Popen(
            [*FLUX, "run", "-m", "codex/m", "Hi"],
            cwd=project.root,
            env=project.env | {"OPENAI_BASE_URL": url},
            stdin=subprocess.DEVNULL,
        ) as flux:
            server.timeout = 30
            server.handle_request()
    assert flux.returncode == 130
    assert Keyring(project.home).read().logins["codex"].refresh_token == "refresh-token-2"


def test_a_login_does_not_travel_over_plain_http(project):
    store_login(project)
    project.env["OPENAI_BASE_URL"] = "http://gateway.test/v1"
    with pytest.raises(ConfigurationError, match="OPENAI_BASE_URL must use https://"):
        Servers(None).model(project)


@pytest.mark.parametrize("rest", [b"", b"not a setting \xff\n[work]\n"])
def test_the_secrets_of_every_aws_profile_are_redacted(project, rest):
    file = project.home / "aws"
    file.write_bytes(
        b"[default]\naws_secret_access_key = first%secret\n"
        b"[work]\naws_session_token = second-secret\n" + rest
    )
    project.env["AWS_SHARED_CREDENTIALS_FILE"] = str(file)
    assert "secret" not in project.host().secrets.redact("first%secret second-secret")


def test_another_secret_in_a_long_error_is_hidden_before_the_cut(project):
    class Quoting(Servers):
        @asynccontextmanager
        async def post(self, request):
            async def body():
                yield b"x" * 985 + b"the-openrouter-key-in-full"

            yield HttpResponse(400, {}, body())

    store_login(project)
    project.env["OPENROUTER_API_KEY"] = "the-openrouter-key-in-full"
    with pytest.raises(ProviderError, match="xxx") as raised:
        asyncio.run(Quoting(None).model(project).complete(HELLO))
    assert "the-open" not in str(raised.value)


def test_a_host_notices_a_logout_at_its_next_run(project):
    store_login(project)
    host = project.host()
    host.model("codex/m")
    project.flux("auth", "logout", "codex")
    with pytest.raises(ConfigurationError, match="not logged in"):
        host.start_turn("Hi", model="codex/m")


@needs_oidc
def test_login_and_refresh_against_a_real_provider(project):
    def consent(url):
        return browse(url, "POST", data={"sub": "ada"}).headers["location"]

    def is_new_and_adas(token):
        who = browse(f"{issuer}/userinfo", headers={"authorization": f"Bearer {token}"})
        return token != first.access_token and who.json()["sub"] == "ada"

    with real_issuer() as issuer, StandIn("codex", ["Hello."]) as api:
        project.env["CLIENT_SECRET"] = "the-client-secret"
        project.configure(f"""
            [oauth.codex]
            client_id = "flux-test"
            client_secret_variable = "CLIENT_SECRET"
            issuer = "{issuer}"
            scopes = ["openid"]
        """)
        assert log_in(project, consent, paste=False) == "Logged in to codex.\n"
        first = Keyring(project.home).read().logins["codex"]
        accepting(project, api, is_new_and_adas)
        done = project.flux("run", "-m", api.model, "Hi")
    assert done.stdout == "Hello.\n", done.stderr
    assert Keyring(project.home).read().logins["codex"].access_token != first.access_token
