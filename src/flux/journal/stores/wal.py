"""Checkpoints of a SQLite write-ahead log that no commit can overlap.

SQLite before 3.51.3 can lose a transaction that resets the log just as another connection starts a
checkpoint (https://sqlite.org/wal.html#walresetbug). So its own checkpoints are turned off, and
ours run under the write lock. A second connection makes them, since one in a transaction cannot.
The modes FULL and TRUNCATE would not do: when their wait for that lock times out, they go on
without it. The checkpoint on closing is safe, as only the last connection makes it.
"""

import os
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from flux.journal.stores import unused_space

LOG_BYTES = 4 * 1024 * 1024
"""The size past which the log is checkpointed, which is about SQLite's own."""
_FILE = "SELECT CAST(file AS BLOB) FROM pragma_database_list WHERE name = 'main'"
"""As bytes, since a path need not be UTF-8."""


class WriteAheadLog:
    """Takes over the checkpoints of `db`. It does nothing for a database that has no log."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        (name,) = db.execute(_FILE).fetchone()
        self._file = os.fsdecode(name)
        self._log = self._file and f"{self._file}-wal"
        db.execute("PRAGMA wal_autocheckpoint = 0")
        # A reset cuts the file back to this, so a larger one means that a checkpoint is due.
        db.execute(f"PRAGMA journal_size_limit = {LOG_BYTES}")

    def checkpoint_if_due(self) -> None:
        """Call it before each write, which then resets the log."""
        if file_size(self._log) > LOG_BYTES and not self._db.in_transaction:
            self._checkpoint()

    def empty(self, wait_seconds: float = 0) -> bool:
        """Leave only the database's first page in the log. False if readers outlast the wait."""
        (page,) = self._db.execute("PRAGMA page_size").fetchone()
        deadline = time.monotonic() + wait_seconds
        self._db.execute("PRAGMA journal_size_limit = 0")
        try:
            while file_size(self._log) >= 2 * page:
                self._checkpoint()
                self._reset()
                if file_size(self._log) < 2 * page:
                    break
                if time.monotonic() >= deadline:
                    return False
                time.sleep(0.01)
            return True
        finally:
            self._db.execute(f"PRAGMA journal_size_limit = {LOG_BYTES}")

    def zero_unused_space(self, wait_seconds: float) -> bool:
        """Checkpoint, and clear the file's unused space. False if readers outlast the wait."""
        deadline = time.monotonic() + wait_seconds
        while True:
            self._db.execute("BEGIN IMMEDIATE")
            with self._db:
                if is_whole := self._copy_to_file():
                    (page_bytes,) = self._db.execute("PRAGMA page_size").fetchone()
                    (pages,) = self._db.execute("PRAGMA page_count").fetchone()
                    unused_space.zero(Path(self._file), page_bytes, pages)
                    # A cached page would bring its old bytes back when it is next written.
                    self._db.execute("PRAGMA shrink_memory")
                    self._touch()  # Other connections drop their caches after any commit.
            if is_whole or time.monotonic() >= deadline:
                return is_whole
            time.sleep(0.01)

    def _checkpoint(self) -> None:
        self._db.execute("BEGIN IMMEDIATE")
        # One that fails, as on a full disk, loses nothing, and the next write tries again.
        with self._db, suppress(sqlite3.OperationalError):
            self._copy_to_file()

    def _copy_to_file(self) -> bool:
        """Whether the file now has all of the log. The caller has the write lock."""
        uri = f"{Path(self._file).as_uri()}?mode=rw"
        with closing(sqlite3.connect(uri, uri=True)) as other:
            other.execute("PRAGMA checkpoint_fullfsync = ON")
            ((busy, frames, copied),) = other.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        return not busy and frames == copied

    def _reset(self) -> None:
        """Only a write resets the log."""
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            self._touch()

    def _touch(self) -> None:
        """A write that changes nothing."""
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        self._db.execute(f"PRAGMA user_version = {version}")


def file_size(file: str | Path) -> int:
    try:
        return os.stat(file).st_size
    except FileNotFoundError:
        return 0
