"""From format 1 to format 2, which adds seals. A new store is made in format 1 and migrated.

It is all done in the caller's transaction, so a crash leaves the old store as it was. An older
Flux that still has the store open can add no record afterwards, since it gives no seal.
"""

import msgspec

from flux.journal.store import UNFINISHED, RunInfo
from flux.journal.stores import ledger
from flux.journal.stores.chain import INFO, Head
from flux.journal.stores.tables import PAGE, Tables

_CHANGES = f"""
ALTER TABLE records ADD COLUMN seal {{bytes}};
ALTER TABLE runs ADD COLUMN caller text NOT NULL DEFAULT '';
ALTER TABLE runs ADD COLUMN entry bigint NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN unsealed integer NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN length integer NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN last {{bytes}};
ALTER TABLE runs ADD COLUMN seal {{bytes}};
CREATE INDEX runs_by_caller ON runs (caller);
CREATE INDEX runs_by_update ON runs (session, updated);
CREATE INDEX runs_unfinished ON runs (session) WHERE {UNFINISHED};
CREATE TABLE ledger (
    position {{key}} PRIMARY KEY, kind text NOT NULL, at bigint NOT NULL,
    session text {{collation}} NOT NULL, run integer NOT NULL, caller text NOT NULL,
    reason text NOT NULL, seal {{bytes}} NOT NULL, tip {{bytes}}
);
CREATE INDEX ledger_deletions ON ledger (session) WHERE kind = 'deleted';
CREATE INDEX terms_of_requests ON terms (term) WHERE kind = 'request'
"""
"""A term of the kind "request" finds the run whose records hold an idempotency key's digest."""
SQLITE = _CHANGES.format(bytes="BLOB", key="INTEGER", collation="")
POSTGRES = _CHANGES.format(bytes="bytea", key="bigint", collation='COLLATE "C"')


class _Caller(msgspec.Struct):
    """The part of a run's first record that its row gains."""

    caller: str | None = None


def migrate(tables: Tables, changes: str) -> None:
    """Make these changes to the schema, and seal each run as it stands."""
    tables.keys.create()
    for statement in changes.split(";"):
        tables.rows(statement)
    ledger.start(tables)
    query, done = f"SELECT id, {INFO} FROM runs WHERE id > ? ORDER BY id LIMIT {PAGE}", -1
    while page := tables.rows(query, done):
        for done, *info in page:
            _seal_run(tables, done, RunInfo(*info))


def _seal_run(tables: Tables, row: int, info: RunInfo) -> None:
    head = Head(row, info, ledger.add(tables, "run", info.session, info.run))
    query = (
        f"SELECT position, {tables.packed} FROM records WHERE run = ? AND position > ?"
        f" ORDER BY position LIMIT {PAGE}"
    )
    position = -1
    while page := tables.rows(query, row, position):
        seals = []
        for position, body, references in page:
            if position == 0:
                info = msgspec.structs.replace(info, caller=tables.storable(_caller(body)))
            head = head.after(tables.keys, info, body, references)
            seals.append((head.last, row, position))
        tables.write("UPDATE records SET seal = ? WHERE run = ? AND position = ?", seals)
    head = msgspec.structs.replace(head, unsealed=head.length)
    tables.rows(
        "UPDATE runs SET caller = ?, entry = ?, unsealed = ?, length = ?, last = ?, seal = ?"
        " WHERE id = ?",
        *(info.caller, head.entry, head.length, head.length, head.last),
        *(head.seal(tables.keys), row),
    )


def _caller(body: bytes) -> str:
    try:
        return msgspec.json.decode(body, type=_Caller).caller or ""
    except ValueError:  # One damaged run must not keep the others from being migrated.
        return ""
