"""A SQLite file of the program's own, which threads and processes may share."""

import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from flux.exceptions import FluxError
from flux.journal.stores.wal import WriteAheadLog

_BUSY_SECONDS = 60


class SQLiteFile:
    """One connection to `path`. Errors call it the `kind` file."""

    def __init__(self, path: str, kind: str, schema: str) -> None:
        self._name = f"the {kind} file {path}"
        self._lock = threading.Lock()
        with self._alone():
            self._db = _connect(path)
            weakref.finalize(self, self._db.close)
            self._log = WriteAheadLog(self._db)  # The file may be in WAL mode.
            self._db.executescript(schema)

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """A transaction that sees one state of the file."""
        with self._alone(), self._db:
            self._db.execute("BEGIN")
            yield self._db

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """A transaction that holds the file's write lock from its start."""
        with self._alone(), self._db:
            self._log.checkpoint_if_due()
            self._db.execute("BEGIN IMMEDIATE")
            yield self._db

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Threads take turns on one connection, since ":memory:" lives no longer than it does."""
        try:
            with self._lock:
                yield
        except (sqlite3.Error, OSError, msgspec.DecodeError) as error:
            raise FluxError(f"cannot use {self._name}: {error}") from error


def _connect(path: str) -> sqlite3.Connection:
    if path != ":memory:":
        file = Path(path).resolve()
        file.parent.mkdir(parents=True, exist_ok=True)
        # SQLite would make it readable by all. Its journal takes the file's mode.
        with suppress(FileExistsError):
            file.touch(mode=0o600, exist_ok=False)
    return sqlite3.connect(path, timeout=_BUSY_SECONDS, check_same_thread=False)
