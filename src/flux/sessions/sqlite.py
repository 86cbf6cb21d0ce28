"""A session in a SQLite file. An item is stored whole, as JSON, and a list all at once or not."""

import asyncio
import os
from collections.abc import Sequence
from uuid import uuid4

from flux.sessions.items import Item, check_limit, decode_item, encode_items, newest
from flux.sessions.sqlite_file import SQLiteFile

__all__ = ["SQLiteSession"]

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
        self._file = SQLiteFile(self.db_path, "session", _SCHEMA)

    async def get_messages(self, limit: int | None = None) -> list[Item]:
        check_limit(limit)
        # One more than the limit shows whether it cuts anything off.
        items = await asyncio.to_thread(self._read, -1 if limit is None else limit + 1)
        return newest(items, limit)

    async def add_messages(self, messages: list[Item]) -> None:
        rows = [(self.session_id, text) for text in encode_items(messages)]
        insert = "INSERT INTO session_items (session, item) VALUES (?, ?)"
        await asyncio.to_thread(self._write, insert, rows)

    async def clear(self) -> None:
        delete = "DELETE FROM session_items WHERE session = ?"
        await asyncio.to_thread(self._write, delete, [(self.session_id,)])

    def _read(self, most: int) -> list[Item]:
        select = "SELECT item FROM session_items WHERE session = ? ORDER BY id DESC LIMIT ?"
        with self._file.reading() as db:
            rows = db.execute(select, (self.session_id, most)).fetchall()
            return [decode_item(text) for (text,) in reversed(rows)]

    def _write(self, statement: str, rows: Sequence[tuple[str, ...]]) -> None:
        with self._file.writing() as db:
            db.executemany(statement, rows)
