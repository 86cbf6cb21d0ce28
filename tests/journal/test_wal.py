"""SQLite's WAL-reset race needs a commit during a checkpoint. No store leaves room for one."""

import asyncio
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from flux.journal.records import Closed, Decided, Opened, now_ms
from flux.journal.stores.sqlite import SQLiteStore
from flux.journal.stores.wal import LOG_BYTES
from flux.sessions.sqlite import SQLiteSession
from flux.surfaces.system_server.ledger import Ledger
from flux_exchange.storage.database import Database

OPENED = Opened("flow", "f.flux", "flow f", "f", {}, "me", "/w", "{}")
LARGE = "x" * 500_000
WRITER = """
import sys
from pathlib import Path
from flux.journal.records import Decided, Opened
from flux.journal.stores.sqlite import SQLiteStore
opened = Opened("flow", "f.flux", "flow f", "f", {}, "me", "/w", "{}")
lease = SQLiteStore(Path(sys.argv[1])).begin(sys.argv[2], opened)
for n in range(1500):
    lease.append(Decided(str(n), "x" * 900), sync=False)
"""


@contextmanager
def journal(file):
    with closing(SQLiteStore(file.parent)) as store:
        lease = store.begin("s", OPENED)
        yield lambda n: lease.append(Decided(str(n), f"{n}{LARGE}"), sync=False)
        lease.append(Closed("done"), sync=False)
        lease.release()
        assert store.prune(now_ms()).sessions


@contextmanager
def session(file):
    with closing(sqlite3.connect(file)) as db:
        db.execute("PRAGMA journal_mode = WAL")
    kept = SQLiteSession(file)
    yield lambda n: asyncio.run(kept.add_messages([{"role": "user", "content": LARGE}]))


@contextmanager
def ledger(file):
    with closing(Ledger.open(file)) as kept:
        yield lambda n: kept.finish(str(n), LARGE.encode())
        kept.sweep(float("inf"))
        assert b"xxxx" not in file.with_name(f"{file.name}-wal").read_bytes()


@contextmanager
def exchange(file):
    with closing(Database(f"sqlite:///{file}")) as kept:
        kept.prepare(lambda db: db.exec_driver_sql("CREATE TABLE t (x)"))
        yield lambda n: kept.prepare(
            lambda db: db.exec_driver_sql("INSERT INTO t VALUES (?)", (LARGE,))
        )


@pytest.mark.parametrize("store", [journal, session, ledger, exchange])
def test_nobody_can_commit_during_any_checkpoint_and_the_log_stays_small(
    store, tmp_path, monkeypatch
):
    file, connect, could_commit = tmp_path / "journal.sqlite", sqlite3.connect, []

    def try_to_commit(statement):
        if "wal_checkpoint" in statement:
            with closing(connect(file, timeout=0)) as rival:
                try:
                    rival.execute("BEGIN IMMEDIATE")
                    could_commit.append(True)
                except sqlite3.OperationalError:
                    could_commit.append(False)

    def watched(*args, **options):
        db = connect(*args, **options)
        db.set_trace_callback(try_to_commit)
        return db

    monkeypatch.setattr(sqlite3, "connect", watched)
    monkeypatch.setattr(sqlite3.dbapi2, "connect", watched)
    with store(file) as write:
        for n in range(24):
            before = file.stat().st_size, len(could_commit)
            write(n)
            # Only a checkpoint makes the file grow, so this would be one of SQLite's own.
            assert file.stat().st_size == before[0] or len(could_commit) > before[1]
            assert (tmp_path / "journal.sqlite-wal").stat().st_size < LOG_BYTES + 2 * len(LARGE)
    assert len(could_commit) >= 2 and not any(could_commit)


def test_processes_that_write_at_once_lose_nothing_and_keep_the_log_small(tmp_path):
    with closing(SQLiteStore(tmp_path)) as store:
        store.runs()
        writers = [subprocess.Popen([sys.executable, "-c", WRITER, tmp_path, s]) for s in "abc"]
        assert [writer.wait() for writer in writers] == [0, 0, 0]
        assert [len(store.records(name, 1)) for name in "abc"] == [1501] * 3
        assert (tmp_path / "journal.sqlite-wal").stat().st_size < 2 * LOG_BYTES
    with closing(sqlite3.connect(tmp_path / "journal.sqlite")) as db:
        assert db.execute("PRAGMA integrity_check").fetchone() == ("ok",)
