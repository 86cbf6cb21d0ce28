"""Our server with the official client, and our client with the SDK's own server."""

import asyncio
import json
import shlex
from contextlib import asynccontextmanager
from functools import wraps
from uuid import uuid4

import httpx
import pytest
from a2a.client import A2ACardResolver, ClientConfig, create_client
from a2a.helpers import proto_helpers as helpers
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import a2a_pb2 as a2a
from a2a.utils import errors
from google.protobuf.json_format import ParseDict
from msgspec.structs import replace
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from flux.exceptions import JournalError
from flux.host.driver import Driver
from flux.http import AuthMiddleware, Listener, Principal
from flux.journal.stores.sqlite import SQLiteStore
from flux.services.a2a import routes
from flux.services.a2a.card import CARD_PATH
from flux.system.local import LocalSystem
from flux.system.remote.client import RemoteSystem
from tests.support.project import INTENT, call, reply
from tests.support.remote import TOKEN, served_in_a_thread
from tests.support.serving import started

both_versions = pytest.mark.parametrize("version", ["1.0", "0.3"])
ASK = {"text": "Let me ask.", **reply(call("ask_user", question="Which?", options=["a", "b"]))}
WAITING = "agent_loop waiting\n  wait()\n  return input\n"
SEND = """\
flow f(url: String, task: String, secret: String)
  return a2a.send(url, message: "Hi", task, secret)
"""
GRANTED = '[private_net]\nweb = ["127.0.0.1"]\n'


def in_a_loop(test):
    return wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


class ByName:
    async def principal(self, request):
        return Principal(request.headers["authorization"].removeprefix("Bearer "), True)


@asynccontextmanager
async def served(project, model=None, gate=None):
    """With a `gate`, each turn waits for it and then gives its input back."""
    async with project.host(store=SQLiteStore(project.home), model=model) as host:

        @host.operation(effects=["read"], idempotent=True, risk="low")
        async def wait() -> None:
            await gate.wait()

        def start(principal, text, session, key):
            loop = gate and host.load(WAITING, "loop.flux")
            options = replace(driver.options, caller=principal.name, request=key)
            return host.start_turn(text, options=options, session=session, loop=loop)

        driver = Driver(host, "test")
        app = Starlette(
            routes=routes(driver, start, name="N", description="D", url="", bearer=True)
        )
        async with Listener(
            AuthMiddleware(app, ByName(), public=[CARD_PATH]), "127.0.0.1:0"
        ) as listener:
            yield listener.url
            await driver.drain(0)
        host.store.close()


@asynccontextmanager
async def official(url, version, name="ada", **config):
    headers = {"authorization": f"Bearer {name}"}
    async with httpx.AsyncClient(
        headers=headers, verify=False, trust_env=False, timeout=60
    ) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        assert card.security_schemes["bearer"].http_auth_security_scheme.scheme == "bearer"
        del card.supported_interfaces[1 if version == "1.0" else 0]
        assert card.supported_interfaces[0].protocol_version == version
        yield await create_client(card, ClientConfig(httpx_client=http, **config))


async def say(client, *parts, **fields):
    parts = [a2a.Part(text=part) if isinstance(part, str) else part for part in parts]
    message = a2a.Message(role=a2a.ROLE_USER, parts=parts, **{"message_id": uuid4().hex} | fields)
    return [each async for each in client.send_message(a2a.SendMessageRequest(message=message))]


def chunks(events):
    return [each.artifact_update for each in events if each.HasField("artifact_update")]


def assembled(events):
    text = ""
    for chunk in chunks(events):
        text = text * chunk.append + chunk.artifact.parts[0].text
    return text


@both_versions
@in_a_loop
async def test_a_streamed_task_holds_only_the_agents_own_answer(project, version):
    intent = reply(call("declare_intent", summary="Work", capabilities=["agents"]))
    task = {"text": "One moment.", **reply(call("task", role="scout", task="Look"))}
    model = project.script(intent, task, "SCOUTED", "All is well here.")
    async with served(project, model) as url, official(url, version) as client:
        events = await say(client, "Go")
        got = await client.get_task(a2a.GetTaskRequest(id=events[0].task.id))
    assert events[0].task.status.state == a2a.TASK_STATE_WORKING
    assert events[-1].status_update.status.state == a2a.TASK_STATE_COMPLETED
    assert assembled(events) == got.artifacts[0].parts[0].text == "All is well here."
    sent = "".join(chunk.artifact.parts[0].text for chunk in chunks(events))
    assert sent == "One moment.All is well here."
    assert chunks(events)[-1].last_chunk
    assert (await project.host().replay(got.context_id)).result == "All is well here."


@both_versions
@in_a_loop
async def test_a_question_is_answered_across_a_restart_and_repeats_do_nothing(project, version):
    model = project.script(INTENT, ASK, ASK, "Done.", "Again.")
    async with served(project, model) as url, official(url, version) as client:
        events = await say(client, "Go", message_id="first")
    task, status = events[0].task, events[-1].status_update.status
    assert status.state == a2a.TASK_STATE_INPUT_REQUIRED
    assert (status.message.parts[0].text, assembled(events)) == ("Which?\n- a\n- b", "")
    async with served(project, model) as url, official(url, version, streaming=False) as client:
        assert (await say(client, "Go", message_id="first"))[0].task.id == task.id
        twice = (say(client, "a", task_id=task.id, message_id="second") for _ in range(2))
        for (event,) in await asyncio.gather(*twice):
            assert event.task.status.state == a2a.TASK_STATE_INPUT_REQUIRED
        (done,) = await say(client, "b", task_id=task.id)
        assert done.task.artifacts[0].parts[0].text == "Done."
        assert [message.parts[0].text for message in done.task.history][::2] == ["Go", "a", "b"]
        with pytest.raises(errors.UnsupportedOperationError, match="has ended"):
            await say(client, "c", task_id=task.id)
        for _ in range(2):
            (more,) = await say(client, "More", context_id=task.context_id, message_id="third")
            assert more.task.id == f"{task.context_id}.2"
    assert len(project.store.runs()) == 2


@both_versions
@in_a_loop
async def test_a_working_task_is_followed_or_cancelled_by_its_owner_alone(project, version):
    gate = asyncio.Event()
    async with (
        served(project, gate=gate) as url,
        official(url, version, streaming=False, polling=True) as client,
        official(url, version) as follower,
        official(url, version, "eve") as other,
    ):
        task = (await say(client, "Order", helpers.new_data_part({"id": 7})))[0].task
        assert task.status.state == a2a.TASK_STATE_WORKING
        with pytest.raises(errors.UnsupportedOperationError, match="still working"):
            await say(client, "More", context_id=task.context_id)
        for attempt in (
            other.get_task(a2a.GetTaskRequest(id=task.id)),
            other.cancel_task(a2a.CancelTaskRequest(id=task.id)),
            anext(other.subscribe(a2a.SubscribeToTaskRequest(id=task.id))),
            say(other, "Hi", task_id=task.id),
        ):
            with pytest.raises(errors.TaskNotFoundError):
                await attempt
        with pytest.raises(errors.InvalidParamsError, match="no such context"):
            await say(other, "Hi", context_id=task.context_id)

        cancel = a2a.CancelTaskRequest(id=(await say(client, "Never mind"))[0].task.id)
        assert (await client.cancel_task(cancel)).status.state == a2a.TASK_STATE_CANCELED
        with pytest.raises(errors.TaskNotCancelableError):
            await client.cancel_task(cancel)

        events = follower.subscribe(a2a.SubscribeToTaskRequest(id=task.id))
        assert (await anext(events)).task.id == task.id
        gate.set()
        assert assembled([each async for each in events]) == 'Order\n{"id":7}'


@in_a_loop
async def test_no_message_approves(project):
    model = project.script(INTENT, reply(call("write", path="a.txt", content="x")))
    async with served(project, model) as url, official(url, "1.0", streaming=False) as client:
        task = (await say(client, "Go"))[0].task
        assert task.status.state == a2a.TASK_STATE_AUTH_REQUIRED
        assert "approval" in task.status.message.parts[0].text
        with pytest.raises(errors.UnsupportedOperationError, match="no A2A message"):
            await say(client, "yes", task_id=task.id)
    assert project.files() == {}


@in_a_loop
async def test_what_is_not_served_gets_the_protocols_own_error(project, caplog):
    def message(*parts):
        return {"message": {"messageId": "m", "role": "ROLE_USER", "parts": parts}}

    pictures_only = {"configuration": {"acceptedOutputModes": ["image/png"]}}
    cases = [
        ("1.0", "ListTasks", {"pageSize": 0}, -32602),
        ("1.0", "ListTasks", {"pageSize": 101}, -32602),
        ("1.0", "ListTasks", {"pageToken": "é"}, -32602),
        ("1.0", "ListTasks", {"pageToken": "WzFd"}, -32602),
        ("1.0", "ListTasks", {"historyLength": -1}, -32602),
        ("1.0", "ListTasks", {"status": "TASK_STATE_RUNNING"}, -32602),
        ("1.0", "SendMessage", message({"text": "x", "mediaType": "image/png"}), -32005),
        ("1.0", "SendMessage", message({"raw": "/w==", "mediaType": "text/plain"}), -32005),
        ("1.0", "SendMessage", message({"text": "x"}) | pictures_only, -32005),
        ("1.0.7", "GetTask", {"id": "t"}, -32001),
        ("1.1", "GetTask", {"id": "t"}, -32009),
        ("0.2", "tasks/get", {"id": "t"}, -32009),
        ("1.0", "GetExtendedAgentCard", {}, -32004),
        ("1.0", "ListTaskPushNotificationConfigs", {"taskId": "t"}, -32003),
        ("1.0", "SendMessage", message({"raw": "eA=="}), -32005),
        ("1.0", "SendMessage", message({"text": " "}), -32602),
        ("1.0", "SendMessage", {}, -32602),
        ("1.0", "SendMessage", {"message": 1}, -32602),
        ("", "message/send", {}, -32602),
        ("1.0", "GetTask", {"id": "\0.1"}, -32001),
        ("", "GetTask", {"id": "t"}, -32009),
        ("", "tasks/get", {"id": "t"}, -32001),
    ]
    async with (
        served(project) as url,
        httpx.AsyncClient(verify=False, trust_env=False, timeout=60) as http,
    ):
        for version, method, params, code in cases:
            headers = {"authorization": "Bearer ada"} | (
                {"a2a-version": version} if version else {}
            )
            body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            response = await http.post(f"{url}/a2a", json=body, headers=headers)
            assert response.json()["error"]["code"] == code, method
        for content in ("{", '{"id": NaN}', '{"id": "\\ud800"}'):
            response = await http.post(f"{url}/a2a", content=content, headers=headers)
            assert (response.status_code, response.json()["error"]["code"]) == (400, -32700)
        as_text = headers | {"content-type": "text/plain"}
        response = await http.post(f"{url}/a2a", json=body, headers=as_text)
        assert (response.status_code, response.json()["error"]["code"]) == (415, -32005)
        for body in ([], [1], {}, 1, "text", {"jsonrpc": "2.0", "method": 1}):
            response = await http.post(f"{url}/a2a", json=body, headers=headers)
            assert response.json()["error"]["code"] == -32600, body
    assert (project.store.runs(), "Traceback" in caplog.text) == ([], False)


@in_a_loop
async def test_a_caller_lists_its_own_tasks_newest_first_by_cursor(project):
    async def listed(client, **filters):
        page = await client.list_tasks(a2a.ListTasksRequest(**filters))
        return [task.id for task in page.tasks], page

    async with (
        served(project, project.script("One.", ASK)) as url,
        official(url, "1.0", streaming=False) as client,
        official(url, "1.0", "eve", streaming=False) as other,
    ):
        tasks = [(await say(client, word))[0].task for word in "abc"]
        asking = (await say(client, "More", context_id=tasks[0].context_id))[0].task
        theirs = (await say(other, "Hi"))[0].task

        ids, whole = await listed(client)
        assert sorted(ids) == sorted(task.id for task in (*tasks, asking))
        times = [task.status.timestamp.ToMilliseconds() for task in whole.tasks]
        assert times == sorted(times, reverse=True)
        assert (whole.page_size, whole.total_size, whole.next_page_token) == (50, 4, "")
        assert not any(task.artifacts for task in whole.tasks)

        first, page = await listed(client, page_size=3)
        assert (await listed(client, status=a2a.TASK_STATE_INPUT_REQUIRED))[0] == [asking.id]
        since = whole.tasks[1].status.timestamp
        recent = [id for id, at in zip(ids, times, strict=True) if at >= times[1]]
        assert (await listed(client, status_timestamp_after=since))[0] == recent
        await say(client, "One that comes between pages")
        rest, page = await listed(client, page_size=3, page_token=page.next_page_token)
        assert (first + rest, page.next_page_token) == (ids, "")

        one = {"context_id": tasks[1].context_id}
        (task,) = (await listed(client, **one, include_artifacts=True, history_length=0))[1].tasks
        assert (task.artifacts[0].parts[0].text, len(task.history)) == ("One.", 0)
        assert ((await listed(other))[0], (await listed(other, **one))[0]) == ([theirs.id], [])


@in_a_loop
async def test_a_client_with_a_base_url_sends_a_text_file_and_its_version_in_the_query(project):
    (gate := asyncio.Event()).set()
    part = {"raw": "77u/Y2Fmw6k=", "mediaType": "Text/Plain; charset=utf-8"}
    params = {"message": {"messageId": "m", "role": "ROLE_USER", "parts": [part]}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params}
    headers = {"authorization": "Bearer ada", "content-type": "application/a2a+json"}
    async with (
        served(project, gate=gate) as url,
        httpx.AsyncClient(base_url=f"{url}/a2a", verify=False, trust_env=False, timeout=60) as http,
    ):
        sent = await http.post("", json=body, headers=headers, params={"A2A-Version": "1.0"})
    assert sent.url.path == "/a2a/"
    assert sent.json()["result"]["task"]["artifacts"][0]["parts"] == [{"text": "café"}]


@in_a_loop
async def test_the_card_has_only_the_fields_of_the_version_that_asks(project):
    async with (
        served(project) as url,
        httpx.AsyncClient(verify=False, trust_env=False, timeout=60) as http,
    ):
        new = await http.get(url + CARD_PATH, headers={"a2a-version": "1.0"})
        cached = {"if-none-match": new.headers["etag"]}
        same = await http.get(url + CARD_PATH, headers=cached | {"a2a-version": "1.0"})
        old = await http.get(url + CARD_PATH, headers=cached)
    strictly_read = ParseDict(new.json(), a2a.AgentCard())
    assert strictly_read.supported_interfaces[0].url == old.json()["url"] == f"{url}/a2a"
    assert old.json()["securitySchemes"]["bearer"]["type"] == "http"
    assert (same.status_code, new.headers["vary"]) == (304, "A2A-Version")


@pytest.mark.parametrize(
    ("failure", "status", "said"),
    [(JournalError, 503, "cannot use"), (KeyError, 500, "its log has the cause")],
)
@in_a_loop
async def test_a_failure_reaches_the_client_with_no_secret(project, caplog, failure, status, said):
    def start(*_):
        raise failure("cannot use hunter2-hunter2")

    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "Go"}]}
    async with (
        project.host() as host,
        httpx.AsyncClient(verify=False, trust_env=False, timeout=60) as http,
    ):
        host.secrets.register("PASSWORD", "hunter2-hunter2")
        card = {"name": "N", "description": "D", "url": "", "bearer": True}
        app = Starlette(routes=routes(Driver(host, "test"), start, **card))
        async with Listener(AuthMiddleware(app, ByName()), "127.0.0.1:0") as listener:
            for method in ("SendMessage", "SendStreamingMessage"):
                body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": message}}
                headers = {"authorization": "Bearer ada", "a2a-version": "1.0"}
                sent = await http.post(f"{listener.url}/a2a", json=body, headers=headers)
                assert (sent.status_code, sent.json()["error"]["code"]) == (status, -32603)
                assert said in sent.text and "hunter2" not in sent.text + caplog.text


class Asking(AgentExecutor):
    async def execute(self, context, event_queue):
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        if context.current_task is None:
            await event_queue.enqueue_event(helpers.new_task_from_user_message(context.message))
            await updater.requires_input(updater.new_agent_message([a2a.Part(text="Who?")]))
        else:
            await updater.add_artifact([a2a.Part(text=f"Hello, {context.get_user_input()}")])
            await updater.complete()

    async def cancel(self, context, event_queue):
        raise errors.UnsupportedOperationError


@asynccontextmanager
async def peer(card=None, endpoint=None):
    """The SDK's own server, unless an `endpoint` stands in. Gives its URL and what was posted."""
    handler = DefaultRequestHandler(Asking(), InMemoryTaskStore(), a2a.AgentCard())
    endpoint = endpoint or create_jsonrpc_routes(handler, "/rpc", None, True)[0].endpoint
    posted = []

    async def rpc(request):
        posted.append(((await request.json())["method"], request.headers.get("authorization")))
        return await endpoint(request)

    app = Starlette(
        routes=[Route("/rpc", rpc, methods=["POST"]), Route(CARD_PATH, JSONResponse(card))]
    )
    async with Listener(app, "127.0.0.1:0") as listener:
        yield listener.url, posted


def card_of(version, url="/rpc"):
    interface = {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": version}
    return {"supportedInterfaces": [interface]} if version == "1.0" else {"url": url}


async def send(project, url, task="", secret="", allow=("a2a.send(127.0.0.1)",), **options):
    async with project.host(allow=allow, **options) as host:
        inputs = {"url": url, "task": task, "secret": secret}
        return await host.run_flow(SEND, inputs)


@both_versions
@in_a_loop
async def test_send_speaks_the_version_of_the_card(project, version):
    project.configure(GRANTED + '[web.secrets]\nPEER = ["127.0.0.1"]')
    project.env["PEER"] = "peer-token-123"
    async with peer(card_of(version)) as (url, posted):
        asked = (await send(project, url, secret="PEER")).result
        assert (asked["state"], asked["text"]) == ("input-required", "Who?")
        done = (await send(project, url, asked["task"])).result
    assert done == asked | {"state": "completed", "text": "Hello, Hi"}
    method = "SendMessage" if version == "1.0" else "message/send"
    assert posted == [(method, "Bearer peer-token-123"), (method, None)]
    assert b"peer-token-123" not in project.stored_bytes()


@in_a_loop
async def test_send_falls_back_and_waits_at_an_old_endpoint_with_no_card(project):
    made = [{"parts": [{"kind": "data", "data": {"n": 1}}]}]
    replies = [
        {"error": {"code": -32601, "message": "no such method"}},
        {"result": {"id": "t", "status": {"state": "working"}}},
        {"result": {"id": "t", "status": {"state": "completed"}, "artifacts": made}},
        {"result": {"nothing": "of the kind"}},
    ]

    async def old(request):
        return JSONResponse(replies.pop(0))

    project.configure(GRANTED)
    async with peer(endpoint=old) as (url, posted):
        assert (await send(project, f"{url}/rpc")).result["text"] == '{"n":1}'
        assert [method for method, _ in posted] == ["SendMessage", "message/send", "tasks/get"]
        assert "is not A2A" in (await send(project, f"{url}/rpc")).error


@both_versions
@in_a_loop
async def test_send_finds_the_answer_wherever_the_agent_put_it(project, version):
    def spelt(prefix, word):
        return f"{prefix}_{word}".upper().replace("-", "_") if version == "1.0" else word

    def said(text, role="agent"):
        return {"role": spelt("role", role), "parts": [{"text": text}]}

    def task(message=None, state="completed", **more):
        status = {"state": spelt("task_state", state), "message": message}
        return {"id": "t", "status": status, **more}

    asked, file = said("Hi", "user"), {"parts": [{"url": "report.pdf"}]}
    history = [asked, said("Looking"), said("42")]
    cases = [
        ("42", task(history=history)),
        ("42", task(said("42"), history=history[:2])),
        ("42", task(said("Done"), artifacts=[said("42")], history=history[:2])),
        ("42", task(said(" "), artifacts=[said(""), said("")], history=history)),
        ("42\n[a file, which is left out]", task(said("42"), artifacts=[file])),
        ("Who?", task(state="input-required", history=[asked, said("Who?")])),
        ("", task(history=[asked, said("Who?"), said("Ada", "user")])),
        ("42", task(), task(history=history)),
    ]

    async def answer(request):
        is_wrapped = (await request.json())["method"] == "SendMessage"
        return JSONResponse({"result": {"task": tasks.pop(0)} if is_wrapped else tasks.pop(0)})

    project.configure(GRANTED)
    async with peer(card_of(version), answer) as (url, _):
        for expected, *tasks in cases:
            assert ((await send(project, url)).result["text"], tasks) == (expected, [])
        tasks = [task(history=history)]
        done = await asyncio.to_thread(project.flux, "a2a", url, "Hi")
    assert (done.returncode, done.stdout) == (0, "42\n")


@in_a_loop
async def test_send_goes_through_a_remote_system(project):
    project.configure(GRANTED)
    with served_in_a_thread(lambda *_: LocalSystem(project.root, environ=project.env)) as remote:
        async with peer(card_of("1.0")) as (url, _):
            outcome = await send(project, url, system=RemoteSystem(remote, TOKEN))
    assert outcome.result["text"] == "Who?"


@in_a_loop
async def test_send_is_held_by_policy_and_the_guard(project):
    async with peer() as (far, posted):
        elsewhere = card_of("1.0", far.replace("127.0.0.1", "localhost") + "/rpc")
        async with peer(elsewhere) as (url, _):
            assert (await send(project, url, allow=())).status == "awaiting_approval"
            assert "need a grant" in (await send(project, url)).error
            project.configure(GRANTED)
            assert "[web.secrets]" in (await send(project, url, secret="HOME")).error
            assert "needs its own approval" in (await send(project, url)).error
            denied = await send(project, url, deny=["http.request(localhost)"], assume_yes=True)
            assert "which is denied" in denied.error
    assert posted == []


@in_a_loop
async def test_the_command_says_how_to_answer(project):
    project.env["TOKEN"] = "ada-lovelace"
    async with served(project, project.script(INTENT, ASK, "Done.")) as url:
        asked = await asyncio.to_thread(project.flux, "a2a", url, "Go", "--token-variable", "TOKEN")
        assert (asked.returncode, asked.stdout) == (4, "Which?\n- a\n- b\n")
        again = shlex.split(asked.stderr.partition("To go on: flux ")[2])
        done = await asyncio.to_thread(project.flux, *again)
    assert (done.returncode, done.stdout) == (0, "Done.\n")


@in_a_loop
async def test_a_typed_url_grants_its_origin_alone_and_lifts_no_denial(project):
    async with peer() as (far, posted), peer(card_of("1.0", f"{far}/rpc")) as (url, _):
        led = await asyncio.to_thread(project.flux, "a2a", url, "Go", "--yes", "--json")
        assert "need a grant" in json.loads(led.stdout)["error"]
        project.configure('[permissions]\ndeny = ["a2a.send(127.0.0.1)"]')
        denied = await asyncio.to_thread(project.flux, "a2a", f"{far}/rpc", "Go")
    assert (led.returncode, denied.returncode, posted) == (3, 3, [])


@in_a_loop
async def test_in_the_older_version_a_stream_that_parks_ends_with_a_final_event(project):
    parts = [{"kind": "text", "text": '"final":false'}]
    message = {"kind": "message", "messageId": "m", "role": "user", "parts": parts}
    body = {"jsonrpc": "2.0", "id": 1, "method": "message/stream", "params": {"message": message}}
    async with (
        served(project, project.script(ASK)) as url,
        httpx.AsyncClient(verify=False, trust_env=False, timeout=60) as http,
    ):
        sent = await http.post(f"{url}/a2a", json=body, headers={"authorization": "Bearer ada"})
    first, *_, last = (json.loads(line[5:])["result"] for line in sent.text.splitlines() if line)
    assert first["history"][0]["parts"] == parts
    assert (last["status"]["state"], last["final"]) == ("input-required", True)


def test_the_command_serves_without_the_sdks_deprecated_tracing(project):
    project.env["PYTHONWARNINGS"] = "error:Legacy A2A tracing:DeprecationWarning"
    with started(project, "serve", "-m", "mock", "--bind", "127.0.0.1:0") as server:
        assert server.http.get(CARD_PATH).status_code == 200
