"""Stores that earlier versions wrote. They are never regenerated: every version must open them."""

import shutil
from pathlib import Path

import pytest

FORMATS = Path(__file__).parent / "formats"


@pytest.fixture
def old(project):
    """Format 1: a flow parked on a `confirm`, and a session whose second turn waits to write."""
    folder = shutil.copytree(FORMATS / "1", project.folder / "old")
    project.env["FLUX_STORE"] = str(folder)
    project.write("log", "ab")
    project.write("notes.txt", "new\n" * 400)
    return {row["title"]: row["session"] for row in project.json("sessions")}


def test_it_is_listed_shown_searched_and_replayed(project, old):
    assert set(old) == {"stored", "explain this repository"}
    assert [row["title"] for row in project.json("sessions", "--path", "log")] == ["stored"]
    for session in old.values():
        assert project.flux("show", session, "--all").returncode == 0
        assert project.json("replay", session)["status"] == "awaiting_approval"


def test_its_parked_flow_resumes(project, old):
    move = ["--workspace", str(project.root)]
    outcome = project.json("resume", old["stored"], "--approve", "--allow", "append", *move)
    assert outcome["result"] == {"texts": ["old\n", "old\n"], "first": 1, "total": 3}
    assert project.read("log") == "abc"
    assert project.flux("undo", old["stored"], "--yes").returncode == 0
    assert project.files() == {"notes.txt": b"old\n"}


def test_its_parked_turn_resumes(project, old):
    session = old["explain this repository"]
    outcome = project.json("resume", session, "--approve", "--workspace", str(project.root))
    assert (outcome["status"], project.read("hello.txt")) == ("done", "hello\n")
