"""Searching a PostgreSQL store, and deleting its sessions.

An append waits on its process's event loop, so pruning stops appends only for moments.
"""

import time
from collections.abc import Callable, Collection
from fnmatch import fnmatchcase
from posixpath import isabs, normpath

from flux.journal.stores import deletions, index, ledger, pruning
from flux.journal.stores.postgres.connection import Connection, LockNotAvailable, sql, storable

_TERMS = "terms JOIN runs ON id = terms.run WHERE kind = %s"
_WEIGHT = """SELECT
    (SELECT coalesce(sum(octet_length(body)), 0) FROM records WHERE run = ANY(%(rows)s))
    + (SELECT coalesce(sum(octet_length(data)), 0) FROM strings WHERE {unused})"""
_UNUSED = """hash IN (
    SELECT hash FROM strings EXCEPT SELECT unnest(hashes) FROM records WHERE run <> ALL(%(rows)s)
)"""
# Without the lock, a new record could refer to a value that is about to go. It is all one
# message, and so one transaction that this process cannot be paused in.
_SWEEP = sql.SQL("""
SET LOCAL lock_timeout = '50ms'; SET LOCAL enable_seqscan = off; SET LOCAL jit = off;
LOCK TABLE strings IN EXCLUSIVE MODE;
DELETE FROM strings WHERE hash = ANY({})
AND NOT EXISTS (SELECT FROM records WHERE hashes <> '{{}}' AND hashes @> ARRAY[hash])""")
_SWEPT_AT_ONCE, _TRIES, _REST_SECONDS = 100, 240, 0.2


def search(connection: Connection, query: index.Query) -> set[str]:
    def sessions(source: str, *values: object) -> set[str]:
        found = connection.db.execute(f"SELECT DISTINCT session FROM {source}", values)
        return {session for (session,) in found}

    def matching(kind: str, name: str, patterns: list[str]) -> set[str]:
        """PostgreSQL has no globs, so the distinct names are matched here."""
        names = connection.db.execute(f"SELECT DISTINCT {name} FROM {_TERMS}", [kind])
        fitting = [each for (each,) in names if any(fnmatchcase(each, p) for p in patterns)]
        return sessions(f"{_TERMS} AND {name} = ANY(%s)", kind, fitting)

    found = sessions("runs")
    if query.text:
        found &= sessions(
            f"{_TERMS} AND strpos(term, %s) > 0", "text", storable(query.text.casefold())
        )
    if query.op:
        found &= matching("op", "term", [query.op])
    if query.path:
        name = "workspace || '/' || term" if isabs(query.path) else "term"
        found &= matching("path", name, index.patterns_of(normpath(query.path)))
    return found


def delete(
    connection: Connection, sessions: Collection[str], by: str, is_owned: Callable[[str, int], bool]
) -> None:
    db, names = connection.db, sorted(sessions)
    with db.transaction():
        for shard in range(ledger.SHARDS):  # In one order, or two deletions could deadlock.
            connection.lock_ledger(shard)
        db.execute("SELECT FROM runs WHERE session = ANY(%s) FOR UPDATE", [names])  # Bars a claim.
        rows = deletions.rows_of(connection, names, is_owned)
        ids = [row[0] for row in rows]
        used = db.execute("SELECT DISTINCT unnest(hashes) FROM records WHERE run = ANY(%s)", [ids])
        hashes = [name for (name,) in used]
        deletions.record(connection, {session for _, session, _ in rows}, by, "deleted")
        db.execute("DELETE FROM runs WHERE id = ANY(%s)", [ids])
    _sweep_all(connection, hashes)


def prune(
    connection: Connection,
    before: int,
    by: str,
    is_owned: Callable[[str, int], bool],
    *,
    dry_run: bool,
) -> pruning.Pruned:
    db = connection.db
    old = db.execute(pruning.OLD.format("%s"), [before]).fetchall()
    choice = pruning.choose(old, is_owned)
    ((freed,),) = db.execute(_WEIGHT.format(unused=_UNUSED), {"rows": choice.rows})
    if dry_run:
        return pruning.Pruned(choice.sessions, int(freed), choice.unfinished)
    last = {session: row for row, session, _, _ in sorted(old)}
    gone = [name for name in choice.sessions if _remove(connection, name, last[name], by)]
    found = db.execute(f"SELECT hash FROM strings WHERE {_UNUSED}", {"rows": []})
    _sweep_all(connection, [name for (name,) in found])
    return pruning.Pruned(gone, int(freed), choice.unfinished)


def _remove(connection: Connection, session: str, last: int, by: str) -> bool:
    """It stays if it has had a run since the row `last`."""
    with connection.db.transaction():
        connection.hold_session(session)
        if connection.rows("SELECT max(id) FROM runs WHERE session = ?", session) != [(last,)]:
            return False
        deletions.record(connection, [session], by, "pruned")
        connection.db.execute("DELETE FROM runs WHERE session = %s", [session])
        return True


def _sweep_all(connection: Connection, hashes: list[str]) -> None:
    """Delete those of these large values that no record uses."""
    for start in range(0, len(hashes), _SWEPT_AT_ONCE):
        _sweep(connection, hashes[start : start + _SWEPT_AT_ONCE])


def _sweep(connection: Connection, hashes: list[str]) -> None:
    """Appends queue behind one who waits for the lock, so it gives way and comes back."""
    for tries_left in reversed(range(_TRIES)):
        try:
            connection.db.execute(_SWEEP.format(hashes), prepare=False)
            return
        except LockNotAvailable:
            if not tries_left:
                raise
            time.sleep(_REST_SECONDS)
