"""`Journal`: one run's records, indexed by step. Only the run's owner has one.

Resuming is running again: code that is about to do something that is not deterministic first looks
here, and uses the record if there is one.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

from flux.exceptions import Divergence, JournalError
from flux.journal.parked_rounds import ParkedRounds
from flux.journal.records import (
    BACKGROUND,
    ENDED,
    Answered,
    Asked,
    Closed,
    Finished,
    Opened,
    Receipt,
    Record,
    Resumed,
    Started,
    StepRecord,
    Withdrawn,
    ends_run,
)
from flux.journal.store import Lease, Store
from flux.journal.stores.serialization import as_stored
from flux.values import Json, excerpt

R = TypeVar("R", bound=StepRecord)
V = TypeVar("V")

_ALWAYS_SYNCED = (Asked, Answered, Closed)


class Parked(Exception):
    """The run waits for a person. This is no error: nothing in a flow can catch it."""


MODE_CHANGE = ":mode:"
"""How the step of a `Decided` record begins if it holds the run's new permission mode."""

TRACE = ":trace:"
"""How the step of a `Decided` record begins if it holds the ids of the run's first span."""

RECOVERY = ":recovery:"
"""How the step of a `Decided` record begins if it tells how a resumption after a crash went."""

_NO_PROGRESS = (MODE_CHANGE, BACKGROUND, TRACE, RECOVERY)


class Journal:
    def __init__(
        self,
        store: Store,
        lease: Lease,
        listener: Callable[[Record], None],
        *,
        replaying: bool = False,
        earlier: "Journal | None" = None,
        begun: Opened | None = None,
    ) -> None:
        """`earlier` is a released journal of the run, whose records need not be read again.

        `begun` is the only record of a run that the lease has just begun, so nothing is read.
        """
        self.is_new = begun is not None
        """Whether the run has had no other owner."""
        self.replaying = replaying
        """Whether this is a replay, which does nothing that has no record."""
        self.unrecorded: list[str] = []
        """The steps at which a replay stopped for lack of a record."""
        self.session, self.run = lease.info.session, lease.info.run
        self.records: list[Record] = []
        self.starts: Counter[str] = Counter()
        self.reached: set[str] = set()
        """The steps that a replay has reached."""
        self._interrupted: list[str] = []
        self.store, self._lease, self._listener = store, lease, listener
        self._index: dict[tuple[type, str], Any] = {}
        self._others: dict[int, list[Record]] = {}
        self._waiting: dict[str, Asked] = {}
        self._latest: str | None = None
        self._views: dict[object, Any] = {}
        self._failure: JournalError | None = None
        self._filtered: dict[object, tuple[int, list[Record]]] = {}
        self.parked_rounds = ParkedRounds()
        self.measured = 0, 0
        """How many of the records a cache has weighed, and their bytes."""
        for record in [as_stored(begun)] if begun else self._unread(earlier):
            self._remember(record)
        self.opened = cast(Opened, self.records[0])

    @property
    def has_ended(self) -> bool:
        return self._lease.info.status in ENDED

    @property
    def has_failed(self) -> bool:
        return self._failure is not None

    @property
    def waiting(self) -> list[Asked]:
        """The requests that still wait for a person."""
        return list(self._waiting.values())

    def filtered(self, test: Callable[[Record], object]) -> list[Record]:
        """The records that pass a module-level test, which sees each record only once."""
        tested, passed = self._filtered.get(test) or (0, [])
        passed += filter(test, self.records[tested:])
        self._filtered[test] = len(self.records), passed
        return passed

    def append(self, record: Record, *, sync: bool = False) -> None:
        """Add a record. Requests, answers and ends are always synced. A failure is permanent."""
        if self._failure:
            raise self._failure
        try:
            self._lease.append(record, sync=sync or isinstance(record, _ALWAYS_SYNCED))
        except JournalError as error:
            self._failure = error
            raise
        self._remember(record)
        self._listener(record)

    def find(self, kind: type[R], step: str) -> R | None:
        if self.replaying:
            self.reached.add(step)
        found: R | None = self._index.get((kind, step))
        return found

    def is_waiting(self, step: str) -> bool:
        """Whether a request at this step has had no answer yet."""
        return step in self._waiting

    def was_interrupted(self, step: str) -> bool:
        """Whether an effect at or under this step was cancelled after its start."""
        return any(is_under(interrupted, step) for interrupted in self._interrupted)

    def withdraw(self, step: str) -> None:
        for asked in [asked for asked in self._waiting if is_under(asked, step)]:
            self.append(Withdrawn(asked))

    def is_latest(self, step: str) -> bool:
        """Whether nothing has been recorded for any other step since this one."""
        return self._latest == step

    def expect(self, step: str, recorded: Json, given: Json) -> None:
        if recorded != given:
            raise Divergence.at(step, excerpt(recorded, 2000), excerpt(given, 2000))

    def view(self, build: Callable[["Journal"], V]) -> V:
        """The one view of this kind over this journal, built when it is first wanted."""
        if build not in self._views:
            self._views[build] = build(self)
        view: V = self._views[build]
        return view

    def records_of(self, run: int) -> list[Record]:
        """The records of another run of the session as they stand now. None is read twice."""
        known = self._others.setdefault(run, [])
        if not (known and ends_run(known[-1])):
            known += self.store.records(self.session, run, len(known))
        return known

    def other_runs(self) -> dict[int, list[Record]]:
        """The records of the session's other runs as they stand now, by run."""
        runs = (info.run for info in self.store.runs(self.session))
        return {run: self.records_of(run) for run in runs if run != self.run}

    def earlier_runs(self) -> Iterator[list[Record]]:
        """The records of the runs before this one, the latest run first, each read when wanted."""
        return map(self.records_of, range(self.run - 1, 0, -1))

    def later_runs(self) -> list[list[Record]]:
        """The records of the runs that began after this one, in order."""
        last = self.store.recent(self.session)[-1].run
        return [self.records_of(run) for run in range(self.run + 1, last + 1)]

    def unseen_records(self) -> Callable[[], list[tuple[int, Record]]]:
        """A function that gives the other runs' records which it has not given before, by run."""
        seen: Counter[int] = Counter()

        def unseen() -> list[tuple[int, Record]]:
            runs = self.other_runs().items()
            fresh = [(run, record) for run, records in runs for record in records[seen[run] :]]
            seen.update(run for run, _ in fresh)
            return fresh

        return unseen

    def seal(self, why: str) -> None:
        """Refuse every later append, so that the run stops before its next effect."""
        self._failure = JournalError(why)

    def release(self) -> None:
        """Give up the run, and free the caches now: garbage collection may be far off."""
        self._lease.release()
        self._others.clear()
        self._views.clear()

    def _unread(self, earlier: "Journal | None") -> list[Record]:
        """Take over what `earlier` knows, if the store agrees, and give the records after that."""
        if earlier:
            tail = self.store.records(self.session, self.run, len(earlier.records) - 1)
            if tail[:1] == earlier.records[-1:]:
                self.records, self.starts = earlier.records.copy(), earlier.starts
                self._index, self._waiting = earlier._index, earlier._waiting.copy()
                self._interrupted, self._latest = earlier._interrupted, earlier._latest
                self._filtered, earlier._filtered = earlier._filtered, {}
                self.parked_rounds, self.measured = earlier.parked_rounds, earlier.measured
                return tail[1:]
        return self.store.records(self.session, self.run)

    def _remember(self, record: Record) -> None:
        self.records.append(record)
        if self._waiting or isinstance(record, Asked):
            track_requests(self._waiting, record)
        if not isinstance(record, (Opened, Resumed, Closed)):
            self._index[type(record), record.step] = record
            if not record.step.startswith(_NO_PROGRESS):
                self._latest = record.step
            if isinstance(record, Started):
                self.starts[record.step] += 1
            elif isinstance(record, Finished) and record.was_interrupted:
                self._interrupted.append(record.step)


def is_under(step: str, ancestor: str) -> bool:
    return step == ancestor or step.startswith(f"{ancestor}/")


def unanswered(records: Iterable[Record]) -> list[Asked]:
    """The requests among one run's records that still wait for a person."""
    waiting: dict[str, Asked] = {}
    for record in records:
        track_requests(waiting, record)
    return list(waiting.values())


def track_requests(waiting: dict[str, Asked], record: Record) -> None:
    """Bring the requests that wait, by step, up to date with this record."""
    if isinstance(record, Asked):
        waiting[record.step] = record
    elif waiting and isinstance(record, Answered | Receipt | Withdrawn | Finished):
        waiting.pop(record.step, None)
    elif waiting and ends_run(record):
        waiting.clear()
