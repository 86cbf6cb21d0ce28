"""The pool that limits how many of an app's runs execute at once. The rest wait in the store."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TypeAlias

from flux.exceptions import FluxError, UserError
from flux.host.answers import runs_of
from flux.host.driver import Driver
from flux.host.run import Outcome, Run
from flux.journal.records import ENDED, Cause
from flux.journal.store import Owned, RunInfo
from flux.journal.task_group import Group

MOST_AT_ONCE = 32

Key: TypeAlias = tuple[str, int]
"""A session, and a run in it."""


class Pool:
    """An app's runs under way. `ended` is called for each that ends or parks."""

    def __init__(self, driver: Driver, ended: Callable[[Outcome], None]) -> None:
        self._driver, self._ended = driver, ended
        self._slots = asyncio.Semaphore(MOST_AT_ONCE)
        self._tasks: dict[Key, tuple[Cause, asyncio.Task[None]]] = {}
        self._unwoken: dict[Key, Cause] = {}
        self._is_closed = False
        self._group = Group()
        """That of the tasks which follow runs. Like a run, they outlast a stalled store."""

    def __contains__(self, key: Key) -> bool:
        return key in self._tasks

    async def start(self, runs: Sequence[Run]) -> None:
        """If a worker cannot be woken this raises, with every run let go and left for `wake`."""
        for run in runs:
            key, cause = (run.journal.session, run.journal.run), run.journal.opened.cause
            assert cause is not None
            if self._driver.is_local and not (self._is_closed or self._slots.locked()):
                await self._slots.acquire()
                await self._driver.submit(run)
                self._follow(key, cause, is_begun=True)
            else:
                run.journal.release()
                self._queue(key, cause)
        await self.wake([(run.journal.session, run.journal.run) for run in runs])

    async def start_again(self, runs: Sequence[RunInfo]) -> None:
        """Those of a repeated delivery. A crash or a failed wake may have left one with nobody."""
        store, keys = self._driver.host.store, []
        for info in runs:
            key = info.session, info.run
            if info.status == "running" and key not in self._tasks and not store.is_owned(*key):
                cause = store.opened(*key).cause
                assert cause is not None
                self._queue(key, cause)
                keys.append(key)
        await self.wake(keys)

    async def wake(self, keys: Sequence[Key] | None = None) -> None:
        """Hand to workers those, or all, that none was told of. Telling twice does no harm."""
        for key in list(self._unwoken) if keys is None else keys:
            if key in self._unwoken and not self._is_closed:
                await self._driver.resume(self._info(key))
                if cause := self._unwoken.pop(key, None):
                    self._follow(key, cause, is_begun=True)

    def resume(self, key: Key, cause: Cause) -> None:
        """Go on with a recorded run, when there is room."""
        if not self._is_closed and key not in self._tasks:
            self._follow(key, cause, is_begun=False)

    async def outcome(self, key: Key) -> Outcome:
        """As the driver's, but also of a run that has yet to get its turn.

        Raises `UserError` if the app stops first.
        """
        if key in self._tasks:
            await asyncio.wait([self._tasks[key][1]])
        if self._is_cut_off(key):
            raise UserError(f"the app is stopping; session {key[0]} goes on after a restart")
        return await self._driver.outcome(*key)

    async def settled(self, matters: Callable[[Cause], bool] = lambda cause: True) -> None:
        """Returns when every run that matters has ended or parked."""
        while tasks := [task for cause, task in self._tasks.values() if matters(cause)]:
            await asyncio.wait(tasks)

    async def close(self, seconds: float) -> None:
        """Start no more, and give those under way so long. All the rest can be resumed."""
        self._is_closed = self._group.has_deadline = True
        await self._driver.drain(seconds)
        await asyncio.sleep(0)  # So that one which has just ended is told of.
        tasks = [task for _, task in self._tasks.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _queue(self, key: Key, cause: Cause) -> None:
        if self._driver.is_local:
            self.resume(key, cause)
        else:
            self._unwoken[key] = cause

    def _info(self, key: Key) -> RunInfo:
        return runs_of(self._driver.host.store, key[0])[key[1] - 1]

    def _is_cut_off(self, key: Key) -> bool:
        return self._is_closed and self._info(key).status == "running"

    def _follow(self, key: Key, cause: Cause, *, is_begun: bool) -> None:
        self._tasks[key] = cause, asyncio.create_task(self._run_to_end(key, is_begun=is_begun))

    async def _run_to_end(self, key: Key, *, is_begun: bool) -> None:
        if self._driver.is_local and not is_begun:
            await self._slots.acquire()
        try:
            with self._group.entered():
                goes_on = is_begun or await self._resume(key)
                outcome = await self._driver.outcome(*key) if goes_on else None
                if self._is_cut_off(key):
                    return
        except FluxError as error:
            outcome = Outcome(key[0], "failed", error=self._driver.host.secrets.redact(str(error)))
        finally:
            if self._driver.is_local:
                self._slots.release()
            if self._tasks[key][1] is asyncio.current_task():
                del self._tasks[key]
        if outcome:
            self._ended(outcome)

    async def _resume(self, key: Key) -> bool:
        """False if it is no longer this process's to execute."""
        info = self._info(key)
        if self._is_closed or info.status in ENDED:
            return False
        try:
            await self._driver.crash_loops.resume(info)
            self._driver.crash_loops.start_trials()
        except Owned:
            return False
        return True
