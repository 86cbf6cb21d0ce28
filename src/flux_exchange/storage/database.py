"""Exchange's database. One thread runs every transaction, so changes come one at a time.

For PostgreSQL it is a thread of its own, since the network may stall. For SQLite it is the loop's:
handing each transaction over would cost a call a quarter more.

No error and no line of the log holds the database's password, or a value from a statement.
"""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DataError, DBAPIError, SQLAlchemyError

from flux.exceptions import ConfigurationError
from flux.journal.stores.locks import acquire
from flux.journal.stores.wal import WriteAheadLog
from flux_exchange.problems import Problem
from flux_exchange.storage.private import check_private, locked, write_private

P = ParamSpec("P")
T = TypeVar("T")
Transaction: TypeAlias = Connection

_TIMEOUT_SECONDS = 10
_POSTGRES_TIMEOUTS = {"connect_timeout": "5", "tcp_user_timeout": "15000", "keepalives_idle": "10"}
_LOCK = int.from_bytes(b"flux-exc")
_SERVER_LOCK = int.from_bytes(b"flux-srv")
_TAKEN = "another Exchange is serving it"
_log = logging.getLogger("flux")


class Database:
    """A connection to the store. Only one `serves` it, or each would fail the other's calls."""

    def __init__(self, url: str, *, serves: bool = False) -> None:
        found = _parsed(url)
        self._lock: ExitStack | None = None
        self._connection: Connection | None = None
        if found.drivername == "sqlite":
            self.name, self._engine = str(found.database), _sqlite(found)
            self._lock = acquire(Path(f"{self.name}.lock")) if serves else None
            if serves and not self._lock:
                raise ConfigurationError(f"cannot use the database {self.name}: {_TAKEN}")
        else:
            self.name, self._engine = str(found.set(query={})), _postgres(found)
            if serves:
                event.listen(self._engine, "connect", _claim)
        event.listen(self._engine, "before_cursor_execute", _check_values)
        self._thread = ThreadPoolExecutor(1, "database")

    async def run(
        self, function: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `function` in a transaction, which is committed durably unless it raises."""
        deadline = time.monotonic() + _TIMEOUT_SECONDS

        def in_transaction() -> T:
            # Else each of a queue would wait out its own timeout on a store that has stalled.
            if time.monotonic() > deadline:
                raise Problem(503, error="the store is unavailable")
            with self._engine.begin() as db:
                return function(db, *args, **kwargs)

        try:
            if self._engine.name == "sqlite":
                await asyncio.sleep(0)
                self._connection = self._connection or self._engine.connect()
                with self._connection.begin():
                    return function(self._connection, *args, **kwargs)
            return await asyncio.get_running_loop().run_in_executor(self._thread, in_transaction)
        except DataError:
            raise Problem(400, error="a value is not one that can be stored") from None
        except SQLAlchemyError as error:
            _log.error("the database %s failed: %s", self.name, _cause(error))
            raise Problem(503, error="the store is unavailable") from None

    def prepare(
        self, function: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """A transaction of start-up or upkeep. It blocks, for as long as it takes."""
        try:
            with self._engine.begin() as db:
                if db.dialect.name == "postgresql":
                    db.exec_driver_sql("SET LOCAL statement_timeout = 0")
                return function(db, *args, **kwargs)
        except (SQLAlchemyError, Problem) as error:
            cause = _cause(error) if isinstance(error, SQLAlchemyError) else error
            raise ConfigurationError(f"cannot use the database {self.name}: {cause}") from None

    def close(self) -> None:
        self._thread.shutdown()
        if self._connection:
            self._connection.close()
        self._engine.dispose()
        if self._lock:
            self._lock.close()


def exclude_others(db: Transaction) -> None:
    """Until it ends, other processes that ask this wait. On SQLite they always do."""
    if db.dialect.name == "postgresql":
        db.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_LOCK})")


def _parsed(url: str) -> URL:
    try:
        found = make_url(url.strip())
        if found.drivername == "sqlite" and found.database not in (None, "", ":memory:"):
            return found.set(query={})
        # After a bare `@` in a password, the rest of it would be shown as the host.
        if found.drivername in ("postgresql", "postgres") and url.count("@") <= 1:
            return found
    except (ArgumentError, ValueError):
        pass
    raise ConfigurationError(
        "the database must be postgresql://USER:PASSWORD@HOST/NAME, with the password "
        "percent-encoded, or sqlite:///PATH"
    )


def _sqlite(url: URL) -> Engine:
    file = Path(str(url.database))
    check_private(file)
    if not file.exists():
        with locked(file) as entry:
            if not file.exists():
                write_private(entry, b"")  # SQLite gives its other files the mode of this one.
    options = {"timeout": _TIMEOUT_SECONDS, "isolation_level": None}
    engine = create_engine(url, hide_parameters=True, connect_args=options)

    @event.listens_for(engine, "connect")
    def set_up(connection: Any, record: Any) -> None:
        record.info["log"] = WriteAheadLog(connection)
        for each in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
            connection.execute(f"PRAGMA {each}")

    # The driver would begin only at the first write, leaving out reads and changes of schema.
    @event.listens_for(engine, "begin")
    def begin(db: Connection) -> None:
        try:
            db.info["log"].checkpoint_if_due()
        except sqlite3.Error as error:
            raise DBAPIError(None, None, error) from None
        db.exec_driver_sql("BEGIN IMMEDIATE")

    return engine


def _postgres(url: URL) -> Engine:
    url = url.set(drivername="postgresql+psycopg", query={**_POSTGRES_TIMEOUTS, **url.query})
    engine = create_engine(url, hide_parameters=True, pool_pre_ping=True)

    @event.listens_for(engine, "connect")
    def set_up(connection: Any, record: object) -> None:
        connection.execute(f"SET statement_timeout = '{_TIMEOUT_SECONDS}s'")
        connection.commit()

    return engine


def _claim(connection: Any, record: object) -> None:
    """The lock is on the one connection that does the work, so no work is done without it."""
    from psycopg.errors import LockNotAvailable

    # PostgreSQL would take hours to notice that the holder's machine has gone.
    connection.execute("SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 2")
    connection.execute("SET tcp_user_timeout = 30000")
    connection.execute("SET LOCAL lock_timeout = 300")  # For a holder that has only just left.
    try:
        connection.execute(f"SELECT pg_advisory_lock({_SERVER_LOCK})")
    except LockNotAvailable:
        connection.close()
        raise Problem(503, error=_TAKEN) from None
    connection.commit()


def _check_values(
    db: Transaction, cursor: object, statement: str, given: Any, context: object, is_many: bool
) -> None:
    """What one of the databases cannot hold is refused on both."""
    for row in given if isinstance(given, list) else [given]:
        for value in row.values() if isinstance(row, dict) else row:
            if isinstance(value, str) and "\0" in value:
                raise Problem(400, error="text may not hold a NUL character")
            if isinstance(value, int) and value.bit_length() > 63:
                raise Problem(400, error="a number is too large")


def _cause(error: SQLAlchemyError) -> str:
    """Later lines quote the row."""
    if isinstance(error, DBAPIError):
        return str(error.orig).partition("\n")[0]
    return type(error).__name__
