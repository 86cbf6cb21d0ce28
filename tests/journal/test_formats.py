"""Stores that earlier versions wrote. They are never regenerated: every version must open them."""

import asyncio
import shutil
from pathlib import Path
from typing import get_args

import pytest

from flux import Flux
from flux.journal.records import Record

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


def test_the_stores_hold_every_kind_of_record_and_replay(tmp_path):
    """`1-compacted` has a turn whose question was answered, and then its summary.

    `1-stumbling` has one that quotes a number, repeats a call seven times, and calls tools that
    were not on offer. Its batch goes on after a failed command. Today's loop would answer each of
    those differently. `1-commands` has a flow whose command changes a file.
    """

    async def kinds(folder):
        async with Flux(tmp_path, store=shutil.copytree(folder, tmp_path / folder.name)) as host:
            sessions = {info.session for info in host._host.store.runs()}
            for session in sessions:
                assert (await host.replay(session)).error is None
            return {type(record) for session in sessions for record in host.records(session)}

    found = [asyncio.run(kinds(folder)) for folder in FORMATS.iterdir()]
    assert set().union(*found) == set(get_args(Record))


def test_the_seals_of_format_2_still_verify(project):
    """`2` is `1-commands`, migrated, with a rotated key and two copies of its session."""
    project.env["FLUX_STORE"] = str(shutil.copytree(FORMATS / "2", project.folder / "sealed"))
    verdict = project.json("verify")
    assert (verdict["problems"], verdict["records"]) == ([], 3 * verdict["unsealed"])
