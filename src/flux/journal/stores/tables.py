"""`Tables`: a connection as the code that SQLite and PostgreSQL share sees it."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeAlias

from flux.journal.stores.keys import Keys

Row: TypeAlias = tuple[Any, ...]
Statement: TypeAlias = tuple[str, Row]
"""Its text and its values."""

PAGE = 500
"""How many rows are read at once."""


class Tables(Protocol):
    """Its statements have `?` for a value, and run in the caller's transaction."""

    keys: Keys
    packed: str
    """The columns `body` and `refs` of `records`, as bytes."""
    index: str
    """A query for the whole search index, with the columns `run`, `kind` and `term`."""

    def rows(self, query: str, *values: object) -> list[Row]: ...

    def stream(self, query: str, *values: object) -> Iterator[Row]:
        """The rows, never all in memory at once. It needs a transaction."""

    def write(self, statement: str, rows: Iterable[Sequence[object]]) -> None: ...

    def write_both(self, first: Statement, second: Statement) -> None:
        """Two writes to different rows, in one round trip where there is one."""

    def strings(self, hashes: Collection[str]) -> dict[str, bytes]:
        """The large values that are stored under these hashes."""

    def storable(self, text: str) -> str:
        """The text as the search index holds it."""

    def lock_ledger(self, shard: int) -> None:
        """Until the transaction ends, nobody else adds to that part of the ledger."""
