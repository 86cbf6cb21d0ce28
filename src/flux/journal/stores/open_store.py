"""Opens the store at a folder or a URL. Each kind is imported only when it is used."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from flux.exceptions import UserError

if TYPE_CHECKING:
    from flux.journal.stores.postgres.store import PostgresStore
    from flux.journal.stores.sqlite import SQLiteStore


def is_url(location: object) -> bool:
    return isinstance(location, str) and "://" in location


def open_store(
    location: str | os.PathLike[str], *, checked: bool = True
) -> SQLiteStore | PostgresStore:
    """Unless `checked` is false, which is for audits, a record that fails its seal is not read."""
    if not is_url(location):
        from flux.journal.stores.sqlite import SQLiteStore

        return SQLiteStore(Path(location).expanduser().resolve(), checked=checked)
    if not str(location).startswith(("postgresql://", "postgres://")):
        raise UserError("a store is a folder, or a URL that starts with postgresql://")
    from flux.journal.stores.postgres.store import PostgresStore

    return PostgresStore(str(location), checked=checked)
