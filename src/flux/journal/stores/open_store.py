"""From a folder or a URL to the store there. Each kind is loaded only when it is named."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from flux.exceptions import UserError

if TYPE_CHECKING:
    from flux.journal.stores.postgres.store import PostgresStore
    from flux.journal.stores.sqlite import SQLiteStore


def is_url(place: object) -> bool:
    return isinstance(place, str) and "://" in place


def open_store(place: str | os.PathLike[str]) -> SQLiteStore | PostgresStore:
    if not is_url(place):
        from flux.journal.stores.sqlite import SQLiteStore

        return SQLiteStore(Path(place).expanduser().resolve())
    if not str(place).startswith(("postgresql://", "postgres://")):
        raise UserError("a store is a folder, or a URL that starts with postgresql://")
    from flux.journal.stores.postgres.store import PostgresStore

    return PostgresStore(str(place))
