"""The default store: one SQLite file in WAL mode, shared by every Flux process on the machine.

A file that is damaged, or of a format that this version does not know, is never written to.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

import msgspec
from msgspec.structs import astuple

from flux.exceptions import JournalError
from flux.journal import locks
from flux.journal.packing import pack, unpack
from flux.journal.records import FORMAT, Closed, Opened, Record, Resumed
from flux.journal.store import Lease, Owned, RunInfo, next_run

_APPLICATION = int.from_bytes(b"Flux")
_BUSY_SECONDS = 60
_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT};
CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT, epoch INTEGER NOT NULL,
    session TEXT NOT NULL, run INTEGER NOT NULL, mode TEXT NOT NULL, title TEXT NOT NULL,
    workspace TEXT NOT NULL, status TEXT NOT NULL,
    started INTEGER NOT NULL, updated INTEGER NOT NULL,
    UNIQUE (session, run)
);
CREATE TABLE records (
    run INTEGER NOT NULL, position INTEGER NOT NULL, body TEXT NOT NULL, refs TEXT,
    PRIMARY KEY (run, position)
) WITHOUT ROWID;
CREATE TABLE strings (hash TEXT PRIMARY KEY, text TEXT NOT NULL);
"""
_INFO = ", ".join(RunInfo.__struct_fields__)
_ID = "(SELECT id FROM runs WHERE session = ? AND run = ?)"
_FENCED_INSERT = "INSERT INTO records SELECT id, ?, ?, ? FROM runs WHERE id = ? AND epoch = ?"


class SQLiteStore:
    def __init__(self, folder: Path) -> None:
        self._file = folder / "journal.sqlite"
        self._locks = folder / "locks"
        self._synced: bool | None = None
        with self._failing("open"):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self._file.exists():
                _create(self._file)
            self._db = sqlite3.connect(
                self._file, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            self._check_format()
            self._locks.mkdir(mode=0o700, exist_ok=True)

    @property
    def paths(self) -> list[Path]:
        """All that the store keeps on disk, for hiding it from operations."""
        ends = ("", "-wal", "-shm", "-journal")
        return [self._locks, *(Path(f"{self._file}{end}") for end in ends)]

    def begin(self, session: str, opened: Opened) -> Lease:
        with self._failing("write to"), self._transaction(sync=False):
            earlier = [info for info in self.runs(session) if info.session == session]
            info = next_run(session, earlier, opened)
            row = self._db.execute(
                f"INSERT INTO runs (epoch, {_INFO}) VALUES (1, ?, ?, ?, ?, ?, ?, ?, ?)",
                astuple(info),
            ).lastrowid
            assert row is not None
            lease = _Lease(self, self._lock(session, info.run), row, 1, 0, info)
            lease.insert(opened, *pack(opened))
        return lease

    def claim(self, session: str, run: int) -> Lease:
        with self._failing("write to"):
            lock = self._lock(session, run)
            with self._transaction(sync=False):
                self._db.execute(
                    f"UPDATE runs SET epoch = epoch + 1 WHERE id = {_ID}", (session, run)
                )
                row, epoch, count, *info = self._db.execute(
                    "SELECT id, epoch, (SELECT max(position) + 1 FROM records WHERE run = id),"
                    f" {_INFO} FROM runs WHERE id = {_ID}",
                    (session, run),
                ).fetchone()
        return _Lease(self, lock, row, epoch, count, RunInfo(*info))

    def is_owned(self, session: str, run: int) -> bool:
        with self._failing("read"):
            return locks.is_held(self._locks / f"{session}.{run}")

    def records(self, session: str, run: int, skip: int = 0) -> list[Record]:
        with self._failing("read"):
            rows = self._db.execute(
                f"SELECT body, refs FROM records WHERE run = {_ID} AND position >= ?"
                " ORDER BY position",
                (session, run, skip),
            ).fetchall()
            fetch = cache(self._string)
            return [unpack(body, references, fetch) for body, references in rows]

    def runs(self, prefix: str = "") -> list[RunInfo]:
        with self._failing("read"):
            rows = self._db.execute(
                f"SELECT {_INFO} FROM runs WHERE session BETWEEN ? AND ? ORDER BY session, run",
                (prefix, prefix + "\U0010ffff"),
            )
            return [RunInfo(*row) for row in rows]

    def close(self) -> None:
        self._db.close()

    def _check_format(self) -> None:
        (application,) = self._db.execute("PRAGMA application_id").fetchone()
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if application != _APPLICATION:
            raise JournalError(f"{self._file} is not a Flux store")
        if version != FORMAT:
            raise JournalError(
                f"{self._file} has format {version}, and this Flux reads format {FORMAT};"
                " upgrade Flux to open it"
            )

    def _string(self, name: str) -> str:
        row = self._db.execute("SELECT text FROM strings WHERE hash = ?", (name,)).fetchone()
        if row is None:
            raise JournalError(f"the store {self._file} is damaged: a stored value is missing")
        return str(row[0])

    def _lock(self, session: str, run: int) -> locks.Lock:
        lock = locks.acquire(self._locks / f"{session}.{run}")
        if lock is None:
            raise Owned(session)
        return lock

    def _set_sync(self, sync: bool) -> None:
        # In WAL mode a synced commit carries every unsynced one before it to disk.
        if sync is not self._synced:
            self._db.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            self._synced = sync

    @contextmanager
    def _transaction(self, *, sync: bool) -> Iterator[None]:
        self._set_sync(sync)
        # Taking the write lock first makes a busy store a wait, and never an error.
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield

    @contextmanager
    def _failing(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, msgspec.DecodeError) as error:
            raise JournalError(f"cannot {verb} the store {self._file}: {error}") from error


class _Lease:
    def __init__(
        self, store: SQLiteStore, lock: locks.Lock, row: int, epoch: int, count: int, info: RunInfo
    ) -> None:
        self._store, self._db, self._lock = store, store._db, lock
        self._row, self._epoch, self._count = row, epoch, count
        self.info = info

    def append(self, record: Record, *, sync: bool) -> None:
        body, references, strings = pack(record)
        with self._store._failing("write to"):
            if strings or isinstance(record, Resumed | Closed):
                with self._store._transaction(sync=sync):
                    self.insert(record, body, references, strings)
            else:  # One statement, which commits itself.
                self._store._set_sync(sync)
                self.insert(record, body, references, strings)

    def insert(self, record: Record, body: str, refs: str | None, strings: dict[str, str]) -> None:
        row = (self._count, body, refs, self._row, self._epoch)
        if not self._db.execute(_FENCED_INSERT, row).rowcount:
            raise JournalError(f"another process has taken over session {self.info.session}")
        self._count += 1
        if strings:
            self._db.executemany("INSERT OR IGNORE INTO strings VALUES (?, ?)", strings.items())
        if isinstance(record, Resumed | Closed):
            info = self.info = self.info.after(record)
            self._db.execute(
                "UPDATE runs SET status = ?, workspace = ?, updated = ? WHERE id = ?",
                (info.status, info.workspace, info.updated, self._row),
            )

    def release(self) -> None:
        self._lock.release()


def _create(file: Path) -> None:
    """Build the store under another name and link it in, so that nobody sees it half made."""
    draft = file.with_name(f"{file.name}.{os.urandom(6).hex()}")
    draft.touch(mode=0o600)
    try:
        with closing(sqlite3.connect(draft)) as db:
            db.executescript(f"BEGIN; {_SCHEMA} COMMIT; PRAGMA journal_mode = WAL;")
        os.link(draft, file)
    except FileExistsError:
        pass  # Another process made it first.
    finally:
        draft.unlink()
