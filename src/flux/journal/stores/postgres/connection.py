"""One connection to a PostgreSQL store, and the schema, which is part of the format.

A connection holds an advisory lock on a random number, its `owner`, and runs are marked with that.
The server drops the lock when the process dies, and so lets go of all its runs at once.
"""

import os
import re
import secrets
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlencode

from flux.exceptions import ConfigurationError, JournalError
from flux.extras import from_extra
from flux.journal.records import FORMAT
from flux.journal.store import UNFINISHED
from flux.journal.stores import ledger, migration
from flux.journal.stores.keys import Keys
from flux.journal.stores.tables import PAGE, Row, Statement
from flux.values import well_formed

with from_extra("postgres", "a PostgreSQL store", "psycopg"):
    import psycopg
    from psycopg import Error as Error
    from psycopg import sql as sql
    from psycopg.conninfo import conninfo_to_dict
    from psycopg.errors import LockNotAvailable as LockNotAvailable
    from psycopg.rows import TupleRow

_SECRET = re.compile("password|secret|scram")
_STRAY_AT = re.compile(r"\w+://[^/@]*[/@][^?]*@")
_CLIENT = {"connect_timeout": "5", "keepalives_idle": "10", "tcp_user_timeout": "30000"}
# A paused process must not keep a transaction's locks, nor a vanished machine its runs.
# Whatever the database's defaults, what follows a lock sees its holder's work, and a commit lasts.
_SERVER = """
SET search_path = flux; SET client_encoding = 'UTF8'; SET lock_timeout = '15s';
SET idle_in_transaction_session_timeout = '10s'; SET idle_session_timeout = 0;
SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
SET tcp_user_timeout = '25s'; SET default_transaction_isolation = 'read committed';
SELECT set_config('synchronous_commit', 'on', false)
WHERE current_setting('synchronous_commit') = 'off'
"""
_FORMAT_1 = f"""
CREATE TABLE format AS SELECT 1 AS version;
CREATE TABLE runs (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, epoch bigint NOT NULL, owner bigint,
    session text COLLATE "C" NOT NULL, run integer NOT NULL, mode text NOT NULL,
    title text NOT NULL, workspace text NOT NULL, status text NOT NULL,
    started bigint NOT NULL, updated bigint NOT NULL,
    UNIQUE (session, run)
);
CREATE INDEX ON runs (id) WHERE {UNFINISHED};
CREATE TABLE records (
    run bigint REFERENCES runs ON DELETE CASCADE, position integer,
    body text NOT NULL, refs text, hashes text[] NOT NULL,
    PRIMARY KEY (run, position)
);
CREATE INDEX ON records USING gin (hashes) WHERE hashes <> '{{}}';
CREATE TABLE strings (hash text PRIMARY KEY, data bytea NOT NULL);
CREATE TABLE terms (
    run bigint NOT NULL REFERENCES runs ON DELETE CASCADE, kind text NOT NULL, term text NOT NULL
);
CREATE INDEX ON terms (run);
"""


class Connection:
    """It is also the `Tables` of the code that the stores share."""

    packed = "convert_to(body, 'UTF8'), convert_to(refs, 'UTF8')"
    index = "SELECT run, kind, term FROM terms"

    def __init__(self, url: str, keys: Keys) -> None:
        self.keys = keys
        settings: dict[str, Any] = _CLIENT | settings_of(url)
        if "," in settings.get("host", "") and "PGTARGETSESSIONATTRS" not in os.environ:
            # libpq takes the first that answers, which after a failover may be a standby.
            settings.setdefault("target_session_attrs", "primary")
        self.db: psycopg.Connection[TupleRow] = psycopg.connect(url, autocommit=True, **settings)
        self.owner = secrets.randbits(63)
        try:
            self.db.execute(_SERVER)
            self.db.execute("SELECT pg_advisory_lock(%s)", [self.owner])
            self._check_format(without_password(url))
        except BaseException:
            self.db.close()
            raise

    def hold_session(self, session: str) -> None:
        """Until the transaction ends, nobody else adds a run to it or removes it."""
        self.lock_ledger(ledger.shard_of(session))

    def lock_ledger(self, shard: int) -> None:
        self.db.execute("SELECT pg_advisory_xact_lock(%s, 2)", [shard])

    def rows(self, query: str, *values: object) -> list[Row]:
        cursor = self.db.execute(query.replace("?", "%s"), values, binary=True)
        return cursor.fetchall() if cursor.description else []

    def stream(self, query: str, *values: object) -> Iterator[Row]:
        with self.db.cursor(f"rows_{secrets.token_hex(4)}", binary=True) as cursor:
            cursor.itersize = PAGE
            yield from cursor.execute(query.replace("?", "%s"), values)

    def write(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        self.db.cursor().executemany(statement.replace("?", "%s"), rows)

    def write_both(self, first: Statement, second: Statement) -> None:
        self.rows(f"WITH first_ AS ({first[0]}) {second[0]}", *first[1], *second[1])

    def strings(self, hashes: Collection[str]) -> dict[str, bytes]:
        return dict(self.rows("SELECT hash, data FROM strings WHERE hash = ANY(?)", list(hashes)))

    def storable(self, text: str) -> str:
        return storable(text)

    def _check_encoding(self, name: str) -> None:
        """In another encoding, a run would fail at the first character that it cannot hold."""
        encoding = self.db.info.parameter_status("server_encoding")
        if encoding not in ("UTF8", "SQL_ASCII"):  # The second keeps any bytes as they are.
            raise ConfigurationError(
                f"{name} is in {encoding}; create the database with ENCODING 'UTF8'"
            )

    def _check_format(self, name: str) -> None:
        with self.db.transaction():
            self.db.execute("SELECT pg_advisory_xact_lock(hashtext('flux'), 0)")
            made = "SELECT FROM pg_tables WHERE schemaname = 'flux' AND tablename = 'format'"
            if is_new := not self.db.execute(made).rowcount:
                self._check_encoding(name)
                # IF NOT EXISTS would need the right to make one, even where it exists.
                if not self.db.execute("SELECT FROM pg_namespace WHERE nspname = 'flux'").rowcount:
                    self.db.execute("CREATE SCHEMA flux")
                self.db.execute(_FORMAT_1)
            ((version,),) = self.db.execute("SELECT version FROM format")
            if version == 1:
                if not is_new:
                    self.keys.refuse_downgrade()
                self.db.execute("SET LOCAL statement_timeout = 0")
                self.db.execute("LOCK TABLE runs, records")
                migration.migrate(self, migration.POSTGRES)
                self.db.execute("ALTER TABLE records ALTER seal SET NOT NULL")
                self.db.execute("UPDATE format SET version = %s", [FORMAT])
        if version not in (1, FORMAT):
            raise JournalError(
                f"{name} has format {version}, and this Flux reads format {FORMAT};"
                " upgrade Flux to open it"
            )
        self.keys.mark_sealed()


def without_password(url: str) -> str:
    """A URL of the same store, made of what libpq reads in this one."""
    kept = {key: value for key, value in settings_of(url).items() if not _SECRET.search(key)}
    user = f"{quote(kept.pop('user'), safe='')}@" if "user" in kept else ""
    host = ""
    if re.fullmatch(r"[\w.-]+", kept.get("host", "")):  # Any other reads as well in the query.
        host = ":".join(kept.pop(key) for key in ("host", "port") if key in kept)
    address = f"postgresql://{user}{host}/{quote(kept.pop('dbname', ''), safe='')}"
    return f"{address}?{urlencode(kept, quote_via=quote)}" if kept else address


def storable(text: str) -> str:
    """For the index alone, whose columns cannot hold a NUL. Records keep theirs."""
    return well_formed(text).replace("\0", "\ufffd")


def settings_of(url: str) -> dict[str, str]:
    # After a bare @ or / libpq would take the rest of a password for a host or a database.
    if not _STRAY_AT.match(url):
        with suppress(psycopg.Error, UnicodeError):  # Its message would quote the URL.
            return {key: str(value) for key, value in conninfo_to_dict(url).items()}
    raise ConfigurationError(
        "the store's URL is malformed; in a name or a password, write @ / % as %40 %2F %25"
    )
