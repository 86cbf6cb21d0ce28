"""A bounded cache of the journals of long runs that have parked.

A journal only grows, so whoever takes such a run over reads just the records that are new.
"""

import threading
from typing import NamedTuple

import msgspec

from flux.journal.journal import Journal
from flux.journal.records import Closed, ends_run

FEWEST_RECORDS = 100
"""A shorter run is replayed in about a millisecond."""
MOST_BYTES = 32 * 1024 * 1024
"""Of all the records, as JSON."""


class _Kept(NamedTuple):
    journal: Journal
    size: int


class WarmJournals:
    def __init__(self) -> None:
        self._kept: dict[tuple[str, int], _Kept] = {}
        self._size = 0
        self._lock = threading.RLock()

    def keep(self, journal: Journal) -> None:
        """Keep a journal that has been released, if its run is long and has not ended."""
        records, last = journal.records, journal.records[-1]
        if ends_run(last) or journal.has_failed or len(records) < FEWEST_RECORDS:
            return
        if isinstance(last, Closed) and last.too_large:  # Its bindings cannot be weighed.
            return
        counted, size = journal.measured
        size += len(msgspec.json.encode(records[counted:]))
        journal.measured = len(records), size
        with self._lock:
            self.take(journal.session, journal.run)
            if size <= MOST_BYTES:
                self._kept[journal.session, journal.run] = _Kept(journal, size)
                self._size += size
            while self._size > MOST_BYTES:
                self.take(*next(iter(self._kept)))

    def take(self, session: str, run: int) -> Journal | None:
        """Remove the run's journal, and give it."""
        with self._lock:
            if (kept := self._kept.pop((session, run), None)) is None:
                return None
            self._size -= kept.size
            return kept.journal

    def forget(self, session: str) -> None:
        with self._lock:
            for key in [key for key in self._kept if key[0] == session]:
                self.take(*key)
