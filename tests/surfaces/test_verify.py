"""`flux verify`, and what the other commands do with a session that fails it."""

import asyncio
import hashlib
import json
import sqlite3
from contextlib import closing

import pytest

from flux.host.driver import Driver
from flux.journal.records import Opened, Resumed

PAY = 'flow pay\n  write(path: "paid", content: "20")\n  await "done?"'


def alter(project, old, new):
    with closing(sqlite3.connect(project.home / "journal.sqlite")) as db, db:
        query = "UPDATE records SET body = replace(body, ?, ?) WHERE run = 1 AND position > 0"
        db.execute(query, (old, new))


@pytest.fixture
def parked(project):
    return project.json("flow", "run", project.flow_file(PAY))["session"]


def test_a_forged_approver_is_reported_by_each_command(project, parked):
    project.flux("resume", parked, "--approve", "--caller", "mgr")
    assert project.flux("verify").stdout.startswith("verified: ")
    alter(project, '"how":"person","by":"mgr"', '"how":"person","by":"ceo"')
    files = [str(project.folder / name) for name in ("r.html", "r.jsonl")]
    exports = [["export", parked, "-o", file] for file in files]
    for command in (["verify"], ["verify", parked], ["show", parked], ["replay", parked], *exports):
        done = project.flux(*command)
        assert done.returncode == 1, command
        assert f"NOT VERIFIED: session {parked}, run 1: record 5 was changed" in done.stderr
        assert "as recorded" not in done.stderr
    assert "NOT VERIFIED" in (project.folder / "r.html").read_text()
    assert '"chain"' not in (project.folder / "r.jsonl").read_text()


def test_a_changed_request_is_never_acted_on_and_holds_up_no_other(project, parked):
    other = project.json("flow", "run", project.flow_file(PAY))["session"]
    alter(project, '"content":"20"', '"content":"2"')
    refused = project.flux("resume", parked, "--approve")
    assert (refused.returncode, "was changed" in refused.stderr, project.files()) == (2, True, {})
    assert [row["session"] for row in project.json("approvals")] == [other]
    assert other in project.flux("sessions").stdout
    assert project.flux("usage").returncode == 0


def test_a_service_starts_beside_a_run_that_was_changed(project, caplog):
    opened = Opened("flow", "f", "flow f", "f", {}, "me", str(project.root), "{}", origin="serve")
    lease = project.store.begin("s1", opened)
    lease.append(Resumed("mgr", str(project.root)), sync=True)
    lease.release()
    alter(project, "mgr", "ceo")

    async def start():
        await Driver(project.host(), "serve").recover()

    asyncio.run(start())
    assert "record 2 was changed" in caplog.text


def test_a_later_export_is_checked_against_an_earlier_head_with_no_key(project, parked):
    head = project.flux("verify", parked, "--head").stdout.strip()
    project.flux("resume", parked, "--approve")
    assert project.json("verify", parked, "--against", head)["covered"] == 3
    file = project.folder / "r.jsonl"
    project.flux("export", parked, "-o", str(file))
    lines = file.read_text().splitlines()
    project.env["FLUX_HOME"] = str(project.folder / "auditor")

    def check(lines):
        file.write_text("\ufeff" + "\r\n".join(lines) + "\r\n\r\n")
        return project.json("verify", "--export", str(file), "--against", head)

    def chained(lines):
        """As the manual defines it."""
        link = ""
        for line in lines:
            start = line.rpartition(',"chain":')[0]
            link = hashlib.sha256(f"{link}{start}}}".encode()).hexdigest()
            yield f'{start},"chain":"{link}"}}'

    assert list(chained(lines)) == lines
    assert head == f"1.1-3:{hashlib.sha256(json.loads(lines[2])['chain'].encode()).hexdigest()}"
    assert (check(lines)["verified"], check(lines)["later"]) == (True, len(lines) - 3)
    forged = [lines[0], lines[1].replace('"20"', '"2"'), *lines[2:]]
    assert "line 2 was changed" in check(forged)["problems"][0]
    assert "not those that the head" in check(chained(forged))["problems"][0]
    assert "lacks records" in check(lines[:2])["problems"][0]
    assert not (project.folder / "auditor").exists()


def test_no_operation_reads_the_key_wherever_it_is(project):
    project.env["FLUX_JOURNAL_KEY"] = str(project.root / "seals")
    flow = project.flow_file('flow f\n  read("seals")')
    done = project.flux("flow", "run", flow, "--yes", "--store", str(project.folder / "other"))
    assert done.returncode != 0
    assert project.read("seals").strip() not in done.stdout + done.stderr


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_without_the_stores_key_nothing_serves_or_rotates_by_mistake(project, request, kind):
    if kind == "postgres":
        project.env["FLUX_STORE"] = request.getfixturevalue("database")
    project.write("f.flux", "flow f\n  return 1")
    project.json("flow", "run", "f.flux")
    project.env["FLUX_JOURNAL_KEY"] = str(other := project.folder / "other.key")
    for command in (["verify", "--rotate-key"], ["serve", "-m", "mock", "--bind", "127.0.0.1:0"]):
        refused = project.flux(*command)
        assert (refused.returncode, "which is not in" in refused.stderr) == (2, True)
    assert not other.exists()
    assert project.flux("verify", "--replace-lost-key").returncode == 0
    assert project.json("verify", project.json("flow", "run", "f.flux")["session"])["verified"]
    assert project.flux("verify", "--rotate-key").returncode == 0
