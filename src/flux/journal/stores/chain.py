"""A run's chain of seals, and the reading of its records, which checks them.

A record's seal covers its place, its bytes, the hashes of its large values and the seal before it.
The run's row has a seal too, which says how long the chain was at its last synced record. Each run
has a chain of its own, since the runs of a session may append at once; `ledger` ties them together.
"""

from collections.abc import Iterator

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from flux.journal.records import Record
from flux.journal.store import RunInfo, Unverified
from flux.journal.stores.keys import Keys
from flux.journal.stores.serialization import Damaged, hashes_in, unpack
from flux.journal.stores.tables import PAGE, Row, Tables
from flux.values import hash_bytes

INFO = ", ".join(RunInfo.__struct_fields__)
HEAD = f"id, entry, unsealed, length, last, seal, {INFO}"
"""The columns of `runs` that `Head.of` takes."""

_encode = msgspec.msgpack.Encoder().encode


class Tampered(Unverified):
    """The store differs from what was sealed."""

    def __init__(self, info: RunInfo, what: str) -> None:
        super().__init__(f"session {info.session}, run {info.run}: {what}")


class Head(Struct, frozen=True):
    """The end of a run's chain."""

    row: int
    info: RunInfo
    entry: int  # The run's position in the ledger.
    unsealed: int = 0  # How many records were written in format 1, and sealed only on migration.
    length: int = 0
    last: bytes = b""  # The seal of the last record.

    @classmethod
    def of(cls, row: Row, keys: Keys | None) -> "Head":
        """The head in a row of `runs`, checked if there are keys."""
        head = cls(row[0], RunInfo(*row[6:]), *row[1:5])
        if keys and not keys.matches(row[5], head._message()):
            raise Tampered(head.info, "its row in the list of runs was changed or added")
        return head

    def after(self, keys: Keys, info: RunInfo, body: bytes, references: bytes | None) -> "Head":
        """The head once this record has been added."""
        seal = keys.seal(_message(info, self.length, self.last, body, references))
        return Head(self.row, info, self.entry, self.unsealed, self.length + 1, seal)

    def seal(self, keys: Keys) -> bytes:
        return keys.seal(self._message())

    def _message(self) -> bytes:
        return _encode(
            ("run", self.entry, self.unsealed, self.length, self.last, astuple(self.info))
        )


def read(
    tables: Tables, session: str, run: int, skip: int, most: int | None, *, checked: bool
) -> list[Record]:
    """A run's records after the first `skip`. If `checked`, raises `Unverified` for a bad one."""
    query = f"SELECT {HEAD} FROM runs WHERE session = ? AND run = ?"
    if not (found := tables.rows(query, session, run)):
        return []
    head = Head.of(found[0], tables.keys if checked else None)
    try:
        return list(records(tables, head, skip, most, checked=checked))
    except Tampered:
        if tables.rows(query, session, run):
            raise
        return []  # It was deleted while it was read.


def records(
    tables: Tables, head: Head, skip: int = 0, most: int | None = None, *, checked: bool = True
) -> Iterator[Record]:
    for page in _pages(tables, head, skip, most, checked=checked):
        names = {name for _, _, refs, _ in page if refs for name in hashes_in(refs)}
        stored = tables.strings(names) if names else {}
        strings = {
            name: data.decode(errors="replace")
            for name, data in stored.items()
            if not checked or hash_bytes(data) == name
        }
        for position, body, references, _ in page:
            try:
                yield unpack(body, references, strings.__getitem__)
            except Damaged:
                if checked and references and not strings.keys() >= set(hashes_in(references)):
                    what = f"a stored value of record {position + 1} was changed or removed"
                    raise Tampered(head.info, what) from None
                raise


def end_of(tables: Tables, row: Row) -> Head:
    """Where a new owner goes on: after the checked row's head, and any unsynced records."""
    head = Head.of(row, tables.keys)
    for page in _pages(tables, head, head.length - 1, None, checked=True):
        position, *_, seal = page[-1]
        end = msgspec.structs.replace(head, length=position + 1, last=seal)
    return end


def _pages(
    tables: Tables, head: Head, skip: int, most: int | None, *, checked: bool
) -> Iterator[list[Row]]:
    """Rows of a position, a body, references and a seal. No page is empty."""
    query = (
        f"SELECT position, {tables.packed}, seal FROM records WHERE run = ? AND position >= ?"
        " ORDER BY position LIMIT ?"
    )
    position, previous, size = skip, b"", most or PAGE
    while True:
        # The row before the first is read for its seal. At the start there should be none.
        page = tables.rows(query, head.row, position - 1, size + 1)
        is_last = most is not None or len(page) <= size
        if position and page and page[0][0] == position - 1:
            before = page.pop(0)[3]
            previous = previous or before
        page = page[:most]
        if checked and page:
            _check(tables.keys, head, page, position, previous)
        if page:
            position, previous = position + len(page), page[-1][3]
            yield page
        if is_last:
            break
    if checked and position < head.length and (most is None or position < skip + most):
        raise Tampered(head.info, f"record {position + 1} was removed, with all after it")


def _check(keys: Keys, head: Head, page: list[Row], start: int, previous: bytes) -> None:
    for expected, (position, body, references, seal) in enumerate(page, start):
        if position != expected:
            raise Tampered(head.info, f"record {expected + 1} was removed or moved")
        is_sealed = keys.matches(seal, _message(head.info, position, previous, body, references))
        if not is_sealed or (position == head.length - 1 and seal != head.last):
            how = "added" if position >= head.length else "changed or moved"
            raise Tampered(head.info, f"record {position + 1} was {how}")
        previous = seal


def _message(
    info: RunInfo, position: int, previous: bytes, body: bytes, references: bytes | None
) -> bytes:
    return _encode(("record", info.session, info.run, position, previous, body, references))
