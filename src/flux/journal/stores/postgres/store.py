"""A store in PostgreSQL, shared by any number of machines.

An append is one fenced statement, so a process that is paused holds no lock against its successor.
A connection that is lost takes its runs' leases with it, and the next call makes a new one.
"""

import os
import threading
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import astuple, replace

from flux.exceptions import JournalError
from flux.journal.records import Closed, Opened, Record, Resumed, ends_run
from flux.journal.store import (
    RECENT,
    UNFINISHED,
    Lease,
    NoSuchRun,
    Owned,
    RunInfo,
    check_unused,
    next_run,
    opened_in,
)
from flux.journal.stores import chain, deletions, index, ledger
from flux.journal.stores.keys import Keys
from flux.journal.stores.postgres import upkeep
from flux.journal.stores.postgres.connection import (
    Connection,
    Error,
    settings_of,
    storable,
    without_password,
)
from flux.journal.stores.pruning import Pruned
from flux.journal.stores.serialization import Damaged, pack

if TYPE_CHECKING:
    from flux.journal.stores.verification import Verdict

_IS_OWNED = "(owner = %(me)s OR NOT pg_try_advisory_xact_lock_shared(owner)) IS TRUE"
_THE_RUN = "session = %(session)s AND runs.run = %(run)s"
_FENCE = "id = %(id)s AND epoch = %(epoch)s"
_KEEP = f"SELECT id FROM runs WHERE {_FENCE} FOR SHARE"
_UPDATE = f"""UPDATE runs SET status = %(status)s, workspace = %(workspace)s, updated = %(updated)s,
    length = %(position)s + 1, last = %(seal)s, seal = %(head)s,
    owner = CASE WHEN %(releases)s THEN NULL ELSE owner END WHERE {_FENCE} RETURNING id"""
_RELEASE = f"UPDATE runs SET owner = NULL WHERE {_FENCE}"
_APPEND = """
WITH fenced AS ({}), values_ AS (
    INSERT INTO strings SELECT * FROM unnest(%(hashes)s::text[], %(data)s::bytea[])
    ORDER BY 1 ON CONFLICT DO NOTHING
), terms_ AS (
    INSERT INTO terms SELECT * FROM fenced, unnest(%(kinds)s::text[], %(terms)s::text[])
)
INSERT INTO records SELECT id, %(position)s, %(body)s, %(refs)s, %(hashes)s::text[], %(seal)s
FROM fenced
WHERE CASE WHEN %(sync)s THEN true ELSE set_config('synchronous_commit', 'off', true) = 'off' END
"""


class PostgresStore:
    def __init__(self, url: str, *, checked: bool = True) -> None:
        self._url, self.password = url, settings_of(url).get("password") or None
        self.name = without_password(url)
        home = Path(os.environ.get("FLUX_HOME") or "~/.flux").expanduser().resolve()
        self.keys, self.checked = Keys(home, self.name), checked
        self._mutex = threading.RLock()
        self._connection: Connection | None = None
        self._is_atomic = False
        with self._using("open"):
            pass

    def begin(self, session: str, opened: Opened) -> Lease:
        with self._using("write to") as connection, self._transaction(connection):
            db = connection.db
            connection.hold_session(session)
            info = next_run(session, self.recent(session), opened)
            deletions.check_not_repeated(connection, session, opened)
            info = replace(info, title=storable(info.title), caller=storable(info.caller))
            if opened.request:  # Two starts with one key may be in different sessions.
                db.execute("SELECT pg_advisory_xact_lock(hashtext(%s), 3)", [opened.request.key])
            check_unused(self, opened.request)
            entry = ledger.add(connection, "run", session, info.run, is_locked=True)
            ((row,),) = db.execute(
                f"INSERT INTO runs (epoch, owner, entry, {chain.INFO})"
                f" VALUES (1{', %s' * 11}) RETURNING id",
                [connection.owner, entry, *astuple(info)],
            )
            lease = _Lease(self, connection, {"id": row, "epoch": 1}, chain.Head(row, info, entry))
            lease.append(opened, sync=opened.origin is not None)
        return lease

    def claim(self, session: str, run: int, *, force: bool = False) -> Lease:
        with self._using("write to") as connection:
            given = {"session": session, "run": run, "me": connection.owner, "force": force}
            found = connection.db.execute(
                f"UPDATE runs SET epoch = epoch + 1, owner = %(me)s WHERE {_THE_RUN}"
                f" AND (%(force)s OR NOT {_IS_OWNED}) RETURNING epoch, {chain.HEAD}",
                given,
            ).fetchone()
            if found is None:
                if self._runs("session = %s AND run = %s", session, run):
                    raise Owned(session)
                raise NoSuchRun(session, run)
            fence = {"id": found[1], "epoch": found[0]}
            try:  # Only now: an append that the claim waited for is not in its snapshot.
                return _Lease(self, connection, fence, chain.end_of(connection, found[1:]))
            except JournalError:
                connection.db.execute(_RELEASE, fence)
                raise

    @contextmanager
    def atomically(self) -> Iterator[None]:
        with self._using("write to") as connection, connection.db.transaction():
            was_atomic, self._is_atomic = self._is_atomic, True
            try:
                yield
            finally:
                self._is_atomic = was_atomic

    def is_owned(self, session: str, run: int) -> bool:
        with self._using("read") as connection:
            given = {"session": session, "run": run, "me": connection.owner}
            query = f"SELECT {_IS_OWNED} FROM runs WHERE {_THE_RUN}"
            return connection.db.execute(query, given).fetchone() == (True,)

    def records(self, session: str, run: int, skip: int = 0) -> list[Record]:
        return self._records(session, run, skip, None)

    def opened(self, session: str, run: int) -> Opened:
        return opened_in(self._records(session, run, 0, 1), session, run)

    def unfinished(self) -> list[RunInfo]:
        return self._runs(UNFINISHED, order="id")

    def runs(self, prefix: str = "") -> list[RunInfo]:
        start = storable(prefix)
        return self._runs("session BETWEEN %s AND %s", start, start + "\U0010ffff")

    def recent(self, session: str) -> list[RunInfo]:
        return self._runs(RECENT.format("%s"), storable(session))

    def runs_with_key(self, key: str) -> list[RunInfo]:
        return self._runs(index.WITH_KEY.format("%s"), key, order="id")

    def runs_of(self, caller: str) -> list[RunInfo]:
        """The runs that this caller began, by session and then in order."""
        return self._runs("caller = %s", storable(caller))

    def verify(self, session: str | None = None) -> "Verdict":
        """Check one session, or all, against the seals."""
        from flux.journal.stores.verification import verify

        with self._using("read") as connection, connection.db.transaction():
            connection.db.execute(
                "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SET LOCAL statement_timeout = 0"
            )
            return verify(connection, session)

    def deletions(self) -> list[ledger.Entry]:
        """Who deleted which session, and when, oldest first."""
        with self._using("read") as connection:
            return ledger.deletions(connection)

    def check_key(self) -> None:
        """Raises `MissingKey` unless this process has the key that the store is sealed with."""
        with self._using("read") as connection:
            ledger.check_key(connection)

    def rotate_key(self, by: str) -> None:
        """Seal with a new key from now on. Other processes follow when they next begin a run."""
        with self._using("write to") as connection, connection.db.transaction():
            self.keys.rotate()
            ledger.add_rotation(connection, by)

    def search(self, query: index.Query) -> set[str]:
        """The ids of the sessions that meet the query."""
        with self._using("read") as connection:
            return upkeep.search(connection, query)

    def has_deleted(self, prefix: str) -> bool:
        """Whether a session whose id starts with `prefix` has been deleted."""
        with self._using("read") as connection:
            return deletions.any_under(connection, prefix)

    def forks(self) -> list[tuple[str, str]]:
        """Each session that was forked from another, with that other."""
        with self._using("read") as connection:
            return deletions.forks(connection)

    def delete(self, sessions: Collection[str], by: str) -> None:
        """Delete the sessions, and the large values that only they used, unless one is live."""
        if sessions:
            with self._using("delete from") as connection:
                upkeep.delete(connection, sessions, by, self.is_owned)

    def prune(self, before: int, *, by: str = "", dry_run: bool = False) -> Pruned:
        """Remove the finished sessions that were last used at or before this time."""
        with self._using("prune") as connection:
            return upkeep.prune(connection, before, by, self.is_owned, dry_run=dry_run)

    def close(self) -> None:
        with self._mutex:
            if self._connection:
                self._connection.db.close()

    def _transaction(self, connection: Connection) -> AbstractContextManager[object]:
        """For work that writes nothing until it can no longer refuse, and so needs no savepoint."""
        return nullcontext() if self._is_atomic else connection.db.transaction()

    def _runs(self, where: str, *values: object, order: str = "session, run") -> list[RunInfo]:
        with self._using("read") as connection:
            query = f"SELECT {chain.INFO} FROM runs WHERE {where} ORDER BY {order}"
            return [RunInfo(*row) for row in connection.db.execute(query, values)]

    def _records(self, session: str, run: int, skip: int, most: int | None) -> list[Record]:
        with self._using("read") as connection:
            return chain.read(connection, session, run, skip, most, checked=self.checked)

    @contextmanager
    def _using(self, verb: str, leased: Connection | None = None) -> Iterator[Connection]:
        with self._translating_errors(verb), self._mutex:
            if not leased and (self._connection is None or self._connection.db.closed):
                self._connection = Connection(self._url, self.keys)
            assert self._connection
            yield leased or self._connection

    @contextmanager
    def _translating_errors(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (Error, Damaged) as error:
            cause = str(error).partition("\n")[0]
            raise JournalError(f"cannot {verb} the store {self.name}: {cause}") from None


class _Lease(Struct, eq=False):
    store: PostgresStore
    connection: Connection
    fence: dict[str, object]  # The values for `_FENCE`.
    head: chain.Head
    indexed: set[index.Term] = set()
    is_released: bool = False

    @property
    def info(self) -> RunInfo:
        return self.head.info

    def append(self, record: Record, *, sync: bool, later: bool = False) -> None:
        body, references, strings = pack(record)
        fresh = set(index.terms_of(record)) - self.indexed
        terms = [(kind, index.name_of(kind, term, self.info)) for kind, term in fresh]
        found_by: list[tuple[str, str]] = [*terms]
        if text := index.text_of(record, self.info):
            found_by.append(("text", text.casefold()))
        info = self.info.after(record) if isinstance(record, Resumed | Closed) else self.info
        keys, sync = self.store.keys, sync or self.store._is_atomic
        encoded = references.encode() if references else None
        head = self.head.after(keys, info, body.encode(), encoded)
        # A run's end gives the run up too, unless a rollback could take that back.
        releases = ends_run(record) and not self.store._is_atomic
        given = self.fence | {
            "releases": releases,
            "position": self.head.length,
            "seal": head.last,
            "head": head.seal(keys),
            "body": body,
            "refs": references,
            "hashes": list(strings),
            "data": [text.encode() for text in strings.values()],
            "kinds": [kind for kind, _ in found_by],
            "terms": [storable(term) for _, term in found_by],
            "sync": sync and not later,
            "status": info.status,
            "workspace": info.workspace,
            "updated": info.updated,
        }
        moves_head = sync or isinstance(record, Opened | Resumed | Closed)
        statement = _APPEND.format(_UPDATE if moves_head else _KEEP)
        with self.store._using("write to", self.connection) as connection:
            if not connection.db.execute(statement, given).rowcount:
                raise JournalError(f"another process has taken over session {info.session}")
        # A path is indexed by its place in the workspace, which may move.
        self.indexed = self.indexed | fresh if info is self.info else set()
        self.head, self.is_released = head, self.is_released or releases

    def release(self) -> None:
        """If the connection is lost, the run has no owner anyway."""
        if not self.is_released:
            self.is_released = True
            with suppress(JournalError), self.store._using("write to", self.connection) as held:
                held.db.execute(_RELEASE, self.fence)
