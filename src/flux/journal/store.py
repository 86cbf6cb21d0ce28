"""The `Store` protocol. A run has one owner at a time, and only its owner appends."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from typing import Protocol, cast, runtime_checkable

from msgspec import Struct
from msgspec.structs import replace

from flux.exceptions import JournalError, UserError
from flux.journal.records import ENDED, Closed, Opened, Record, RequestKey, Resumed

UNFINISHED = f"status NOT IN ({', '.join(map(repr, sorted(ENDED)))})"
RECENT = f"""id IN (
    WITH last AS (SELECT session AS name, run AS number, started AS since
        FROM runs WHERE session = {{}} ORDER BY run DESC LIMIT 1)
    SELECT id FROM last JOIN runs ON session = name AND run = number
    UNION SELECT id FROM last JOIN runs ON session = name AND updated >= since
    UNION SELECT id FROM last JOIN runs ON session = name WHERE {UNFINISHED}
)"""
"""Conditions on the table `runs`. `RECENT` is formatted with the placeholder for its session."""

_TITLE_LENGTH = 500


class RunInfo(Struct, frozen=True):
    """A run's row in the index, which is derived from its records."""

    session: str
    run: int
    mode: str
    title: str
    workspace: str
    status: str  # That of its last `Closed` record, or "running" even if its owner has died.
    started: int
    updated: int
    caller: str = ""

    def after(self, record: Resumed | Closed) -> "RunInfo":
        if isinstance(record, Resumed):
            return replace(self, status="running", workspace=record.workspace, updated=record.at)
        return replace(self, status=record.status, updated=record.at)


class Owned(UserError):
    def __init__(self, session: str) -> None:
        super().__init__(f"session {session} is running elsewhere; wait for it, or stop it there")


class Repeated(UserError):
    def __init__(self, session: str) -> None:
        super().__init__(f"that event has been delivered before, and has session {session}")


class KeyUsed(UserError):
    def __init__(self) -> None:
        super().__init__("a request with that idempotency key has been taken before")


def check_unused(store: "Store", request: RequestKey | None) -> None:
    """Raises `KeyUsed`. Call it where no other process can record the key meanwhile."""
    if request and store.runs_with_key(request.key):
        raise KeyUsed


class Deleted(UserError):
    def __init__(self) -> None:
        super().__init__("that has been delivered before, and its session has been deleted")


class NoSuchRun(UserError):
    def __init__(self, session: str, run: int) -> None:
        super().__init__(f"session {session} has no run {run}; it may have been deleted")


def opened_in(records: Sequence[Record], session: str, run: int) -> Opened:
    """The first of a run's records. Raises `NoSuchRun` if there is none."""
    if not records:
        raise NoSuchRun(session, run)
    return cast(Opened, records[0])


class Unverified(JournalError):
    """What was read cannot be trusted: it differs from its seal, or the seal's key is missing."""


@contextmanager
def skipping_unverified() -> Iterator[None]:
    """For work that goes through many runs: one that fails its seals must not stop the others."""
    try:
        yield
    except Unverified as error:
        _warn_once(str(error))


@lru_cache(maxsize=1024)
def _warn_once(problem: str) -> None:
    logging.getLogger("flux").warning("a run is left out, since it is not verified: %s", problem)


def next_run(session: str, earlier: Sequence[RunInfo], opened: Opened) -> RunInfo:
    """The row of a run that begins after these, which are the session's `recent` ones."""
    if opened.event is not None and earlier:
        raise Repeated(session)
    open_turns = [i.status for i in earlier if i.mode == "turn" and i.status not in ENDED]
    if opened.mode == "turn" and ("running" in open_turns if opened.agent else open_turns):
        raise Owned(session)
    title, at = opened.title[:_TITLE_LENGTH], opened.at
    run = earlier[-1].run + 1 if earlier else 1
    return RunInfo(
        session, run, opened.mode, title, opened.workspace, "running", at, at, opened.caller
    )


class Lease(Protocol):
    """The right to append to one run."""

    @property
    def info(self) -> RunInfo: ...

    def append(self, record: Record, *, sync: bool, later: bool = False) -> None:
        """With `sync`, this record and all before it are on disk when the call returns.

        With `later` too, it is written alike, and the store's next sync takes it to disk.
        """

    def release(self) -> None: ...


@runtime_checkable
class Store(Protocol):
    """Every method raises `JournalError` when the store fails. A store is used as a weak key."""

    def begin(self, session: str, opened: Opened) -> Lease:
        """Add a run to the session, which exists from then on.

        Turns never overlap: raises `Owned` for one in a session whose last turn has not ended,
        though a Python agent's turn may begin beside those that are parked.
        Raises `Repeated` for an event's run in a session that exists. A run with an `origin` has
        been promised to someone, so it is on disk when this returns. Raises `KeyUsed` for one
        whose request's key is on record.
        """

    def claim(self, session: str, run: int, *, force: bool = False) -> Lease:
        """Take over a run, fencing off its former owner.

        Raises `Owned` while that one lives, unless by `force`, which is for one that has stalled.
        """

    def atomically(self) -> AbstractContextManager[None]:
        """All that is written within it lasts, or none of it does. Nothing in it may await."""

    def is_owned(self, session: str, run: int) -> bool: ...

    def records(self, session: str, run: int, skip: int = 0) -> list[Record]: ...

    def opened(self, session: str, run: int) -> Opened:
        """The run's first record. Raises `NoSuchRun`, as for one that has just been deleted."""

    def unfinished(self) -> list[RunInfo]:
        """The runs that have not ended, oldest first."""

    def runs(self, prefix: str = "") -> list[RunInfo]:
        """The runs of the sessions whose ids start with `prefix`, by session and then in order."""

    def runs_of(self, caller: str) -> list[RunInfo]:
        """The runs that this caller began, by session and then in order."""

    def recent(self, session: str) -> list[RunInfo]:
        """In order: the last run, unfinished runs, and runs updated since the last began."""

    def runs_with_key(self, key: str) -> list[RunInfo]:
        """The runs that were started or resumed with this `RequestKey.key`, oldest first."""

    def close(self) -> None: ...
