"""Format 1 becomes format 2 whole or not at all, and only once."""

import itertools
import os
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from flux.exceptions import JournalError
from flux.journal.stores.database import SQLiteTables
from flux.journal.stores.open_store import open_store
from flux.journal.stores.postgres import connection

OLD = Path(__file__).parent / "formats/1"


@pytest.fixture(params=["sqlite", "postgres"])
def old(request, project):
    """The location of a store of format 1, and a connection such as an older Flux has open."""
    folder = shutil.copytree(OLD, project.folder / "old")
    if request.param == "sqlite":
        yield folder, lambda: closing(sqlite3.connect(folder / "journal.sqlite"))
        return
    url = request.getfixturevalue("database")
    with closing(sqlite3.connect(folder / "journal.sqlite")) as source, psycopg.connect(url) as db:
        db.execute(f"CREATE SCHEMA flux; SET search_path = flux; {connection._FORMAT_1}")
        for query, into in {
            "id, epoch, NULL, session, run, mode, title, workspace, status, started, updated"
            " FROM runs": "runs OVERRIDING SYSTEM VALUE",
            "*, '{}' FROM records": "records",
            "hash, CAST(text AS BLOB) FROM strings": "strings",
        }.items():
            rows = source.execute(f"SELECT {query}").fetchall()
            marks = ", ".join(["%s"] * len(rows[0]))
            db.cursor().executemany(f"INSERT INTO {into} VALUES ({marks})", rows)
    yield url, lambda: psycopg.connect(url, autocommit=True, options="-c search_path=flux")


def open_and_die(location, statements):
    """Whether the process was killed, as it is once the migration has run so many statements."""
    if not (child := os.fork()):
        counter = itertools.count(1)

        def dying(method):
            def call(*given):
                result = method(*given)
                if next(counter) == statements:
                    os.kill(os.getpid(), signal.SIGKILL)
                return result

            return call

        try:
            for tables in (SQLiteTables, connection.Connection):
                tables.rows, tables.write = dying(tables.rows), dying(tables.write)
            open_store(location).close()
        finally:
            os._exit(0)
    return os.waitpid(child, 0)[1] != 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_migration_that_is_killed_at_any_point_loses_nothing(project, old):
    location, connect = old
    query = "SELECT run, position, body, refs FROM records ORDER BY run, position"
    with connect() as db:
        before = db.execute(query).fetchall()
    killed = next(n for n in itertools.count() if not open_and_die(location, n + 1))
    with connect() as db:
        assert db.execute(query).fetchall() == before
    with closing(open_store(location)) as store:
        verdict, runs = store.verify(), store.runs()
        assert (verdict.problems, verdict.unsealed, killed > 30) == ([], len(before), True)
        assert store.runs_of(store.opened(runs[0].session, 1).caller) == runs
    project.env["FLUX_STORE"] = str(location)
    session = next(info.session for info in runs if info.mode == "turn")
    assert "unsealed" in project.flux("show", session).stderr
    outcome = project.json("resume", session, "--approve", "--workspace", str(project.root))
    assert (outcome["status"], project.json("verify")["verified"]) == ("done", True)


def test_an_older_flux_that_has_the_store_open_can_add_nothing(old):
    location, connect = old
    with connect() as db, closing(open_store(location)) as store:
        hashes = ", '{}'" if "://" in str(location) else ""
        with pytest.raises((sqlite3.Error, psycopg.Error), match=r"5 columns|not-null"):
            db.execute(f"INSERT INTO records SELECT id, 999, '', NULL{hashes} FROM runs")
        assert store.verify().problems == []


def test_a_forgery_cannot_be_passed_off_as_an_old_store(old):
    location, connect = old
    open_store(location).close()
    with connect() as db:
        is_url = "://" in str(location)
        db.execute("UPDATE format SET version = 1" if is_url else "PRAGMA user_version = 1")
    with pytest.raises(JournalError, match="had seals and now has format 1"):
        open_store(location)
