"""What both SQL stores do to delete a session: the trace in the ledger, and the refusals after."""

from collections.abc import Callable, Collection

import msgspec
from msgspec import Struct

from flux.journal.records import Opened, Origin
from flux.journal.store import Deleted, Owned
from flux.journal.stores import ledger
from flux.journal.stores.tables import Row, Tables

_KEYS = "SELECT DISTINCT term FROM terms WHERE kind = 'request'"


class _Start(Struct):
    """The part of a run's first record that says what it was forked from."""

    forked_from: Origin | None = None


def rows_of(
    tables: Tables, sessions: Collection[str], is_owned: Callable[[str, int], bool]
) -> list[Row]:
    """The id, session and number of each of their runs. Raises `Owned` if one is live."""
    query = "SELECT id, session, run FROM runs WHERE session = ?"
    rows = [row for session in sessions for row in tables.rows(query, session)]
    for _, session, run in rows:
        if is_owned(session, run):
            raise Owned(session)
    return rows


def record(tables: Tables, sessions: Collection[str], by: str, reason: str) -> None:
    """Note who deletes these sessions, and their requests' keys, before their rows go."""
    entries = []
    for session in sessions:
        ((runs,),) = tables.rows("SELECT count(*) FROM runs WHERE session = ?", session)
        keys = tables.rows(f"{_KEYS} AND run IN (SELECT id FROM runs WHERE session = ?)", session)
        entries += [(session, runs, reason), *((key, 0, ledger.REQUEST) for (key,) in keys)]
    # In one order, so that two deletions cannot each wait for a shard that the other has locked.
    for name, runs, why in sorted(entries, key=lambda entry: ledger.shard_of(entry[0])):
        ledger.add(tables, "deleted", name, runs, tables.storable(by), why)


def check_not_repeated(tables: Tables, session: str, opened: Opened) -> None:
    """Raises `Deleted` for an event or a request that has run in a session which is now gone."""
    query = "SELECT 1 FROM ledger WHERE kind = 'deleted' AND session = ? LIMIT 1"
    for name in (opened.event and session, opened.request and opened.request.key):
        if name and tables.rows(query, name):
            raise Deleted


def any_under(tables: Tables, prefix: str) -> bool:
    """Whether a session was deleted whose id starts with these hexadecimal digits."""
    query = "SELECT 1 FROM ledger WHERE kind = 'deleted' AND session BETWEEN ? AND ? LIMIT 1"
    return bool(tables.rows(query, prefix, f"{prefix}z"))


def forks(tables: Tables) -> list[tuple[str, str]]:
    """Each session that was forked from another, with that other."""
    query = "SELECT session, body FROM runs JOIN records ON records.run = id AND position = 0"
    found = tables.rows(f"{query} WHERE body LIKE ?", '%"forked_from":%')
    origins = ((session, msgspec.json.decode(body, type=_Start)) for session, body in found)
    return [(session, it.forked_from.session) for session, it in origins if it.forked_from]
