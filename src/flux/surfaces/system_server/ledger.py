"""The ledger of started deliveries, so that none starts twice. No request is written down.

An outcome may hold secrets, and a client asks again within seconds, so outcomes are erased after
minutes. Ids stay much longer. The oldest give way to new ones, and a full ledger takes any id from
before its oldest as started, so forgetting never lets a delivery run again.
"""

import sqlite3
import time
from contextlib import suppress
from pathlib import Path

from flux.exceptions import ConfigurationError, InDoubt, RunError
from flux.journal.stores.wal import WriteAheadLog

CAPACITY = 100_000
OUTCOME_SECONDS = 600
OUTCOME_BYTES = 64 * 1024 * 1024

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS starts (id TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS outcomes (id TEXT PRIMARY KEY, at REAL, reply BLOB);
"""
_ERASE_OUTCOMES = """
DELETE FROM outcomes WHERE at < ? OR id IN (
    SELECT id FROM (SELECT id, sum(length(reply)) OVER (ORDER BY at DESC) AS total FROM outcomes)
    WHERE total > ?
)
"""
_FORGET_STARTS = "DELETE FROM starts WHERE id < (SELECT id FROM starts ORDER BY id DESC LIMIT ?, 1)"
_IS_FORGOTTEN = """
SELECT 1 WHERE CASE WHEN ? < (SELECT min(id) FROM starts)
    THEN (SELECT count(*) FROM starts) >= ? END
"""


class Ledger:
    def __init__(self, database: sqlite3.Connection, capacity: int = CAPACITY) -> None:
        self._database, self._capacity = database, capacity
        self._unswept_bytes = 0
        self._log = WriteAheadLog(database)
        database.executescript(_SCHEMA)

    @classmethod
    def open(cls, file: Path) -> "Ledger":
        try:
            for folder in (file.parent.parent, file.parent):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            file.touch(mode=0o600)  # SQLite gives its side files the same mode.
            return cls(sqlite3.connect(file))
        except (OSError, sqlite3.Error) as error:
            raise ConfigurationError(f"cannot open the ledger {file}: {error}") from None

    def begin(self, delivery: str) -> bytes | None:
        """None once its start is on disk, or its reply if it has run. Raises `InDoubt` between."""
        try:
            if found := self._row("SELECT reply FROM outcomes WHERE id = ?", delivery):
                return bytes(found[0])
            started = self._row("SELECT 1 FROM starts WHERE id = ?", delivery)
            forgotten = self._row(_IS_FORGOTTEN, delivery, self._capacity)
        except sqlite3.Error as error:
            raise InDoubt(f"the server cannot read its ledger: {error}") from None
        if started or forgotten or not self._start(delivery):
            raise InDoubt("the server may have started it earlier, and its outcome is unknown")
        return None

    def finish(self, delivery: str, reply: bytes) -> None:
        # An outcome that is not kept is only unknown to a client that asks again.
        with suppress(sqlite3.Error):
            self._write("INSERT INTO outcomes VALUES (?, ?, ?)", delivery, time.time(), reply)
        self._unswept_bytes += len(reply)
        if self._unswept_bytes > OUTCOME_BYTES:
            self.sweep(time.time())

    def sweep(self, now: float) -> None:
        self._unswept_bytes = 0
        with suppress(sqlite3.Error):  # The next sweep tries again.
            self._write(_ERASE_OUTCOMES, now - OUTCOME_SECONDS, OUTCOME_BYTES)
            self._write(_FORGET_STARTS, self._capacity - 1)
            self._log.empty()

    def close(self) -> None:
        self._database.close()

    def _start(self, delivery: str) -> bool:
        try:
            self._write("INSERT INTO starts VALUES (?)", delivery, sync=True)
        except sqlite3.IntegrityError:  # Another server on this workspace has just taken it.
            return False
        except sqlite3.Error as error:
            raise RunError(f"the server cannot write its ledger, so nothing ran: {error}") from None
        return True

    def _row(self, query: str, *values: object) -> tuple[bytes, ...] | None:
        row: tuple[bytes, ...] | None = self._database.execute(query, values).fetchone()
        return row

    def _write(self, statement: str, *values: object, sync: bool = False) -> None:
        self._database.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
        self._log.checkpoint_if_due()
        with self._database:
            self._database.execute(statement, values)
