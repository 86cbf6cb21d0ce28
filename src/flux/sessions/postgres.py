"""A session in PostgreSQL. An item is stored whole, as JSON, and a list once or not at all.

Sessions share their process's idle connections, so a server can make one for each request.
"""

import asyncio
import atexit
import os
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar
from uuid import uuid4

from flux.exceptions import FluxError, UserError
from flux.extras import from_extra
from flux.sessions.items import Item, check_limit, decode_item, encode_items, newest

if TYPE_CHECKING:  # `from flux import *` loads this module, with or without the extra.
    import psycopg

__all__ = ["PostgresSession"]

T = TypeVar("T")
_Connection: TypeAlias = "psycopg.Connection[tuple[Any, ...]]"

_MOST_IDLE = 4
_TIMEOUTS = {"connect_timeout": "5", "keepalives_idle": "10", "tcp_user_timeout": "30000"}
# An item is text, since jsonb cannot hold a NUL.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS flux_session_items (
    session text COLLATE "C" NOT NULL, id bigint GENERATED ALWAYS AS IDENTITY,
    batch uuid NOT NULL, position integer NOT NULL, item text NOT NULL,
    PRIMARY KEY (session, id), UNIQUE (batch, position)
)
"""
_SELECT = "SELECT item FROM flux_session_items WHERE session = %s ORDER BY id DESC LIMIT %s"
_INSERT = """
INSERT INTO flux_session_items (session, batch, position, item) VALUES (%s, %s, %s, %s)
ON CONFLICT (batch, position) DO NOTHING
"""
_DELETE = "DELETE FROM flux_session_items WHERE session = %s"
# A paused process must not keep the lock.
_LOCK = """
SELECT set_config('idle_in_transaction_session_timeout', '10s', true),
    pg_advisory_xact_lock(hashtext(%s), 2)
"""

_idle: defaultdict[tuple[int, str], list[_Connection]] = defaultdict(list)
"""By process and URL. A forked process must not use its parent's connections."""


class PostgresSession:
    """The session `session_id` in the database at `url`. It connects when it is first used."""

    def __init__(self, url: str, session_id: str | None = None) -> None:
        with from_extra("postgres", "PostgresSession", "psycopg"):
            import psycopg  # noqa: F401
        from flux.journal.stores.postgres.connection import without_password

        if not url.startswith(("postgresql://", "postgres://")):
            raise UserError("PostgresSession takes a URL that starts with postgresql://")
        self._url, self._name = url, without_password(url)
        self.session_id = session_id or str(uuid4())

    async def get_messages(self, limit: int | None = None) -> list[Item]:
        check_limit(limit)
        # One more than the limit shows whether it cuts anything off.
        return newest(await self._run(self._read, None if limit is None else limit + 1), limit)

    async def add_messages(self, messages: list[Item]) -> None:
        # The batch's id makes a second try harmless, if a commit's reply was lost.
        session, batch = self.session_id, uuid4()
        rows = [(session, batch, *each) for each in enumerate(encode_items(messages))]
        await self._run(self._write, _INSERT, rows)

    async def clear(self) -> None:
        await self._run(self._write, _DELETE, [(self.session_id,)])

    def _read(self, most: int | None, db: _Connection) -> list[Item]:
        rows = db.execute(_SELECT, [self.session_id, most]).fetchall()
        return [decode_item(text) for (text,) in reversed(rows)]

    def _write(self, statement: str, rows: list[tuple[Any, ...]], db: _Connection) -> None:
        with db.transaction():
            db.execute(_LOCK, [self.session_id])  # So that two lists do not interleave.
            db.cursor().executemany(statement, rows)

    async def _run(self, work: Callable[..., T], *arguments: object) -> T:
        import psycopg

        try:
            return await asyncio.to_thread(_with_connection, self._url, partial(work, *arguments))
        except psycopg.Error as error:
            raise FluxError(f"cannot use the sessions in {self._name}: {error}") from None


def _with_connection(url: str, work: Callable[[_Connection], T]) -> T:
    """Do `work`, and do it again on a new connection if the first one drops."""
    import psycopg

    idle = _idle[os.getpid(), url]

    def attempt(db: _Connection) -> T:
        try:
            return work(db)
        except psycopg.errors.UndefinedTable:
            _create_table(db)
            return work(db)

    try:
        db = idle.pop()
    except IndexError:
        db = _connect(url)
    try:
        return attempt(db)
    except psycopg.Error:
        if not db.broken:
            raise
        db.close()
        db = _connect(url)
        return attempt(db)
    finally:
        if db.closed or len(idle) >= _MOST_IDLE:
            db.close()
        else:
            idle.append(db)


def _connect(url: str) -> _Connection:
    import psycopg

    from flux.journal.stores.postgres.connection import settings_of

    settings: dict[str, Any] = _TIMEOUTS | settings_of(url) | {"client_encoding": "UTF8"}
    return psycopg.connect(autocommit=True, prepare_threshold=None, **settings)


def _create_table(db: _Connection) -> None:
    with db.transaction():
        db.execute(_LOCK, [""])  # IF NOT EXISTS alone fails when two processes race.
        db.execute(_SCHEMA)


@atexit.register
def _close_idle() -> None:
    for (process, _), connections in _idle.items():
        while process == os.getpid() and connections:
            connections.pop().close()
