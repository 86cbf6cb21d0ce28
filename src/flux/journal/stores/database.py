"""The SQLite file: its schema, which is part of the format, and its creation and checks.

A file that is damaged, or of a format that this version does not know, is never written to. The
larger it is, the less of it is checked on opening; damage to the rest is found when that is read.
"""

import os
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

from flux.exceptions import JournalError
from flux.journal.records import FORMAT
from flux.journal.stores import migration
from flux.journal.stores.keys import Keys
from flux.journal.stores.serialization import Damaged, unpack
from flux.journal.stores.tables import Row, Statement
from flux.journal.stores.wal import WriteAheadLog, file_size

FAULTS = (sqlite3.Error, OSError, Damaged, UnicodeDecodeError)
"""The last comes from an error of SQLite's that quotes a damaged schema."""
BUSY_SECONDS = 60
PACKED = "CAST(body AS BLOB), CAST(refs AS BLOB)"
"""The columns that `unpack` takes. As bytes, a body that is not UTF-8 is found damaged there."""

_APPLICATION = int.from_bytes(b"Flux")
_PAGE = 4096
_PAGES_CHECKED_UP_TO = 16 * 1024 * 1024
_RECORDS_CHECKED_UP_TO = 2 * 1024 * 1024
_FORMAT_1 = f"""
PRAGMA page_size = {_PAGE};
PRAGMA auto_vacuum = INCREMENTAL;
BEGIN;
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = 1;
CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT, epoch INTEGER NOT NULL,
    session TEXT NOT NULL, run INTEGER NOT NULL, mode TEXT NOT NULL, title TEXT NOT NULL,
    workspace TEXT NOT NULL, status TEXT NOT NULL,
    started INTEGER NOT NULL, updated INTEGER NOT NULL,
    UNIQUE (session, run)
);
CREATE TABLE records (
    run INTEGER NOT NULL, position INTEGER NOT NULL, body TEXT NOT NULL, refs TEXT,
    PRIMARY KEY (run, position)
) WITHOUT ROWID;
CREATE TABLE strings (hash TEXT PRIMARY KEY, text TEXT NOT NULL);
CREATE TABLE terms (
    kind TEXT NOT NULL, term TEXT NOT NULL, run INTEGER NOT NULL,
    PRIMARY KEY (kind, term, run)
) WITHOUT ROWID;
CREATE TABLE texts (run INTEGER NOT NULL, text TEXT NOT NULL);
"""


class SQLiteTables:
    """`Tables` over a SQLite connection."""

    packed = PACKED
    index = "SELECT run, kind, term FROM terms UNION ALL SELECT run, 'text', text FROM texts"

    def __init__(self, db: sqlite3.Connection, keys: Keys) -> None:
        self._db, self.keys = db, keys

    def rows(self, query: str, *values: object) -> list[Row]:
        return self._db.execute(query, values).fetchall()

    def stream(self, query: str, *values: object) -> Iterator[Row]:
        return self._db.execute(query, values)

    def write(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        self._db.executemany(statement, rows)

    def write_both(self, first: Statement, second: Statement) -> None:
        for statement, values in (first, second):
            self.rows(statement, *values)

    def strings(self, hashes: Collection[str]) -> dict[str, bytes]:
        query = "SELECT hash, CAST(text AS BLOB) FROM strings WHERE hash = ? AND text NOT NULL"
        return dict(row for name in hashes for row in self.rows(query, name))

    def storable(self, text: str) -> str:
        return text

    def lock_ledger(self, shard: int) -> None:
        """A transaction that writes has the whole file to itself."""


def files(file: Path) -> list[Path]:
    """The file, and those that SQLite keeps beside it."""
    return [Path(f"{file}{end}") for end in ("", "-wal", "-shm", "-journal")]


def size_on_disk(file: Path) -> int:
    return file_size(file) + file_size(_log(file))


def connect(file: Path, keys: Keys, *, checked: bool) -> sqlite3.Connection:
    """A connection to a store that has passed its checks, made or migrated if need be."""
    if not file.exists():
        _create(file, keys)
    # Its size is read twice, since another process may be moving its log into it.
    size = file_size(file)
    if not size or (size % _PAGE and not file_size(_log(file)) and file_size(file) == size):
        raise Damaged("it is cut short, or is no database" if size else "it is empty")
    # Closing a writer would fold the log into the file, and a reader would leave a new log behind.
    mode = "ro" if _log(file).exists() else "rw"
    with closing(_open(file, mode)) as db:
        version = _check(db, file, checked=checked)
    db = _open(file, "rw")
    db.execute("PRAGMA fullfsync = ON")  # On macOS a plain sync stops at the drive's cache.
    db.execute("PRAGMA secure_delete = ON")  # Any write may free a copy of what is later erased.
    try:
        if version != FORMAT:
            _migrate(db, keys)
    except BaseException:
        db.close()
        raise
    keys.mark_sealed()
    return db


def check_pages(db: sqlite3.Connection, check: str = "quick_check") -> None:
    (verdict,) = db.execute(f"PRAGMA {check}(1)").fetchone()
    if verdict != "ok":
        raise Damaged(f"a page is corrupt ({verdict.splitlines()[-1]})")


def _string_reader(db: sqlite3.Connection) -> Callable[[str], str]:
    """A function from a hash to the large value that is stored under it."""

    @cache
    def fetch(name: str) -> str:
        row = db.execute("SELECT text FROM strings WHERE hash = ?", (name,)).fetchone()
        if row is None:
            raise Damaged("a stored value is missing")
        return str(row[0])

    return fetch


@contextmanager
def snapshot(db: sqlite3.Connection) -> Iterator[None]:
    """Reads that see one state of the store, whatever is pruned meanwhile."""
    if db.in_transaction:
        yield
        return
    db.execute("BEGIN")
    with db:
        yield


def explain(error: Exception, verb: str, file: Path) -> JournalError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if isinstance(error, Damaged | UnicodeDecodeError) or code in (
        sqlite3.SQLITE_CORRUPT,
        sqlite3.SQLITE_NOTADB,
    ):
        return JournalError(
            f"cannot {verb} the store {file}, which is damaged: {error}."
            " Restore it from a backup, or move it away to start a new one"
        )
    message = f"cannot {verb} the store {file}: {error}"
    if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
        message += ". If the disk is full, make room; `flux resume` goes on with a run that stopped"
    return JournalError(message)


def _migrate(db: sqlite3.Connection, keys: Keys) -> None:
    db.execute("PRAGMA wal_autocheckpoint = 0")  # `wal` says why.
    db.execute("BEGIN IMMEDIATE")
    with db:
        if not _is_format_1(db, keys):
            return
    # Format 1 was written without `secure_delete`, so any part of the file may hold old copies.
    db.execute("VACUUM")
    WriteAheadLog(db).checkpoint_if_due()
    db.execute("BEGIN IMMEDIATE")
    with db:
        if _is_format_1(db, keys):
            _add_seals(db, keys)


def _is_format_1(db: sqlite3.Connection, keys: Keys) -> bool:
    """False if another process has migrated it first. Refuses a store that has had seals."""
    if db.execute("PRAGMA user_version").fetchone() != (1,):
        return False
    keys.refuse_downgrade()
    return True


def _add_seals(db: sqlite3.Connection, keys: Keys) -> None:
    migration.migrate(SQLiteTables(db, keys), migration.SQLITE)
    db.execute(f"PRAGMA user_version = {FORMAT}")


def _check(db: sqlite3.Connection, file: Path, *, checked: bool) -> int:
    """Gives the store's format."""
    with snapshot(db):
        (application,) = db.execute("PRAGMA application_id").fetchone()
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if application != _APPLICATION:
            raise JournalError(f"{file} is not a Flux store")
        if version not in (1, FORMAT):
            raise JournalError(
                f"{file} has format {version}, and this Flux reads format {FORMAT};"
                " upgrade Flux to open it"
            )
        (pages,) = db.execute("PRAGMA page_count").fetchone()
        if pages * _PAGE <= _PAGES_CHECKED_UP_TO:
            check_pages(db)
        if checked and pages * _PAGE <= _RECORDS_CHECKED_UP_TO:
            fetch = _string_reader(db)
            for body, references in db.execute(f"SELECT {PACKED} FROM records").fetchall():
                unpack(body, references, fetch)
    return int(version)


def _open(file: Path, mode: str) -> sqlite3.Connection:
    return sqlite3.connect(
        f"{file.absolute().as_uri()}?mode={mode}",
        uri=True,
        timeout=BUSY_SECONDS,
        isolation_level=None,
        check_same_thread=False,
    )


def _create(file: Path, keys: Keys) -> None:
    """Build the store under another name and link it in, so that nobody sees it half made."""
    draft = file.with_name(f"{file.name}.{os.urandom(6).hex()}")
    draft.touch(mode=0o600)
    try:
        with closing(sqlite3.connect(draft, isolation_level=None)) as db:
            db.executescript(_FORMAT_1)
            _add_seals(db, keys)
            db.commit()
            db.execute("PRAGMA journal_mode = WAL")
        os.link(draft, file)
    except FileExistsError:
        pass  # Another process made it first.
    finally:
        for made in files(draft):
            made.unlink(missing_ok=True)


def _log(file: Path) -> Path:
    return Path(f"{file}-wal")
