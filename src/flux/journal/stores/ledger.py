"""The ledger: the store's sealed list of the runs begun and the sessions deleted.

A run's own chain cannot show that all of it is gone, and this can. It is a fixed number of chains,
and a session's id picks one, so that machines seldom wait for each other. Only the last entry of a
chain has a `tip`, a second seal, so a chain cannot be cut short either.
"""

import zlib
from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from flux.journal.records import now_ms
from flux.journal.stores.keys import MissingKey
from flux.journal.stores.tables import Row, Tables

Kind: TypeAlias = Literal["created", "run", "deleted", "key", "broken"]
"""A "key" entry follows a rotation, and a "broken" one an end of the ledger that had no seal."""

REQUEST = "request"
"""The `reason` of a "deleted" entry whose `session` is an idempotency key of a deleted session."""

SHARDS = 64
_SPAN = 1 << 40
"""How many positions each shard has."""


class Entry(Struct, frozen=True, array_like=True):
    """A row of the ledger."""

    position: int
    kind: Kind
    at: int
    session: str
    run: int  # The run that began, or how many runs were deleted.
    caller: str  # Who deleted the session, or rotated the key.
    reason: str


_COLUMNS = ", ".join(Entry.__struct_fields__)
_IN_SHARD = "position >= ? AND position < ?"
_INSERT = f"INSERT INTO ledger ({_COLUMNS}, seal, tip) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"


def shard_of(session: str) -> int:
    return zlib.crc32(session.encode(errors="replace")) % SHARDS


def start(tables: Tables) -> None:
    """Write the first entries of a new ledger."""
    firsts = (Entry(shard * _SPAN, "created", now_ms(), "", 0, "", "") for shard in range(SHARDS))
    tables.write(_INSERT, [_row(tables, entry, b"") for entry in firsts])


def add(
    tables: Tables,
    kind: Kind,
    session: str,
    run: int,
    caller: str = "",
    reason: str = "",
    *,
    is_locked: bool = False,
) -> int:
    """Add an entry in the caller's transaction, and give its position.

    `is_locked` says that the transaction already holds the lock of the session's shard.
    Raises `MissingKey` in a process that lacks the store's key, whose seals no other could check.
    """
    entry = Entry(0, kind, now_ms(), session, run, caller, reason)
    if not is_locked:
        tables.lock_ledger(shard_of(session))
    return _append(tables, shard_of(session), entry)


def add_rotation(tables: Tables, caller: str) -> None:
    """Put the newest key on each tip, where other processes will find it."""
    for shard in range(SHARDS):
        tables.lock_ledger(shard)
        _append(tables, shard, Entry(0, "key", now_ms(), "", 0, caller, ""))


def check_key(tables: Tables) -> None:
    """Raises `MissingKey` if this process could begin no run. One forged tip does not count."""
    missing = None
    for shard in range(SHARDS):
        try:
            tables.keys.matches(_last(tables, shard)[2], b"")
            return
        except MissingKey as error:
            missing = error
    if missing:
        raise missing


def deletions(tables: Tables) -> list[Entry]:
    """Who deleted which session, and when, oldest first."""
    query = f"SELECT {_COLUMNS} FROM ledger WHERE kind = 'deleted' AND reason <> ?"
    return [Entry(*row) for row in tables.rows(f"{query} ORDER BY at, position", REQUEST)]


def first_problem(tables: Tables, shard: int, since: int | None = None) -> str | None:
    """What is wrong with the shard, or with its entries from the position `since` on."""
    first, end = bounds(shard)
    since = since or first
    before = tables.rows("SELECT seal FROM ledger WHERE position = ?", since - 1)
    previous, tip = before[0][0] if before else b"", None
    query = f"SELECT seal, tip, {_COLUMNS} FROM ledger WHERE {_IN_SHARD} ORDER BY position"
    for number, row in enumerate(tables.stream(query, since, end), since - first):
        seal, tip, entry = row[0], row[1], Entry(*row[2:])
        if entry.position != first + number:
            return f"entry {number} was removed"
        if not tables.keys.matches(seal, _message(entry, previous)):
            return f"entry {number} was changed or added"
        if entry.kind == "broken":
            return f"what came before entry {number} could not be checked when that was written"
        previous = seal
    return None if tables.keys.matches(tip, _tip(previous)) else "its last entries were removed"


def _last(tables: Tables, shard: int) -> Row:
    """The position, seal and tip of the shard's last entry."""
    last = tables.rows(
        f"SELECT position, seal, tip FROM ledger WHERE {_IN_SHARD} ORDER BY position DESC LIMIT 1",
        *bounds(shard),
    )
    return last[0] if last else (shard * _SPAN, b"", None)


def _append(tables: Tables, shard: int, entry: Entry) -> int:
    position, seal, tip = _last(tables, shard)
    try:
        is_whole = tables.keys.matches(tip, _tip(seal))
    except MissingKey:
        if entry.kind != "key":
            raise
        is_whole = False
    drop_tip = "UPDATE ledger SET tip = NULL WHERE position = ?", (position,)
    if not is_whole:  # A new tip must not cover up the loss of the old one.
        position += 1
        *fields, seal, _ = _row(tables, Entry(position, "broken", entry.at, "", 0, "", ""), seal)
        tables.rows(_INSERT, *fields, seal, None)
    added = _row(tables, replace(entry, position=position + 1), seal)
    tables.write_both(drop_tip, (_INSERT, added))
    return int(position + 1)


def bounds(shard: int) -> tuple[int, int]:
    """The shard's first position, and the one after its last."""
    return shard * _SPAN, (shard + 1) * _SPAN


def _row(tables: Tables, entry: Entry, previous: bytes) -> Row:
    seal = tables.keys.seal(_message(entry, previous))
    return (*astuple(entry), seal, tables.keys.seal(_tip(seal)))


def _message(entry: Entry, previous: bytes) -> bytes:
    return msgspec.msgpack.encode(("ledger", previous, entry))


def _tip(seal: bytes) -> bytes:
    return msgspec.msgpack.encode(("tip", seal))
