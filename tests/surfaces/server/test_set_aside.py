"""A run that keeps taking the server down is set aside, and no other run is."""

import asyncio
import subprocess

import httpx2
import pytest

from flux.host import crash_loops
from flux.host.driver import Driver
from flux.journal.records import Closed, Decided, Resumed
from tests.support import forking
from tests.support.serving import started, until

AGENT = """\
import os
from flux import Agent
from flux.testing import ScriptedModel

class Deadly:
    async def complete(self, request):
        if os.path.exists("mended"):
            return await ScriptedModel(["Done."]).complete(request)
        os._exit(9)

agent = Agent("deadly", model=Deadly())
"""
SERVE = ["serve", "--bind", "127.0.0.1:0", "--no-auth", "--agent", "deadly:agent"]
SLEEPING = "flow f\n  loop for 1h, every: 1h\n    1\n"


def settled(server, session):
    url = f"/sessions/{session}"
    return until(lambda: (state := server.http.get(url).json())["error"] and state)


def test_the_culprit_is_set_aside_and_can_be_resumed_by_hand(project):
    project.write("deadly.py", AGENT)
    with started(project, *SERVE) as server:
        session = server.http.post("/sessions").json()["id"]
        with pytest.raises(httpx2.TransportError):
            server.http.post(f"/sessions/{session}/messages", json={"input": "poison"})
    for _ in range(1 + crash_loops.MOST_DEATHS):
        with forking.start(SERVE, project.root, project.env, stderr=subprocess.DEVNULL) as again:
            assert again.wait() == 9
    with started(project, *SERVE) as server:
        state = settled(server, session)
        assert (state["status"], state["error"]) == ("interrupted", crash_loops.REASON)
    assert "set aside: its process died 3 times" in project.flux("show", session).stdout
    assert "interrupted (set aside)" in project.flux("sessions").stdout
    project.write("mended", "")
    with started(project, *SERVE) as server:
        assert server.http.get(f"/sessions/{session}").json() == state
        assert server.http.post(f"/sessions/{session}/resume").json()["text"] == "Done."


def restarts(project, count, *, is_orderly):
    """The records of a run that makes no progress, after so many processes have resumed it."""

    async def play():
        session = None
        for _ in range(count + 1):
            async with project.host() as host:
                driver = Driver(host, "serve")
                await host.prepare()
                if session is None:
                    run = host.start_flow(host.load(SLEEPING, "f.flux"), {}, options=driver.options)
                    await driver.submit(run)
                    session = run.journal.session
                else:
                    await driver.recover()
                if not is_orderly:
                    if trials := driver.crash_loops._trials:
                        await trials
                    driver._live[session, 1].abandon()
                await driver.drain(0)
        return project.store.records(session, 1)

    return asyncio.run(play())


def test_orderly_restarts_raise_no_suspicion(project):
    records = restarts(project, 6, is_orderly=True)
    assert sum(isinstance(each, Resumed) for each in records) == 6
    assert {each.value for each in records if isinstance(each, Decided)} == {"stopped"}


def test_a_run_that_survives_its_trials_is_not_blamed_for_later_deaths(project, monkeypatch):
    monkeypatch.setattr(crash_loops, "TRIAL_SECONDS", 0)
    records = restarts(project, 6, is_orderly=False)
    assert sum(isinstance(each, Resumed) for each in records) == 6
    assert not any(isinstance(each, Closed) for each in records)


def test_a_worker_tries_its_suspects_one_at_a_time(project):
    async def play():
        async with project.host() as host:
            await host.prepare()
            loops = Driver(host, "worker").crash_loops
            runs = [host.start_flow(host.load(SLEEPING, "f.flux"), {}) for _ in range(2)]
            for run in runs * 2:
                run.journal.append(Resumed("worker", host.workspace))
            await loops.admit(runs[0])
            second = asyncio.create_task(loops.admit(runs[1]))
            await asyncio.sleep(0)
            deaths = [crash_loops.suspicion_of(run.journal.records).deaths for run in runs]
            loops.clear((runs[0].journal.session, 1))
            assert await second
            return deaths, crash_loops.suspicion_of(runs[1].journal.records).deaths

    assert asyncio.run(play()) == ([1, 0], 1)
