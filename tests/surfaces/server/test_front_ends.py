"""What a front end uses: AG-UI, the details in the server's own stream, and CORS."""

import json
import sys
from base64 import b64encode
from contextlib import asynccontextmanager

import httpx2
import pytest
from ag_ui.core import Event
from pydantic import TypeAdapter

from flux import Agent, GuardrailResult, OutputGuardrail, testing, tool
from flux.exceptions import ConfigurationError, ProviderError
from flux.host.driver import Driver
from flux.http import Listener, OneToken, OpenOnLoopback, Principal
from flux.http.cors import with_cors
from flux.journal.records import Receipt
from flux.models.base import StreamChunk
from flux.sdk.hosting import register_agent
from flux.surfaces.server.app import Server
from flux.surfaces.server.settings import ServerSettings
from tests.support.files import png
from tests.support.project import INTENT, call, reply
from tests.surfaces.server.test_http_api import (
    ASK,
    GO,
    WRITE,
    Held,
    allowing,
    events_in,
    new_session,
    on_a_loop,
    post,
    settled,
)

EVENT = TypeAdapter(Event)
SHOP = "https://shop.example"


class ByName:
    """`boss` approves anything, `deputy` only others' requests, and the rest nothing."""

    async def principal(self, request):
        name = request.headers.get("user", "boss")
        return Principal(name, name in ("boss", "deputy"), may_approve_own=name == "boss")


@asynccontextmanager
async def served(project, *replies, model=None, authenticator=None, agent=None, **settings):
    async with project.host(model=model or project.script(*replies)) as host:
        settings = ServerSettings(authenticator=authenticator or ByName(), **settings)
        server = Server(Driver(host, "serve", agent and register_agent(host, agent)), settings)
        async with (
            Listener(server.asgi, "127.0.0.1:0") as listener,
            server.running(0),
            httpx2.AsyncClient(
                base_url=listener.url, trust_env=False, verify=False, timeout=60
            ) as http,
        ):
            yield http


class Client:
    """Keeps a thread's messages as the protocol's own client does, and refuses what it refuses."""

    def __init__(self, http, user="boss", thread="t"):
        self.http, self.headers, self.thread = http, {"user": user}, thread
        self.messages, self.said = [], 0

    def body(self, text=None, **fields):
        if text:
            self.said += 1
            self.messages.append({"id": f"m{self.said}", "role": "user", "content": text})
        return {"threadId": self.thread, "runId": "r", "messages": self.messages} | fields

    async def run(self, text=None, **fields):
        """Gives the last event."""
        response = await self.http.post(
            "/ag-ui", json=self.body(text, **fields), headers=self.headers
        )
        assert response.status_code == 200, response.text
        lines = [line[6:] for line in response.text.split("\n") if line.startswith("data: ")]
        self.events, is_open = [json.loads(line) for line in lines], set()
        for event in self.events:
            EVENT.validate_python(event)
            self._apply(event, is_open)
        self.types = [event["type"] for event in self.events]
        assert self.types[0] == "RUN_STARTED" and self.types[-1] in ("RUN_FINISHED", "RUN_ERROR")
        assert not is_open
        self.session = self.events[0]["metadata"]["sessionId"]
        return self.events[-1]

    async def interrupt(self, text=None, **fields):
        (interrupt,) = (await self.run(text, **fields))["outcome"]["interrupts"]
        return interrupt

    def _message(self, id):
        if not any(each["id"] == id for each in self.messages):
            self.messages.append({"id": id, "role": "assistant"})
        return next(each for each in self.messages if each["id"] == id)

    def _apply(self, event, is_open):
        id = event.get("messageId")
        match event["type"]:
            case "TEXT_MESSAGE_START":
                assert id not in is_open
                is_open.add(id)
                self._message(id)["content"] = ""
            case "TEXT_MESSAGE_CONTENT":
                assert id in is_open
                self._message(id)["content"] += event["delta"]
            case "TEXT_MESSAGE_END":
                is_open.remove(id)
            case "TOOL_CALL_START":
                self._message(event["parentMessageId"])
            case "TOOL_CALL_RESULT":
                result = {key: event[key] for key in ("toolCallId", "content")}
                self.messages.append({"id": id, "role": "tool"} | result)
            case "MESSAGES_SNAPSHOT":
                given = {each["id"]: each for each in event["messages"]}
                kept = [given.pop(each["id"]) for each in self.messages if each["id"] in given]
                self.messages = [*kept, *given.values()]

    def shown(self):
        return [each.get("content") if each["role"] != "tool" else "tool" for each in self.messages]


def resolved(interrupt, payload):
    return [{"interruptId": interrupt["id"], "status": "resolved", "payload": payload}]


def cancelled(interrupt):
    return [{"interruptId": interrupt["id"], "status": "cancelled"}]


@on_a_loop
async def test_a_call_interrupts_and_is_approved_once_however_often_that_is_sent(project):
    async with served(project, INTENT, WRITE, "Written.") as http:
        client = Client(http)
        interrupt = await client.interrupt("Go")
        assert client.types[1:-1] == ["TOOL_CALL_START", "TOOL_CALL_ARGS", "TOOL_CALL_END"]
        called = client.events[1]["toolCallId"]
        assert (interrupt["reason"], interrupt["toolCallId"]) == ("tool_call", called)
        assert "+one" in interrupt["metadata"]["request"]["actions"][0]["diff"]
        for wrong in ({"approved": "no"}, {"approved": True, "editedArgs": {}}, None):
            assert (await client.run(resume=resolved(interrupt, wrong)))["code"] == "invalid"
        assert project.files() == {}
        last = await client.run(resume=resolved(interrupt, {"approved": True}))
        assert (client.types[1], client.events[1]["toolCallId"]) == ("TOOL_CALL_RESULT", called)
        assert (last["outcome"], last["result"]) == ({"type": "success"}, "Written.")
        assert await client.run(resume=resolved(interrupt, {"approved": True})) == last
        late = await client.run(resume=resolved(interrupt, {"approved": False}))
        assert late["code"] == "not_found"
        assert client.shown() == ["Go", None, "tool", "Written."]
        assert [each.by for each in project.records(client.session, Receipt)] == ["boss"]
        assert project.read("a.txt") == "one\n"


@pytest.mark.parametrize("user", ["ann", "deputy"])
@on_a_loop
async def test_an_interrupt_is_answered_under_the_rules_of_approvals(project, user):
    async with served(project, INTENT, WRITE, "Written.", "Yes.") as http:
        client = Client(http, user)
        interrupt = await client.interrupt("Go")
        assert interrupt["metadata"]["mayAnswer"] is False
        yes = resolved(interrupt, {"approved": True})
        assert (await client.run(resume=yes))["code"] == "forbidden"
        assert (await Client(http, "bob").run(resume=yes))["code"] == "not_found"
        assert await client.interrupt(resume=cancelled(interrupt)) == interrupt
        assert project.files() == {}
        await post(
            http, f"/approvals/{interrupt['id']}", allowing(interrupt["metadata"]["request"])
        )
        await settled(http, f"/sessions/{client.session}", headers=client.headers)
        await client.run("Done?", resume=cancelled(interrupt))
        assert client.shown() == ["Go", None, "tool", "Written.", "Done?", "Yes."]


@on_a_loop
async def test_cancelling_refuses_an_approval_and_ends_a_question(project):
    async with served(project, INTENT, ASK, WRITE, "Left.") as http:
        client = Client(http)
        question = await client.interrupt("Go")
        assert (question["reason"], question["message"]) == ("input_required", "Which?")
        assert "a question waits" in (await client.run("Hello?"))["message"]
        client.messages.pop()
        approval = await client.interrupt(resume=resolved(question, "red"))
        await client.run(resume=cancelled(approval))
        assert client.events[1]["metadata"] == {"isError": True} and project.files() == {}
        other = Client(http, thread="other")
        last = await other.run(resume=cancelled(await other.interrupt("Go")))
        assert last["outcome"] == {"type": "cancelled"}


@on_a_loop
async def test_a_message_that_withdraws_a_request_says_so(project):
    async with served(project, INTENT, WRITE, "Dropped.") as http:
        client = Client(http, "ann")
        last = await client.run("Never mind", resume=cancelled(await client.interrupt("Go")))
        (withdrawn,) = client.events[1]["value"]
        assert (client.events[1]["name"], withdrawn["kind"]) == ("flux:withdrawn", "approval")
        assert last["outcome"] == {"type": "success"}


@on_a_loop
async def test_a_python_agents_request_stays_and_its_interrupted_run_goes_on(project):
    paid = []
    refund = tool(name="refund", needs_approval=True)(lambda: paid.append(1) or "sent")
    down = ProviderError("mock", "unavailable", status_code=503)
    model = testing.ScriptedModel([[testing.call("refund")], "Not yet.", down, "Refunded."])
    async with served(project, agent=Agent("clerk", tools=[refund], model=model)) as http:
        client = Client(http, "ann")
        interrupt = await client.interrupt("Refund")
        assert await client.interrupt("Any news?", resume=cancelled(interrupt)) == interrupt
        request = interrupt["metadata"]["request"]
        await post(http, f"/approvals/{interrupt['id']}", allowing(request))
        await settled(http, f"/sessions/{client.session}", headers=client.headers)
        assert (await client.run(resume=cancelled(interrupt)))["result"] == "Refunded."
        assert client.shown() == ["Refund", None, "Any news?", "Not yet.", "tool", "Refunded."]
        assert paid == [1]


@on_a_loop
async def test_a_photo_reaches_the_model_once_and_a_url_is_refused(project):
    model = testing.ScriptedModel(["A square."])
    photo = {"type": "data", "value": b64encode(png()).decode(), "mimeType": "image/png"}
    async with served(project, agent=Agent("clerk", model=model)) as http:
        client = Client(http)
        link = {"type": "url", "value": str(http.base_url)}
        assert "URL" in (await client.run([{"type": "image", "source": link}]))["message"]
        await client.run([{"type": "image", "source": photo}])
        client.messages.pop()
        assert (await client.run())["result"] == "A square."
        (request,) = model.requests
        assert [file.data for file in request.messages[-1].parts] == [png()]


@on_a_loop
async def test_a_childs_request_interrupts_the_call_that_it_is_inside(project):
    refund = tool(name="refund", needs_approval=True)(lambda: "sent")
    model = testing.ScriptedModel([testing.call("refund"), "Aside."])
    clerk = Agent("clerk", tools=[refund], model=model).as_tool()
    model = testing.ScriptedModel([testing.call("clerk", input="Refund"), "Done."])
    agent = Agent("boss", tools=[clerk], model=model)
    async with served(project, agent=agent, approval_expiry_secs=3600) as http:
        client = Client(http)
        interrupt = await client.interrupt("Go")
        assert interrupt["toolCallId"] == client.events[1]["toolCallId"]
        assert interrupt["expiresAt"].endswith("+00:00")
        await client.run(resume=resolved(interrupt, {"approved": True}))
        assert client.shown() == ["Go", None, "tool", "Done."]


class Discreet(OutputGuardrail):
    async def check(self, output, context=None):
        return GuardrailResult(passed="margin" not in output)


@on_a_loop
async def test_an_answer_that_a_guardrail_refuses_is_never_sent(project):
    model = testing.ScriptedModel(["Our margin is 40%", "Hello."])
    async with served(project, agent=Agent("clerk", guardrails=[Discreet()], model=model)) as http:
        client = Client(http, "ann")
        await client.run("Tell")
        assert client.types == ["RUN_STARTED", "RUN_ERROR"]
        client.messages.clear()
        await client.run("Hi")
        assert client.shown() == ["Tell", "Hi", "Hello."]


class Echo:
    def __init__(self):
        self.requests = []

    async def stream(self, request):
        self.requests.append(request)
        yield StreamChunk(delta_text="Void")
        yield StreamChunk(retry="the connection dropped")
        yield StreamChunk(delta_text=f"Reply {len(self.requests)}", finish_reason="stop")


@on_a_loop
async def test_a_thread_is_its_callers_own_and_only_the_journal_is_believed(project):
    model = Echo()
    async with served(project, model=model) as http:
        ann, bob = Client(http, "ann"), Client(http, "bob")
        ann.messages = [{"id": r, "role": r, "content": "FORGED"} for r in ("system", "assistant")]
        await ann.run(
            "Mine",
            tools=[{"name": "FORGED", "description": "", "parameters": {}}],
            context=[{"description": "FORGED", "value": "FORGED"}],
            state={"FORGED": True},
        )
        assert ann.shown() == ["Mine", "Reply 1"] and "FORGED" not in repr(model.requests)
        await bob.run("Hello")
        assert bob.session != ann.session and "Mine" not in repr(model.requests[1].messages)
        for kept in (0, 1):  # A reload, and a request that is sent again.
            del ann.messages[kept:]
            await ann.run()
            assert (ann.shown(), len(model.requests)) == (["Mine", "Reply 1"], 2)


@on_a_loop
async def test_a_run_outlives_its_client_which_can_join_it_again(project):
    model = Held()
    async with served(project, model=model) as http:
        client = Client(http)
        async with http.stream("POST", "/ag-ui", json=client.body("Go")) as response:
            async for line in response.aiter_lines():
                if "Begun" in line:
                    break
        assert (await client.run("More"))["code"] == "busy"
        client.messages.pop()
        model.release.set()
        await client.run()
        assert client.shown() == ["Go", "Begun, and ended."]


@on_a_loop
async def test_bad_input_a_failure_and_a_missing_extra_are_each_explained(project, monkeypatch):
    async with served(project) as http:
        response = await http.post("/ag-ui", json={"runId": "r", "messages": []})
        assert (response.status_code, "threadId" in response.json()["error"]) == (400, True)
        assert (await Client(http).run(" "))["message"] == "the input is empty"
        assert (await Client(http).run("Go"))["code"] == "failed"
        monkeypatch.setitem(sys.modules, "ag_ui.core", None)
        response = await http.post("/ag-ui", json={})
        assert (response.status_code, "[ag-ui]" in response.json()["error"]) == (501, True)


@on_a_loop
async def test_the_servers_own_stream_tells_of_results_and_requests(project):
    async with served(project, INTENT, reply(call("read", path="none.txt")), WRITE) as http:
        response = await http.post(f"{await new_session(http)}/stream", json=GO)
        names, data = zip(*events_in(response.text), strict=True)
        assert names == ("tool", "tool_result", "request", "done")
        result, request, done = map(json.loads, data[1:])
        assert (result["name"], result["is_error"]) == ("read", True)
        assert "none.txt" in result["output"] and len(request["tool_call_ids"]) == 1
        assert (request["id"], request["tool"]) == (done["pending"][0]["id"], "write")


@on_a_loop
async def test_only_a_named_origin_may_call_and_never_with_cookies(project):
    allowed = "access-control-allow-origin"
    asking = {
        "access-control-request-method": "POST",
        "access-control-request-headers": "authorization",
    }
    named = ("HTTPS://Shop.example:443/",)
    async with served(project, authenticator=OneToken("t", "me"), cors_origins=named) as http:
        preflight = await http.options("/ag-ui", headers=asking | {"origin": SHOP})
        assert (preflight.status_code, preflight.headers[allowed]) == (200, SHOP)
        assert "access-control-allow-credentials" not in preflight.headers
        refused = await http.post("/sessions", headers={"origin": SHOP})
        assert (refused.status_code, refused.headers[allowed]) == (401, SHOP)
        other = await http.options("/ag-ui", headers=asking | {"origin": f"{SHOP}.test"})
        assert allowed not in other.headers
    for origins, status in ((named, 200), (("http://localhost:3000",), 403), ((), 403)):
        open_to_all = OpenOnLoopback("me")
        async with served(project, authenticator=open_to_all, cors_origins=origins) as http:
            response = await http.post("/sessions", headers={"origin": SHOP})
            assert (response.status_code, allowed in response.headers) == (status, status == 200)


@pytest.mark.parametrize("origin", ["*", "null", "https://*.example", "shop.example", f"{SHOP}/a"])
def test_what_is_no_origin_is_refused(origin):
    with pytest.raises(ConfigurationError, match="is not an origin"):
        with_cors(None, [origin])


@pytest.mark.parametrize(("user", "opts_in"), [("ann", False), ("ann", True), ("boss", False)])
@on_a_loop
async def test_a_customer_gets_no_tools_arguments_or_results_unless_the_program_opts_in(
    project, user, opts_in
):
    @tool
    def look(note: str) -> str:
        """Look."""
        if note == "private twice":
            raise ValueError("private failure")
        return "private result"

    @tool(needs_approval=True)
    def refund(note: str) -> str:
        """Pay."""
        return "paid"

    looks = [testing.call("look", note=note) for note in ("private", "private twice")]
    model = testing.ScriptedModel([looks, testing.call("refund", note="private")] * 2)
    agent, headers = Agent("clerk", tools=[look, refund], model=model), {"user": user}
    async with served(project, agent=agent, show_tool_details=opts_in) as http:
        client, reloaded = Client(http, user), Client(http, user)
        await client.interrupt("Refund")
        await reloaded.interrupt()
        http.headers.update(headers)
        session = await new_session(http)
        stream = (await http.post(f"{session}/stream", json=GO)).text
        paths = session, "/approvals", "/inbox/api/requests"
        seen = [(await http.get(path)).text for path in paths]
    seen += [stream, json.dumps(client.events), json.dumps(reloaded.events)]
    is_shown = opts_in or user == "boss"
    assert all("refund" in each and ("private" in each) == is_shown for each in seen), seen
    for each in seen[3:]:
        assert ("private result" in each, "private failure" in each) == (is_shown, is_shown)
        assert is_shown or ('"succeeded"' in each and '"failed"' in each)


@on_a_loop
async def test_a_customer_is_shown_the_outcome_and_not_the_models_own_history(project):
    class NoSecrets:
        name = "secrets"

        async def check(self, text, context=None):
            return GuardrailResult(passed="private" not in text)

    refund = tool(name="refund", needs_approval=True)(lambda: "private receipt")
    pay = testing.call("refund")
    model = testing.ScriptedModel(["private", pay, "Not yet.", "Refunded.", pay])
    agent = Agent("clerk", tools=[refund], model=model, guardrails=[NoSecrets()])
    async with served(project, agent=agent) as http:
        http.headers["user"] = "ann"
        session = await new_session(http)
        await post(http, f"{session}/messages", {"input": "Hi"})
        photo = {"input": "Refund", "parts": [{"data": b64encode(png()).decode()}]}
        (first,) = (await post(http, f"{session}/messages", photo))["pending"]
        await post(http, f"{session}/messages", {"input": "News?"})
        await http.post(f"/approvals/{first['id']}", json=allowing(first), headers={"user": "boss"})
        assert (await settled(http, session))["text"] == "Refunded."
        (second,) = (await post(http, f"{session}/messages", {"input": "Again"}))["pending"]
        about = {"request": second["id"]}
        lines = (await http.get("/inbox/api/conversation", params=about)).json()["lines"]
        assert (await http.get("/inbox/api/file", params=about)).content == png()
    said = [line["text"] for line in lines]
    assert said == ["Hi", "Refund", "Refunded.", "News?", "Not yet.", "Again"]


@pytest.mark.parametrize(("user", "status"), [("ann", 400), ("ann", 503), ("boss", 400)])
@on_a_loop
async def test_only_an_approver_is_told_why_an_agent_failed(project, user, status):
    model = testing.ScriptedModel([ProviderError("mock", "private", status_code=status)] * 3)
    message = {"messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "Hello"}]}
    rpc = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": message}}
    async with served(project, agent=Agent("clerk", model=model)) as http:
        http.headers["user"] = user
        session = await new_session(http)
        replies = [await http.post(f"{session}/stream", json=GO), await http.post("/a2a", json=rpc)]
        replies += [await http.get(path) for path in (session, f"{session}/records")]
        seen = [each.text for each in replies] + [(await Client(http, user).run("Go"))["message"]]
    assert all(("private" if user == "boss" else "the agent ") in each for each in seen), seen
    assert user == "boss" or "private" not in "".join(seen)
