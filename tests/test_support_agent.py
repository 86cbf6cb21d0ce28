"""examples/support_agent, from a customer's photo to the refund, across a killed server.

PostgreSQL, the OIDC issuer, the embedder, Exchange and Chromium are real.
"""

import json
import re
import shutil
import signal
from base64 import b64encode
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.exchange import exchange
from tests.support.files import png
from tests.support.guarded import bearer
from tests.support.inbox import press
from tests.support.oidc import AUDIENCE, needs_oidc, real_issuer, real_token
from tests.support.postgres import free_port
from tests.support.project import call, reply
from tests.support.providers import StandIn
from tests.support.serving import started, until
from tests.support.vendor import KEY, Vendor, vendor

EXAMPLE = Path(__file__).parents[1] / "examples/support_agent"
PHOTO = b64encode(png()).decode()
POLICY = "Pottery that arrives damaged is refunded in full"
COMPLAINT = "My teapot came in pieces! Can I have my money back?"  # No word of the policy's.
STYLES = "https://cdn.jsdelivr.net"  # The issuer's page links to it. Nothing is sent there.


def decide(request):
    """The model's reply. It knows nothing but what is in the request."""
    blocks = [block for message in request["messages"] for block in message["content"]]
    names = {block["id"]: block["name"] for block in blocks if block["type"] == "tool_use"}
    results = {names[b["tool_use_id"]]: text_of(b) for b in blocks if b["type"] == "tool_result"}
    if receipt := re.search(r"R-\d{4}", json.dumps(request)):
        return f"It is paid: see receipt {receipt[0]}."
    if "payments-refund-create" in results and blocks[-1]["type"] == "tool_result":
        return "A manager has yet to look at it."
    if POLICY not in json.dumps([request["system"], results]):
        if "find_policy" in results:
            return "I do not know."
        return reply(call("find_policy", topic="broken teapot"))
    if PHOTO not in [block["source"]["data"] for block in blocks if block["type"] == "image"]:
        return "Please send a photo."
    if "my_orders" not in results:
        return reply(call("my_orders"))
    # It is careless, and asks again at each message until it has seen a receipt.
    (order,) = json.loads(results["my_orders"])
    return reply(call("payments-refund-create", order=order["id"], cents=order["cents"]))


def text_of(result):
    content = result["content"]
    return content if isinstance(content, str) else content[0]["text"]


@pytest.fixture
def model(project):
    def replies():
        while True:
            yield decide(api.requests[-1])

    with StandIn("anthropic", replies()) as api:
        project.env |= api.env
        yield api


@pytest.fixture
def payments(project, monkeypatch):
    """The vendor, behind an Exchange that has the example's connector with its address."""

    def pay(self, request):
        is_known = request.headers.get("authorization") == f"Bearer {KEY}"
        return (201, {"receipt": "R-5071"}) if is_known else (401, {"error": "unknown key"})

    monkeypatch.setattr(Vendor, "_answer", pay)
    with vendor() as payments:
        source = (EXAMPLE / "payments.toml").read_text()
        connector = project.folder / "payments.toml"
        connector.write_text(source.replace("https://api.payments.example", payments.url))
        with exchange(project.folder, [connector]) as running:
            credentials = {"credentials": {"payments.key": KEY}}
            running.http.post("/api/connections/payments", json=credentials).raise_for_status()
            running.http.put("/api/grants/payments", json={"selector": {}}).raise_for_status()
            project.env["FLUX_EXCHANGE_URL"] = running.url
            project.env["FLUX_EXCHANGE_SERVICE_ACCOUNT_TOKEN"] = running.account().token
            yield payments


@pytest.fixture
def issuer():
    with real_issuer() as url:
        yield url


@needs_oidc
@pytest.mark.usefixtures("embedder")
def test_a_refund_survives_a_kill_and_is_paid_once(
    project, model, payments, issuer, database, browser
):
    def approve(page):
        page.route(f"{STYLES}/**", lambda route: route.fulfill(content_type="text/css"))
        page.goto(f"{server.url}/inbox")
        press(page, "Sign in")
        page.locator("input[name=sub]").fill("manager")
        press(page, "Authorize")
        card = page.get_by_role("article")
        for text in ("ana", "payments-refund-create", "1042", "4800"):
            expect(card).to_contain_text(text)
        card.get_by_text("Conversation").click()
        expect(card).to_contain_text(COMPLAINT)
        expect(card.get_by_role("img")).to_have_js_property("naturalWidth", 32)
        press(card, "Approve")
        expect(card.get_by_role("status")).to_have_text("Approved.")

    def say(text, **more):
        sent = server.http.post(f"{session}/messages", json={"input": text, **more}, headers=ana)
        return sent.raise_for_status().json()

    def state():
        return server.http.get(session, headers=ana).json()

    from huggingface_hub.constants import HF_HUB_CACHE

    shutil.copy(EXAMPLE / "support.py", project.root)
    project.env |= {"HF_HUB_CACHE": HF_HUB_CACHE, "HF_HUB_OFFLINE": "1"}
    project.env["FLUX_OIDC_CLIENT_SECRET"] = "the-client-secret"
    address, ana = f"127.0.0.1:{free_port()}", bearer(real_token(issuer, "ana"))
    serve = ["serve", "--agent", "support:agent", "--store", database, "--approver", "manager"]
    serve += ["--oidc-issuer", issuer, "--oidc-audience", AUDIENCE]
    serve += ["--bind", address, "--public-url", f"http://{address}"]

    with started(project, *serve) as server:
        session = "/sessions/" + server.http.post("/sessions", headers=ana).json()["id"]
        asked = say(COMPLAINT)
        assert (asked["text"], asked["tool_calls"]) == ("Please send a photo.", [])
        parked = say("Here it is.", parts=[{"data": PHOTO, "name": "teapot.png"}])
        assert parked["status"] == "awaiting_approval", parked
        assert parked["tool_calls"] == ["find_policy", "my_orders"]
        news = say("Any news?")
        assert (news["text"], news["withdrawn"]) == ("A manager has yet to look at it.", [])
        assert "still waits" in json.dumps(model.requests[-1]["messages"][-1])
        assert state()["pending"] == parked["pending"]
        server.kill()
        assert server.wait() == -signal.SIGKILL

    with started(project, *serve) as server:
        assert payments.requests == []
        browser.drive(approve, server.url, issuer, STYLES, refusals=[401])
        until(lambda: state()["status"] == "done")
        outcome = "It is paid: see receipt R-5071."
        assert state()["text"] == outcome
        assert say("Has it been paid?")["text"] == outcome

    paid = [(each.method, each.path, each.body) for each in payments.requests]
    assert paid == [("POST", "/v1/refunds", {"order": 1042, "cents": 4800})]
    assert model.rejections == []
    assert KEY not in json.dumps(model.requests)
