"""A worker: it executes the runs that Temporal gives it, on its own authority.

A later attempt takes its run by force. The former owner may only be paused, and the journal's
fencing is what stops it.
"""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from temporalio import activity
from temporalio.client import AsyncActivityCancelledError
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from flux.exceptions import Divergence, FluxError, JournalError, UserError
from flux.host.driver import Driver, RunTask
from flux.host.run import Run
from flux.journal.records import Closed
from flux.journal.store import Owned, RunInfo
from flux.services import apps
from flux.surfaces.worker.driver import TemporalDriver
from flux.surfaces.worker.workflows import DRIVE, FIRE, RunWorkflow, Ticket, TickWorkflow
from flux.values import Object

_log = logging.getLogger("flux")


def worker_for(driver: Driver, most: int, drain_secs: float) -> Worker:
    """`most` is how many runs it takes at once."""
    assert isinstance(driver, TemporalDriver)
    host = driver.host

    @contextmanager
    def logged(what: str) -> Iterator[None]:
        """The cause goes to this log and not to Temporal. Another worker may well do better."""
        try:
            yield
        except FluxError as error:
            _log.error("%s cannot go on here: %s", what, host.secrets.redact(str(error)))
            is_hopeless = isinstance(error, Divergence)
            raise ApplicationError(
                "see the worker's log",
                non_retryable=is_hopeless,
                category=ApplicationErrorCategory.BENIGN,  # Or a traceback is logged as well.
            ) from None

    @activity.defn(name=DRIVE)
    async def drive(ticket: Ticket) -> None:
        with logged(f"session {ticket.session}"):
            await _drive(driver, ticket)

    @activity.defn(name=FIRE)
    async def tick(spec: Object, at: str) -> None:
        with logged("a schedule"):
            await apps.fire(host, driver, spec, at)

    return Worker(
        driver.client,
        task_queue=driver.queue,
        workflows=[RunWorkflow, TickWorkflow],
        activities=[drive, tick],
        max_concurrent_activities=most,
        # Each poll that a paused worker has open is given a run, and delays that one's failover.
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
        max_cached_workflows=0,  # Or a workflow would wait for the very worker that has died.
        max_heartbeat_throttle_interval=timedelta(seconds=0.5),
        graceful_shutdown_timeout=timedelta(seconds=drain_secs),
    )


async def _drive(driver: TemporalDriver, ticket: Ticket) -> None:
    if (run := await _take(driver, ticket)) is None or not await _admit(driver, run, ticket):
        return
    running, key = RunTask(run), (ticket.session, ticket.run)
    running.task.add_done_callback(lambda task: driver.crash_loops.clear(key))
    try:
        await _beat_until(running.task, ticket)
    except asyncio.CancelledError:
        details = activity.cancellation_details()
        if details and details.cancel_requested:
            stopping = asyncio.create_task(_cancel(driver, running))
        else:
            stopping = asyncio.create_task(driver.abandon(running))
        await _beat_until(stopping, ticket)
        raise
    if not isinstance(running.run.journal.records[-1], Closed):
        problem = running.task.result().error
        raise (JournalError if running.run.journal.has_failed else Divergence)(problem)


async def _cancel(driver: TemporalDriver, running: RunTask) -> None:
    info = activity.info()
    try:
        running.run.cancelled_by = await driver.canceller(info.workflow_id, info.workflow_run_id)
    finally:
        running.task.cancel()
    await asyncio.wait([running.task])


async def _admit(driver: TemporalDriver, run: Run, ticket: Ticket) -> bool:
    """False if the run is set aside. Unless it is admitted, it is let go."""
    admitting, is_admitted = asyncio.create_task(driver.crash_loops.admit(run)), False
    try:
        await _beat_until(admitting, ticket)
        is_admitted = admitting.result()
        return is_admitted
    finally:
        if not is_admitted:
            admitting.cancel()
            driver.crash_loops.clear((ticket.session, ticket.run))
            run.journal.release()


async def _take(driver: TemporalDriver, ticket: Ticket) -> Run | None:
    """None once it has ended or parked. Whoever has resumed it by hand may yet let it drop."""
    store, key, force = driver.host.store, (ticket.session, ticket.run), activity.info().attempt > 1
    if not any(info.run >= ticket.run for info in store.recent(ticket.session)):
        raise UserError("it is not in this store")
    while info := driver.running_info(*key):
        driver.host.check_workspace(info)
        if force or not store.is_owned(*key):
            opening = asyncio.create_task(_reopen(driver, info, force=force))
            try:
                await _beat_until(opening, ticket)
            except asyncio.CancelledError:
                opening.add_done_callback(_let_go)
                raise
            with suppress(Owned):
                return opening.result()
        activity.heartbeat()
        await asyncio.sleep(_beat_secs(ticket))
    return None


async def _reopen(driver: TemporalDriver, info: RunInfo, *, force: bool) -> Run:
    """A long journal is slow to read, and every run's heartbeat needs the event loop."""
    host = driver.host
    options = apps.options_for(host, driver, host.store.opened(info.session, info.run))
    await host.prepare(options)
    if force:  # One that wakes from a pause can hold an attempt that has long been overtaken.
        attempt = driver.client.get_async_activity_handle(task_token=activity.info().task_token)
        try:
            await attempt.heartbeat(rpc_timeout=timedelta(seconds=10))
        except (RPCError, AsyncActivityCancelledError) as error:
            raise FluxError(f"Temporal does not confirm this attempt: {error}") from None
    return await asyncio.to_thread(host.resume, info, options=options, force=force)


def _let_go(opening: asyncio.Task[Run]) -> None:
    if not opening.cancelled() and opening.exception() is None:
        opening.result().journal.release()


async def _beat_until(task: asyncio.Task[object], ticket: Ticket) -> None:
    while not task.done():
        activity.heartbeat()
        await asyncio.wait([task], timeout=_beat_secs(ticket))


def _beat_secs(ticket: Ticket) -> float:
    return min(ticket.patience_secs / 4, 0.5)
