"""A server whose store stalls or fails: its loop goes on, and nothing is lost or done twice."""

import asyncio
import signal
import sqlite3
import threading
from contextlib import closing, contextmanager

import httpx2
import pytest

from flux.exceptions import JournalError
from flux.journal import served_store
from flux.journal.records import Closed, Decided, Finished, Started
from flux.journal.store_thread import Append, Job, StoreThread, Writer
from flux.journal.stores.sqlite import SQLiteStore
from tests.support.serving import started, until
from tests.surfaces.server.test_http_api import WAITING, on_a_loop, post, served, settled

PAY = 'flow pay\n  append(path: "log", content: "paid")\n'


@pytest.fixture
def hasty(monkeypatch):
    """Shortens the deadline while a store is stalled on purpose, and only then."""
    monkeypatch.setattr(served_store, "PROBE_SECONDS", 0.02)

    @contextmanager
    def hasty():
        with monkeypatch.context() as patch:
            patch.setattr(served_store, "DEADLINE_SECONDS", 0.2)
            yield

    return hasty


@contextmanager
def write_lock(project):
    with closing(sqlite3.connect(project.home / "journal.sqlite", timeout=30)) as db:
        db.execute("BEGIN IMMEDIATE")
        yield


@pytest.fixture(params=["sqlite", "postgres"])
def stalling(request, project):
    """A store, and a context in which it does not answer."""
    if request.param == "sqlite":
        return project.home, lambda: write_lock(project)
    return request.getfixturevalue("database"), request.getfixturevalue("postgres").paused


async def health_is(http, status):
    while (await http.get("/health")).status_code != status:
        await asyncio.sleep(0.01)


@on_a_loop
async def test_requests_to_a_stalled_store_get_503_and_start_nothing(project, stalling, hasty):
    store, stalled = stalling
    project.write(".flux/flows/pay.flux", PAY)
    async with served(project, store=store, assume_yes=True) as http:
        with stalled(), hasty():
            paths = ("/flows/pay", "/sessions", "/flows/pay")
            for refused in await asyncio.gather(*map(http.post, paths)):
                assert refused.status_code == 503 and "has not answered" in refused.text
            await health_is(http, 503)
        await health_is(http, 200)
        assert (await post(http, "/flows/pay"))["status"] == "done"
        assert len(http.driver.host.store.runs()) == 1
    assert project.read("log") == "paid"


@on_a_loop
async def test_a_run_outlasts_a_stall_and_has_no_effect_during_it(project, stalling, hasty):
    store, stalled = stalling
    project.write(".flux/flows/wait.flux", WAITING)
    async with served(project, store=store, assume_yes=True) as http:
        request = asyncio.create_task(http.post("/flows/wait"))
        while not project.files().get("log"):
            await asyncio.sleep(0.01)
        (info,) = http.driver.host.store.runs()
        with stalled(), hasty():
            project.write("go", "")
            refused = await request
            assert refused.status_code == 503 and f"session {info.session} goes on" in refused.text
            assert project.read("log") == "<"
        await health_is(http, 200)
        assert (await settled(http, f"/sessions/{info.session}"))["status"] == "done"
        records = http.driver.host.store.records(info.session, 1)
    assert project.read("log") == "<>"
    effects = [type(it) for it in records if getattr(it, "op", "") == "append"]
    assert effects == [Started, Finished] * 2


@on_a_loop
async def test_an_answer_that_lands_late_leaves_its_run_to_be_answered_again(project, hasty):
    project.write(".flux/flows/ask.flux", 'flow ask\n  await said = "Go?"\n  return said\n')
    async with served(project, store=project.home) as http:
        (question,) = (await post(http, "/flows/ask"))["pending"]
        path = f"/questions/{question['id']}"
        with write_lock(project), hasty():
            assert (await http.post(path, json={"value": "no"})).status_code == 503
        await health_is(http, 200)
        assert (await post(http, path, {"value": "yes"}))["result"] == "yes"


@on_a_loop
async def test_a_run_whose_start_commits_late_is_named_and_goes_on(project, hasty):
    thaw = threading.Event()

    class SlowToCommit(SQLiteStore):
        @contextmanager
        def atomically(self):
            with super().atomically():
                yield
                committing.set()
                thaw.wait()

    committing = threading.Event()
    project.write(".flux/flows/pay.flux", PAY)
    with closing(SlowToCommit(project.home)) as store:
        async with served(project, store=store, assume_yes=True) as http:
            request = asyncio.create_task(http.post("/flows/pay"))
            await asyncio.to_thread(committing.wait)
            with hasty():
                refused = await request
            thaw.set()
            await health_is(http, 200)
            while (info := http.driver.host.store.runs()[0]).status != "done":
                await asyncio.sleep(0.01)
    assert refused.status_code == 503 and info.session in refused.text
    assert project.read("log") == "paid"


@on_a_loop
async def test_health_says_when_postgres_is_down(project, postgres, database, hasty):
    async with served(project, "Hello", store=database) as http:
        postgres.stop()
        try:
            await health_is(http, 503)
        finally:
            postgres.start()
        await health_is(http, 200)
        assert (await http.post("/sessions")).status_code == 200


def test_signals_end_a_server_that_is_stuck_in_its_store(project):
    project.write(".flux/flows/wait.flux", WAITING)
    command = "serve", "--bind", "127.0.0.1:0", "--no-auth", "--yes"
    with started(project, *command) as server, write_lock(project):
        with pytest.raises(httpx2.ReadTimeout):
            server.http.post("/flows/wait", timeout=httpx2.Timeout(60, read=0.2))
        assert server.http.get("/health").status_code in (200, 503)
        until(lambda: server.terminate() or server.poll() is not None)
        assert server.returncode in (0, -signal.SIGTERM)


def test_runs_share_a_sync_and_one_that_is_fenced_off_fails_alone(project):
    syncs = []

    class Spy:
        def __init__(self, lease):
            self.lease = lease

        def append(self, record, *, sync, later=False):
            self.lease.append(record, sync=sync, later=later)
            syncs.append(not later)

    sessions = [
        project.run('flow ask\n  await "Go?"\n', store=project.home).session for _ in "abcde"
    ]
    with closing(SQLiteStore(project.home)) as store:
        leases = [store.claim(session, 1) for session in sessions]
        store.claim(sessions[-1], 1, force=True)
        appends = [Append(Writer(Spy(lease)), Decided("x", 1), True) for lease in leases]
        thread, queued, entered = StoreThread(), threading.Event(), threading.Event()
        thread.jobs.put(Job(lambda: (entered.set(), queued.wait())))
        entered.wait()
        for job in (*appends, None):
            thread.jobs.put(job)
        queued.set()
        until(lambda: all(append.is_done for append in appends))
        assert syncs == [False, False, False, True]
        assert [type(append.error) for append in appends] == [type(None)] * 4 + [JournalError]
        assert [type(store.records(it, 1)[-1]) for it in sessions] == [Decided] * 4 + [Closed]
        for lease in leases:
            lease.release()
        with closing(sqlite3.connect(project.home / "journal.sqlite")) as db, db:
            db.execute("DELETE FROM records WHERE run = 1 AND body LIKE '%\"x\"%'")
        with pytest.raises(JournalError):  # A record that shared a sync is sealed like any other.
            store.claim(sessions[0], 1)
