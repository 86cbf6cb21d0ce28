"""Session state for `once`, `memo`, `debounce` and `peek`: a view of the session's records."""

import asyncio
from collections import Counter

from flux.journal.journal import Journal
from flux.journal.records import ENDED, Closed, Kept, Record
from flux.journal.views.queries import undone
from flux.values import Json, Object

TOO_LARGE = object()


class SessionMemory:
    """The results, claims and bindings that a session's runs have recorded.

    A key's `Kept` values are {"claim": true}, then {"claim": false} or else a "result" or a
    "refusal" that every later step gets. Any other value only counts as an arrival at the key.
    """

    def __init__(self, journal: Journal) -> None:
        self._journal, self._unseen_records, self._read = journal, journal.unseen_records(), 0
        self.results: dict[str, Json] = {}
        self._result_runs: dict[str, int] = {}
        self.holders: dict[str, int] = {}
        """The run that has claimed each key, and has not finished with it."""
        self.arrivals: Counter[str] = Counter()
        self.symbols: Object = {}
        self.running: dict[str, asyncio.Event] = {}
        """The keys whose holders are running in this process, each set when it stops."""

    def refreshed(self) -> "SessionMemory":
        unseen = self._unseen_records()
        for run, record in unseen:
            self._take(run, record)
        for run in undone(self._journal.other_runs().values()) if unseen else ():
            # Its files are gone, and its other effects are not, so neither answer would be true.
            refusal = {"refusal": f"run {run} did this and was undone; use a new session"}
            self.results |= {key: refusal for key, by in self._result_runs.items() if by == run}
        for record in self._journal.records[self._read :]:
            self._take(self._journal.run, record)
        self._read = len(self._journal.records)
        return self

    def _take(self, run: int, record: Record) -> None:
        match record:
            case Kept(value={"result": _} | {"refusal": _}):
                self.results[record.key], self._result_runs[record.key] = record.value, run
                self.holders.pop(record.key, None)
            case Kept(value={"claim": True}):
                self.holders[record.key] = run
            case Kept(value={"claim": False}):
                self.holders.pop(record.key, None)
            case Kept():
                self.arrivals[record.key] += 1
            case Closed() if run != self._journal.run:
                self.symbols |= record.symbols | dict.fromkeys(record.too_large, TOO_LARGE)
                if record.status in ENDED:
                    self.holders = {key: by for key, by in self.holders.items() if by != run}
