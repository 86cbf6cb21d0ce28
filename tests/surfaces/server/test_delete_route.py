"""`DELETE /sessions/{id}`, on a real server."""

from flux.journal.records import Closed
from tests.support.serving import started

PAY = 'flow pay\n  append(path: "paid", content: "x")\n  await "zebrafinch"'


def test_a_session_is_deleted_by_its_owner_and_its_key_stays_used(project):
    project.write(".flux/flows/pay.flux", PAY)
    theirs = project.run("flow f\n  return 1", caller="another").session
    key = {"idempotency-key": "once"}
    with started(
        project, "serve", "--bind", "127.0.0.1:0", "-m", "mock", "--yes", "--no-auth"
    ) as server:
        http = server.http
        assert http.delete(f"/sessions/{theirs}").status_code == 404
        for path, body in (("/flows/pay", {}), ("/webhook", {"input": "zebrafinch"})):
            session = http.post(path, json=body, headers=key).json()["session_id"]
            assert http.delete(f"/sessions/{session}").status_code == 204
            assert http.get(f"/sessions/{session}").status_code == 404
            assert http.post(path, json=body, headers=key).status_code == 410
        assert (project.read("paid"), len(project.store.deletions())) == ("x", 2)

        session = http.post("/flows/pay", json={}).json()["session_id"]
        http.post(f"/sessions/{session}/cancel")
        assert project.records(session, Closed)[-1].by == "anonymous (--no-auth)"
        http.delete(f"/sessions/{session}")
        assert b"zebrafinch" not in project.stored_bytes()


def test_a_forged_session_is_not_answered_spoils_no_other_and_can_be_deleted(project):
    project.write(".flux/flows/pay.flux", PAY)
    with started(
        project, "serve", "--bind", "127.0.0.1:0", "-m", "mock", "--yes", "--no-auth"
    ) as server:
        session = server.http.post("/flows/pay", json={}).json()["session_id"]
    forge = "UPDATE records SET body = replace(body, 'paid', 'owed') WHERE position > 0"
    project.store._db.execute(forge)
    with started(project, "serve", "--bind", "127.0.0.1:0", "-m", "mock", "--no-auth") as server:
        http = server.http
        reply = http.post(f"/sessions/{session}/messages", json={"input": "go"})
        assert (reply.status_code, "was changed" in reply.text) == (503, True)
        assert http.get(f"/sessions/{session}/usage").status_code == 503
        assert http.get("/usage").json() == {"models": []}
        assert http.delete(f"/sessions/{session}").status_code == 204
    assert project.store.verify().problems == []
