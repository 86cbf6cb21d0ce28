"""Invoking an operation through Exchange: the checks, the record, and idempotency keys."""

import asyncio
import json
import re
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx2
import pytest
from sqlalchemy import NullPool, create_engine

from flux.http.rate_limit import RateLimiter, TooManyRequests
from flux_exchange import executions
from flux_exchange.deployment import Deployment
from flux_exchange.principals import Principal
from flux_exchange.routes.operations import quotas
from tests.support.exchange import exchange
from tests.support.serving import until
from tests.support.vendor import KEY, OVENS, connect, vendor

READ, WRITE = "kiln-oven-get", "kiln-firing-start"
OVEN, FIRING = {"oven": "a"}, {"oven": "a", "peak": 1260}
ENVELOPE = 'quirks.error_envelope = { message_pointer = "/error" }'
STUDIO = """
id = "studio"
authority = "example.studio.api"
base_url = "https://{name}.studio.example"
default_auth = [{ credentials = ["studio.key"] }]
auth = [{ name = "studio.key", scheme = "bearer", env = ["STUDIO_KEY"] }]
config = [{ name = "name", label = "Name", help = "Of the studio", binds = "endpoint.name" }]
[[operations]]
id = "studio-get"
method = "GET"
path = "/"
direction = "read"
risk = "low"
idempotency = "idempotent"
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("invoke")
    with vendor() as kiln, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        definitions = kiln.definition(folder / "providers").parent
        text = (definitions / "kiln.toml").read_text()
        away = text.replace(kiln.url, f"http://127.0.0.1:{deaf.getsockname()[1]}")
        (definitions / "away.toml").write_text(away.replace("kiln", "away"))
        terse = text.replace("max_pages = 5", "max_pages = 2").replace("expose = false", ENVELOPE)
        (definitions / "terse.toml").write_text(terse.replace("kiln", "terse"))
        (definitions / "studio.toml").write_text(STUDIO)
        other = STUDIO.replace("studio", "wheel")
        (definitions / "wheel.toml").write_text(f'runtime = "process"\n{other}')
        with exchange(folder, [definitions], at_once=3) as e:
            e.kiln, e.folder, e.agent = kiln, folder, e.account()
            yield e


@pytest.fixture
def e(served):
    served.kiln.requests.clear()
    served.kiln.echoes = False
    for path in ("kiln/instances/default", "kiln/instances/south", "studio", "away", "terse"):
        served.http.delete(f"/api/connections/{path}")
    served.http.put("/api/grants", json={"grants": []})
    return served


def invoke(client, operation, input, key=None, query="", **options):
    headers = {"idempotency-key": key} if key else {}
    path = f"/api/operations/{operation}/invoke{query}"
    return client.post(path, json=input, headers=headers, **options)


def said(reply, *fields):
    return reply.status_code, *(reply.json()[field] for field in fields)


def content(reply):
    assert reply.status_code == 200, reply.text
    return json.loads(reply.json()["content"])


def recorded(e, limit):
    return e.http.get(f"/api/executions?limit={limit}").json()["executions"]


def effective(e):
    return e.agent.get("/api/catalogue/effective").json()


def connect_to(e, connector):
    credentials = {"credentials": {f"{connector}.key": KEY}}
    e.http.post(f"/api/connections/{connector}", json=credentials).raise_for_status()
    e.http.put(f"/api/grants/{connector}", json={}).raise_for_status()


def run_flow(project, e, source):
    project.env["FLUX_EXCHANGE_URL"] = e.url
    project.env["FLUX_EXCHANGE_SERVICE_ACCOUNT_TOKEN"] = e.agent.token

    async def run():
        async with project.host() as host:
            await host.prepare()
            return await host.start_flow(host.load(source, "f.flux"), {}).execute()

    return asyncio.run(run())


def test_checks_come_in_order_and_each_refusal_is_recorded(e):
    assert invoke(e.client("fxsa_" + "0" * 64), "nothing", {}).status_code == 401
    assert said(invoke(e.agent, "nothing", {}), "refusal") == (404, "unknown_operation")
    assert said(invoke(e.agent, "wheel-get", {}), "refusal") == (409, "runtime_refused")
    refused = invoke(e.agent, READ, {}, query="?connection=none")
    assert (refused.status_code, refused.json() | {"message": ""}) == (
        403,
        {"refusal": "not_granted", "operation": READ, "sent": "no", "retryable": False}
        | {"message": "", "supply_at": None},
    )
    e.http.put("/api/grants/kiln", json={})
    assert said(invoke(e.agent, READ, {}), "connector", "code") == (409, "kiln", "disconnected")
    connect(e.http)
    connect(e.http, "south", max_risk="low")
    assert said(invoke(e.agent, READ, {}), "code") == (409, "ambiguous_connection")
    assert said(invoke(e.agent, READ, {}, query="?connection=none"), "label") == (404, "none")
    south = {"query": "?connection=south"}
    assert said(invoke(e.agent, WRITE, FIRING, **south), "refusal") == (403, "not_granted")
    assert said(invoke(e.agent, READ, {}, **south), "refusal", "sent") == (422, "refused", "no")
    assert e.kiln.requests == []
    assert content(invoke(e.agent, READ, OVEN, **south))["body"] == {"id": "a", "heat": 20}
    assert [each["outcome"] for each in reversed(recorded(e, 9))] == [
        *("unknown_operation", "runtime_refused", "not_granted", "disconnected"),
        *("ambiguous_connection", "unknown_connection", "not_granted", "refused", "answered"),
    ]


def test_a_bad_request_sends_nothing(e):
    connect(e.http)
    for query in ("?tenant=other", "?connection=default&connection=default"):
        assert invoke(e.agent, READ, OVEN, query=query).status_code == 400
    assert invoke(e.agent, READ, OVEN, key="two words").status_code == 400
    assert e.agent.post(f"/api/operations/{READ}/invoke", content="{").status_code == 400
    assert e.agent.get("/api/catalogue/effective?tenant=other").status_code == 400
    for input in ([], {"oven": ".."}, {"oven": 1}, OVEN | {"host": "other"}):
        assert said(invoke(e.agent, READ, input), "refusal") == (422, "refused")
    token = "ghp_" + "a1" * 18
    assert "withheld" in invoke(e.agent, READ, OVEN | {token: 1}).json()["message"]
    invoke(e.agent, token, {})
    assert recorded(e, 1)[0]["operation"] == "?"
    assert e.kiln.requests == []


def test_a_missing_setting_says_where_to_supply_it(e):
    e.http.post("/api/connections/studio", json={"credentials": {"studio.key": KEY}})
    e.http.put("/api/grants/studio", json={})
    status, route = said(invoke(e.agent, "studio-get", {}), "supply_at")
    assert (status, route) == (422, "/api/connections/studio/settings/default/endpoint.name")
    assert effective(e)["operations"] == []
    e.http.put(route, json={"value": "north"}).raise_for_status()
    assert [each["id"] for each in effective(e)["operations"]] == ["studio-get"]


def test_the_effective_catalogue_follows_grants_and_connections(e):
    connect(e.http, max_risk="low")
    reads = effective(e)
    assert re.fullmatch("sha256:[0-9a-f]{64}", reads["generation"])
    assert reads["idempotency_keys"] is True
    exposed = {each["id"]: each["expose"] for each in reads["operations"]}
    assert exposed == {"kiln-account-get": False, READ: True, "kiln-oven-list": True}
    assert reads["operations"][1] | {"input_schema": None} == {
        "id": READ,
        "connector": "kiln",
        "service": "default",
        "description": "One oven.",
        "risk": "low",
        "idempotency": "idempotent",
        "direction": "read",
        "expose": True,
        "effects": ["network"],
        "effects_derived": True,
        "admitted": True,
        "connection": None,
        "input_schema": None,
    }
    connect(e.http, "south")
    more = effective(e)
    assert [o["connection"] for o in more["operations"] if o["id"] == WRITE] == ["default", "south"]
    assert more["generation"] != reads["generation"]
    e.http.delete("/api/connections/kiln/instances/south")
    e.http.put("/api/grants/kiln", json={"selector": {"max_risk": "low"}})
    assert effective(e) == reads


def test_no_credential_is_opened_for_a_grant_that_admits_nothing(e):
    connect(e.http, effects_within=[])
    with closing(sqlite3.connect(e.folder / "exchange.db")) as db, db:
        db.execute("UPDATE credentials SET sealed = x'00'")
    assert effective(e)["operations"] == []
    assert invoke(e.agent, READ, OVEN).status_code == 403
    e.http.put("/api/grants/kiln", json={})
    assert invoke(e.agent, READ, OVEN).status_code == 503


def test_what_the_vendor_answers_is_a_result_and_a_broken_call_is_not(e):
    connect(e.http)
    assert content(invoke(e.agent, "kiln-oven-list", {}))["body"] == OVENS
    e.kiln.failures += [503, "cut", "cut"]
    failed = invoke(e.agent, READ, OVEN)
    assert (content(failed)["status"], failed.json()["is_error"]) == (503, True)
    fields = "refusal", "sent", "retryable"
    assert said(invoke(e.agent, READ, OVEN), *fields) == (502, "transport", "maybe", True)
    for _ in range(2):
        cut = invoke(e.agent, WRITE, FIRING, "cut")
        assert said(cut, *fields) == (502, "transport", "maybe", False)
    assert [each.method for each in e.kiln.requests].count("POST") == 1


def test_a_vendor_that_cannot_be_reached_got_nothing_and_uses_up_no_key(e, project):
    connect_to(e, "away")
    for _ in range(2):
        reply = invoke(e.agent, "away-firing-start", FIRING, "away")
        assert said(reply, "refusal", "sent", "retryable") == (502, "transport", "no", True)
    project.configure('[permissions]\nallow = ["away-firing-start"]\n')
    source = 'flow f\n  retry 2, delay: 1ms\n    away-firing-start(oven: "a", peak: 1)\n'
    outcome = run_flow(project, e, source)
    assert outcome.status == "failed"
    assert [each["outcome"] for each in recorded(e, 4)] == ["unreachable"] * 4


def test_a_flow_is_told_of_the_pages_that_were_left_out(e, project):
    connect_to(e, "terse")
    result = run_flow(project, e, "flow f\n  return terse-oven-list()\n").result
    assert (result["body"], result["truncated"]) == (OVENS[:4], True)
    assert "stopped after 2 pages" in result["note"]


def test_verify_fails_on_an_error_in_the_envelope_of_a_200(e):
    connect_to(e, "terse")
    path = "/api/connections/terse/verify"
    assert said(e.http.post(path), "ok") == (200, True)
    e.kiln.failures += [200]
    failed = e.http.post(path)
    assert said(failed, "ok", "status", "message") == (
        *(200, False, 200),
        "terse-account-get gave HTTP 200, with an error in its body",
    )


def test_no_credential_or_value_is_shown_or_stored_in_the_clear(e):
    connect(e.http)
    e.kiln.echoes = True
    reply = invoke(e.agent, WRITE, FIRING | {"note": "a-private-note"}, "private")
    assert e.kiln.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert content(reply)["body"]["note"] == "a-private-note"
    assert "seen" in reply.text
    assert KEY not in reply.text
    stored = b"".join(file.read_bytes() for file in e.folder.glob("exchange.db*"))
    assert KEY.encode() not in stored
    assert b"a-private-note" not in stored
    metrics = e.client().get("/metrics").text
    assert re.search(r'invocations_total\{status="200"\} [1-9]', metrics)
    assert not re.search("kiln|agent|dev", metrics)


def test_a_key_gives_the_first_outcome_even_once_the_grant_has_gone(e):
    connect(e.http)
    assert invoke(e.agent, WRITE, OVEN, "once").status_code == 422
    first = invoke(e.agent, WRITE, FIRING, "once")
    assert content(invoke(e.http, WRITE, FIRING, "once"))["body"]["firing"] == 2
    e.http.delete("/api/grants/kiln")
    assert invoke(e.agent, WRITE, dict(reversed(FIRING.items())), "once").json() == first.json()
    assert said(invoke(e.agent, WRITE, FIRING | {"peak": 1}, "once"), "refusal") == (422, "refused")
    assert len(e.kiln.requests) == 2


def test_a_caller_that_leaves_learns_the_outcome_and_a_crowd_is_turned_away(e):
    connect(e.http)
    with ThreadPoolExecutor() as pool, e.kiln.stalled() as arrived:
        with pytest.raises(httpx2.ReadTimeout):
            invoke(e.agent, WRITE, FIRING, "left", timeout=httpx2.Timeout(60, read=0.01))
        arrived()
        assert recorded(e, 1)[0]["outcome"] == "started"
        repeats = [pool.submit(invoke, e.agent, WRITE, FIRING, "left") for _ in range(2)]
        until(lambda: "under_way 3" in e.http.get("/metrics").text)
        crowded = invoke(e.agent, READ, OVEN)
        assert (crowded.status_code, crowded.headers["retry-after"]) == (429, "1")
    assert [content(each.result())["body"]["firing"] for each in repeats] == [1, 1]
    assert len(e.kiln.requests) == 1


def test_a_key_whose_result_is_lost_is_never_sent_again(e, monkeypatch):
    connect(e.http)
    for key in ("killed", "expired"):
        invoke(e.agent, WRITE, FIRING, key)
    with closing(sqlite3.connect(e.folder / "exchange.db")) as db, db:
        db.execute("UPDATE executions SET outcome = 'started', sealed = NULL WHERE key = 'killed'")
    assert said(invoke(e.agent, WRITE, FIRING, "killed"), "sent") == (502, "maybe")
    monkeypatch.setattr(executions, "KEPT_MS", -1)
    assert said(invoke(e.agent, WRITE, FIRING, "expired"), "sent") == (502, "maybe")
    assert len(e.kiln.requests) == 2


def test_old_executions_are_pruned_and_their_keys_are_never_sent_again(e):
    connect(e.http)
    for key in (None, "aged", "young"):
        invoke(e.agent, WRITE, FIRING, key)
    young, aged, plain = (each["id"] for each in recorded(e, 3))
    with closing(
        create_engine(f"sqlite:///{e.folder}/exchange.db", poolclass=NullPool).connect()
    ) as db:
        db.exec_driver_sql("UPDATE executions SET at_ms = 1 WHERE id < ?", (young,))
        executions.prune(db, 90)
        db.commit()
        left = db.exec_driver_sql(
            "SELECT id, operation, sealed FROM executions WHERE id IN (?, ?)", (aged, plain)
        )
        assert left.all() == [(aged, "", None)]
    assert {each["id"] for each in recorded(e, 3)} & {young, aged, plain} == {young}
    assert said(invoke(e.agent, WRITE, FIRING, "aged"), "sent") == (502, "maybe")
    assert len(e.kiln.requests) == 3


def test_verify_needs_an_operator_and_no_grant_and_executions_come_in_pages(e):
    connect(e.http)
    e.http.delete("/api/grants/kiln")
    assert e.agent.post("/api/connections/kiln/verify").status_code == 403
    assert e.agent.get("/api/executions").status_code == 403
    assert said(e.http.post("/api/connections/kiln/verify"), "ok", "status") == (200, True, 200)
    e.kiln.failures += [401, "cut"]
    labelled = "/api/connections/kiln/instances/default/verify"
    assert said(e.http.post(labelled), "ok", "status") == (200, False, 401)
    assert said(e.http.post(labelled), "ok", "status") == (200, False, None)
    first = e.http.get("/api/executions?limit=2").json()
    second = e.http.get(f"/api/executions?limit=1&before={first['next']}").json()
    assert [each["status"] for each in first["executions"] + second["executions"]] == [
        None,
        401,
        200,
    ]


def test_the_limits_of_a_minute_say_how_long_to_wait(tmp_path):
    limits = Deployment(database="", key_file=tmp_path, calls_per_minute=2, total_per_minute=3)
    limiter = RateLimiter(quotas(limits), lambda: now)
    waits = []
    for moment, who in [(0, "a"), (10, "a"), (20, "a"), (20, "b"), (30, "b"), (60, "a"), (61, "a")]:
        now = moment
        try:
            with limiter.admit(Principal("user", who, "acme")):
                waits.append(None)
        except TooManyRequests as problem:
            waits.append(problem.headers["retry-after"])
    assert waits == [None, None, "40", None, "30", None, "9"]


def test_a_request_past_a_limit_sends_nothing(e):
    connect(e.http)
    assert invoke(e.agent, READ, {"oven": "a" * 1024 * 1024}).status_code == 413
    deep = json.loads("[" * 64 + "]" * 64)
    assert "64" in invoke(e.agent, READ, {"oven": deep}).json()["error"]
    assert "128" in invoke(e.agent, READ, OVEN, key="k" * 129).json()["error"]
    assert "over 4096 bytes" in invoke(e.agent, READ, OVEN | {"x" * 5000: 1}).json()["message"]
    assert e.kiln.requests == []
