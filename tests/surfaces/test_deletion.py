"""Deleting sessions: what goes, what stays, and what is refused."""

import asyncio
import json
import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from flux import Flux
from flux.exceptions import JournalError, UserError
from flux.journal.records import Closed, Finished, Opened, Snapshotted
from flux.journal.stores import pruning
from flux.journal.stores.open_store import open_store
from flux.journal.undo_secrets import FOLDER, OnDisk
from flux.services.chat.history import History
from flux.system.snapshot_pack import Pack

WORD = "zebrafinch"
FORMAT_1 = Path(__file__).parents[1] / "journal/formats/1"
SHARED = "common " * 500


@pytest.fixture(autouse=True)
def usual_sqlite(monkeypatch):
    """Debian's build turns `secure_delete` on by default, and most others do not."""
    connect = sqlite3.connect

    def connect_as_usual(*arguments, **options):
        db = connect(*arguments, **options)
        db.execute("PRAGMA secure_delete = OFF")
        return db

    monkeypatch.setattr(sqlite3, "connect", connect_as_usual)


def opened(prompt, caller):
    return Opened("turn", "f.flux", "flow f", "f", {"input": prompt}, caller, "/w", "{}")


def holders(project):
    files = (file for file in project.home.rglob("*") if file.is_file())
    # Closing a file drops this process's locks on it, so the store is not used after this.
    return [file.name for file in files if WORD.encode() in file.read_bytes()]


def fill(store, seed=1, steps=200):
    """Two callers' sessions, written in turns so that their rows share pages and move."""
    chance = random.Random(seed)
    words = {"a1": WORD, "b1": "other", "a2": WORD, "b2": "other"}
    leases = {s: store.begin(s, opened(f"Hi {word}", s[0])) for s, word in words.items()}
    for n in range(steps):
        session = chance.choice([*words])
        value = f"{words[session]} " * chance.choice([1, 20, 80, 900])
        step = Finished(f"read@{n}", "read", {"path": f"{words[session]}/{n}"}, value=value)
        leases[session].append(step, sync=False)
    for lease in leases.values():
        lease.append(Finished("shared", "read", {}, value=SHARED), sync=False)
    return leases


def close(leases):
    for lease in leases.values():
        lease.append(Closed("done"), sync=True)
        lease.release()


@pytest.mark.parametrize("command", [["delete", "--of", "a"], ["prune", "--older-than", "0"]])
def test_a_deleted_sessions_text_is_in_no_file(project, command):
    leases = fill(project.store)
    pack = Pack.create(project.home / "snapshots")
    pack.add(WORD.encode())
    pack.close(keep=True)
    leases["a1"].append(Snapshotted("run", f"{pack.name}-0-0-0-0"), sync=False)
    close({name: leases[name] for name in ("a1", "a2")})
    OnDisk(project.home / FOLDER).keep("a1", {"label": WORD.encode()})
    for prompt in ("Hi other", f"Hi {WORD}"):
        History(project.home).add(prompt)

    assert project.json("sessions", *command, "--caller", "dpo")["sessions"] == ["a1", "a2"]
    assert project.records("b1", Finished)[-1].value == SHARED
    assert History(project.home).read() == ["Hi other"]
    trace = project.json("sessions", "--deleted")
    assert {(row["session"], row["by"]) for row in trace} == {("a1", "dpo"), ("a2", "dpo")}
    assert not project.store.verify().problems
    assert holders(project) == []


@pytest.mark.parametrize("seed", range(4))
def test_deleting_rewrites_no_file_and_no_cache_brings_the_text_back(project, seed):
    store, statements = project.store, []
    with closing(open_store(project.home)) as other:
        leases = fill(store, seed, 600)
        close({name: leases.pop(name) for name in ("a1", "a2")})
        before = other.records("b1", 1)
        store._db.set_trace_callback(statements.append)
        store.delete(["a1", "a2"], "dpo")
        assert "VACUUM" not in " ".join(statements)
        assert (other.records("b1", 1), other.verify().problems) == (before, [])
        close(leases)
        store._db.execute("UPDATE records SET refs = coalesce(refs, '[]')")  # Writes each page.
        assert holders(project) == []


def test_what_format_1_left_in_the_file_is_erased_too(project):
    file = shutil.copytree(FORMAT_1, project.folder / "old") / "journal.sqlite"
    with closing(sqlite3.connect(file)) as db, db:
        db.executemany("INSERT INTO texts VALUES (0, ?)", [(WORD * 9,), ("kept",)])
        db.execute("DELETE FROM texts WHERE text = ?", (WORD * 9,))
    assert WORD.encode() in file.read_bytes()
    with closing(open_store(file.parent)) as store:
        store.delete([store.runs()[0].session], "dpo")
    assert WORD.encode() not in file.read_bytes()


def test_a_file_without_pointer_maps_is_erased_too(project):
    project.store._db.executescript("PRAGMA auto_vacuum = NONE; VACUUM")
    close(fill(project.store, steps=600))
    project.store.delete(["a1", "a2"], "dpo")
    assert (project.store.verify().problems, holders(project)) == ([], [])


def test_postgres_deletes_a_callers_sessions_or_none(project, database, monkeypatch):
    monkeypatch.setenv("FLUX_HOME", str(project.home))
    project.env["FLUX_STORE"] = database
    with closing(open_store(database)) as store:
        leases = fill(store)
        close({"a1": leases.pop("a1")})
        with pytest.raises(UserError, match="a2 is running"):
            store.delete(["a1", "a2"], "dpo")
        close(leases)
        assert {row["session"] for row in project.json("sessions", "--of", "a")} == {"a1", "a2"}
        assert project.json("sessions", "delete", "--of", "a")["sessions"] == ["a1", "a2"]
        assert [info.session for info in store.runs()] == ["b1", "b2"]
        assert store.records("b1", 1)[-2].value == SHARED
        assert sorted(entry.session for entry in store.deletions()) == ["a1", "a2"]
        assert not store.verify().problems
        for table in ("strings", "records", "terms", "runs"):
            assert WORD not in str(store._connection.rows(f"SELECT * FROM {table}"))


def test_a_live_session_or_a_clean_up_stops_it_and_forks_are_named(project):
    live = project.store.begin("live", opened("Hi", "tester"))
    parked = project.run('flow f\n  now()\n  await "go"').session
    tidy = project.run('flow f\n  scope\n    await "go"\n  finally\n    now()').session
    for wrong in (["live"], [tidy], ["--of", "tester"], [], ["--of", ""], [parked, "--of", "x"]):
        assert project.flux("sessions", "delete", *wrong).returncode == 2
    assert parked in project.flux("sessions", "delete", parked, "--dry-run").stdout
    assert len(project.store.runs()) == 3
    fork = project.json("fork", parked, "--at", "now")["session"]
    assert project.json("sessions", "delete", parked) == {"sessions": [parked], "forks": [fork]}
    assert project.store.runs(parked) == []
    live.release()


def test_a_session_that_was_tampered_with_can_be_deleted(project):
    session = project.run('flow f\n  await "go"').session
    History(project.home).add("Hi")
    project.store._db.execute("UPDATE records SET body = replace(body, 'go', 'no')")
    assert project.json("sessions", "delete", session)["sessions"] == [session]


def test_sessions_of_a_lost_key_can_be_erased_once_it_is_replaced(project):
    parked = project.run('flow f\n  await "go"').session
    ended = project.run("flow f\n  return 1").session
    History(project.home).add("Hi")
    OnDisk(project.home / FOLDER).keep(ended, {"label": WORD.encode()})
    project.store.keys.file.unlink()
    assert project.flux("sessions", "delete", ended).returncode == 2
    assert any(file.is_file() for file in (project.home / FOLDER).rglob("*"))
    project.flux("verify", "--replace-lost-key")
    assert project.json("sessions", "delete", parked)["sessions"] == [parked]
    assert project.json("sessions", "prune", "--older-than", "0")["sessions"] == [ended]


def test_a_reader_is_reported_and_the_next_delete_finishes(project, monkeypatch):
    monkeypatch.setattr(pruning, "_READERS_WAIT_SECONDS", 0)
    close(fill(project.store))
    with closing(sqlite3.connect(project.home / "journal.sqlite")) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM runs").fetchall()
        with pytest.raises(JournalError, match="another program is reading"):
            project.store.delete(["a1", "a2"], "dpo")
    assert project.flux("sessions", "delete", "--of", "a").returncode == 0
    assert holders(project) == []


@pytest.mark.parametrize("is_on_disk", [False, True])
def test_a_program_deletes_a_session(project, is_on_disk):
    flux = Flux(project.root, store=project.store if is_on_disk else None, environ=project.env)
    session = asyncio.run(flux.run_flow(f"flow f\n  return {json.dumps(WORD)}")).session
    assert flux.delete(session) == []
    for gone in (flux.records, flux.delete):
        with pytest.raises(UserError, match="no session"):
            gone(session)
    assert holders(project) == []
