import sqlite3
import stat
from contextlib import closing

import pytest
from msgspec.structs import replace

from flux.changes import AppendChange
from flux.exceptions import JournalError
from flux.host.answers import Value
from flux.journal.records import Closed, Decided, Finished, Opened, Started
from flux.journal.store import Owned, Repeated, Store
from flux.journal.stores.memory import MemoryStore
from flux.journal.stores.open_store import open_store
from flux.journal.stores.sqlite import SQLiteStore
from flux.values import hash_bytes

OPENED = Opened("flow", "f.flux", "flow f", "f", {}, "me", "/w", "{}")


@pytest.fixture(params=["sqlite", "memory", "postgres"])
def store(request, tmp_path):
    place = request.getfixturevalue("database") if request.param == "postgres" else tmp_path
    with closing(MemoryStore() if request.param == "memory" else open_store(place)) as store:
        assert isinstance(store, Store)
        yield store


def test_records_come_back_as_they_went_in(store):
    value = {"big": ["é" * 5000, {"": "x" * 2000}], "n": 10**40, "f": 0.5, "yes": True}
    records = [Decided("a", value), Decided("b", None), Closed("done", value)]
    lease = store.begin("s1", OPENED)
    for record in records:
        lease.append(record, sync=False)
    assert store.records("s1", 1) == [OPENED, *records]
    assert store.records("s1", 1, skip=3) == records[2:]
    assert [(info.run, info.status) for info in store.runs("s")] == [(1, "done")]
    assert store.runs("t") == []


def test_an_append_comes_back_whole_whether_or_not_its_input_implies_it(store):
    cases = [("log", "é\n", "é\n"), ("./log", "", ""), ("log", "x" * 5000, "x" * 5000)]
    cases += [("log", "[redacted]", "a longer secret"), ("link", "a", "a")]
    lease, records = store.begin("s1", OPENED), []
    for path, given, written in cases:
        growth = AppendChange("log", 7, len(written.encode()), hash_bytes(written.encode()))
        arguments = {"path": path, "content": given}
        records.append(Started("a", "append", arguments, "rule", changes=(growth,)))
        lease.append(records[-1], sync=False)
    assert store.records("s1", 1, skip=1) == records


def test_a_run_has_one_owner_and_a_former_one_is_fenced_off(store):
    first = store.begin("s1", OPENED)
    with pytest.raises(Owned):
        store.claim("s1", 1)
    first.release()
    assert not store.is_owned("s1", 1)
    store.claim("s1", 1).append(Decided("a", "second"), sync=True)
    with pytest.raises(JournalError):
        first.append(Decided("a", "first"), sync=True)
    assert [record.value for record in store.records("s1", 1, skip=1)] == ["second"]


def test_a_large_value_is_stored_once(tmp_path):
    with closing(SQLiteStore(tmp_path)) as store:
        lease = store.begin("s1", OPENED)
        for step in range(50):
            lease.append(Decided(str(step), ["x" * 100_000]), sync=False)
    assert (tmp_path / "journal.sqlite").stat().st_size < 200_000


def test_the_store_is_for_its_owner_only(tmp_path):
    with closing(SQLiteStore(tmp_path / "new")) as store:
        store.begin("s1", OPENED)
        made = [tmp_path / "new", *(tmp_path / "new").rglob("*")]
        assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in made} == {0}


def newer(file):
    with closing(sqlite3.connect(file)) as db:
        db.execute("PRAGMA user_version = 99")


@pytest.mark.parametrize(
    ("spoil", "message"), [(newer, "format 99"), (lambda f: f.write_bytes(b"junk" * 999), "open")]
)
def test_a_newer_or_damaged_store_is_refused_and_left_untouched(tmp_path, spoil, message):
    SQLiteStore(tmp_path).close()
    file = tmp_path / "journal.sqlite"
    spoil(file)
    before = file.read_bytes()
    with pytest.raises(JournalError, match=message):
        SQLiteStore(tmp_path)
    assert file.read_bytes() == before


def test_steps_are_keyed_by_structure(project):
    outcome = project.run("""
        flow f
          now()
          when true
            1
          each n in [0, 1]
            when n
              now()
              now()
            else
              cwd()
    """)
    steps = [record.step for record in project.records(outcome.session, Finished)]
    assert steps == ["now", "each:0/when:else/cwd", "each:1/when/now", "each:1/when/now@2"]


def test_a_resumed_run_is_served_what_it_saw(project):
    project.write("a", "before")
    parked = project.run(
        'flow f\n  a = read("a")\n  await n: Number = "how many"\n  [a, n, read("a")]'
    )
    project.write("a", "after")
    project.configure('permissions.ask = ["now"]')
    assert project.resume(parked.session, Value(3)).result == ["before", 3, "after"]


def test_a_step_whose_input_differs_from_its_record_is_a_loud_divergence(project):
    project.write("a", "")
    parked = project.run('flow f\n  read("a")\n  await "go"')
    altered = project.rewritten(parked.session, '"path":"a"', '"path":"b"')
    outcome = project.resume(altered, Value(None))
    assert outcome.status == "failed"
    assert all(part in outcome.error for part in ("step read", '"path":"a"', '"path":"b"'))


def test_a_stalled_owner_is_fenced_off_by_force(store):
    stalled = store.begin("s1", OPENED)
    successor = store.claim("s1", 1, force=True)
    with pytest.raises(JournalError):
        stalled.append(Decided("late", 1), sync=True)
    successor.append(Decided("a", 2), sync=True)
    assert [record.step for record in store.records("s1", 1, skip=1)] == ["a"]


def test_an_event_begins_once_and_unfinished_runs_are_listed(store):
    event = replace(OPENED, event="e1", origin="app", inputs={"text": "a\0" * 900})
    store.begin("s1", event).append(Closed("awaiting"), sync=True)
    store.begin("s2", OPENED).append(Closed("done"), sync=True)
    with pytest.raises(Repeated):
        store.begin("s1", event)
    assert [(info.session, info.status) for info in store.unfinished()] == [("s1", "awaiting")]
    assert store.opened("s1", 1) == event


def test_the_recent_runs_are_the_last_and_those_that_went_on_after_it_began(store):
    for at, status, end in [(1, "done", 2), (3, "awaiting_approval", 4), (5, "done", 9)]:
        store.begin("s1", replace(OPENED, at=at)).append(Closed(status, at=end), sync=False)
    for at in (6, 8):
        store.begin("s1", replace(OPENED, at=at)).append(Closed("done", at=at - 1), sync=False)
    store.begin("s10", OPENED)
    assert [info.run for info in store.recent("s1")] == [2, 3, 5]
    assert store.recent("s") == []
