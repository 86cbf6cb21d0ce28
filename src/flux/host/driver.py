"""The run driver of a service: it executes many runs at once, with no client waiting on any.

A run is on record before it is handed over, and one that has parked or ended holds no memory here.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import suppress
from itertools import count

from msgspec.structs import replace

from flux.envelope.services import Event
from flux.exceptions import FluxError, JournalError
from flux.host.cancel import CANCELLED
from flux.host.crash_loops import CrashLoops
from flux.host.host import Host
from flux.host.run import Outcome, Run, outcome_of
from flux.journal.cancel import record_cancel
from flux.journal.records import Closed, Record
from flux.journal.served_store import ServedStore
from flux.journal.store import Owned, RunInfo, skipping_unverified
from flux.journal.suspending import pause
from flux.values import Object

_POLL_SECONDS = 0.1
_MOST_BEHIND = 10_000
_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.1, 5
_MOST_FAILURES = 10
"""A record that the store will never take must not have its run resumed for ever."""
_log = logging.getLogger("flux")


class RunTask:
    """A run in a task of its own."""

    def __init__(self, run: Run) -> None:
        self.run, self.task = run, asyncio.create_task(run.execute())
        pause(run.tasks)  # So that whoever submitted it can read the store, and then follow it.
        self.followers: list[asyncio.Queue[Event | None]] = []
        self.is_abandoned = False
        # One that is cancelled before it begins does not let go by itself.
        self.task.add_done_callback(lambda task: run.journal.release())

    def abandon(self) -> None:
        """Stop working on it and record nothing more, as a crash would. It can be resumed."""
        self.is_abandoned = self.run.tasks.has_deadline = True
        self.run.journal.seal("this process has stopped; the run can be resumed")
        self.task.cancel()


class Driver:
    """Executes runs in this process. After a restart it resumes those of its `origin`."""

    is_local = True
    """If not, workers take the runs, from a queue that outlives this process."""

    def __init__(self, host: Host, origin: str, agent: str | None = None) -> None:
        self.host, self.origin = host, origin
        self.options = replace(host.options, origin=origin, agent=agent)
        self._live: dict[tuple[str, int], RunTask] = {}
        self._failed: set[tuple[str, int]] = set()
        """The runs that the store has failed, until they are resumed."""
        self._failures: Counter[tuple[str, int]] = Counter()
        self._retrying: asyncio.Task[None] | None = None
        self.crash_loops = CrashLoops(self)
        self._is_draining = False
        host.observe(self._pass_on)
        self._served = host.store if isinstance(host.store, ServedStore) else None
        if self._served:
            self._served.on_orphan = self._adopt

    @property
    def is_store_healthy(self) -> bool:
        return self._served is None or self._served.is_healthy

    @property
    def running(self) -> int:
        return len(self._live)

    async def submit(self, run: Run) -> None:
        """It has not made a step when this returns, so a `follow` just after it misses nothing."""
        key = run.journal.session, run.journal.run
        live = self._live[key] = RunTask(run)
        self._failed.discard(key)
        self.crash_loops.suspects.pop(key, None)

        def ended(task: asyncio.Task[Outcome]) -> None:
            if self._live.get(key) is live:
                del self._live[key]
                self.crash_loops.clear(key)
                if run.journal.has_failed and not live.is_abandoned:
                    self._mark_failed(key)
                else:
                    del self._failures[key]
            for follower in live.followers:
                follower.put_nowait(None)

        live.task.add_done_callback(ended)

    async def resume(self, info: RunInfo) -> None:
        await self.host.prepare()
        await self.submit(self.host.resume(info))

    async def recover(self) -> None:
        """Resume the runs of this origin and workspace that a former process left under way.

        So are those that were interrupted because their model was unavailable. One that keeps
        taking its process down is set aside.
        """
        store = self.host.store
        for info in store.unfinished():
            is_here = info.status in ("running", "interrupted") and self.host.works_here(info)
            with skipping_unverified():
                if is_here and store.opened(info.session, info.run).origin == self.origin:
                    await self.crash_loops.recover(info)
        self.crash_loops.start_trials()

    async def schedule(self, name: str, cron: str, spec: Object) -> bool:
        """Hand a schedule to the workers. Gives False if this process must keep it itself."""
        return False

    async def forget_old_schedules(self) -> None:
        """Delete stale schedules. Does nothing here: in-process ones end with the process."""

    def follow(self, session: str, run: int, skip: int = 0) -> AsyncIterator[Event]:
        """Its records after the first `skip`, until it ends or parks.

        Text comes as it arrives only from a run in this process, and only to a reader who keeps up.
        """
        if (live := self._live.get((session, run))) is None:
            return self._polled(session, run, skip)
        queue: asyncio.Queue[Event | None] = asyncio.Queue()
        for record in live.run.journal.records[skip:]:
            queue.put_nowait(record)
        live.followers.append(queue)
        return _drained(queue, live.followers)

    def live_records(self, session: str, run: int) -> list[Record]:
        """Those of a run under way in this process, in a list that grows with it; or else none."""
        live = self._live.get((session, run))
        return live.run.journal.records if live else []

    async def outcome(self, session: str, run: int, skip: int = 0) -> Outcome:
        """Once it has ended or parked. Giving up on waiting does not cancel it.

        Its usage and its requests may leave out those of the first `skip` records.
        """
        if live := self._live.get((session, run)):
            await self._stopped(live)
            if (session, run) in self._failed and not live.task.cancelled():
                problem = f"{live.task.result().error}; the run will go on when it can"
                return Outcome(session, "failed", error=problem)
            if not live.task.cancelled():
                return live.task.result()
        records = [record async for record in self._polled(session, run, skip)]
        if records and isinstance(records[-1], Closed):
            first = [self.host.store.opened(session, run)] if skip else []
            return outcome_of(session, run, [*first, *records])
        return Outcome(session, "failed", error="the run was interrupted, and can be resumed")

    async def cancel(self, session: str, run: int, by: str | None = None) -> None:
        """End it after its clean-up, which may park. Raises `Owned` if another process has it."""
        if live := self._live.get((session, run)):
            live.run.cancelled_by = by
            live.task.cancel()
            await self._stopped(live)
            last = live.run.journal.records[-1]
            if isinstance(last, Closed) and last.status == "in_doubt" and live.run.options.hooks:
                return  # It ends once a person has said what became of its call.
        self.crash_loops.suspects.pop((session, run), None)
        due = record_cancel(self.host.store, session, run, by or self.host.caller, CANCELLED)
        if due and due.status == "running":
            await self._clean_up(due)

    async def _stopped(self, live: RunTask) -> None:
        """Wait for its task. Raises `JournalError` if the store stalls, which the run outlasts."""
        if self._served:
            journal = live.run.journal
            goes_on = f"; run {journal.run} of session {journal.session} goes on when it does"
            await self._served.wait_for(live.task, goes_on)
        else:
            await asyncio.wait([live.task])

    async def _clean_up(self, info: RunInfo) -> None:
        self.host.check_workspace(info)
        await self.resume(info)
        await self.outcome(info.session, info.run)

    async def drain(self, seconds: float) -> None:
        """Give the runs so long to end or park, and then abandon the rest."""
        await self.crash_loops.stop_trials()
        self._is_draining = True
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._live:
                    await asyncio.wait([live.task for live in self._live.values()])
        if self._retrying:
            self._retrying.cancel()
        self._failed.clear()
        await asyncio.gather(*map(self.abandon, self._live.values()))

    async def abandon(self, live: RunTask) -> None:
        """Leave the run to another process, once none of its tasks waits for the store."""
        live.run.tasks.has_deadline = True
        async with live.run.tasks.joined():
            if not live.task.done():
                self.crash_loops.stopping(live.run.journal)
                live.abandon()
        await asyncio.wait([live.task])

    def is_under_way(self, session: str, run: int) -> bool:
        """Whether a run that has not ended or parked will get further by itself."""
        is_due = (session, run) in self._failed or (session, run) in self.crash_loops.suspects
        return is_due or self.host.store.is_owned(session, run)

    def running_info(self, session: str, run: int) -> RunInfo | None:
        """Its row, unless it has ended, parked or gone."""
        runs = self.host.store.recent(session)
        wanted = session, run, "running"
        return next((i for i in runs if (i.session, i.run, i.status) == wanted), None)

    def _adopt(self, key: tuple[str, int]) -> None:
        """Go on with a run that was recorded too late for its request."""
        if not (self._is_draining or key in self._live or key in self._failed):
            self._mark_failed(key)

    def _mark_failed(self, key: tuple[str, int]) -> None:
        self._failures[key] += 1
        if self._failures[key] > _MOST_FAILURES:
            del self._failures[key]
            self.give_up(key[0], "the store keeps failing it; it can be resumed")
            return
        _log.warning("the store has failed session %s, which goes on when it can", key[0])
        self._failed.add(key)
        if self._retrying is None or self._retrying.done():
            self._retrying = asyncio.create_task(self._retry_failed())

    async def _retry_failed(self) -> None:
        """One task for them all, so that a store that is away is tried once in each round."""
        delay = _RETRY_SECONDS
        while self._failed:
            await asyncio.sleep(delay)
            delay = min(delay * 2, _LONGEST_RETRY_SECONDS)
            for key in sorted(self._failed):
                try:
                    if info := self.running_info(*key):
                        await self.resume(info)
                        continue
                except Owned:  # Perhaps by our lost connection, which the store has yet to miss.
                    continue
                except JournalError:
                    break
                except FluxError as error:
                    self.give_up(key[0], str(error))
                self._failed.discard(key)
                del self._failures[key]

    def give_up(self, session: str, problem: str) -> None:
        _log.error("session %s cannot go on: %s", session, self.host.secrets.redact(problem))

    async def _between_polls(self, session: str, run: int, polls: int) -> None:
        await asyncio.sleep(_POLL_SECONDS)

    async def _polled(self, session: str, run: int, skip: int) -> AsyncIterator[Record]:
        seen = max(skip - 1, 0)  # The last record tells whether there is more to wait for.
        for polls in count(1):
            goes_on = self.is_under_way(session, run)
            records = self.host.store.records(session, run, seen)
            for index, record in enumerate(records, seen):
                if index >= skip:
                    yield record
            if not (records and goes_on) or isinstance(records[-1], Closed):
                return
            skip = seen + len(records)
            seen = skip - 1
            await self._between_polls(session, run, polls)

    def _pass_on(self, session: str, run: int, event: Event) -> None:
        self.crash_loops.observe((session, run), event)
        if live := self._live.get((session, run)):
            for follower in live.followers:
                if follower.qsize() < _MOST_BEHIND or isinstance(event, Record):
                    follower.put_nowait(event)


async def _drained(
    queue: asyncio.Queue[Event | None], followers: list[asyncio.Queue[Event | None]]
) -> AsyncIterator[Event]:
    try:
        while event := await queue.get():
            yield event
    finally:
        followers.remove(queue)
