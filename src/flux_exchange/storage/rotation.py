"""Key rotation. At every moment, the key file opens every row.

A new key is on disk before anything is sealed under it, and an old one leaves the file only in a
step of its own. A row is replaced only if it is unchanged, so a server may go on writing.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sqlalchemy import Row, Table, select, tuple_

from flux.exceptions import UserError
from flux_exchange.problems import Problem
from flux_exchange.storage.database import Database, Transaction
from flux_exchange.storage.keys import id_of, new_key, read_keys, write_keys
from flux_exchange.storage.private import locked
from flux_exchange.storage.vault import Vault, key_id_in, sealed_tables

_BATCH = 100


def rotate(database: Database, key_file: Path) -> int:
    """Gives the number of values that were sealed anew."""
    with locked(key_file) as entry:
        vault = database.prepare(Vault.of, key_file)
        keys = [new_key(), *read_keys(key_file)]
        write_keys(entry, keys)
        return _reseal(database, vault, id_of(keys[0]))


def prune(database: Database, key_file: Path) -> int:
    """Gives the number of old keys that were dropped."""
    with locked(key_file) as entry:
        vault = database.prepare(Vault.of, key_file)
        current, *old = read_keys(key_file)
        # A rotation may have been cut short, or overtaken by a write that was under way.
        _reseal(database, vault, id_of(current))
        write_keys(entry, [current])
        return len(old)


def _reseal(database: Database, vault: Vault, current: bytes) -> int:
    count, damaged = 0, []
    for table in sealed_tables():
        rows: Sequence[Row[Any]] = ()
        while rows := database.prepare(_stale, table, current, rows[-1] if rows else None):
            # Between transactions, which leaves a server room for its own.
            fresh = []
            for row in rows:
                address = table.info["address"].format_map(row._mapping)
                try:
                    fresh.append((row, vault.seal(vault.open(row.sealed, address), address)))
                except Problem:
                    damaged.append(address)
            count += database.prepare(_replace, table, fresh)
    if damaged:
        raise UserError(
            f"{len(damaged)} of the values cannot be sealed anew, such as {damaged[0]}; "
            "the rest are, and the old keys are kept"
        )
    return count


def _stale(
    db: Transaction, table: Table, current: bytes, after: Row[Any] | None
) -> Sequence[Row[Any]]:
    query = select(table).where(key_id_in(table) != current)
    if after is not None:
        query = query.where(tuple_(*table.primary_key) > tuple(_key_of(table, after).values()))
    return db.execute(query.order_by(*table.primary_key).limit(_BATCH)).all()


def _replace(db: Transaction, table: Table, fresh: list[tuple[Row[Any], bytes]]) -> int:
    count = 0
    for row, sealed in fresh:
        unchanged = table.update().filter_by(**_key_of(table, row), sealed=row.sealed)
        count += db.execute(unchanged.values(sealed=sealed)).rowcount
    return count


def _key_of(table: Table, row: Row[Any]) -> dict[str, Any]:
    return {column.name: row._mapping[column.name] for column in table.primary_key}
