"""A request that is sent again starts nothing, and no request reads all of a long run."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from flux.host.answers import Value
from flux.host.host import Host
from flux.journal import run_states, warm_journals
from flux.journal.records import RequestKey
from flux.journal.store import KeyUsed
from flux.journal.stores.sqlite import SQLiteStore
from tests.support.project import INTENT
from tests.support.serving import started, until
from tests.surfaces.server.test_http_api import (
    ASK,
    GO,
    WAITING,
    allowing,
    events_in,
    new_session,
    on_a_loop,
    post,
    served,
    settled,
)

KEY = {"Idempotency-Key": "order-7"}
PAY = 'flow pay(amount: Number)\n  append(path: "paid", content: "{amount};")\n'
ASKING = 'flow ask\n  repeat 100\n    await n: Number = "next"\n    observe(kind: "n", data: n)\n'


@on_a_loop
async def test_copies_of_a_flows_request_pay_once_on_any_server(project):
    project.write(".flux/flows/pay.flux", PAY)
    body = {"inputs": {"amount": 20}}
    async with served(project, allow=["append"]) as one, served(project, allow=["append"]) as two:
        copies = [post(http, "/flows/pay", body, headers=KEY) for http in (one, two, one, two)]
        first, *others = await asyncio.gather(*copies)
        assert others == [first] * 3
        other = await two.post("/flows/pay", json={"inputs": {"amount": 2}}, headers=KEY)
        assert other.status_code == 409
        await post(two, "/flows/pay", {"inputs": {"amount": 3}}, headers={"Idempotency-Key": "8"})
    assert project.read("paid") == "20;3;"
    assert project.store.verify().problems == []


@on_a_loop
async def test_sessions_messages_and_streams_are_taken_once(project):
    async with served(project, INTENT, ASK, "Red it is.") as http:
        session = await new_session(http, headers=KEY)
        assert await new_session(http, headers=KEY) == session
        asked = await post(http, f"{session}/messages", GO, headers=KEY)
        assert await post(http, f"{session}/messages", GO, headers=KEY) == asked
        red, again = {"input": "red"}, {"Idempotency-Key": "red"}
        assert (await http.post(f"{session}/messages", json=red, headers=KEY)).status_code == 409
        done = await post(http, f"{session}/messages", red, headers=again)
        assert done["text"] == "Red it is."
        assert await post(http, f"{session}/messages", red, headers=again) == done
        streamed = await http.get(f"{session}/stream", params=red, headers=again)
        assert ("text", "Red it is.") in events_in(streamed.text)
    assert len(project.store.runs()) == 2


@on_a_loop
async def test_an_answer_that_is_sent_again_gets_the_first_ones_reply(project):
    project.write(".flux/flows/ask.flux", ASKING)
    project.write(".flux/flows/pay.flux", PAY)
    async with served(project) as http:
        question = f"/questions/{(await post(http, '/flows/ask'))['pending'][0]['id']}"
        assert (await http.post(question, json={"value": "x"}, headers=KEY)).status_code == 400
        first = await post(http, question, {"value": 1}, headers=KEY)
        assert await post(http, question, {"value": 1}, headers=KEY) == first
        assert (await http.post(question, json={"value": 2}, headers=KEY)).status_code == 409
        (approval,) = (await post(http, "/flows/pay", {"inputs": {"amount": 1}}))["pending"]
        path = f"/approvals/{approval['id']}"
        accepted = await post(http, path, allowing(approval), headers=KEY)
        await settled(http, f"/sessions/{accepted['session_id']}")
        assert await post(http, path, allowing(approval), headers=KEY) == accepted
    assert project.read("paid") == "1;"


@pytest.mark.parametrize("kind", ["memory", "sqlite", "postgres"])
def test_a_store_takes_a_key_once_whatever_a_server_saw_before(tmp_path, request, kind):
    where = {"memory": None, "sqlite": tmp_path / "store"}
    store = where[kind] if kind in where else request.getfixturevalue("database")

    async def play():
        async with Host(tmp_path, store=store) as host:
            await host.prepare()
            program = host.load(ASKING, "ask.flux")
            start, answer = (replace(host.options, request=RequestKey(key, "")) for key in "ab")
            await host.start_flow(program, {}, options=start).execute()
            with pytest.raises(KeyUsed):
                host.start_flow(program, {}, options=start)
            (info,) = host.store.runs()
            await host.resume(info, Value(1), options=answer).execute()
            with pytest.raises(KeyUsed):
                host.resume(info, Value(1), options=answer)

    asyncio.run(play())


def test_a_retry_after_postgresql_restarts_joins_the_run_that_the_503_named(
    project, postgres, database
):
    project.write(".flux/flows/wait.flux", WAITING)
    command = ["serve", "--bind", "127.0.0.1:0", "--no-auth", "--allow", "append"]
    with ThreadPoolExecutor() as threads, started(project, *command, "--store", database) as server:
        cut = threads.submit(server.http.post, "/flows/wait", headers=KEY)
        until(lambda: project.files().get("log"))
        postgres.stop()
        try:
            named = cut.result().json()
        finally:
            postgres.start()
        assert (cut.result().status_code, named["run"]) == (503, 1)
        project.write("go", "")
        retry = lambda: server.http.post("/flows/wait", headers=KEY).json()  # noqa: E731
        result = until(lambda: "status" in (reply := retry()) and reply)
    assert (result["session_id"], result["status"]) == (named["session_id"], "done")
    assert project.read("log") == "<>"


@on_a_loop
async def test_a_late_answer_reads_no_more_than_an_early_one(project, monkeypatch):
    monkeypatch.setattr(warm_journals, "FEWEST_RECORDS", 0)
    monkeypatch.setattr(run_states, "FEWEST_RECORDS", 0)
    read, records = [], SQLiteStore.records

    def counted(*given):
        read.extend(found := records(*given))
        return found

    monkeypatch.setattr(SQLiteStore, "records", counted)
    monkeypatch.setattr(SQLiteStore, "runs", None)
    project.write(".flux/flows/ask.flux", ASKING)
    async with served(project) as http:
        result, counts = await post(http, "/flows/ask"), []
        for _ in range(15):
            read.clear()
            result = await post(http, f"/questions/{result['pending'][0]['id']}", {"value": 1})
            state = (await http.get(f"/sessions/{result['session_id']}")).json()
            assert state["pending"] == result["pending"]
            counts.append(len(read))
    assert len(set(counts[1:])) == 1
