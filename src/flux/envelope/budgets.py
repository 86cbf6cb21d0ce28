"""Budgets and throttles. A charge is a record, so counts are exact across arms and resumes."""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable

from flux.envelope.site import CallSite
from flux.exceptions import LimitReached, RunError
from flux.journal.journal import Journal
from flux.journal.records import Charged, Record, now_ms


class Meters:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._here: defaultdict[str, list[int]] = defaultdict(list)
        self._elsewhere: defaultdict[str, list[int]] = defaultdict(list)
        self._news = journal.unseen_records()
        _count(journal.records, self._here)

    def charge(self, site: CallSite) -> None:
        """Count the step once on each meter around it, or on none if one is spent."""
        if self._journal.find(Charged, site.step):
            return
        for meter in site.meters:
            if meter.window is None:
                if len(self._here[meter.name]) >= meter.most:
                    raise LimitReached(meter.refusal)
            elif self._recent(meter.name, now_ms() - meter.window) >= meter.most:
                raise RunError(meter.refusal)  # Unlike a budget, it is worth a retry.
        charged = Charged(site.step, tuple(dict.fromkeys(meter.name for meter in site.meters)))
        self._journal.append(charged)
        _count([charged], self._here)

    def _recent(self, name: str, since: int) -> int:
        _count((record for _, record in self._news()), self._elsewhere)
        both = (self._here[name], self._elsewhere[name])
        return sum(len(times) - bisect_right(times, since) for times in both)


def _count(records: Iterable[Record], times: defaultdict[str, list[int]]) -> None:
    for record in records:
        if isinstance(record, Charged):
            for name in record.meters:
                insort(times[name], record.at)
