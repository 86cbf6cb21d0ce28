"""The HTTP API, through a real client on loopback."""

import asyncio
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial, wraps

import httpx2

from flux.host.driver import Driver
from flux.http import Listener, Oidc, OpenOnLoopback
from flux.journal.records import Receipt
from flux.journal.suspending import suspendable
from flux.models.base import StreamChunk
from flux.surfaces.server import results
from flux.surfaces.server.app import Server
from flux.surfaces.server.settings import ServerSettings
from tests.support.guarded import bearer
from tests.support.oidc import AUDIENCE, Issuer
from tests.support.project import INTENT, call, reply
from tests.support.serving import started, until

GO = {"input": "Go"}
WRITE = reply(call("write", path="a.txt", content="one\n"))
ASK = reply(call("ask_user", question="Which?", options=["red", "blue"]))
WAITING = """\
flow wait
  append(path: "log", content: "<")
  loop for 1m, every: 20ms, until: may_go
    may_go = path_exists("go")
  append(path: "log", content: ">")
"""


def on_a_loop(test):
    return wraps(test)(
        lambda **fixtures: asyncio.run(asyncio.wait_for(suspendable(test(**fixtures)), 100))
    )


@asynccontextmanager
async def served(project, *replies, authenticator=None, model=None, **options):
    async with (
        project.host(model=model or project.script(*replies), **options) as host,
        host.serving(),
    ):
        driver = Driver(host, "serve")
        settings = ServerSettings(authenticator=authenticator or OpenOnLoopback("tester"))
        app = Server(driver, settings).asgi
        async with (
            Listener(app, "127.0.0.1:0") as listener,
            httpx2.AsyncClient(
                base_url=listener.url, trust_env=False, verify=False, timeout=60
            ) as http,
        ):
            http.driver = driver
            yield http
            await driver.drain(0)


async def post(http, path, body=None, **options):
    response = await http.post(path, json=body, **options)
    assert response.status_code == 200, response.text
    return response.json()


async def new_session(http, **options):
    return f"/sessions/{(await post(http, '/sessions', **options))['id']}"


async def settled(http, session, **options):
    while (state := (await http.get(session, **options)).json())["status"] == "running":
        await asyncio.sleep(0.01)
    return state


def allowing(approval, **changes):
    return {"fingerprint": approval["fingerprint"], "decision": "allow"} | changes


def events_in(text):
    frames = (frame.split("\n") for frame in text.split("\n\n") if frame.startswith("event: "))
    return [(name[7:], "\n".join(line[6:] for line in data)) for name, *data in frames]


class Held:
    """A model that stops in mid-reply until it is released."""

    def __init__(self):
        self.release = asyncio.Event()

    async def stream(self, request):
        yield StreamChunk(delta_text="Begun, ")
        await self.release.wait()
        yield StreamChunk(delta_text="and ended.", finish_reason="stop")


@on_a_loop
async def test_a_session_takes_turns_and_tells_what_they_did(project):
    project.write("a.txt", "one")
    async with served(
        project, INTENT, reply(call("read", path="a.txt")), "Read.", "Again."
    ) as http:
        created = await post(http, "/sessions")
        session = f"/sessions/{created['id']}"
        assert created["model"].startswith("mock/")
        assert (await http.get(session)).json()["created_at_ms"] == created["created_at_ms"] > 0
        first = await post(http, f"{session}/messages", GO)
        assert (first["text"], first["tool_calls"], first["status"]) == ("Read.", ["read"], "done")
        assert [*first["usage"]] == ["input", "output", "cache_creation", "cache_read", "reasoning"]
        assert (await post(http, f"{session}/messages", GO))["text"] == "Again."
        hooked = await post(http, "/webhook", GO)
        assert (hooked["text"], hooked["tool_calls"]) == ("Read.", ["read"])
        assert hooked["session_id"] != created["id"]
        for path, calls in ((f"{session}/usage", 4), ("/usage", 7)):
            (row,) = (await http.get(path)).json()["models"]
            assert (row["model"], row["calls"], row["cost_usd"]) == (created["model"], calls, 0)
        records = (await http.get(f"{session}/records")).json()["records"]
        assert [r["run"] for r in records if r["kind"] == "run.start"] == [1, 2, 3]
        metrics = (await http.get("/metrics")).text
        assert 'flux_http_requests_total{route="/sessions/{id}/messages",status="200"} 2' in metrics
        assert 'flux_runs_total{status="done"}' in metrics
        assert (await http.get(session[:-1])).status_code == 404


@on_a_loop
async def test_a_stream_gives_only_the_agents_own_words_and_ends_with_done(project):
    project.write("a.txt", "one")
    delegate = reply(call("task", role="scout", task="Look"))
    script = (INTENT, delegate, reply(call("read", path="a.txt")), "Aside.", "Two\n\n lines.")
    async with served(project, *script) as http:
        session = await new_session(http)
        response = await http.get(f"{session}/stream", params=GO)
        assert response.headers["content-type"].startswith("text/event-stream")
        tool, result, *texts, (last, done) = events_in(response.text)
        assert (result[0], json.loads(result[1])["name"]) == ("tool_result", "task")
        assert (tool, {name for name, _ in texts}, last) == (("tool", "task"), {"text"}, "done")
        assert "".join(text for _, text in texts) == json.loads(done)["text"] == "Two\n\n lines."
        error, done = events_in((await http.post(f"{session}/stream", json=GO)).text)
        assert (error[0], done[0]) == ("error", "done")
        assert "run out of replies" in error[1]


@on_a_loop
async def test_a_turn_outlives_its_client_and_no_other_overlaps_it(project, monkeypatch):
    monkeypatch.setattr(results, "KEEP_ALIVE_SECONDS", 0.01)
    async with served(project, model=(model := Held())) as http:
        kept, cancelled = await new_session(http), await new_session(http)
        for session in (kept, cancelled):
            async with http.stream("POST", f"{session}/stream", json=GO) as response:
                async for line in response.aiter_lines():
                    if line == ": keep-alive":
                        break
        assert (await http.post(f"{kept}/messages", json=GO)).status_code == 409
        assert (await post(http, f"{cancelled}/cancel"))["status"] == "cancelled"
        model.release.set()
        assert (await settled(http, kept))["text"] == "Begun, and ended."


@on_a_loop
async def test_a_stream_that_shutdown_cuts_says_so_and_its_turn_goes_on_later(project):
    async with served(project, model=(model := Held())) as http:
        session = await new_session(http)
        async with http.stream("POST", f"{session}/stream", json=GO) as response:
            await http.driver.drain(0)
            *_, (name, error), (_, done) = events_in((await response.aread()).decode())
        assert (name, "goes on when it can" in error) == ("error", True)
        assert json.loads(done)["status"] == "interrupted"
        model.release.set()
        await http.driver.recover()
        assert (await settled(http, session))["text"] == "Begun, and ended."


@on_a_loop
async def test_a_repeated_delivery_runs_once_and_gets_the_same_result(project):
    one, two = ({"headers": {"Idempotency-Key": key}} for key in "12")
    async with served(project, "Hello.") as http:
        first, racing = await asyncio.gather(*(post(http, "/webhook", GO, **one) for _ in "12"))
        assert first == racing == await post(http, "/webhook", GO, **one)
        assert (await http.post("/webhook", json={"input": "Stop"}, **one)).status_code == 409
        assert (await post(http, "/webhook", GO, **two))["session_id"] != first["session_id"]
    assert (first["text"], len(project.store.runs())) == ("Hello.", 2)


@on_a_loop
async def test_the_next_message_answers_a_question(project):
    async with served(project, INTENT, ASK, "Blue it is.") as http:
        session = await new_session(http)
        asked = await post(http, f"{session}/messages", GO)
        assert (asked["status"], asked["text"]) == ("awaiting", "Which?")
        answered = await post(http, f"{session}/messages", {"input": "blue"})
        assert (answered["text"], answered["run"]) == ("Blue it is.", asked["run"])


@on_a_loop
async def test_an_approval_is_shown_whole_and_answered_once(project):
    batch = reply(*WRITE["calls"], call("append", path="b.txt", content="two\n"))
    async with served(project, INTENT, batch, WRITE, "Done.") as http:
        parked = await post(http, "/webhook", GO)
        session = f"/sessions/{parked['session_id']}"
        (first,) = (await http.get("/approvals")).json()["approvals"]
        assert (parked["status"], parked["pending"]) == ("awaiting_approval", [first])
        assert (first["tool"], first["subjects"]) == ("write, append", ["a.txt", "b.txt"])
        assert "+two" in first["actions"][1]["diff"]
        path = f"/approvals/{first['id']}"
        assert (await http.post(path, json=allowing(first, fingerprint="x"))).status_code == 409
        denial = allowing(first, decision="deny", reason="Just one")
        race = await asyncio.gather(*(http.post(path, json=denial) for _ in range(3)))
        assert sorted(response.status_code for response in race) == [200, 404, 404]
        (second,) = (await settled(http, session))["pending"]
        assert (await http.post(path, json=allowing(second))).status_code == 404
        assert project.files() == {}
        await post(http, f"/approvals/{second['id']}", allowing(second))
        assert (await settled(http, session))["text"] == "Done."
    assert project.files() == {"a.txt": b"one\n"}
    receipt = project.records(parked["session_id"], Receipt)[0]
    assert (receipt.batch, receipt.reason) == (first["fingerprint"], "Just one")


@on_a_loop
async def test_a_saved_flow_runs_by_name_and_its_question_is_answered(project):
    source = 'flow add(a: Number)\n  await b: Number = "And?"\n  return a + b\n'
    project.write(".flux/flows/add.flux", source)
    project.write("loose.flux", "flow loose\n  return 1\n")
    async with served(project) as http:
        for name in ("loose", "loose.flux", "..%2F..%2Floose", "add.flux"):
            assert (await http.post(f"/flows/{name}")).status_code == 404
        assert (await http.post("/flows/add")).status_code == 400
        (question,) = (await post(http, "/flows/add", {"inputs": {"a": 1}}))["pending"]
        path = f"/questions/{question['id']}"
        assert (question["source"], question["schema"]) == ("And?", {"type": "number"})
        assert (await http.post(path, json={"value": "two"})).status_code == 400
        assert (await post(http, path, {"value": 2}))["result"] == 3
        assert (await http.post(path, json={"value": 2})).status_code == 404


@on_a_loop
async def test_an_effect_cut_off_by_a_restart_waits_in_doubt_until_it_is_settled(project):
    project.write(".flux/flows/pay.flux", 'flow pay\n  charge()\n  return "paid"\n')
    charges = asyncio.Queue()

    async def charge() -> None:
        """Charge the card."""
        charges.put_nowait(1)
        await asyncio.Event().wait()

    async with served(project, assume_yes=True) as http:
        http.driver.host.operation(charge)
        request = asyncio.create_task(http.post("/flows/pay"))
        await charges.get()
        await http.driver.drain(0)
        cut, (info,) = await request, project.store.unfinished()
        assert (cut.status_code, info.session in cut.json()["error"]) == (503, True)
        session = f"/sessions/{info.session}"
        assert (await http.get(session)).json()["status"] == "interrupted"
        await http.driver.recover()
        assert (await settled(http, session))["status"] == "in_doubt"
        (doubt,) = (await http.get("/doubts")).json()["doubts"]
        await post(http, f"/doubts/{doubt['id']}", {"resolution": "done"})
        assert ((await settled(http, session))["text"], charges.qsize()) == ("paid", 0)


@on_a_loop
async def test_under_oidc_sessions_are_private_and_approving_is_a_right(project):
    with Issuer() as issuer:
        ada, bob, eve = ({"headers": bearer(issuer.token_for(n))} for n in ("ada", "bob", "eve"))
        oidc = Oidc(issuer.url, AUDIENCE, ["eve"], environ={})
        async with served(project, INTENT, WRITE, "Done.", authenticator=oidc) as http:
            session = await new_session(http, **ada)
            (approval,) = (await post(http, f"{session}/messages", GO, **ada))["pending"]
            for other in (bob, eve):
                for path in ("", "/usage", "/records", "/stream?input=Go"):
                    assert (await http.get(session + path, **other)).status_code == 404
                for path in ("/messages", "/stream", "/cancel"):
                    assert (await http.post(session + path, json=GO, **other)).status_code == 404
                assert (await http.get("/usage", **other)).json() == {"models": []}
            for who, sees, status in ((bob, 0, 404), (ada, 1, 403), (eve, 1, 200)):
                listed = (await http.get("/approvals", **who)).json()["approvals"]
                path = f"/approvals/{approval['id']}"
                answer = await http.post(path, json=allowing(approval), **who)
                assert (listed, answer.status_code) == ([approval] * sees, status)
            assert (await settled(http, session, **ada))["text"] == "Done."
            keyed = ({"Idempotency-Key": "1"} | who["headers"] for who in (ada, bob))
            hers, his = [await post(http, "/webhook", GO, headers=each) for each in keyed]
            assert hers["session_id"] != his["session_id"]
            assert (await http.get("/openapi.json")).status_code == 401
            document = (await http.get("/openapi.json", **ada)).json()
            assert document["security"] == [{"bearer": []}]
            streamed = document["paths"]["/sessions/{id}/stream"]["post"]["responses"]["200"]
            assert list(streamed["content"]["text/event-stream"]) == ["itemSchema"]
            for path, methods in document["paths"].items():
                for method, described in methods.items():
                    assert "422" not in described["responses"]
                    status = (await http.request(method, path)).status_code
                    assert status == (200 if described.get("security") == [] else 401)
            assert (await http.get("/docs", **ada)).status_code == 404
    (receipt,) = project.records(approval["session_id"], Receipt)
    assert (receipt.by, receipt.caller) == ("eve", "ada")


@on_a_loop
async def test_bad_input_is_refused_by_name_and_nothing_is_recorded(project):
    problems = {
        b"{": "not JSON",
        b'{"input": "\\ud800"}': "not JSON",
        b"[" * 40_000: "nested",
        b"{}": "body.input: Field required",
        b'{"input": 1}': "valid string",
        b'{"input": " "}': "the input is empty",
    }
    headers = {"content-type": "application/json"}
    async with served(project) as http:
        for body in (b"{", b"[]", b"1"):
            assert (await http.post("/sessions", content=body, headers=headers)).status_code == 400
        for body, problem in problems.items():
            response = await http.post("/webhook", content=body, headers=headers)
            assert (response.status_code, problem in response.json()["error"]) == (400, True), body
        assert "Content-Type" in (await http.post("/webhook", data=GO)).json()["error"]
        for path in ("/sessions/0", "/sessions/%00", "/sessions/%ff", "/nowhere"):
            response = await http.get(path)
            assert (response.status_code, [*response.json()]) == (404, ["error"])
    assert project.store.runs() == []


@on_a_loop
async def test_without_the_a2a_extra_the_card_is_served_and_the_endpoint_explains(
    project, monkeypatch
):
    monkeypatch.setitem(sys.modules, "flux.services.a2a.endpoint", None)
    async with served(project) as http:
        card = (await http.get("/.well-known/agent-card.json")).json()
        response = await http.post(card["url"], json={})
        assert response.status_code == 501
        assert "pip install 'flux-agent-runtime[a2a]'" in response.json()["error"]


def test_a_restart_goes_on_with_what_was_running_and_what_was_asked(project):
    project.write(".flux/flows/wait.flux", WAITING)
    project.env["FLUX_SERVER_TOKEN"] = token = "the-servers-token"
    command = ["serve", "--bind", "127.0.0.1:0", "-m", project.script(INTENT, WRITE, "Done.")]
    command += ["--allow", "append", "--drain-secs", 0, "--max-body-bytes", 1000]
    with ThreadPoolExecutor() as threads, started(project, *command) as first:
        assert first.http.post("/sessions", headers=bearer("wrong")).status_code == 401
        first.http.headers.update(bearer(token))
        assert first.http.post("/webhook", json={"input": "x" * 1000}).status_code == 413
        parked = first.http.post("/webhook", json={"input": f"Use {token}"}).json()
        cut = threads.submit(first.http.post, "/flows/wait")
        until(lambda: project.files().get("log"))
        first.terminate()
        assert (cut.result().status_code, first.wait(), first.stderr.read()) == (503, 0, "")
    project.write("go", "")
    with started(project, *command) as second:
        second.http.headers.update(bearer(token))
        (approval,) = second.http.get("/approvals").json()["approvals"]
        assert [approval] == parked["pending"]
        second.http.post(f"/approvals/{approval['id']}", json=allowing(approval))
        until(lambda: not project.store.unfinished())
    assert (project.read("log"), project.read("a.txt")) == ("<>", "one\n")
    assert token.encode() not in project.stored_bytes()
    assert project.json("replay", parked["session_id"])["result"] == "Done."


def test_the_oidc_flags_name_the_issuer_and_the_approvers(project):
    project.write(".flux/flows/save.flux", 'flow save\n  write(path: "a.txt", content: "one")\n')
    with Issuer() as issuer:
        flags = ["--oidc-issuer", issuer.url, "--oidc-audience", AUDIENCE, "--approver", "eve"]
        ada, eve = (bearer(issuer.token_for(name)) for name in ("ada", "eve"))
        with started(project, "serve", "--bind", "127.0.0.1:0", *flags) as running:
            (approval,) = running.http.post("/flows/save", headers=ada).json()["pending"]
            decide = partial(running.http.post, f"/approvals/{approval['id']}")
            answers = [decide(json=allowing(approval), headers=who) for who in (ada, eve)]
    assert [answer.status_code for answer in answers] == [403, 200]


def test_a_flag_that_would_protect_nothing_stops_start_up(project):
    done = project.flux("serve", "--bind", "127.0.0.1:0", "--approver", "eve")
    assert (done.returncode, "go with --oidc-issuer" in done.stderr) == (2, True)
