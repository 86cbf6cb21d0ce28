"""Counts calls against budgets and throttles. Each charge is a record, so it survives a resume."""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable

from flux.envelope.site import CallSite
from flux.exceptions import LimitReached, RunError
from flux.journal.journal import Journal
from flux.journal.records import Charged, Record, now_ms


class Meters:
    """The times of the session's charges, by budget or throttle."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._this_run: defaultdict[str, list[int]] = defaultdict(list)
        self._other_runs: defaultdict[str, list[int]] = defaultdict(list)
        self._unseen_records = journal.unseen_records()
        _count(journal.records, self._this_run)

    def charge(self, site: CallSite) -> None:
        """Count the step once on each meter around it, or on none if one is spent."""
        if self._journal.find(Charged, site.step):
            return
        for meter in site.meters:
            if meter.window is None:
                if len(self._this_run[meter.name]) >= meter.most:
                    raise LimitReached(meter.refusal)
            elif self._recent(meter.name, now_ms() - meter.window) >= meter.most:
                raise RunError(meter.refusal)  # Unlike a budget, it is worth a retry.
        charged = Charged(site.step, tuple(dict.fromkeys(meter.name for meter in site.meters)))
        self._journal.append(charged)
        _count([charged], self._this_run)

    def _recent(self, name: str, since: int) -> int:
        _count((record for _, record in self._unseen_records()), self._other_runs)
        both = (self._this_run[name], self._other_runs[name])
        return sum(len(times) - bisect_right(times, since) for times in both)


def _count(records: Iterable[Record], times: defaultdict[str, list[int]]) -> None:
    for record in records:
        if isinstance(record, Charged):
            for name in record.meters:
                insort(times[name], record.at)
