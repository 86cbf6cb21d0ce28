"""The thread that makes a service's calls to its store, and syncs many runs' records at once."""

import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from flux.exceptions import JournalError
from flux.journal.records import Record
from flux.journal.store import Lease


class Job:
    """One call to the store, and what came of it."""

    def __init__(self, work: Callable[[], Any]) -> None:
        self.work = work
        self.result: Any = None
        self.error: BaseException | None = None
        self.is_done = False
        self.is_urgent = False
        """Whether it goes to the store even while another task has that to itself."""
        self.is_late = False
        """Set when its caller has given up. It is then skipped, unless it has begun."""
        self.notify: Callable[[], object] = lambda: None
        """Called on the store's thread when the job is done."""

    def run(self) -> None:
        try:
            self.result = None if self.is_late else self.work()
        except BaseException as error:
            self.error = error

    def finish(self) -> None:
        self.is_done = True
        self.notify()


class Writer:
    """A lease on the store's thread. After one append fails, all do, so no record is skipped."""

    def __init__(self, lease: Lease) -> None:
        self.lease = lease
        self.failure: JournalError | None = None

    def append(self, record: Record, sync: bool, later: bool) -> None:
        if self.failure:
            raise self.failure
        try:
            if later:
                self.lease.append(record, sync=sync, later=True)
            else:
                self.lease.append(record, sync=sync)
        except JournalError as error:
            self.failure = error
            raise
        except Exception as error:
            self.failure = JournalError(f"a record cannot be stored: {error}")
            raise self.failure from error


class Append(Job):
    def __init__(self, writer: Writer, record: Record, sync: bool) -> None:
        super().__init__(lambda: writer.append(record, sync, sync and not self.syncs))
        self.needs_sync = sync
        self.syncs = sync
        """Whether it makes a sync itself, and does not count on a later append's."""


class StoreThread:
    def __init__(self) -> None:
        self.jobs: SimpleQueue[Job | None] = SimpleQueue()
        """None ends the thread."""
        self._busy_since: float | None = None
        # A daemon, so that a store which never answers cannot keep the process alive.
        threading.Thread(target=self._serve, name="flux-store", daemon=True).start()

    @property
    def busy_seconds(self) -> float:
        """How long the store has been at its present call."""
        since = self._busy_since
        return 0 if since is None else time.monotonic() - since

    def run(self, job: Job) -> None:
        self._busy_since = time.monotonic()
        job.run()
        self._busy_since = None

    def next_of(self, jobs: SimpleQueue[Job]) -> Job:
        """The next call of an open transaction. The wait for it is not the store's fault."""
        self._busy_since = None
        job = jobs.get()
        self._busy_since = time.monotonic()
        return job

    def _serve(self) -> None:
        while self._serve_waiting():
            pass

    def _serve_waiting(self) -> bool:
        jobs = [self.jobs.get()]
        jobs += [self.jobs.get() for _ in range(self.jobs.qsize())]
        self._commit([job for job in jobs if isinstance(job, Append)])
        for job in jobs:
            if job and not isinstance(job, Append):
                self.run(job)
                job.finish()
        return None not in jobs

    def _commit(self, appends: list[Append]) -> None:
        """A sync covers every earlier append. The last two make one, in case one is fenced off."""
        for append in [append for append in appends if append.needs_sync][:-2]:
            append.syncs = False
        unsynced: list[Append] = []
        for append in appends:
            self.run(append)
            if append.error or append.is_late or not append.needs_sync:
                append.finish()
                continue
            unsynced.append(append)
            while append.syncs and unsynced:
                unsynced.pop(0).finish()
        for append in unsynced:
            append.error = JournalError("the store failed before a record was synced")
            append.finish()
