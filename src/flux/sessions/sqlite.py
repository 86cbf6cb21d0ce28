"""A session in a SQLite file. An item is stored whole, as JSON, and a list all at once or not."""

import asyncio
import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import msgspec

from flux.exceptions import FluxError, UserError
from flux.journal.stores.wal import WriteAheadLog
from flux.sessions.items import Item, check_items, check_limit, newest
from flux.values import to_json

__all__ = ["SQLiteSession"]

_BUSY_SECONDS = 60
_SCHEMA = """
CREATE TABLE IF NOT EXISTS session_items (
    id INTEGER PRIMARY KEY, session TEXT NOT NULL, item TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS session_items_by_session ON session_items (session, id);
"""


class SQLiteSession:
    def __init__(
        self, db_path: str | os.PathLike[str] = "flux_sessions.db", session_id: str | None = None
    ) -> None:
        self.db_path = os.fspath(db_path)
        self.session_id = session_id or str(uuid4())
        self._lock = threading.Lock()
        with self._alone():
            self._db = _connect(self.db_path)
            weakref.finalize(self, self._db.close)
            self._log = WriteAheadLog(self._db)  # The file may be a program's own, in WAL mode.
            self._db.executescript(_SCHEMA)

    async def get_messages(self, limit: int | None = None) -> list[Item]:
        check_limit(limit)
        # One more than the limit shows whether it cuts anything off.
        items = await asyncio.to_thread(self._read, -1 if limit is None else limit + 1)
        return newest(items, limit)

    async def add_messages(self, messages: list[Item]) -> None:
        check_items(messages)
        try:
            rows = [(self.session_id, to_json(item)) for item in messages]
        except (TypeError, ValueError, RecursionError) as error:
            raise UserError(f"a session's items must be JSON: {error}") from None
        insert = "INSERT INTO session_items (session, item) VALUES (?, ?)"
        await asyncio.to_thread(self._write, insert, rows)

    async def clear(self) -> None:
        delete = "DELETE FROM session_items WHERE session = ?"
        await asyncio.to_thread(self._write, delete, [(self.session_id,)])

    def _read(self, most: int) -> list[Item]:
        select = "SELECT item FROM session_items WHERE session = ? ORDER BY id DESC LIMIT ?"
        with self._alone():
            rows = self._db.execute(select, (self.session_id, most)).fetchall()
            return [msgspec.json.decode(text, type=Item) for (text,) in reversed(rows)]

    def _write(self, statement: str, rows: Sequence[tuple[str, ...]]) -> None:
        with self._alone(), self._db:
            self._log.checkpoint_if_due()
            self._db.executemany(statement, rows)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Threads take turns on one connection, since ":memory:" lives no longer than it does."""
        try:
            with self._lock:
                yield
        except (sqlite3.Error, OSError, msgspec.DecodeError) as error:
            raise FluxError(f"cannot use the session file {self.db_path}: {error}") from error


def _connect(path: str) -> sqlite3.Connection:
    if path != ":memory:":
        file = Path(path).resolve()
        file.parent.mkdir(parents=True, exist_ok=True)
        # SQLite would make it readable by all. Its journal takes the file's mode.
        with suppress(FileExistsError):
            file.touch(mode=0o600, exist_ok=False)
    return sqlite3.connect(path, timeout=_BUSY_SECONDS, check_same_thread=False)
