"""Budgets and throttles. Each dispatch records the meters that it was charged to, so a count is
exact across parallel arms and across a resume.
"""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable, Sequence

from flux.envelope.site import Meter
from flux.exceptions import LimitReached, RunError
from flux.journal.journal import Journal
from flux.journal.records import Finished, Record, Started, now_ms


class Meters:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._times: defaultdict[str, list[int]] = defaultdict(list)
        self._elsewhere: defaultdict[str, list[int]] = defaultdict(list)
        self._news = journal.news()
        _count(journal.records, self._times)

    def charge(self, meters: Sequence[Meter]) -> tuple[str, ...]:
        """Count one dispatch on each, or on none if one is spent. Gives their names."""
        now = now_ms()
        for meter in meters:
            if meter.window is None:
                if len(self._times[meter.name]) >= meter.most:
                    raise LimitReached(meter.refusal)
            elif self._recent(meter.name, now - meter.window) >= meter.most:
                raise RunError(meter.refusal)  # Unlike a budget, it is worth a retry.
        names = tuple(dict.fromkeys(meter.name for meter in meters))
        for name in names:
            insort(self._times[name], now)
        return names

    def _recent(self, name: str, since: int) -> int:
        _count((record for _, record in self._news()), self._elsewhere)
        both = (self._times[name], self._elsewhere[name])
        return sum(len(times) - bisect_right(times, since) for times in both)


def _count(records: Iterable[Record], times: defaultdict[str, list[int]]) -> None:
    for record in records:
        if isinstance(record, Started | Finished):
            for name in record.meters:
                insort(times[name], record.at)
