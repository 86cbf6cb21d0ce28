from flux.envelope.approval import Review
from flux.journal.records import Started
from flux.journal.views import queries

BATCH = """
    flow main
      a = { op: "write", input: { path: "a", content: "A" } }
      b = { op: "write", input: { path: "b", content: "B" } }
      batch.run([a, b])
      evidence()
"""


def test_a_batch_asks_once_and_leaves_evidence(project):
    parked = project.run(BATCH)
    (request,) = parked.pending
    assert (len(request["actions"]), project.files()) == (2, {})
    approval, batch = project.resume(parked.session, Review(True, "ada")).result
    assert project.files() == {"a": b"A", "b": b"B"}
    assert (approval["kind"], approval["data"]["by"]) == ("approval", "ada")
    assert (batch["kind"], batch["data"]["done"]) == ("batch", 2)
    assert min(approval["data"]["waited_ms"], batch["data"]["duration_ms"]) >= 0


def test_a_refused_batch_is_shown_though_the_flow_ignores_its_report(project):
    parked = project.json("flow", "run", project.flow_file(BATCH))
    refused = project.flux("resume", parked["session"], "--deny")
    assert "stopped with 0 of 2 actions done; write denied" in refused.stderr
    assert project.files() == {}


def test_a_denied_action_stops_the_batch_and_is_shown(project):
    project.configure('permissions.deny = ["write(b)"]')
    done = project.flux("flow", "run", project.flow_file(BATCH), "--yes")
    assert "stopped with 1 of 2 actions done; write denied" in done.stderr
    assert project.files() == {"a": b"A"}


def test_observations_span_the_session_and_have_their_own_kind(project):
    first = project.run('flow main\n  observe(kind: "note", data: 1)\n  observe("run.end")')
    second = project.run('flow main\n  evidence("note")', session=first.session)
    assert second.result == [{"kind": "note", "data": 1}]
    assert project.records(first.session, Started) == []
    _, note, posing, closed, *_ = map(queries.describe, project.records(first.session))
    assert (note["kind"], note["data"]) == ("note", 1)
    assert (posing["kind"], closed["kind"]) == ("observed.run.end", "run.end")
