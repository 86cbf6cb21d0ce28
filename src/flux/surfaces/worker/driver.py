"""A driver that hands its runs to workers. One that Temporal cannot take is never run here."""

import asyncio
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial

from temporalio import client as temporal
from temporalio.service import RPCError, RPCStatusCode

from flux.exceptions import ConfigurationError, FluxError
from flux.host.cancel import CANCELLED
from flux.host.driver import Driver
from flux.host.host import Host
from flux.host.run import Run
from flux.journal.cancel import record_cancel
from flux.journal.store import Owned, RunInfo
from flux.surfaces.worker.workflows import RunWorkflow, Ticket, TickWorkflow
from flux.values import Object, digest

_CANCELLED_BY = "cancelled by "
_RPC_TIMEOUT = timedelta(seconds=10)
_POLLS_PER_QUESTION = 10
_STATUS = temporal.WorkflowExecutionStatus
_GIVEN_UP = (_STATUS.FAILED, _STATUS.TERMINATED, _STATUS.CANCELED)


class TemporalDriver(Driver):
    is_local = False

    def __init__(
        self,
        host: Host,
        origin: str,
        client: temporal.Client,
        queue: str,
        failover_secs: float,
        agent: str | None = None,
    ) -> None:
        super().__init__(host, origin, agent)
        self.client, self.queue, self._failover_secs = client, queue, failover_secs
        self._prefix = f"flux/{queue}/{origin}/{digest(host.workspace)[:16]}/"
        self._schedules: set[str] = set()
        self._given_up: set[tuple[str, int]] = set()

    async def submit(self, run: Run) -> None:
        run.journal.release()
        self.host.warm_journals.keep(run.journal)
        await self._wake(run.journal.session, run.journal.run)

    async def resume(self, info: RunInfo) -> None:
        await self._wake(info.session, info.run)

    async def cancel(self, session: str, run: int, by: str | None = None) -> None:
        """A worker cleans up. With none, the workflow would never close."""
        by = by or self.host.caller
        with suppress(Owned):  # A workflow that is cancelled would give no worker the clean-up.
            if due := record_cancel(self.host.store, session, run, by, CANCELLED):
                return await self._clean_up(due) if due.status == "running" else None
        handle = self.client.get_workflow_handle(_id(session, run))
        with _reaching():
            await handle.cancel(reason=f"{_CANCELLED_BY}{by}", rpc_timeout=_RPC_TIMEOUT)
        with suppress(TimeoutError):
            async with asyncio.timeout(self._failover_secs + _RPC_TIMEOUT.total_seconds()):
                while True:
                    with suppress(Owned):
                        return await super().cancel(session, run, by)
                    await asyncio.sleep(0.05)
        raise Owned(session)

    async def canceller(self, workflow: str | None, execution: str | None) -> str:
        """Who cancelled that workflow: the name that `cancel` gave, or else Temporal itself."""
        handle = self.client.get_workflow_handle(workflow or "", run_id=execution)
        with suppress(RPCError):
            async for event in handle.fetch_history_events(rpc_timeout=_RPC_TIMEOUT):
                reason = event.workflow_execution_cancel_requested_event_attributes.cause
                if reason.startswith(_CANCELLED_BY):
                    return reason.removeprefix(_CANCELLED_BY)
        return "Temporal"

    async def _clean_up(self, info: RunInfo) -> None:
        """If no worker has done it in time, it stays due for the next."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._failover_secs + _RPC_TIMEOUT.total_seconds()):
                await super()._clean_up(info)

    def is_under_way(self, session: str, run: int) -> bool:
        """It is with a worker, or waits for one."""
        if (session, run) in self._given_up:
            return super().is_under_way(session, run)
        return self.running_info(session, run) is not None

    async def _between_polls(self, session: str, run: int, polls: int) -> None:
        """A run that the workers have given up stays open to resume, so only Temporal can tell."""
        await super()._between_polls(session, run, polls)
        if polls % _POLLS_PER_QUESTION == 0 and not self.host.store.is_owned(session, run):
            handle = self.client.get_workflow_handle(_id(session, run))
            with suppress(RPCError):
                if (await handle.describe(rpc_timeout=_RPC_TIMEOUT)).status in _GIVEN_UP:
                    self._given_up.add((session, run))

    async def schedule(self, name: str, cron: str, spec: Object) -> bool:
        """Every process of an app makes the same schedule, so each moment comes once."""
        self._schedules.add(id := f"{self._prefix}{name}")
        action = temporal.ScheduleActionStartWorkflow(
            TickWorkflow.run, spec, id=id, task_queue=self.queue
        )
        policy = temporal.SchedulePolicy(
            overlap=temporal.ScheduleOverlapPolicy.SKIP, catchup_window=timedelta(minutes=1)
        )
        schedule = temporal.Schedule(
            action, temporal.ScheduleSpec(cron_expressions=_lines(cron)), policy
        )
        with _reaching():
            try:
                await self.client.create_schedule(id, schedule, rpc_timeout=_RPC_TIMEOUT)
            except temporal.ScheduleAlreadyRunningError:
                handle = self.client.get_schedule_handle(id)
                await handle.update(partial(_updated, name, schedule), rpc_timeout=_RPC_TIMEOUT)
        return True

    async def forget_old_schedules(self) -> None:
        with _reaching():
            async for old in await self.client.list_schedules(rpc_timeout=_RPC_TIMEOUT):
                if old.id.startswith(self._prefix) and old.id not in self._schedules:
                    with _reaching():
                        await self.client.get_schedule_handle(old.id).delete(
                            rpc_timeout=_RPC_TIMEOUT
                        )

    async def _wake(self, session: str, run: int) -> None:
        with _reaching(f"; session {session} is recorded, and goes on at the next start"):
            await self.client.start_workflow(
                RunWorkflow.run,
                Ticket(session, run, self._failover_secs),
                id=_id(session, run),
                task_queue=self.queue,
                # A paused worker can be handed the workflow's own step, too.
                task_timeout=min(timedelta(seconds=self._failover_secs), _RPC_TIMEOUT),
                start_signal="wake",
                rpc_timeout=_RPC_TIMEOUT,
            )
        self._given_up.discard((session, run))


def _id(session: str, run: int) -> str:
    return f"flux/{session}/{run}"


def _updated(
    name: str, schedule: temporal.Schedule, old: temporal.ScheduleUpdateInput
) -> temporal.ScheduleUpdate:
    """An update replaces all of a schedule, and an operator may have paused it."""
    info = old.description.info
    if missed := info.num_actions_missed_catchup_window + info.num_actions_skipped_overlap:
        logging.getLogger("flux").warning(
            "channel %s has missed ticks while Temporal or the workers were away: %d since %s",
            name,
            missed,
            info.created_at.date(),
        )
    return temporal.ScheduleUpdate(replace(schedule, state=old.description.schedule.state))


def _lines(cron: str) -> list[str]:
    """Temporal takes seconds only with a year, and wants both days where cron takes either."""
    fields = cron.split()
    *time, day, month, weekday = fields if len(fields) == 6 else ["0", *fields]
    if re.search("[Ll#]", day + weekday):
        raise ConfigurationError(f"Temporal cannot keep the schedule '{cron}': it has no L or #")
    is_either = not day.startswith("*") and not weekday.startswith("*")
    days = [(day, "*"), ("*", weekday)] if is_either else [(day, weekday)]
    return [" ".join([*time, day, month, weekday, "*"]) for day, weekday in days]


@contextmanager
def _reaching(consequence: str = "") -> Iterator[None]:
    """What Temporal does not have needs nothing done to it."""
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND or consequence:
            raise FluxError(f"Temporal failed: {error}{consequence}") from None
