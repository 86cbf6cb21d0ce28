"""A Python agent behind `flux serve --agent`, mounted in an application, and in a terminal."""

import asyncio
import shlex
import shutil
from contextlib import asynccontextmanager

import httpx2
import pytest
from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.routing import Mount

from flux import Agent, Flux, GuardrailResult, ProviderError, UserError, tool
from flux.server import AgentServer, Principal
from flux.testing import ScriptedModel, call
from tests.support import shop
from tests.support.guarded import bearer
from tests.support.oidc import AUDIENCE, Issuer
from tests.support.project import INTENT
from tests.support.serving import started, until
from tests.surfaces.server.test_http_api import (
    WRITE,
    allowing,
    new_session,
    on_a_loop,
    post,
    served,
    settled,
)


def test_a_parked_refund_is_paid_once_for_its_caller_by_the_next_release(project):
    shop.install(project)
    project.write(".flux/flows/peek.flux", 'flow peek\n  return read("shop.py")\n')
    with Issuer() as issuer:
        ana, bob, boss = (bearer(issuer.token_for(n, plan=n * 2)) for n in ("ana", "bob", "boss"))
        command = ["serve", "--bind", "127.0.0.1:0", "--agent", "shop:agent", "--approver", "boss"]
        command += ["--oidc-issuer", issuer.url, "--oidc-audience", AUDIENCE]
        with started(project, *command) as server:
            http = server.http
            once = {"json": {"input": "refund"}, "headers": ana | {"idempotency-key": "k"}}
            parked = http.post("/webhook", **once).json()
            session = f"/sessions/{parked['session_id']}"
            news = http.post(f"{session}/messages", json={"input": "news?"}, headers=ana).json()
            assert (news["status"], news["withdrawn"]) == ("done", [])
            assert http.get(session, headers=ana).json()["pending"] == parked["pending"]
            assert http.get(session, headers=bob).status_code == 404
            assert http.post("/flows/peek", headers=ana).status_code == 404
            assert http.post("/webhook", json={"input": "tools"}, headers=ana).json()["text"] == (
                "refund"
            )
            records, card = http.get(f"{session}/records", headers=ana), http.get(shop.CARD)
            assert "news?" in records.text
            assert shop.INSTRUCTIONS not in records.text + card.text
            assert card.json()["name"] == "support"

        project.root = shutil.move(project.root, project.folder / "next")
        with started(project, *command) as server:
            http = server.http
            assert http.post("/webhook", **once).json()["pending"] == parked["pending"]
            (approval,) = http.get("/approvals", headers=boss).json()["approvals"]
            answer = http.post(
                f"/approvals/{approval['id']}", json=allowing(approval), headers=boss
            )
            assert answer.status_code == 200, answer.text
            until(lambda: http.get(session, headers=ana).json()["status"] == "done")
            told = http.post(f"{session}/messages", json={"input": "recall"}, headers=ana).json()
    assert "paid 7" in told["text"]
    assert shop.paid(project) == "7 to ana on anaana\n"


def test_a_terminal_parks_an_agent_and_says_how_to_go_on(project):
    shop.install(project)
    parked = project.flux("run", "--agent", "shop:agent", "--caller", "ana", "refund")
    assert parked.returncode == 4
    hint = parked.stderr.partition("To go on: flux ")[2].partition("--approve")[0]
    assert "--agent MODULE:NAME" in project.flux("resume", "last", "--approve").stderr
    done = project.flux(*shlex.split(hint), "--approve", "--caller", "boss")
    assert (done.returncode, shop.paid(project)) == (0, "7 to ana on None\n")
    assert "paid 7" in project.flux("run", "-c", "--agent", "shop:agent", "recall").stdout


def test_an_agents_named_tools_are_found_before_it_runs_or_is_served(project):
    shop.install(project)
    named = "reader, typo = agent.clone(tools=['read']), agent.clone(tools=['raed'])\n"
    project.write("more.py", f"from shop import agent\n{named}")
    assert project.flux("run", "--agent", "more:reader", "tools").stdout == "read\n"
    refused = project.flux("serve", "--agent", "more:typo", "--bind", "127.0.0.1:0")
    assert (refused.returncode, "did you mean 'read'" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ("--agent shop", "takes MODULE:NAME"),
        ("--agent ./shop.py:agent", "not a file, as in shop:agent"),
        ("--agent shoq:agent", "there is no module 'shoq'"),
        ("--agent shop:agnet", "did you mean 'agent'"),
        ("--agent shop:Echo", "not an Agent; try shop:agent"),
        ("--agent broken:agent", "broken.py:1: ModuleNotFoundError: No module named 'absent'"),
        ("--agent shop:agent --context shop:agent", "not a function"),
        ("--agent shop:agent --effort low", "--effort does not go with --agent"),
        ("--context shop:context_for", "goes with --agent"),
    ],
)
def test_an_agent_that_cannot_be_used_is_explained(project, flags, problem):
    shop.install(project)
    project.write("broken.py", "import absent\n")
    done = project.flux("run", *flags.split(), "Hello")
    assert (done.returncode, problem in done.stderr) == (2, True), done.stderr


def by_header(request):
    return Principal(request.headers["x-user"]) if "x-user" in request.headers else None


def in_fastapi(server):
    app = FastAPI(lifespan=server.lifespan)
    app.mount("/help", server)
    return app


def in_starlette(server):
    return Starlette(routes=[Mount("/help", server)], lifespan=server.lifespan)


def client_of(app):
    transport, headers = httpx2.ASGITransport(app), {"x-user": "ana"}
    return httpx2.AsyncClient(transport=transport, base_url="http://shop/help", headers=headers)


@asynccontextmanager
async def mounted(project, agent, inside=in_fastapi):
    async with Flux(project.root, store=project.store) as host:
        options = {"authenticate": by_header, "approvers": ["ana"], "drain_secs": 0}
        app = inside(AgentServer(agent, host=host, **options))
        async with app.router.lifespan_context(app), client_of(app) as http:
            yield http


@pytest.mark.parametrize("inside", [in_fastapi, in_starlette])
@on_a_loop
async def test_a_mounted_server_knows_its_prefix_and_uses_the_applications_sign_in(project, inside):
    async with mounted(project, Agent("support", model=ScriptedModel(["Hi."])), inside) as http:
        message = {"messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "Hello"}]}
        rpc = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": message}}
        assert (await post(http, "/a2a", rpc))["result"]["artifacts"][0]["parts"][0][
            "text"
        ] == "Hi."
        assert (await http.get("/openapi.json")).json()["servers"] == [{"url": "/help"}]
        for sent, status in [
            ({"sec-fetch-site": "cross-site"}, 403),
            ({"origin": "http://elsewhere"}, 403),
            ({"origin": "http://shop"}, 200),
        ]:
            reply = await http.post("/sessions", headers=sent | {"cookie": "id=1"})
            assert reply.status_code == status
        del http.headers["x-user"]
        assert (await http.get("/inbox")).status_code == 200
        assert (await http.post("/sessions")).status_code == 401
        assert (await http.get(shop.CARD)).json()["url"] == "http://shop/help/a2a"


@on_a_loop
async def test_a_mounted_server_needs_a_sign_in_and_its_lifespan():
    with pytest.raises(UserError, match="how callers sign in"):
        AgentServer(Agent("support"))
    async with client_of(in_fastapi(AgentServer(Agent("support"), token="t" * 20))) as http:
        assert "`lifespan`" in (await http.get("/health")).json()["error"]


@on_a_loop
async def test_a_run_that_shutdown_cut_off_goes_on_at_the_next_start(project):
    asked = asyncio.Event()

    class Stuck:
        async def process(self, request, next):
            asked.set()
            await asyncio.Event().wait()

    agent = Agent("support", model=ScriptedModel(["Hi."]))
    async with mounted(project, agent.clone(middleware=[Stuck()])) as http:
        session = await new_session(http)
        sending = asyncio.create_task(http.post(f"{session}/messages", json={"input": "Hello"}))
        await asked.wait()
    assert (await sending).status_code == 503
    async with mounted(project, agent.clone(name="other")) as http:
        assert (await http.get(session)).status_code == 404
    async with mounted(project, agent) as http:
        assert (await settled(http, session))["text"] == "Hi."


@on_a_loop
async def test_a_run_whose_model_failed_after_an_effect_is_resumed_over_http(project):
    paid, outage = [], [ProviderError("shop", "overloaded", 503)]

    @tool(needs_approval=True)
    def refund() -> str:
        """Pay."""
        paid.append(1)
        return "paid"

    class Flaky:
        async def process(self, request, next):
            if paid and outage:
                raise outage.pop()
            return await next(request)

    model = ScriptedModel([call("refund"), "Paid."])
    async with mounted(project, Agent("s", "", model, [refund], middleware=[Flaky()])) as http:
        session = await new_session(http)
        (approval,) = (await post(http, f"{session}/messages", {"input": "Go"}))["pending"]
        assert (await http.post(f"{session}/resume")).status_code == 409
        await post(http, f"/approvals/{approval['id']}", allowing(approval))
        assert (await settled(http, session))["status"] == "interrupted"
        assert ((await post(http, f"{session}/resume"))["text"], paid) == ("Paid.", [1])


@on_a_loop
async def test_what_a_guardrail_refuses_is_neither_stored_nor_streamed(project):
    class NoPlums:
        name = "plums"

        async def check(self, text, context=None):
            return GuardrailResult(passed="damson" not in text)

    model = ScriptedModel(["A damson.", "A pear."])
    async with mounted(project, Agent("s", model=model, guardrails=[NoPlums()])) as http:
        once = {"json": {"input": "my damson"}, "headers": {"idempotency-key": "k"}}
        for _ in range(2):
            assert (await http.post("/webhook", **once)).json()["status"] == "denied"
        session = await new_session(http)
        assert (await post(http, f"{session}/messages", once["json"]))["status"] == "denied"
        assert b"damson" not in project.stored_bytes()
        refused = await http.post(f"{session}/stream", json={"input": "Fruit?"})
        assert '"status":"denied"' in refused.text and "damson" not in refused.text
        passed = await http.post(f"{session}/stream", json={"input": "Another?"})
        assert passed.text.count("event: text\ndata: A pear.") == 1


@on_a_loop
async def test_a_message_that_withdraws_the_coding_agents_request_says_so(project):
    async with served(project, INTENT, WRITE, "Fine.") as http:
        session = await new_session(http)
        (approval,) = (await post(http, f"{session}/messages", {"input": "Go"}))["pending"]
        (withdrawn,) = (await post(http, f"{session}/messages", {"input": "No"}))["withdrawn"]
    assert (withdrawn["step"], withdrawn["actions"]) == (approval["step"], approval["actions"])


@on_a_loop
async def test_an_approved_turn_does_not_go_on_beside_a_later_one(project, monkeypatch):
    looking, may_end = asyncio.Event(), asyncio.Event()
    monkeypatch.setattr("flux.services.waiting._PARKING_SECONDS", 0.05)

    @tool(needs_approval=True)
    def refund() -> str:
        """Pay."""
        return "paid"

    @tool
    async def look() -> str:
        """Look."""
        looking.set()
        await may_end.wait()
        return "nothing"

    model = ScriptedModel([call("refund"), call("look"), "Nothing yet."])
    async with mounted(project, Agent("s", "", model, [refund, look])) as http:
        session = await new_session(http)
        (approval,) = (await post(http, f"{session}/messages", {"input": "Go"}))["pending"]
        later = asyncio.create_task(post(http, f"{session}/messages", {"input": "News?"}))
        await looking.wait()
        early = await http.post(f"/approvals/{approval['id']}", json=allowing(approval))
        may_end.set()
        assert (early.status_code, (await later)["text"]) == (409, "Nothing yet.")
        await post(http, f"/approvals/{approval['id']}", allowing(approval))
