"""Real workers, on real PostgreSQL and Temporal, fed by `flux serve` and `flux app run`."""

import asyncio
import re
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import timedelta

import httpx2
import pytest
from msgspec.structs import replace
from temporalio import activity
from temporalio.testing import ActivityEnvironment
from temporalio.worker import Worker

from flux.exceptions import UserError
from flux.host import crash_loops
from flux.host.driver import Driver
from flux.journal.records import Closed, Resumed, Started
from flux.journal.store_thread import Writer
from flux.journal.stores.open_store import open_store
from flux.services.apps import fire
from flux.surfaces.worker import worker
from flux.surfaces.worker.driver import TemporalDriver
from flux.surfaces.worker.worker import worker_for
from flux.surfaces.worker.workflows import DRIVE, RunWorkflow, Ticket, connect
from tests.support import forking, shop
from tests.support.serving import until

FLOW = """\
flow count
  each n in [1, 2]
    append(path: "log", content: "{n}")
  loop for 1m, every: 50ms, until: may_go
    may_go = path_exists("go")
  each n in [3, 4]
    append(path: "log", content: "{n}")
  await "Finish?"
  append(path: "log", content: "5")
"""

APP = """\
channel tick
  kind "schedule"
  schedule "* * * * * *"

trigger each-second
  on "tick"
  run note

journey note
  flow
    scope
      append(path: "log", content: ".")
      loop for 1m, every: 1s
        now()
    finally
      append(path: "log", content: "!")
"""


class Cluster:
    def __init__(self, project, database, temporal, stack):
        self.project, self._stack = project, stack
        self.temporal, self.queue = temporal, database.rpartition("/")[2]
        self.store = stack.enter_context(closing(open_store(database)))
        self._flags = ["--store", database, "--temporal", temporal, "--allow", "append"]
        self._flags += ["--task-queue", self.queue]

    def start(self, *command, failover_secs=1.5):
        command = [*command, *self._flags, "--failover-secs", str(failover_secs)]
        place = self.project.root, self.project.env
        process = forking.start(command, *place, stderr=subprocess.PIPE)
        self._stack.enter_context(process)
        self._stack.callback(lambda: (process.kill(), print(process.stderr.read())))
        return process

    async def driver(self, **options):
        """One in this process."""
        host = self.project.host(store=self.store, assume_yes=True, **options)
        await host.prepare()
        return TemporalDriver(host, "test", await connect(self.temporal), self.queue, 1.5)

    def log(self):
        return self.project.files().get("log", b"").decode()

    def records(self, kind):
        (info,) = self.store.runs()
        return [each for each in self.store.records(info.session, 1) if isinstance(each, kind)]


@pytest.fixture
def cluster(project, database, temporal):
    with ExitStack() as stack:
        yield Cluster(project, database, temporal, stack)


def lose(cluster, first, stop):
    """Stop the worker in the middle of FLOW, and let that go on once another has it."""
    until(lambda: cluster.log() == "12")
    first.send_signal(stop)
    cluster.start("worker")
    until(lambda: len(cluster.records(Resumed)) == 2)
    first.send_signal(signal.SIGCONT)
    cluster.project.write("go", "")


def test_another_worker_finishes_the_run_of_a_killed_one_and_repeats_nothing(cluster):
    cluster.project.write(".flux/flows/count.flux", FLOW)
    first = cluster.start("worker")
    server = cluster.start("serve", "--no-auth", "--bind", "127.0.0.1:0")
    url = next(found[0] for line in server.stderr if (found := re.search(r"http://[\d.:]+", line)))
    with ThreadPoolExecutor() as threads, httpx2.Client(base_url=url, timeout=60) as client:
        parked = threads.submit(client.post, "/flows/count")
        lose(cluster, first, signal.SIGKILL)
        (question,) = parked.result().json()["pending"]
        (info,) = cluster.store.runs()
        until(lambda: not cluster.store.is_owned(info.session, 1))
        answered = client.post(f"/questions/{question['id']}", json={"value": "yes"})
    assert (answered.json()["status"], cluster.log()) == ("done", "12345")
    assert len(cluster.records(Started)) == 5


def test_a_run_that_has_killed_three_workers_on_trial_is_set_aside(cluster):
    async def play():
        driver = await cluster.driver()
        host = driver.host
        run = host.start_flow(host.load(FLOW, "count.flux"), {}, options=driver.options)
        for _ in range(crash_loops.MOST_DEATHS):
            run.journal.append(Resumed("worker", host.workspace))
            crash_loops.mark(run.journal, "trial")
        async with worker_for(driver, 1, 0):
            await driver.submit(run)
            return await driver.outcome(run.journal.session, 1)

    assert (asyncio.run(play()).error, cluster.log()) == (crash_loops.REASON, "")


def test_a_worker_in_another_folder_runs_a_served_agent_with_its_callers_context(cluster):
    project, agent = cluster.project, ("--agent", "shop:agent")
    shop.install(project)
    serve = "serve", *agent, "--no-auth", "--caller", "ana", "--bind", "127.0.0.1:0"
    server = cluster.start(*serve, failover_secs=60)
    project.root = shutil.copytree(project.root, project.folder / "worker")
    cluster.start("worker", *agent, failover_secs=60)
    url = next(found[0] for line in server.stderr if (found := re.search(r"http://[\d.:]+", line)))
    with httpx2.Client(base_url=url, timeout=60, trust_env=False) as client:
        (approval,) = client.post("/webhook", json={"input": "refund"}).json()["pending"]
        decision = {"fingerprint": approval["fingerprint"], "decision": "allow"}
        client.post(f"/approvals/{approval['id']}", json=decision).raise_for_status()
        until(lambda: cluster.store.runs()[0].status == "done")
    assert shop.paid(project) == "7 to ana on None\n"


def test_a_paused_worker_that_wakes_has_lost_its_run_and_repeats_nothing(cluster):
    first = cluster.start("worker")

    async def main():
        driver = await cluster.driver()
        await driver.submit(run := begin(driver, FLOW.replace('  await "Finish?"\n', "")))
        lose(cluster, first, signal.SIGSTOP)
        return await driver.outcome(run.journal.session, 1)

    assert asyncio.run(main()).status == "done"
    first.terminate()
    assert (first.wait(), cluster.log(), len(cluster.records(Started))) == (0, "12345", 5)
    assert len(cluster.records(Resumed)) == 2


def test_a_schedule_fires_on_a_worker_and_a_cancellation_reaches_it(cluster):
    app = cluster.project.write("tick.flux", APP)
    submitter, working = cluster.start("app", "run", app), cluster.start("worker")
    until(lambda: cluster.log())
    submitter.terminate()
    assert submitter.wait() == 0

    async def cancel_one():
        driver = await cluster.driver()
        session = cluster.store.unfinished()[0].session
        await driver.cancel(session, 1, "ana")
        return cluster.store.records(session, 1)[-1]

    closed = asyncio.run(cancel_one())
    assert (closed.status, closed.by) == ("cancelled", "ana")
    assert ("!" in cluster.log(), working.poll()) == (True, None)


def begin(driver, source='flow a\n  append(path: "log", content: "1")\n'):
    return driver.host.start_flow(driver.host.load(source, "a.flux"), {})


def test_a_worker_that_stops_while_a_run_ends_records_nothing_after_the_end(project, monkeypatch):
    is_ending, may_end, append = threading.Event(), threading.Event(), Writer.append

    def held(writer, record, *how):
        if isinstance(record, Closed):
            is_ending.set()
            may_end.wait()
        append(writer, record, *how)

    async def main():
        async with project.host() as host, host.serving():
            await host.prepare()
            driver, environment = Driver(host, "worker"), ActivityEnvironment()

            async def take(*_):
                run = begin(driver, "flow a\n  1\n")
                for _ in range(2):
                    run.journal.append(Resumed("worker", host.workspace))
                return run

            monkeypatch.setattr(worker, "_take", take)
            driving = asyncio.create_task(environment.run(worker._drive, driver, Ticket("", 1, 9)))
            await asyncio.to_thread(is_ending.wait)
            environment.cancel(activity.ActivityCancellationDetails(worker_shutdown=True))
            for _ in range(20):
                await asyncio.sleep(0)
            may_end.set()
            await asyncio.wait([driving])

    monkeypatch.setattr(Writer, "append", held)
    asyncio.run(main())
    (info,) = project.store.runs()
    assert isinstance(project.store.records(info.session, 1)[-1], Closed)


def test_a_run_is_cancelled_with_no_worker(cluster):
    async def main():
        driver = await cluster.driver()
        await driver.submit(run := begin(driver))
        await driver.cancel(run.journal.session, 1)
        return await driver.outcome(run.journal.session, 1)

    assert (asyncio.run(main()).status, cluster.log()) == ("cancelled", "")


def test_a_worker_runs_the_clean_up_of_a_parked_run_that_is_cancelled(cluster):
    source = 'flow a\n  scope\n    await "go"\n  finally\n    append(path: "log", content: "!")\n'
    cluster.start("worker")

    async def main():
        driver = await cluster.driver()
        session = (await begin(driver, source).execute()).session
        await driver.cancel(session, 1)
        return await driver.outcome(session, 1)

    assert (asyncio.run(main()).status, cluster.log()) == ("cancelled", "!")


def test_a_schedule_belongs_to_its_workspace(cluster):
    async def main():
        here, there = await cluster.driver(), await cluster.driver(workspace="/elsewhere")
        for driver in (here, there):
            await driver.schedule("tick", "0 0 29 2 *", {})
        with pytest.raises(UserError, match="it works in /elsewhere"):
            await fire(here.host, here, {"workspace": "/elsewhere"}, "2028-02-29T00:00:00Z")
        while True:  # Temporal lists a schedule a little after it is made.
            ids = [each.id async for each in await here.client.list_schedules()]
            if sum(f"/{cluster.queue}/" in id for id in ids) == 2:
                return
            await asyncio.sleep(0.05)

    asyncio.run(main())


def test_a_worker_waits_out_an_owner_and_beats_while_it_reads_the_journal(cluster, monkeypatch):
    async def main():
        driver, met, read = await cluster.driver(), asyncio.Event(), threading.Event()
        run, (info,), store = begin(driver), cluster.store.runs(), cluster.store
        is_owned, records = store.is_owned, store.records
        monkeypatch.setattr(store, "is_owned", lambda *key: met.set() or is_owned(*key))
        async with worker_for(driver, 1, 0):
            await driver.resume(info)
            await met.wait()
            monkeypatch.setattr(store, "records", lambda *key: read.wait(20) and records(*key))
            run.journal.release()
            handle, beats = driver.client.get_workflow_handle(f"flux/{info.session}/1"), set()
            while len(beats) < 2:
                (pending,) = (await handle.describe()).raw_description.pending_activities
                if is_owned(info.session, 1):
                    beats.add(pending.last_heartbeat_time.ToNanoseconds())
                await asyncio.sleep(0.05)
            read.set()
            return await driver.outcome(info.session, 1)

    assert (asyncio.run(main()).status, cluster.log()) == ("done", "1")


def test_whoever_waits_on_a_run_that_has_diverged_is_let_go(cluster, caplog):
    async def main():
        driver = await cluster.driver()
        await (run := begin(driver)).execute()
        opened, *steps, _ = run.journal.records
        lease = cluster.store.begin("s1", replace(opened, source=opened.source.replace("1", "2")))
        for step in steps:
            lease.append(step, sync=False)
        lease.release()
        async with worker_for(driver, 1, 0):
            await driver.resume(lease.info)
            return await driver.outcome("s1", 1), driver.is_under_way("s1", 1)

    outcome, goes_on = asyncio.run(main())
    assert (outcome.status, goes_on, cluster.log()) == ("failed", False, "1")
    assert ("diverged" in caplog.text, cluster.store.runs("s1")[0].status) == (True, "running")


def test_a_paused_schedule_stays_paused_and_one_that_temporal_cannot_keep_is_refused(cluster):
    async def main():
        driver = await cluster.driver()
        await driver.schedule("tick", "0 0 29 2 *", {})
        handle = driver.client.get_schedule_handle(*driver._schedules)
        await handle.pause()
        await driver.schedule("tick", "0 1 29 2 *", {})
        assert (await handle.describe()).schedule.state.paused
        with pytest.raises(UserError, match="no L or #"):
            await driver.schedule("tick", "0 9 * * 1#2", {})

    asyncio.run(main())


def test_an_answer_that_comes_while_a_cancelled_workflow_closes_is_not_lost(cluster):
    async def main():
        driver, drives = await cluster.driver(), asyncio.Queue()
        (run := begin(driver)).journal.release()
        (info,) = cluster.store.runs()

        @activity.defn(name=DRIVE)
        async def drive(ticket: Ticket) -> None:
            drives.put_nowait(ticket)
            try:
                while drives.qsize() < 2:
                    begun.set()
                    activity.heartbeat()
                    await asyncio.sleep(0.02)
            except asyncio.CancelledError:
                await driver.resume(info)
                raise

        begun, quickly = asyncio.Event(), timedelta(milliseconds=20)
        work = {"workflows": [RunWorkflow], "activities": [drive]}
        async with Worker(
            driver.client, task_queue=driver.queue, max_heartbeat_throttle_interval=quickly, **work
        ):
            driver._failover_secs = 30
            await driver.resume(info)
            await begun.wait()
            handle = driver.client.get_workflow_handle(f"flux/{run.journal.session}/1")
            await handle.cancel()
            await handle.result()
        return drives.qsize()

    assert asyncio.run(main()) == 2


def test_ticks_that_temporal_dropped_are_reported_at_the_next_start(cluster, caplog):
    async def main():
        driver = await cluster.driver()
        await driver.schedule("tick", "0 0 29 2 *", {})
        handle = driver.client.get_schedule_handle(*driver._schedules)
        while not (await handle.describe()).info.num_actions_skipped_overlap:
            await handle.trigger()  # No worker takes the first, so the next is skipped.
            await asyncio.sleep(0.05)
        await driver.schedule("tick", "0 0 29 2 *", {})

    asyncio.run(main())
    assert "channel tick has missed ticks" in caplog.text
