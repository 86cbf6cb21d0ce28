"""Chooses the sessions to prune, and erases whole sessions from a SQLite store's files."""

import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from flux.exceptions import JournalError
from flux.journal.records import ENDED
from flux.journal.stores.wal import WriteAheadLog
from flux.journal.undo_secrets import FOLDER, OnDisk
from flux.values import to_json

OLD = """SELECT id, session, run, status FROM runs WHERE session IN
    (SELECT session FROM runs GROUP BY session HAVING max(updated) <= {})"""
"""The runs of the sessions in which nothing has begun or ended since a given time."""

_READERS_WAIT_SECONDS = 2
_CHOSEN = "(SELECT value FROM json_each(:runs))"
_UNUSED = f"""hash NOT IN (
    SELECT json_extract(value, '$[1]') FROM records, json_each(refs)
    WHERE refs IS NOT NULL AND run NOT IN {_CHOSEN}
)"""
_TO_DELETE = {
    "strings": ("text", _UNUSED),
    "records": ("body", f"run IN {_CHOSEN}"),
    "terms": ("term", f"run IN {_CHOSEN}"),
    "texts": ("text", f"run IN {_CHOSEN}"),
    "runs": ("title", f"id IN {_CHOSEN}"),
}
"""For each table, the column that holds its bulk, and which rows go."""


class Pruned(Struct, frozen=True):
    """The result of pruning a store."""

    sessions: list[str]
    freed: int  # In bytes.
    unfinished: int  # How many old sessions were kept because they have not ended.


class Choice(Struct, frozen=True):
    """The sessions chosen for deletion, with the row ids of their runs."""

    sessions: list[str]
    rows: list[int]
    unfinished: int


def choose(old: Sequence[tuple[Any, ...]], is_owned: Callable[[str, int], bool]) -> Choice:
    """The sessions that are finished, among the rows that `OLD` gave."""
    kept = {name for _, name, run, status in old if status not in ENDED or is_owned(name, run)}
    chosen = {row: name for row, name, _, _ in old if name not in kept}
    return Choice(sorted(set(chosen.values())), list(chosen), len(kept))


def weigh(db: sqlite3.Connection, choice: Choice) -> int:
    """The bytes of data that `remove` would delete."""
    sums = (
        f"(SELECT total(length(CAST({bulk} AS BLOB))) FROM {table} WHERE {where})"
        for table, (bulk, where) in _TO_DELETE.items()
    )
    (size,) = db.execute(f"SELECT {' + '.join(sums)}", {"runs": to_json(choice.rows)}).fetchone()
    return int(size)


def remove(db: sqlite3.Connection, choice: Choice, folder: Path) -> None:
    """The secrets kept for undo go first, so that a crash leaves none without its session."""
    OnDisk(folder / FOLDER).remove(set(choice.sessions).__contains__)
    for table, (_, where) in _TO_DELETE.items():
        db.execute(f"DELETE FROM {table} WHERE {where}", {"runs": to_json(choice.rows)})


def erase_remains(db: sqlite3.Connection, log: WriteAheadLog, due: Path, *, surely: bool) -> None:
    """Clear what `secure_delete` leaves, and the log, if `surely` or if the marker `due` exists."""
    if not (surely or due.exists()):
        return
    try:
        if db.execute("PRAGMA auto_vacuum").fetchone() == (0,):
            # A file that another tool has rebuilt may lack the pointer maps, which this adds.
            db.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
        db.executescript("PRAGMA incremental_vacuum")
        wait = _READERS_WAIT_SECONDS
        is_erased = log.zero_unused_space(wait) and log.empty(wait)
        problem = None if is_erased else "another program is reading it"
    except (sqlite3.OperationalError, OSError) as error:
        problem = str(error)
    if problem:
        raise JournalError(
            f"the sessions are deleted, but their text may remain in the store's files: {problem}."
            " The next delete or prune erases it"
        )
    due.unlink(missing_ok=True)
