"""A service's store: the same synchronous calls, made on a thread while the event loop goes on.

Outside a run, a task that calls the store has it to itself until it next awaits. So a request can
look at a session and record its next step, and no other comes between. Such a call has a deadline.
A run's call has none, and its appends are only waited for when they must be synced.
"""

from __future__ import annotations

import asyncio
import logging
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

from greenlet import getcurrent

from flux.exceptions import JournalError
from flux.journal.records import Opened, Record
from flux.journal.store import Lease, RunInfo, Store
from flux.journal.store_thread import Append, Job, StoreThread, Writer
from flux.journal.suspending import Wait, after_step, can_wait, suspendable_tasks, wait
from flux.journal.task_group import Group, current_group

DEADLINE_SECONDS = 5.0
"""A store that has been at one call for this long is stalled."""
PROBE_SECONDS = 0.5
BLOCKED = "the event loop waits for the store; call it from a task begun after the server started"
_log = logging.getLogger("flux")


class Stalled(JournalError):
    def __init__(self, consequence: str = "") -> None:
        super().__init__(f"the store has not answered for {DEADLINE_SECONDS:g} s{consequence}")


class _RolledBack(Exception):
    """Ends a transaction whose caller has failed, or given up."""


class _Release(Job):
    """Gives up a lease, even in a transaction that has failed."""


class ServedStore:
    """Implements `Store`, inside `serving()`. As a key, it equals the store that it wraps."""

    def __init__(self, store: Store) -> None:
        self.direct = store
        self.on_orphan: Callable[[tuple[str, int]], None] = lambda key: None
        """Told of a run that may have been recorded after its request gave up."""
        self._loop, self._thread = asyncio.get_running_loop(), StoreThread()
        self._loop_thread = threading.get_ident()
        self._is_serving, self._is_failing = True, False
        self._holder: object = None
        """The greenlet that has the store to itself."""
        self._next_holders: deque[tuple[object, Wait]] = deque()
        self._held_back: deque[Job] = deque()
        """The calls that runs have made meanwhile, which the holder must not see land."""
        self._waits: dict[asyncio.Future[Any], Group | None] = {}
        self._transactions: dict[object, SimpleQueue[Job]] = {}
        """Where the calls of each greenlet with an open transaction go."""
        self._missed_deadlines, self._has_warned = 0, False

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.direct

    def __hash__(self) -> int:
        return hash(self.direct)

    def __getattr__(self, name: str) -> Any:
        """The store's other methods, such as its reads, are called on the thread as they are."""
        found = getattr(self.direct, name)
        if not callable(found):
            return found
        return lambda *given, **named: self._call(Job(partial(found, *given, **named)))

    @property
    def is_stalled(self) -> bool:
        return self._thread.busy_seconds > DEADLINE_SECONDS

    @property
    def is_healthy(self) -> bool:
        """By the latest probe, and the call under way. It waits for neither."""
        return not self._is_failing and self._thread.busy_seconds < DEADLINE_SECONDS / 2

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Leaving waits for what is queued, unless the store is stalled."""
        with suspendable_tasks():
            watching = asyncio.create_task(self._watch())
            try:
                yield
            finally:
                last, done = Job(lambda: None), self._loop.create_future()
                last.notify = partial(self._on_loop, _wake, done)
                self._send(last)
                with suppress(Stalled):
                    await self.wait_for(done)
                self._is_serving = False
                watching.cancel()
                self._thread.jobs.put(None)
                self._end_waits(everyone=True)

    async def wait_for(self, future: asyncio.Future[Any], consequence: str = "") -> None:
        """Wait for work that needs the store. Raises `Stalled` as a call to the store would."""
        stalled = self._loop.create_future()
        self._waits[stalled] = current_group.get()
        try:
            await asyncio.wait([future, stalled], return_when=asyncio.FIRST_COMPLETED)
        finally:
            del self._waits[stalled]
        if not future.done():
            raise Stalled(consequence)

    def begin(self, session: str, opened: Opened) -> Lease:
        def begin() -> Lease:
            lease = None
            try:
                with self.direct.atomically():
                    lease = self.direct.begin(session, opened)
                    if job.is_late:
                        raise _RolledBack
            except BaseException:
                if lease:
                    lease.release()
                raise
            return lease

        if getcurrent() in self._transactions:
            return self._lease(Job(partial(self.direct.begin, session, opened)))
        job = Job(begin)
        try:
            return self._lease(job)
        except Stalled:
            if job.is_late:
                raise Stalled(f"; if session {session} was recorded, it goes on") from None
            raise

    def claim(self, session: str, run: int, *, force: bool = False) -> Lease:
        return self._lease(Job(partial(self.direct.claim, session, run, force=force)))

    @contextmanager
    def atomically(self) -> Iterator[None]:
        if (caller := getcurrent()) in self._transactions:
            yield
            return
        jobs: SimpleQueue[Job] = SimpleQueue()
        commit, roll_back = Job(lambda: None), Job(lambda: None)

        def transact() -> None:
            job = commit
            try:
                with self.direct.atomically():
                    while (job := self._thread.next_of(jobs)) is not commit:
                        if job is roll_back:
                            raise _RolledBack
                        job.run()
                        job.finish()
            except BaseException as error:
                while job is not roll_back:
                    if isinstance(job := self._thread.next_of(jobs), _Release):
                        job.run()
                    job.error = error
                    job.finish()
                raise

        self._hold()
        self._transactions[caller] = jobs
        self._thread.jobs.put(whole := Job(transact))
        try:
            yield
            jobs.put(commit)
        finally:
            jobs.put(roll_back)  # After a commit, it only ends the wait for more calls.
            del self._transactions[caller]
        self._outcome(whole)

    def close(self) -> None:
        if not self.is_stalled:  # Or closing would wait for the call that is stuck.
            self.direct.close()

    def _lease(self, job: Job) -> Lease:
        self._hold()
        missed = self._missed_deadlines

        def let_go() -> None:
            if job.result:
                self._release(job.result, missed)

        try:
            return _Lease(self, self._call(job), missed)
        except Stalled:
            self._thread.jobs.put(Job(let_go))
            raise

    def _release(self, lease: Lease, missed: int) -> None:
        """On the thread. `missed` is how many deadlines had been missed when it was taken."""
        lease.release()
        if missed != self._missed_deadlines and lease.info.status == "running":
            self._on_loop(self.on_orphan, (lease.info.session, lease.info.run))

    def _call(self, job: Job) -> Any:
        if current_group.get() is None:
            self._hold()
        self._check_deadline()
        job.is_urgent = not can_wait()
        self._send(job)
        return self._outcome(job)

    def _send(self, job: Job) -> None:
        caller = getcurrent()
        if not self._is_serving:
            job.error = JournalError("the service has stopped")
            job.finish()
        elif caller in self._transactions:
            self._transactions[caller].put(job)
        elif self._holder in (None, caller) or not self._is_on_loop() or job.is_urgent:
            self._thread.jobs.put(job)
        else:
            self._held_back.append(job)

    def _is_on_loop(self) -> bool:
        return threading.get_ident() == self._loop_thread

    def _outcome(self, job: Job) -> Any:
        if can_wait():
            done = Wait()
            job.notify = partial(self._on_loop, _wake, done)
            if not job.is_done:
                self._wait(done)
        else:
            self._block(job)
        if not job.is_done:
            job.is_late = True
            self._missed_deadlines += 1
            raise Stalled
        if job.error:
            raise job.error
        return job.result

    def _block(self, job: Job) -> None:
        """For a caller that is no task of the service: another thread, or a mounting program."""
        if self._is_on_loop():
            if not self._has_warned:
                self._has_warned = True
                _log.warning(BLOCKED, stack_info=True)
            if any(caller is not getcurrent() for caller in self._transactions):
                job.is_late = True  # That transaction cannot end while the loop waits here.
                raise JournalError("the store is busy; call it from a task, or try again")
        done = threading.Event()
        job.notify = done.set
        while not (job.is_done or self.is_stalled):
            done.wait(PROBE_SECONDS)

    def _wait(self, future: Wait) -> None:
        self._waits[future] = current_group.get()
        try:
            wait(future)
        finally:
            del self._waits[future]

    def _check_deadline(self) -> None:
        if self.is_stalled and _has_deadline(current_group.get()):
            raise Stalled

    def _hold(self) -> None:
        """Give the calling task the store until its step ends, after those that asked first."""
        caller = getcurrent()
        if not self._is_serving:
            raise JournalError("the service has stopped")
        if self._holder is caller or not can_wait():
            return
        self._check_deadline()
        if self._holder is None:
            self._holder = caller
        else:
            self._next_holders.append(place := (caller, Wait()))
            self._wait(place[1])
            if self._holder is not caller:
                self._next_holders.remove(place)
                raise Stalled
        after_step(self._pass_on)

    def _pass_on(self) -> None:
        self._holder = None
        while self._held_back:
            self._thread.jobs.put(self._held_back.popleft())
        if self._next_holders:
            self._holder, waiting = self._next_holders.popleft()
            waiting.wake()

    async def _watch(self) -> None:
        """Probe the store, and end the waits that have a deadline while it is stalled."""
        probe = None
        while True:
            if probe is None or probe.is_done:
                self._thread.jobs.put(probe := Job(self._probe))
            await asyncio.sleep(PROBE_SECONDS)
            if self.is_stalled:
                self._end_waits()

    def _probe(self) -> None:
        try:
            self.direct.recent("")
            self._is_failing = False
        except JournalError:
            self._is_failing = True

    def _end_waits(self, *, everyone: bool = False) -> None:
        for future, group in self._waits.items():
            if everyone or _has_deadline(group):
                _wake(future)

    def _on_loop(self, callback: Callable[..., None], *arguments: object) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(callback, *arguments)


class _Lease:
    def __init__(self, store: ServedStore, lease: Lease, missed: int) -> None:
        self._store, self._writer, self._missed = store, Writer(lease), missed
        self._is_released = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._writer.lease, name)

    @property
    def info(self) -> RunInfo:
        return self._writer.lease.info

    def append(self, record: Record, *, sync: bool, later: bool = False) -> None:
        store, job = self._store, Append(self._writer, record, sync)
        if self._writer.failure:
            raise self._writer.failure
        if sync or current_group.get() is None or getcurrent() in store._transactions:
            try:
                store._call(job)
            except Stalled:
                raise Stalled(f"; session {self.info.session} goes on when it does") from None
        else:
            store._send(job)

    def release(self) -> None:
        if not self._is_released:
            self._is_released = True
            store = self._store
            job = _Release(partial(store._release, self._writer.lease, self._missed))
            job.is_urgent = self.info.status != "running"  # Whoever sees it parked may claim it.
            store._send(job)


def _has_deadline(group: Group | None) -> bool:
    return group is None or group.has_deadline


def _wake(future: asyncio.Future[Any]) -> None:
    if not future.done():
        future.set_result(None)
