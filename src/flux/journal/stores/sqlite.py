"""The default store: one SQLite file in WAL mode, shared by every Flux process on the machine.

A record, its large values and its entries in the index are written together or not at all.
"""

import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import astuple

from flux.exceptions import JournalError
from flux.journal.records import Answered, Closed, Opened, Record, Resumed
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
from flux.journal.stores import chain, database, deletions, index, ledger, locks, pruning
from flux.journal.stores.keys import Keys
from flux.journal.stores.serialization import Packed, pack
from flux.journal.stores.wal import WriteAheadLog

if TYPE_CHECKING:
    from flux.journal.stores.verification import Verdict

_ID = "(SELECT id FROM runs WHERE session = ? AND run = ?)"
_FENCED_INSERT = "INSERT INTO records SELECT id, ?, ?, ?, ? FROM runs WHERE id = ? AND epoch = ?"
_KEEP_STRING = "INSERT OR IGNORE INTO strings VALUES (?, ?)"
_INSERT_AND_MOVE_HEAD = "INSERT INTO appends VALUES (?, ?, ?, ?, ?, ?, ?)"
_APPENDS = """
CREATE TEMP VIEW appends (position, body, refs, seal, head, run, epoch) AS VALUES (0,0,0,0,0,0,0);
CREATE TEMP TRIGGER append INSTEAD OF INSERT ON appends
WHEN (SELECT epoch FROM runs WHERE id = NEW.run) = NEW.epoch BEGIN
    INSERT INTO records VALUES (NEW.run, NEW.position, NEW.body, NEW.refs, NEW.seal);
    UPDATE runs SET length = NEW.position + 1, last = NEW.seal, seal = NEW.head WHERE id = NEW.run;
END"""
"""Makes a record and its run's new head one statement, which is quicker than a transaction."""
_ALWAYS_INDEXED = (Resumed, Closed, Answered)


class SQLiteStore:
    def __init__(self, folder: Path, *, checked: bool = True) -> None:
        self._file = folder / "journal.sqlite"
        self.keys, self.checked = Keys(folder, str(self._file)), checked
        self._locks = folder / "locks"
        self._erasure_due = self._locks / "erasure-due"
        """It exists while deleted text may remain in the store's files."""
        self._synced: bool | None = None
        self._mutex = threading.RLock()
        """Threads share the one connection, and so its transaction."""
        with self._translating_errors("open"):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._db = database.connect(self._file, self.keys, checked=checked)
            self._db.executescript(_APPENDS)
            self._tables = database.SQLiteTables(self._db, self.keys)
            self._log = WriteAheadLog(self._db)
            self._locks.mkdir(mode=0o700, exist_ok=True)

    @property
    def paths(self) -> list[Path]:
        """All that the store keeps on disk, for hiding it from operations."""
        return [self._locks, *database.files(self._file)]

    def begin(self, session: str, opened: Opened) -> Lease:
        with self._translating_errors("write to"), ExitStack() as on_failure:
            with self._transaction(sync=opened.origin is not None):
                check_unused(self, opened.request)
                info = next_run(session, self.recent(session), opened)
                deletions.check_not_repeated(self._tables, session, opened)
                entry = ledger.add(self._tables, "run", session, info.run)
                row = self._db.execute(
                    f"INSERT INTO runs (epoch, entry, {chain.INFO}) VALUES (1{', ?' * 10})",
                    (entry, *astuple(info)),
                ).lastrowid
                assert row is not None
                lock = self._lock(session, info.run, on_failure)
                lease = _Lease(self, lock, 1, chain.Head(row, info, entry))
                lease.write(opened, pack(opened), index.terms_of(opened))
            on_failure.pop_all()
        return lease

    def claim(self, session: str, run: int, *, force: bool = False) -> Lease:
        with self._translating_errors("write to"), ExitStack() as on_failure:
            lock = None
            with suppress(Owned) if force else nullcontext():
                lock = self._lock(session, run, on_failure)
            with self._transaction(sync=False):
                self._db.execute(
                    f"UPDATE runs SET epoch = epoch + 1 WHERE id = {_ID}", (session, run)
                )
                query = f"SELECT epoch, {chain.HEAD} FROM runs WHERE id = {_ID}"
                found = self._db.execute(query, (session, run)).fetchone()
                if found is None:
                    raise NoSuchRun(session, run)
                head = chain.end_of(self._tables, found[1:])
            on_failure.pop_all()
        return _Lease(self, lock, found[0], head)

    @contextmanager
    def atomically(self) -> Iterator[None]:
        with self._translating_errors("write to"), self._transaction(sync=True):
            yield

    def is_owned(self, session: str, run: int) -> bool:
        with self._translating_errors("read"):
            return locks.is_held(self._locks / f"{session}.{run}")

    def records(self, session: str, run: int, skip: int = 0) -> list[Record]:
        return self._records(session, run, skip, None)

    def opened(self, session: str, run: int) -> Opened:
        return opened_in(self._records(session, run, 0, 1), session, run)

    def unfinished(self) -> list[RunInfo]:
        return self._runs(UNFINISHED, order="id")

    def _records(self, session: str, run: int, skip: int, most: int | None) -> list[Record]:
        with self._translating_errors("read"), database.snapshot(self._db):
            return chain.read(self._tables, session, run, skip, most, checked=self.checked)

    def runs(self, prefix: str = "") -> list[RunInfo]:
        return self._runs("session BETWEEN ? AND ?", prefix, prefix + "\U0010ffff")

    def recent(self, session: str) -> list[RunInfo]:
        return self._runs(RECENT.format("?"), session)

    def _runs(self, where: str, *values: str, order: str = "session, run") -> list[RunInfo]:
        with self._translating_errors("read"):
            query = f"SELECT {chain.INFO} FROM runs WHERE {where} ORDER BY {order}"
            return [RunInfo(*row) for row in self._db.execute(query, values)]

    def runs_with_key(self, key: str) -> list[RunInfo]:
        return self._runs(index.WITH_KEY.format("?"), key, order="id")

    def runs_of(self, caller: str) -> list[RunInfo]:
        """The runs that this caller began, by session and then in order."""
        return self._runs("caller = ?", caller)

    def verify(self, session: str | None = None) -> "Verdict":
        """Check one session, or all, against the seals."""
        from flux.journal.stores.verification import verify

        with self._translating_errors("read"), database.snapshot(self._db):
            if session is None:
                database.check_pages(self._db, "integrity_check")
            return verify(self._tables, session)

    def deletions(self) -> list[ledger.Entry]:
        """Who deleted which session, and when, oldest first."""
        with self._translating_errors("read"):
            return ledger.deletions(self._tables)

    def check_key(self) -> None:
        """Raises `MissingKey` unless this process has the key that the store is sealed with."""
        with self._translating_errors("read"):
            ledger.check_key(self._tables)

    def rotate_key(self, by: str) -> None:
        """Seal with a new key from now on. Other processes follow when they next begin a run."""
        with self.atomically():
            self.keys.rotate()
            ledger.add_rotation(self._tables, by)

    def search(self, query: index.Query) -> set[str]:
        """The ids of the sessions that meet the query."""
        with self._translating_errors("read"):
            return index.search(self._db, query)

    def has_deleted(self, prefix: str) -> bool:
        """Whether a session whose id starts with `prefix` has been deleted."""
        with self._translating_errors("read"):
            return deletions.any_under(self._tables, prefix)

    def forks(self) -> list[tuple[str, str]]:
        """Each session that was forked from another, with that other."""
        with self._translating_errors("read"):
            return deletions.forks(self._tables)

    def delete(self, sessions: Collection[str], by: str) -> None:
        """Erase the sessions, unless one is live. With none, finish an erasure that is due."""
        with self._translating_errors("delete from"):
            if sessions:
                with self._transaction(sync=True):
                    rows = deletions.rows_of(self._tables, sessions, self.is_owned)
                    found = sorted({session for _, session, _ in rows})
                    self._remove(pruning.Choice(found, [row[0] for row in rows], 0), by, "deleted")
            pruning.erase_remains(self._db, self._log, self._erasure_due, surely=bool(sessions))

    def prune(self, before: int, *, by: str = "", dry_run: bool = False) -> pruning.Pruned:
        """Erase the finished sessions that were last used at or before this time."""
        db = self._db
        with self._translating_errors("prune"):
            database.check_pages(db)
            size = database.size_on_disk(self._file)
            with database.snapshot(db) if dry_run else self._transaction(sync=True):
                old = db.execute(pruning.OLD.format("?"), (before,)).fetchall()
                choice = pruning.choose(old, self.is_owned)
                if dry_run:
                    freed = pruning.weigh(db, choice) if choice.rows else 0
                    return pruning.Pruned(choice.sessions, freed, choice.unfinished)
                self._remove(choice, by, "pruned")
            pruning.erase_remains(db, self._log, self._erasure_due, surely=bool(choice.rows))
            freed = max(0, size - database.size_on_disk(self._file))
            return pruning.Pruned(choice.sessions, freed, choice.unfinished)

    def _remove(self, choice: pruning.Choice, by: str, reason: str) -> None:
        if choice.rows:
            self._erasure_due.touch(mode=0o600)
            deletions.record(self._tables, choice.sessions, by, reason)
            pruning.remove(self._db, choice, self._file.parent)

    def close(self) -> None:
        with self._mutex:
            self._db.close()

    def _lock(self, session: str, run: int, on_failure: ExitStack) -> ExitStack:
        lock = locks.acquire(self._locks / f"{session}.{run}")
        if lock is None:
            raise Owned(session)
        return on_failure.enter_context(lock)

    def _set_sync(self, sync: bool) -> None:
        # In WAL mode a synced commit carries every unsynced one before it to disk.
        if sync is not self._synced and not self._db.in_transaction:
            self._db.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            self._synced = sync

    @contextmanager
    def _transaction(self, *, sync: bool) -> Iterator[None]:
        if self._db.in_transaction:
            yield
            return
        self._set_sync(sync)
        self._log.checkpoint_if_due()
        # Taking the write lock first makes a busy store a wait, and never an error.
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield

    @contextmanager
    def _translating_errors(self, verb: str) -> Iterator[None]:
        try:
            with self._mutex:
                yield
        except database.FAULTS as error:
            raise database.explain(error, verb, self._file) from error


class _Lease(Struct, eq=False):
    store: SQLiteStore
    lock: ExitStack | None
    epoch: int
    head: chain.Head
    indexed: set[index.Term] = set()

    @property
    def info(self) -> RunInfo:
        return self.head.info

    def append(self, record: Record, *, sync: bool, later: bool = False) -> None:
        body, references, strings = packed = pack(record)
        terms = index.terms_of(record)
        self.store._mutex.acquire()
        try:  # Not `_translating_errors`, whose generator every step would pay for.
            if strings or isinstance(record, _ALWAYS_INDEXED) or not self.indexed.issuperset(terms):
                with self.store._transaction(sync=sync and not later):
                    self.write(record, packed, terms)
                self.indexed.update(terms)
            else:  # One statement, which commits itself.
                self.store._set_sync(sync and not later)
                self.store._log.checkpoint_if_due()
                moves_head = sync or self.store._db.in_transaction
                self.head = self._insert(self.info, body, references, moves_head=moves_head)
        except database.FAULTS as error:
            raise database.explain(error, "write to", self.store._file) from error
        finally:
            self.store._mutex.release()

    def write(self, record: Record, packed: Packed, terms: list[index.Term]) -> None:
        """The record and all that goes with it, in the caller's transaction."""
        db, (body, references, strings) = self.store._db, packed
        info = self.info.after(record) if isinstance(record, Resumed | Closed) else self.info
        head = self._insert(info, body, references, moves_head=True)
        if strings:
            db.executemany(_KEEP_STRING, strings.items())
        index.add(db, head.row, info, record, [term for term in terms if term not in self.indexed])
        if info is not self.info:
            self.indexed.clear()  # A path is indexed by its place in the workspace, which may move.
            db.execute(
                "UPDATE runs SET status = ?, workspace = ?, updated = ? WHERE id = ?",
                (info.status, info.workspace, info.updated, head.row),
            )
        self.head = head

    def release(self) -> None:
        if self.lock:
            self.lock.close()

    def _insert(
        self, info: RunInfo, body: str, references: str | None, *, moves_head: bool
    ) -> chain.Head:
        encoded = references.encode() if references else None
        head = self.head.after(self.store.keys, info, body.encode(), encoded)
        db, row = self.store._db, (self.head.length, body, references, head.last)
        if moves_head:
            before = db.total_changes  # An insert into a view has no count of rows.
            db.execute(
                _INSERT_AND_MOVE_HEAD, (*row, head.seal(self.store.keys), head.row, self.epoch)
            )
            is_owner = db.total_changes > before
        else:
            is_owner = db.execute(_FENCED_INSERT, (*row, head.row, self.epoch)).rowcount > 0
        if not is_owner:
            raise JournalError(f"another process has taken over session {info.session}")
        return head
