"""A store that lasts as long as its process, for embedded runs and tests."""

from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext

from flux.exceptions import JournalError
from flux.journal.records import ENDED, Closed, Opened, Record, Resumed
from flux.journal.store import Deleted, Lease, Owned, RunInfo, check_unused, next_run, opened_in


class _Run:
    def __init__(self, info: RunInfo, opened: Opened) -> None:
        self.info = info
        self.records: list[Record] = [opened]
        self.keys = {opened.request.key} if opened.request else set()
        self.owner: _Lease | None = None


class _Lease:
    def __init__(self, run: _Run) -> None:
        self._run = run
        run.owner = self

    @property
    def info(self) -> RunInfo:
        return self._run.info

    def append(self, record: Record, *, sync: bool, later: bool = False) -> None:
        run = self._run
        if run.owner is not self:
            raise JournalError(f"this is no longer the owner of session {run.info.session}")
        run.records.append(record)
        if isinstance(record, (Resumed, Closed)):
            run.info = run.info.after(record)
        if isinstance(record, Resumed) and record.request:
            run.keys.add(record.request.key)

    def release(self) -> None:
        if self._run.owner is self:
            self._run.owner = None


class MemoryStore:
    def __init__(self) -> None:
        self._sessions: dict[str, list[_Run]] = {}
        self._deleted: set[str] = set()
        """The ids of the deleted sessions, and their requests' keys."""

    def begin(self, session: str, opened: Opened) -> Lease:
        check_unused(self, opened.request)
        if self._deleted & {opened.event and session, opened.request and opened.request.key}:
            raise Deleted
        runs = self._sessions.setdefault(session, [])
        runs.append(_Run(next_run(session, self.recent(session), opened), opened))
        return _Lease(runs[-1])

    def claim(self, session: str, run: int, *, force: bool = False) -> Lease:
        if self.is_owned(session, run) and not force:
            raise Owned(session)
        return _Lease(self._sessions[session][run - 1])

    def atomically(self) -> AbstractContextManager[None]:
        return nullcontext()

    def is_owned(self, session: str, run: int) -> bool:
        return self._sessions[session][run - 1].owner is not None

    def records(self, session: str, run: int, skip: int = 0) -> list[Record]:
        return self._sessions[session][run - 1].records[skip:]

    def opened(self, session: str, run: int) -> Opened:
        found = self._sessions.get(session, [])[run - 1 : run]
        return opened_in(found[0].records if found else [], session, run)

    def unfinished(self) -> list[RunInfo]:
        infos = (run.info for runs in self._sessions.values() for run in runs)
        return sorted((i for i in infos if i.status not in ENDED), key=lambda info: info.started)

    def runs(self, prefix: str = "") -> list[RunInfo]:
        if prefix in self._sessions:
            return [run.info for run in self._sessions[prefix]]
        sessions = sorted(session for session in self._sessions if session.startswith(prefix))
        return [run.info for session in sessions for run in self._sessions[session]]

    def runs_of(self, caller: str) -> list[RunInfo]:
        return [info for info in self.runs() if info.caller == caller]

    def recent(self, session: str) -> list[RunInfo]:
        infos = [run.info for run in self._sessions.get(session, ())]
        return [
            info
            for info in infos
            if info is infos[-1] or info.updated >= infos[-1].started or info.status not in ENDED
        ]

    def runs_with_key(self, key: str) -> list[RunInfo]:
        return [run.info for runs in self._sessions.values() for run in runs if key in run.keys]

    def has_deleted(self, prefix: str) -> bool:
        """Whether a session whose id starts with `prefix` has been deleted."""
        return any(name.startswith(prefix) for name in self._deleted)

    def forks(self) -> list[tuple[str, str]]:
        infos = (run.info for runs in self._sessions.values() for run in runs)
        origins = ((i.session, self.opened(i.session, i.run).forked_from) for i in infos)
        return [(session, origin.session) for session, origin in origins if origin]

    def delete(self, sessions: Collection[str], by: str) -> None:
        runs = [run for session in sessions for run in self._sessions.get(session, ())]
        if live := next((run for run in runs if run.owner), None):
            raise Owned(live.info.session)
        for run in runs:
            self._sessions.pop(run.info.session, None)
            starts = (each for each in run.records if isinstance(each, Opened | Resumed))
            self._deleted |= {run.info.session, *(it.request.key for it in starts if it.request)}

    def close(self) -> None:
        """There is nothing to give back."""
