"""`flux exchange key`. These work on the key file and the database, and not through a server."""

from contextlib import closing
from pathlib import Path
from typing import Any, Literal

import click

from flux.exceptions import UserError
from flux.extras import from_extra
from flux.present.terminal import out
from flux_exchange.cli.serve import missing, store_of, with_key_file, with_store


@click.group()
def key() -> None:
    """Make and rotate the key that encrypts the credentials."""


@key.command()
@with_key_file
def new(key_file: Path | None) -> None:
    """Make the key file for a new database. It never replaces one."""
    from flux_exchange.storage.keys import make_key_file

    if key_file is None:
        raise missing("key-file")
    if not make_key_file(key_file):
        raise UserError(f"{key_file} exists; to change its key, run `flux exchange key rotate`")
    out(f"Made {key_file}. Back it up apart from the database, which is useless without it.")


@key.command()
@with_store
def rotate(**store: Any) -> None:
    """Add a new key, and encrypt everything under it. The server may keep running."""
    count = _change("rotate", *store_of(**store))
    out(f"Values now under the new key: {count}. Back up the key file, which keeps the old keys.")


@key.command()
@with_store
def prune(**store: Any) -> None:
    """Drop the old keys. Backups from before the last rotation cannot be read without them."""
    out(f"Old keys dropped: {_change('prune', *store_of(**store))}.")


def _change(how: Literal["rotate", "prune"], url: str, key_file: Path) -> int:
    with from_extra("exchange", "flux exchange key", "SQLAlchemy and Alembic"):
        from flux_exchange.storage import rotation
        from flux_exchange.storage.database import Database
        from flux_exchange.storage.migrations import check_current

    with closing(Database(url)) as database:
        database.prepare(check_current)
        return (rotation.rotate if how == "rotate" else rotation.prune)(database, key_file)
