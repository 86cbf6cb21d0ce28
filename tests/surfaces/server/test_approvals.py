"""Expiry, the webhook, the second approver and the page's sign-in, over HTTP."""

import asyncio
import hmac
import json
import queue
import threading
from base64 import b64decode, b64encode
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from msgspec.structs import replace

from flux.envelope import expiry
from flux.exceptions import ConfigurationError
from flux.http import Oidc
from flux.journal.records import now_ms
from flux.journal.stores.sqlite import SQLiteStore
from flux.services import request_watcher, request_webhook
from tests.support.guarded import bearer
from tests.support.inbox import ORDER, TOKEN, ask, decide, support_server
from tests.support.oidc import AUDIENCE, Issuer, query_of
from tests.support.serving import until

SECRET = "whsec_" + b64encode(b"thirty-two bytes of signing key!").decode()
WITH_SECRET = {"FLUX_APPROVAL_WEBHOOK_SECRET": SECRET}


@pytest.fixture
def an_hour_passes(monkeypatch):
    def move():
        for module in (expiry, request_watcher):
            monkeypatch.setattr(module, "now_ms", lambda: now_ms() + 3_600_000)

    return move


@contextmanager
def receiver(status):
    """Gives a server that answers with that status, and queues each post in `posts`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.put((self.headers, self.rfile.read(int(self.headers["content-length"]))))
            with suppress(ConnectionError):  # The sender may have stopped.
                self.send_response(status)
                self.send_header("content-length", "0")
                self.end_headers()

        def log_message(self, *_):
            """Tests read the queue."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.url = queue.Queue(), f"http://127.0.0.1:{server.server_port}/hook"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def ended(http, request):
    session = f"/sessions/{request['session_id']}"
    until(lambda: http.get(session).json()["status"] == "done")
    return http.get(f"{session}/records").json()["records"]


def test_an_approval_expires_across_a_restart_and_the_model_is_told(project, an_hour_passes):
    with support_server(project, approval_expiry_secs=600) as http:
        request = ask(http)
        assert request["expires_at"] == request["since"] + 600_000
    an_hour_passes()
    with support_server(project) as http:
        records = ended(http, request)
        assert decide(http, request).status_code == 404
    (receipt,) = (each for each in records if each["kind"] == "approval")
    assert (receipt["approved"], receipt["by"], http.paid) == (False, "(expired)", [])
    assert "the request expired before anyone approved it" in json.dumps(records)


def test_an_expired_request_is_refused_before_any_sweep(project, an_hour_passes, monkeypatch):
    monkeypatch.setattr(request_watcher, "POLL_SECONDS", 3600)
    with support_server(project, approval_expiry_secs=600) as http:
        early, late = ask(http), ask(http)
        assert decide(http, early).status_code == 200
        ended(http, early)
        an_hour_passes()
        assert "has expired" in decide(http, late).json()["error"]
        assert (http.get("/approvals").json()["approvals"], http.paid) == ([], [ORDER])


@pytest.mark.parametrize("flag", ["--approve", "--yes"])
def test_no_command_approves_an_expired_request(project, flag):
    host = project.host(store=project.home)
    program = host.load('flow note\n  write(path: "a.txt", content: "x")\n', "note.flux")
    run = host.start_flow(program, {}, options=replace(host.options, approval_ms=0))
    assert asyncio.run(run.execute()).status == "awaiting_approval"
    session = run.journal.session
    assert "the request expired" in project.flux("resume", session, flag).stderr
    assert not (project.root / "a.txt").exists()


def test_the_webhook_is_signed_retried_and_sent_once_over_restarts(project, monkeypatch):
    monkeypatch.setattr(request_webhook, "FIRST_RETRY_SECONDS", 0.01)

    def posting_to(hook):
        settings = {"approval_webhook": hook.url, "public_url": "https://help.example/agent/"}
        return support_server(project, environ=WITH_SECRET, **settings)

    with receiver(503) as hook, posting_to(hook) as http:
        request = ask(http)
        tries = [hook.posts.get(timeout=30) for _ in range(2)]
    with receiver(204) as hook, posting_to(hook), closing(SQLiteStore(project.home)) as store:
        taken = hook.posts.get(timeout=30)
        until(lambda: request["id"] in (info.title for info in store.runs()))
    with receiver(204) as hook, posting_to(hook) as http:
        second = ask(http)
        assert hook.posts.get(timeout=30)[0]["webhook-id"] == second["id"]
    for headers, body in (*tries, taken):
        signed = f"{request['id']}.{headers['webhook-timestamp']}.".encode() + body
        signature = hmac.digest(b64decode(SECRET[6:]), signed, "sha256")
        assert headers["webhook-signature"] == f"v1,{b64encode(signature).decode()}"
        assert headers["webhook-id"] == request["id"]
    assert json.loads(taken[1])["data"] == {
        **{name: request[name] for name in ("id", "session_id")},
        "kind": "approval",
        "caller": "tester",
        "tool": request["tool"],
        "url": f"https://help.example/agent/inbox?request={request['id']}",
    }


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"second_approver": True}, "needs --oidc-issuer"),
        ({"approval_expiry_secs": 0}, "above 0"),
        ({"approval_webhook": "http://127.0.0.1/hook"}, "FLUX_APPROVAL_WEBHOOK_SECRET"),
        ({"approval_webhook": "ftp://127.0.0.1/hook"}, "the approval webhook"),
    ],
)
def test_settings_that_cannot_work_stop_the_server(project, settings, problem):
    with pytest.raises(ConfigurationError, match=problem), support_server(project, **settings):
        pass


def test_with_a_second_approver_nobody_approves_their_own(project):
    with Issuer() as issuer:
        oidc = Oidc(issuer.url, AUDIENCE, ["ann", "bob"], {})
        ann, bob, eve = (bearer(issuer.token_for(name)) for name in ("ann", "bob", "eve"))
        with support_server(project, authenticator=oidc, second_approver=True) as http:
            request = ask(http, headers=ann)
            assert "another approver" in decide(http, request, headers=ann).json()["error"]
            body = {"id": request["id"], "fingerprint": request["fingerprint"], "approve": True}
            as_page = ann | {"x-flux-page-key": "none"}
            assert http.post("/inbox/api/answer", json=body, headers=as_page).status_code == 403
            assert http.get("/inbox/api/requests", headers=eve).json()["requests"] == []
            about = {"request": request["id"]}
            assert http.get("/inbox/api/conversation", params=about, headers=eve).status_code == 404
            assert decide(http, request, headers=bob).status_code == 200
            assert until(lambda: http.paid) == [ORDER]


def test_a_page_session_needs_both_its_halves_and_opens_only_the_page(project):
    with support_server(project) as http:
        del http.headers["authorization"]
        assert "default-src 'none'" in http.get("/inbox").headers["content-security-policy"]
        assert http.post("/inbox/token", headers=bearer("wrong")).status_code == 401
        opened = http.post("/inbox/token", headers=bearer(TOKEN))
        cookie, *attributes = opened.headers["set-cookie"].split("; ")
        assert {"HttpOnly", "Secure", "SameSite=strict"} <= set(attributes)
        http.cookies.clear()
        key, both = {"x-flux-page-key": opened.json()["key"]}, {"cookie": cookie}
        for half in (key, both):
            assert http.get("/inbox/api/requests", headers=half).status_code == 401
        both |= key
        assert http.get("/inbox/api/requests", headers=both).status_code == 200
        assert http.get("/approvals", headers=both).status_code == 401
        assert http.post("/inbox/token", headers=both).status_code == 401
        http.post("/inbox/sign-out", headers=both)
        assert http.get("/inbox/api/requests", headers=both).status_code == 401


def test_a_sign_in_ends_once_and_only_where_it_began(project):
    with Issuer() as issuer:
        oidc = Oidc(issuer.url, AUDIENCE, ["ann"], {})
        with support_server(project, authenticator=oidc, prefix="/agent") as http:
            first, second, third = (http.post("/inbox/login").json() for _ in range(3))
            assert query_of(first["url"])["redirect_uri"] == f"{http.url}/inbox"

            def come_back(login, ticket):
                back = query_of(issuer.consent(login["url"], sub="ann"))
                return http.post("/inbox/return", json=back | {"ticket": ticket}).status_code

            assert come_back(first, second["ticket"]) == 400
            assert [come_back(first, first["ticket"]) for _ in range(2)] == [200, 400]
            issuer.id_claims = {"nonce": "another"}
            assert come_back(third, third["ticket"]) == 401
