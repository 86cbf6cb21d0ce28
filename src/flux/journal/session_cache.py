"""A cache of folds over a session's earlier runs, so a new run need not read them all again.

A run that has ended never changes, so the process keeps the state of a fold over such runs.
It is kept pickled, and each reader gets a copy that it is free to change.
"""

import threading
from collections.abc import Collection
from contextlib import suppress
from itertools import chain, takewhile
from typing import NamedTuple, Protocol, TypeVar
from weakref import WeakKeyDictionary

from flux.journal.journal import Journal
from flux.journal.records import Record, ends_run
from flux.journal.store import Store

_RUNS_BETWEEN = 8
_MOST_KEPT, _MOST_BYTES = 512, 16 * 1024 * 1024


class Fold(Protocol):
    """State that is built by taking records in order."""

    def take(self, record: Record) -> None: ...


F = TypeVar("F", bound=Fold)


class _Snapshot(NamedTuple):
    """A pickled fold over a session's first `runs` runs."""

    runs: int
    at: int  # When the last of them began. A pruned session's id may be reused.
    state: bytes


_snapshots: WeakKeyDictionary[Store, dict[tuple[str, type], _Snapshot]] = WeakKeyDictionary()
_lock = threading.Lock()


def folded(journal: Journal, kind: type[F]) -> F:
    """A new `kind` that has taken, in order, the records of the runs before the journal's."""
    store, session = journal.store, journal.session
    fold, done = kind(), 0
    if journal.run == 1:
        return fold
    import pickle  # Here, so that a cold start does not pay for it.

    old = _snapshots.get(store, {}).get((session, kind))
    if old and old.runs < journal.run and store.opened(session, old.runs).at == old.at:
        fold, done = pickle.loads(old.state), old.runs
    runs = [journal.records_of(run) for run in range(done + 1, journal.run)]
    ended = list(takewhile(lambda records: ends_run(records[-1]), runs))
    _feed(fold, ended)
    if len(ended) >= _RUNS_BETWEEN:
        with suppress(RecursionError):  # A model's reasoning may be nested too deeply to keep.
            snapshot = _Snapshot(done + len(ended), ended[-1][0].at, pickle.dumps(fold))
            _keep(store, (session, kind), snapshot)
    _feed(fold, runs[len(ended) :])
    return fold


def forget(store: Store, sessions: Collection[str]) -> None:
    with _lock:
        kept = _snapshots.get(store, {})
        for key in [key for key in kept if key[0] in sessions]:
            del kept[key]


def _feed(fold: Fold, runs: list[list[Record]]) -> None:
    for record in chain.from_iterable(runs):
        fold.take(record)


def _keep(store: Store, key: tuple[str, type], snapshot: _Snapshot) -> None:
    with _lock:
        kept = _snapshots.setdefault(store, {})
        kept.pop(key, None)
        kept[key] = snapshot
        while len(kept) > _MOST_KEPT or sum(len(it.state) for it in kept.values()) > _MOST_BYTES:
            del kept[next(iter(kept))]
