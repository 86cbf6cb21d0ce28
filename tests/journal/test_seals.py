"""Whatever is done to a store behind Flux's back is found, or changes nothing that is read."""

import random
import shutil
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import psycopg
import pytest
from msgspec.structs import replace

from flux.exceptions import JournalError
from flux.journal.records import Closed, Decided, Finished, Opened, RequestKey, now_ms
from flux.journal.store import KeyUsed
from flux.journal.stores.index import Query
from flux.journal.stores.keys import MissingKey
from flux.journal.stores.open_store import open_store

OPENED = Opened("flow", "a.flux", "flow a", "a", {}, "ann", "/w", "{}")


class Place:
    """A store, and a way to alter it as its administrator could."""

    def __init__(self, location, store):
        self.location, self.store = location, store

    def sql(self, statements):
        if "://" in str(self.location):
            with psycopg.connect(self.location, options="-c search_path=flux") as db:
                db.execute(statements)
        else:
            with closing(sqlite3.connect(self.location / "journal.sqlite")) as db:
                db.executescript(statements)


def fill(store):
    for session in ("s1", "s1", "s2"):
        lease = store.begin(session, OPENED)
        lease.append(Finished("read", "read", {"path": "a"}, value="large " * 300), sync=False)
        lease.append(Decided("amount", 20), sync=False)
        lease.append(Closed("done"), sync=True)
        lease.release()


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    location = tmp_path / "s" if request.param == "sqlite" else request.getfixturevalue("database")
    with closing(open_store(location)) as store:
        fill(store)
        yield Place(location, store)


def remove_run(row):
    return f"DELETE FROM records WHERE run = {row}; DELETE FROM runs WHERE id = {row};"


SWAP = "".join(
    f"UPDATE records SET position = {new} WHERE run = 1 AND position = {old};"
    for old, new in ((1, 9), (2, 1), (9, 2))
)
CHANGES = {
    "UPDATE records SET body = replace(body, ':20,', ':2,') WHERE run = 1": "record 3 was changed",
    "DELETE FROM records WHERE run = 1 AND position = 1": "run 1: record 2 was removed",
    "DELETE FROM records WHERE run = 1 AND position > 1": "record 3 was removed, with all after",
    SWAP: "record 2 was changed or moved",
    "CREATE TABLE x AS SELECT * FROM records WHERE run = 1 AND position = 2;"
    "UPDATE x SET position = 4; INSERT INTO records SELECT * FROM x": "record 5 was added",
    "DELETE FROM strings": "a stored value of record 2 was changed or removed",
    "UPDATE runs SET caller = 'bob' WHERE id = 1": "its row in the list of runs was changed",
    "UPDATE runs SET unsealed = 4 WHERE id = 1": "its row in the list of runs was changed",
    remove_run(2): "session s1, run 2: the whole run was removed",
    remove_run(3): "session s2, run 1: the whole run was removed",
    remove_run(3) + "DELETE FROM ledger WHERE session = 's2'": "its last entries were removed",
    "DELETE FROM terms WHERE run = 1": "the search index differs",
}


def test_each_kind_of_change_is_named(place):
    tables = ("runs", "records", "strings", "terms", "ledger")
    place.sql("".join(f"CREATE TABLE old_{name} AS SELECT * FROM {name};" for name in tables))
    keep_ids = "OVERRIDING SYSTEM VALUE" if "://" in str(place.location) else ""
    restore = "".join(
        f"DELETE FROM {name}; INSERT INTO {name} {keep_ids} SELECT * FROM old_{name};"
        for name in tables
    )
    for change, expected in CHANGES.items():
        place.sql(change)
        assert expected in place.store.verify().problems[0], change
        place.sql(restore)
    verdict = place.store.verify()
    assert (verdict.problems, verdict.records, verdict.unsealed) == ([], 12, 0)


def test_a_new_run_does_not_cover_up_one_that_was_removed(place):
    place.sql(remove_run(3) + "DELETE FROM ledger WHERE session = 's2'")
    place.store.begin("s2", OPENED).release()
    assert "could not be checked" in place.store.verify().problems[0]


def test_a_synced_record_of_a_crashed_run_cannot_be_cut_off(place):
    lease = place.store.begin("s3", OPENED)
    lease.append(Decided("paying", 1), sync=True)
    lease.append(Decided("unsynced", 1), sync=False)
    lease.release()
    lease = place.store.claim("s3", 1)
    lease.append(Decided("later", 1), sync=False)
    lease.release()
    assert place.store.verify().problems == []
    place.sql("DELETE FROM records WHERE run = 4 AND position > 0")
    with pytest.raises(JournalError, match="record 2 was removed"):
        place.store.claim("s3", 1)
    assert not place.store.is_owned("s3", 1)


def test_pruning_leaves_a_trace_and_a_store_that_verifies(place):
    place.store.prune(now_ms())
    place.store.begin("s1", OPENED).release()
    assert sorted((it.session, it.run) for it in place.store.deletions()) == [("s1", 2), ("s2", 1)]
    assert place.store.verify().problems == []


def test_a_rotated_key_checks_old_seals_and_a_missing_one_loses_nothing(place):
    file = place.store.keys.file
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    with closing(open_store(place.location)) as other:
        other.rotate_key("ann")
    fill(place.store)
    old, new = file.read_text().split()
    file.write_text(new)
    with closing(open_store(place.location)) as store:
        assert "which is not in" in store.verify().problems[0]
        assert len(store.records("s1", 3)) == 4
    file.unlink()
    with closing(open_store(place.location, checked=False)) as store:
        assert len(store.records("s1", 1)) == 4
        with pytest.raises(MissingKey, match="FLUX_JOURNAL_KEY"):
            store.begin("s4", OPENED)
    file.write_bytes(f"\ufeff{old.upper()}\r\n\r\n {new} \r\n".encode())
    with closing(open_store(place.location)) as store:
        assert store.verify().problems == []


def test_after_a_key_is_lost_a_new_one_seals_new_sessions(place):
    place.store.keys.file.unlink()
    with closing(open_store(place.location)) as store:
        store.rotate_key("ann")
        store.begin("s3", OPENED).release()
        assert (store.verify("s3").problems, bool(store.verify("s1").problems)) == ([], True)


def test_one_idempotency_key_begins_one_run_though_the_sessions_differ(database):
    opened = replace(OPENED, request=RequestKey("key", "body"))
    waiting = "SELECT FROM pg_locks WHERE NOT granted"
    with (
        closing(open_store(database)) as first,
        closing(open_store(database)) as second,
        psycopg.connect(database, autocommit=True) as db,
        ThreadPoolExecutor() as pool,
    ):
        with first.atomically():
            first.begin("s1", opened)
            racing = pool.submit(second.begin, "s2", opened)
            while not (racing.done() or db.execute(waiting).rowcount):
                wait([racing], 0.01)
        with pytest.raises(KeyUsed):
            racing.result()
        assert first.verify().problems == []


def test_a_long_run_is_read_whole_from_any_record(tmp_path):
    with closing(open_store(tmp_path)) as store:
        lease = store.begin("s", OPENED)
        for number in range(1, 1002):
            lease.append(Decided("a", number), sync=False)
        for skip in (1, 499, 500, 501, 502, 1001, 1002):
            assert [it.value for it in store.records("s", 1, skip)] == list(range(skip, 1002))
        assert store.verify().records == 1002


def reading(store):
    runs = store.runs()
    queries = (Query(text="a.flux"), Query(op="read"), Query(path="a"))
    return (
        [(info, store.records(info.session, info.run)) for info in runs],
        [store.recent(session) for session in ("s1", "s2")],
        [store.search(query) for query in queries],
        store.runs_of("ann"),
    )


def change_a_byte(file, chance):
    data = bytearray(file.read_bytes())
    while not data[at := chance.randrange(len(data))]:
        pass  # Most of the file is unused.
    data[at] ^= 1 << chance.randrange(8)
    file.write_bytes(data)


def change_a_row(file, chance):
    table = chance.choice(["runs", "records", "strings", "terms", "texts", "ledger"])
    with closing(sqlite3.connect(file)) as db, db:
        rows = [list(row) for row in db.execute(f"SELECT * FROM {table}")]
        row = chance.choice(rows)
        column, how = chance.randrange(len(row)), chance.randrange(4)
        if how == 0:
            rows.remove(row)
        elif how == 1:
            rows.append([*row[:column], 7, *row[column + 1 :]])
        else:
            row[column] = chance.choice(rows)[column] if how == 2 else chance.choice([0, 3, "x"])
        db.execute(f"DELETE FROM {table}")
        db.executemany(f"INSERT OR IGNORE INTO {table} VALUES ({','.join('?' * len(row))})", rows)


@pytest.mark.parametrize("change", [change_a_byte, change_a_row])
def test_any_change_is_found_or_the_store_reads_as_before(tmp_path, change):
    file, found = tmp_path / "journal.sqlite", 0
    with closing(open_store(tmp_path)) as store:
        fill(store)
        before = reading(store)
    shutil.copy(file, tmp_path / "whole")
    for seed in range(60):
        shutil.copy(tmp_path / "whole", file)
        try:
            change(file, random.Random(seed))
        except sqlite3.IntegrityError:
            continue
        try:
            with closing(open_store(tmp_path, checked=False)) as store:
                problems = store.verify().problems
                after = problems or reading(store)
        except JournalError as error:
            problems = [error]
        assert problems or after == before, seed
        found += bool(problems)
    assert found > 30


def test_any_changed_row_of_postgresql_is_found_or_reads_as_before(database):
    tables, found = ("runs", "records", "strings", "terms", "ledger"), 0
    with (
        closing(open_store(database, checked=False)) as store,
        psycopg.connect(database, options="-c search_path=flux", autocommit=True) as db,
    ):
        fill(store)
        before = reading(store)
        for table in tables:
            db.execute(f"CREATE TABLE old_{table} AS SELECT * FROM {table}")
        for seed in range(60):
            chance = random.Random(seed)
            table = chance.choice(tables)
            rows = db.execute(f"SELECT * FROM {table}")
            column = chance.choice(rows.description).name
            pick = f"FROM {table} ORDER BY ctid LIMIT 1 OFFSET"
            row = f"ctid = (SELECT ctid {pick} {chance.randrange(rows.rowcount)})"
            other = f'(SELECT "{column}" {pick} {chance.randrange(rows.rowcount)})'
            updates = (f'UPDATE {table} SET "{column}" = {it}' for it in (other, "'3'", "NULL"))
            try:
                db.execute(f"{chance.choice([f'DELETE FROM {table}', *updates])} WHERE {row}")
            except psycopg.Error:
                continue
            try:
                problems = store.verify().problems
            except JournalError as error:
                problems = [error]
            assert problems or reading(store) == before, seed
            found += bool(problems)
            for table in tables:
                db.execute(f"DELETE FROM {table}")
                db.execute(f"INSERT INTO {table} OVERRIDING SYSTEM VALUE TABLE old_{table}")
        assert (found > 20, store.verify().problems) == (True, [])
