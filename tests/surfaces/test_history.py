import os

import pytest

from flux.envelope.approval import Review
from flux.host.answers import Value
from flux.journal.records import Closed, Finished, Opened, Started
from flux.journal.saved import Saved
from tests.support.project import INTENT, call, reply

COPY = 'flow copy\n  text = read("src/a.txt")\n  write(path: "out/b.txt", content: text)'
OPENED = Opened("flow", "f.flux", "flow f", "f", {}, "me", "/w", "{}")


def found(project, *args):
    return {row["session"] for row in project.json("sessions", *args)}


def test_a_turn_reads_as_a_line_for_each_step(project):
    write = reply(call("read", path="absent"), call("write", path="b", content="x\n" * 99))
    session = project.turn(INTENT, write, {"text": "Written"}).session
    assert "→ no answer yet" in project.flux("show", session).stdout
    project.resume(session, Review(True, "ada"))
    lines = project.flux("show", session).stdout.splitlines()
    assert lines[0].startswith('Run 1 [done]: turn "Go"')
    (line,) = [line for line in lines if "wrote" in line]
    assert "[approved by ada" in line
    step = line.split()[2]
    assert step == project.records(session, Started)[0].step
    assert "x\\n" * 99 in project.flux("show", session, "--step", step).stdout
    assert not any("receipt.spent" in line for line in lines)
    assert "receipt.spent" in project.flux("show", session, "--all").stdout
    assert [r["op"] for r in project.json("show", session, "--errors")] == ["read"]
    assert {r["kind"] for r in project.json("show", session, "--op", "model.*")} == {"model.call"}
    for wrong in (["--run", "2"], ["--step", step[:-1]], ["--kind", "aproval"]):
        assert project.flux("show", session, *wrong).returncode == 2


def test_a_crashed_run_is_found_and_marked_and_its_saved_files_stay_unseen(project):
    lease = project.store.begin("s1", OPENED)
    saved = (Saved("a", "old words"),)
    lease.append(Started("write", "write", {"path": "./a"}, "rule", saved=saved), sync=True)
    lease.release()
    assert found(project, "--status", "interrupted", "--op", "write", "--path", "a") == {"s1"}
    shown = project.flux("show", "s1", "--all", "--step", "write").stdout
    assert "INTERRUPTED" in shown
    assert "old words" not in shown
    assert project.json("show", "s1", "--errors")[0]["saved"] == [{"path": "a"}]


def test_sessions_are_found_by_text_status_operation_and_path(project):
    project.write("src/a.txt", "a")
    copied, parked = project.run(COPY, assume_yes=True).session, project.run(COPY).session
    turn = project.turn({"text": "words " * 500 + "Prune 100% of the STRASSE"}).session
    assert found(project, "100% of the straße") == {turn}
    assert found(project, "1_0") == found(project, "w%s") == set()
    assert turn in project.flux("sessions", "--", "prune").stdout
    assert found(project, "copy", "--status", "awaiting_approval") == {parked}
    assert found(project, "--op", "wri*", "--path", "src/") == {copied}
    assert found(project, "--path", "src/**/*.txt") == {copied, parked}
    assert found(project, "--path", str(project.root / "out")) == {copied}
    assert found(project, "--path", "ou") == set()


def test_pruning_frees_what_only_finished_sessions_used(project):
    shared = os.urandom(5000).hex()
    leases = {name: project.store.begin(name, OPENED) for name in ("old", "parked", "dead", "live")}
    for lease in leases.values():
        lease.append(Finished("read", "read", {}, value=shared), sync=False)
    leases["old"].append(Closed("done", os.urandom(1_000_000).hex()), sync=True)
    leases["parked"].append(Closed("awaiting"), sync=True)
    for name in ("old", "parked", "dead"):
        leases[name].release()
    assert "older than 30d" in project.flux("sessions", "prune").stdout
    assert project.flux("sessions", "prune", "--older-than", "soon").returncode == 2
    every = ("sessions", "prune", "--older-than", "0")
    assert "remove 1 session, and free about 2.0 MB" in project.flux(*every, "--dry-run").stdout
    pruned = project.json(*every)
    assert (pruned["sessions"], pruned["unfinished"]) == (["old"], 3)
    assert pruned["freed"] > 2_000_000 > 10 * len(project.stored_bytes())
    leases["live"].append(Closed("done"), sync=True)
    assert found(project, "--op", "read") == {"parked", "dead", "live"}
    assert project.records("parked", Finished)[0].value == shared


def test_diff_ignores_times_ids_and_who_approved(project):
    replies = INTENT, reply(call("now"), call("append", path="b", content="x")), {"text": "Done"}
    first = project.turn(*replies, assume_yes=True).session
    (project.root / "b").unlink()
    second = project.turn(*replies).session
    project.resume(second, Review(True, "ada"))
    assert project.flux("diff", first, second).returncode == 0


def test_diff_leads_with_the_world_when_a_file_has_changed(project):
    sessions = []
    for word in ("old", "new"):
        project.write("src/a.txt", "same\n" * 50 + f"{word}\n")
        sessions.append(project.run(COPY, assume_yes=True).session)
    done = project.flux("diff", *sessions)
    assert done.returncode == 1
    assert done.stdout.startswith("A different world, from run 1, step read:")
    assert "@@ line 49 @@\n same\n same\n-old\n+new\n" in done.stdout


@pytest.mark.parametrize(
    ("source", "answers", "expected"),
    [
        ('flow f\n  await n = "which"\n  n', (Value(1), Value(True)), "answer"),
        (
            'flow f\n  write(path: "a", content: "")',
            (Review(True, "a"), Review(False, "b")),
            "approval",
        ),
    ],
)
def test_another_answer_is_another_world(project, source, answers, expected):
    sessions = [project.resume(project.run(source).session, given).session for given in answers]
    first = project.json("diff", *sessions)["differences"][0]
    assert (first["kind"], first["what"]) == ("world", expected)


def test_another_reply_is_another_plan(project):
    short = project.turn({"text": "No"}).session
    long = project.turn(INTENT, {"text": "Yes"}).session
    first, *later = project.json("diff", short, long)["differences"]
    assert (first["kind"], first["what"]) == ("plan", "reply")
    assert any(difference["only"] == "b" for difference in later)
