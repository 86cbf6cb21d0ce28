"""Workflows in Exchange, from a draft to a run."""

import itertools
import json

import pytest

from flux_exchange.workflows import running
from tests.support.exchange import exchange
from tests.support.oidc import Issuer
from tests.support.serving import until
from tests.support.vendor import CAUGHT, KEY, connect, vendor

FIRE = """flow fire(oven: String, note?: String)
  found = kiln-oven-get(oven: oven)
  started = kiln.firing.start(oven: found.body.id, peak: found.body.heat * 50, note: note)
  return started.body
"""
READ = 'flow look\n  return kiln-oven-get(oven: "a").body\n'
_ids = (f"flow-{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workflows")
    people = {"operators": frozenset({"operator", "rival"}), "members": {"rival": "other"}}
    with (
        vendor() as kiln,
        Issuer() as issuer,
        exchange(folder, [kiln.definition(folder)], issuer=issuer, **people) as e,
    ):
        e.kiln, e.folder, e.agent = kiln, folder, e.account()
        connect(e.http)
        yield e


@pytest.fixture
def e(served):
    served.kiln.requests.clear()
    served.http.put("/api/grants", json={"grants": [{"connector": "kiln"}]})
    return served


def edit(source):
    return {"edit": {"mode": "source", "source": source}}


def drafted(http, source):
    id = next(_ids)
    http.post("/api/workflows", json={"id": id, "title": "Fire", **edit(source)}).raise_for_status()
    return id


def published(http, source):
    id = drafted(http, source)
    reply = http.post(f"/api/workflows/{id}/publish", json={"revision": 1})
    assert reply.status_code == 201, reply.text
    http.put(f"/api/grants/workflow.{id}", json={}).raise_for_status()
    return id


def invoke(client, id, input=None, **headers):
    path = f"/api/operations/workflow.{id}.run/invoke"
    return client.post(path, json=input or {}, headers=headers)


def started(http, id, **asked):
    reply = http.post(f"/api/workflows/{id}/runs", json=asked)
    assert reply.status_code == 202, reply.text
    return f"/api/workflow-runs/{reply.json()['id']}"


def ended(http, run):
    return until(lambda: (found := http.get(run).json())["status"] != "running" and found)


def listed(client):
    return {
        each["id"]: each for each in client.get("/api/catalogue/effective").json()["operations"]
    }


def test_a_draft_changes_only_from_its_revision_and_a_version_never(e):
    id = published(e.http, "flow one\n  return 1\n")
    path = f"/api/workflows/{id}"
    assert e.agent.get(path).status_code == 403
    assert e.http.post("/api/workflows", json={"id": id, **edit("")}).status_code == 409
    assert e.http.put(path, json={"revision": 1, **edit("#" * 70_000)}).status_code == 413
    saved = e.http.put(
        path, json={"revision": 1, **edit("\ufeffflow two\r\n  return 2\r\n")}
    ).json()
    assert (saved["revision"], saved["title"]) == (2, "Fire")
    assert e.http.put(path, json={"revision": 1, **edit("")}).status_code == 409
    assert e.http.post(f"{path}/publish", json={"revision": 1}).status_code == 409
    assert invoke(e.agent, id).json()["content"] == "1"
    assert e.http.post(f"{path}/publish", json={"revision": 2}).json()["version"] == 2
    assert invoke(e.agent, id).json()["content"] == "2"
    assert ended(e.http, started(e.http, id, version=1))["result"] == 1
    assert [v["revision"] for v in e.http.get(f"{path}/versions").json()["versions"]] == [1, 2]
    first = e.http.get(f"{path}/runs?limit=2").json()
    rest = e.http.get(f"{path}/runs?before={first['next']}").json()
    assert [run["version"] for run in first["runs"] + rest["runs"]] == [1, 2, 1]
    assert e.http.delete(path).status_code == 204
    assert invoke(e.agent, id).json()["refusal"] == "unknown_operation"


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ('flow f\n  read("notes.txt")\n', "'read'"),
        ('flow f\n  http.request(url: "https://kiln.example")\n', "http.request"),
        ('flow f\n  kiln-oven-gte(oven: "a")\n', "kiln-oven-get"),
        ("flow f\n  kiln-oven-get()\n", "oven"),
        ('flow f\n  await "Go on?"\n', "nobody to ask"),
        ("flow f\n  return 1\nflow g\n  return 2\n", "exactly one flow"),
        ("", "exactly one flow"),
    ],
)
def test_a_faulty_draft_is_kept_and_explained_but_not_published(e, source, problem):
    path = f"/api/workflows/{drafted(e.http, source)}"
    verdict = e.http.post(f"{path}/validate").json()
    assert not verdict["valid"]
    assert problem in verdict["diagnostics"][0]["message"]
    assert e.http.post(f"{path}/publish", json={"revision": 1}).status_code == 422


def test_a_published_workflow_is_an_operation_with_the_worst_of_its_calls(e):
    id, e.kiln.echoes = published(e.http, FIRE), True
    entry = listed(e.agent)[f"workflow.{id}.run"]
    declared = [entry[name] for name in ("connector", "risk", "idempotency", "direction")]
    assert declared == [f"workflow.{id}", "high", "non_idempotent", "write"]
    assert entry["input_schema"]["required"] == ["oven"]
    assert invoke(e.agent, id, {"oven": 1}).json()["refusal"] == "refused"
    asked, key = {"oven": "a", "note": "a-private-note"}, {"idempotency-key": "fire"}
    first, again = invoke(e.agent, id, asked, **key), invoke(e.agent, id, asked, **key)
    assert json.loads(first.json()["content"])["curve"] == {"peak": 1000}
    assert again.json() == first.json()
    assert KEY not in first.text
    assert [each.method for each in e.kiln.requests] == ["GET", "POST"]
    (run,) = e.http.get(f"/api/workflows/{id}/runs").json()["runs"]
    assert (run["status"], run["result"]["note"]) == ("succeeded", "a-private-note")
    assert [event.get("status") for event in run["events"]] == [None, 200, None, 201]
    assert not any(b"a-private-note" in f.read_bytes() for f in e.folder.glob("exchange.db*"))
    assert not invoke(e.agent, id, {"oven": "b"}).json()["is_error"]


def test_the_entry_and_every_call_need_grants_before_the_first_is_made(e):
    id = published(e.http, FIRE)
    for narrowed in ("kiln", f"workflow.{id}"):
        e.http.put(f"/api/grants/{narrowed}", json={"selector": {"max_risk": "low"}})
        assert invoke(e.agent, id, {"oven": "a"}).json()["refusal"] == "not_granted"
        assert f"workflow.{id}.run" not in listed(e.agent)
        e.http.put(f"/api/grants/{narrowed}", json={})
    assert e.kiln.requests == []
    with e.kiln.stalled() as arrived:
        run = started(e.http, id, params={"oven": "a"})
        arrived()
        e.http.delete("/api/grants/kiln")
    assert "no grant for kiln" in ended(e.http, run)["error"]
    assert len(e.kiln.requests) == 1


def test_another_tenant_sees_no_workflow_run_execution_or_result(e):
    id, rival, key = published(e.http, READ), e.sign_in("rival"), {"idempotency-key": "shared"}
    assert invoke(e.agent, id, **key).status_code == 200
    (run,) = e.http.get(f"/api/workflows/{id}/runs").json()["runs"]
    for path in (f"workflows/{id}", f"workflows/{id}/versions", f"workflow-runs/{run['id']}"):
        assert rival.get(f"/api/{path}").status_code == 404
    assert rival.get("/api/workflow-runs").json()["runs"] == []
    assert rival.get("/api/executions").json()["executions"] == []
    assert listed(rival) == {}
    assert invoke(e.account(by=rival), id, **key).json()["refusal"] == "unknown_operation"


def test_a_read_is_retried_and_a_write_in_doubt_is_not(e):
    retried = 'flow f\n  retry 2\n    kiln-oven-get__default(oven: "a")\n'
    caught = '  try\n    kiln-firing-start(oven: "a", peak: 1)\n  catch\n    return "lost"\n'
    id = published(e.http, retried + caught)
    e.kiln.failures += [503, 303, "cut"]
    reply = invoke(e.agent, id)
    assert (reply.status_code, reply.json()["sent"]) == (502, "maybe")
    assert [each.method for each in e.kiln.requests] == ["GET", "GET", "POST"]


@pytest.mark.parametrize("status", [402, 200, 503])
def test_a_vendors_error_fails_the_step(e, status):
    id = published(e.http, CAUGHT)
    e.kiln.failures.append(status)
    assert json.loads(invoke(e.agent, id).json()["content"]) == [status, "the kiln is cold"]
    assert len(e.kiln.requests) == 1


def test_a_run_is_bounded_in_calls_and_in_time(e, monkeypatch):
    large = published(e.http, 'flow f\n  return repeat("x", 262144)\n')
    assert "256 KiB at most" in invoke(e.agent, large).json()["content"]
    monkeypatch.setattr(running, "MOST_CALLS", 2)
    reply = invoke(e.agent, published(e.http, 'flow f\n  repeat 3\n    kiln-oven-get(oven: "a")\n'))
    assert reply.json()["is_error"]
    assert "2 calls at most" in reply.json()["content"]
    assert len(e.kiln.requests) == 2
    monkeypatch.setattr(running, "MOST_SECONDS", 0.05)
    monkeypatch.setattr(running, "CLEAN_UP_SECONDS", 0.05)
    spin = "    repeat 9999999\n      repeat 9999999\n        x = 1\n"
    endless = published(e.http, f"flow f\n  scope\n{spin}  finally\n{spin}")
    assert "0.05 s at most" in invoke(e.agent, endless).json()["content"]


def test_a_cancelled_run_makes_no_further_call(e):
    id = published(e.http, FIRE)
    with e.kiln.stalled() as arrived:
        run = started(e.http, id, params={"oven": "a"})
        arrived()
        assert e.http.post(f"{run}/cancel").json()["status"] == "cancelled"
    assert e.http.post(f"{run}/cancel").status_code == 409
    assert len(e.kiln.requests) == 1


def test_a_restart_fails_a_run_and_a_changed_operation_needs_publishing_again(
    e, tmp_path, monkeypatch
):
    monkeypatch.setattr("flux_exchange.exchange.GRACE_SECONDS", 0)
    definition = e.kiln.definition(tmp_path)
    with e.kiln.stalled() as arrived, exchange(tmp_path, [definition]) as before:
        connect(before.http)
        id = published(before.http, READ)
        run = started(before.http, id)
        arrived()
    definition.write_text(definition.read_text().replace('"/ovens/{ovenId}"', '"/o/{ovenId}"'))
    with exchange(tmp_path, [definition]) as after:
        cut = after.http.get(run).json()
        assert (cut["status"], [each["type"] for each in cut["events"]]) == (
            "failed",
            ["call_started"],
        )
        executions = after.http.get("/api/executions").json()["executions"]
        assert [each["outcome"] for each in executions] == ["interrupted"] * 2
        stale = invoke(after.http, id)
        assert (stale.status_code, stale.json()["refusal"]) == (409, "contract_changed")
        assert len(e.kiln.requests) == 1
        after.http.post(f"/api/workflows/{id}/publish", json={"revision": 1})
        assert invoke(after.http, id).status_code == 200
