"""However a parked run is ended, its `finally` runs. A fork asks before it repeats an effect."""

import asyncio
from textwrap import dedent

import pytest

from flux import Flux
from flux.host.driver import Driver
from flux.journal.records import Snapshotted, Started
from tests.support.project import INTENT, call, finish, reply

LOCKED = """
    flow f
      scope
        write(path: "lock", content: "held")
        await "go"
        write(path: "after", content: "no")
      finally
        append(path: "log", content: "released")
"""
LOOP = """
    agent_loop mine
      scope
        write(path: "lock", content: "held")
        confirm "go on?"
          write(path: "after", content: "no")
      finally
        append(path: "log", content: "released")
"""
CLEANED = {"lock": b"held", "log": b"released"}
ALLOWED = ("--allow", "append")


def park(project):
    return project.json("flow", "run", project.flow_file(LOCKED), "--allow", "write")["session"]


def park_turn(project):
    loop = project.flow_file(LOOP)
    parked = project.json("run", "-m", "mock", "--loop", loop, "--allow", "write", "Go")
    assert parked["status"] == "awaiting_approval"
    return parked["session"]


def statuses(project, session):
    return [info.status for info in project.store.runs(session)]


def test_cancel_runs_finally_and_the_run_replays(project):
    session = park(project)
    assert project.flux("cancel", session, *ALLOWED).returncode == 0
    assert (project.files(), statuses(project, session)) == (CLEANED, ["cancelled"])
    assert project.json("replay", session)["status"] == "cancelled"


def test_a_clean_up_that_asks_parks_and_only_it_can_be_approved(project):
    session = park(project)
    assert [project.flux("cancel", session).returncode for _ in range(2)] == [4, 4]
    assert project.flux("resume", session, "--value", "1").returncode == 2
    assert project.json("resume", session, "--approve")["status"] == "cancelled"
    assert project.files() == CLEANED


def test_a_run_that_was_killed_cleans_up_and_its_effect_is_not_repeated(project):
    host = project.host(assume_yes=True)

    def crash_after_start(session, number, event):
        if isinstance(event, Started):
            run.journal.seal("killed")

    host.observe(crash_after_start)
    run = host.start_flow(host.load(dedent(LOCKED), "f.flux"), {})
    session = finish(run).session
    assert statuses(project, session) == ["running"]
    assert project.flux("cancel", session, *ALLOWED).returncode == 0
    assert (project.files(), statuses(project, session)) == (CLEANED, ["cancelled"])


def test_now_skips_finally(project):
    session = park(project)
    assert project.json("cancel", session, "--now", *ALLOWED)["status"] == "cancelled"
    assert project.files() == {"lock": b"held"}


@pytest.mark.parametrize("how", ["no loop", "in a loop", "awaited", "driver"])
def test_a_program_or_a_service_cancels_with_clean_up(project, how):
    session = park(project)
    host = Flux(project.root, store=project.home, allow=["append"])

    async def main():
        async with host:
            if how == "in a loop":
                host.cancel(session)
                assert host.pending() == []
            elif how == "awaited":
                assert (await host.acancel(session)).status == "cancelled"
            elif how == "driver":
                await Driver(project.host(assume_yes=True), "test").cancel(session, 1)

    if how == "no loop":
        host.cancel(session)
    asyncio.run(main())
    assert (project.files(), statuses(project, session)) == (CLEANED, ["cancelled"])


def test_a_host_elsewhere_cancels_and_leaves_the_clean_up_due(project, tmp_path_factory, caplog):
    session = park(project)
    host = Flux(tmp_path_factory.mktemp("elsewhere"), store=project.home, allow=["append"])
    host.cancel(session)
    asyncio.run(host.aclose())
    assert "has not cleaned up" in caplog.text
    assert project.json("resume", session, "--yes")["status"] == "cancelled"
    assert project.files() == CLEANED


def test_a_new_message_waits_for_the_parked_turns_clean_up(project):
    session = park_turn(project)
    refused = project.flux("run", "-c", "-m", "mock", "Hello")
    assert (refused.returncode, "clean-up first" in refused.stderr) == (2, True)
    assert project.flux("run", "-c", "-m", "mock", *ALLOWED, "Hello").returncode == 0
    assert (project.files(), statuses(project, session)) == (CLEANED, ["cancelled", "done"])


def test_an_undo_cleans_up_first_and_undoes_that_too(project):
    session = park(project)
    undone = project.flux("undo", session, "--yes")
    assert (undone.returncode, "removed log" in undone.stdout, project.files()) == (0, True, {})


def test_a_fork_asks_before_it_repeats_an_effect_of_its_parent_or_a_sibling(project):
    source = 'flow f\n  read("input")\n  append(path: "log", content: "paid")\n'
    failed = project.json("flow", "run", project.flow_file(source), *ALLOWED)["session"]
    project.write("input", "")
    first = project.json("fork", failed, *ALLOWED)
    second = project.flux("fork", failed, *ALLOWED)
    assert (first["status"], second.returncode) == ("done", 4)
    assert f"repeat an effect of session {first['session']}" in second.stderr
    child = project.json("fork", first["session"], "--at", "append", *ALLOWED)
    assert (child["status"], project.files()["log"]) == ("awaiting_approval", b"paid")
    assert project.json("resume", child["session"], *ALLOWED)["status"] == "awaiting_approval"
    assert project.json("resume", child["session"], "--approve", *ALLOWED)["status"] == "done"
    assert project.files()["log"] == b"paidpaid"


def test_a_forked_turn_asks_only_about_the_calls_that_it_repeats(project):
    def model(content):
        return "-m", project.script(
            INTENT, reply(call("append", path="log", content=content)), "Ok"
        )

    session = project.json("run", *model("a"), *ALLOWED, "Go")["session"]
    assert project.json("fork", session, *model("b"), *ALLOWED)["status"] == "done"
    assert project.json("fork", session, *model("a"), *ALLOWED)["status"] == "awaiting_approval"
    assert project.files() == {"log": b"ab"}


def test_a_clean_up_runs_though_the_event_loop_ends_at_once(project):
    session = park(project)
    host = Flux(project.root, store=project.home, allow=["append"])

    async def main():
        host.cancel(session)

    asyncio.run(main())
    assert (project.files(), statuses(project, session)) == (CLEANED, ["cancelled"])


def test_a_clean_up_that_the_event_loops_end_cuts_short_is_logged(project, caplog):
    host = Flux(project.root, store=project.home, allow=["write", "proc.run"])
    slow = LOCKED.replace("append(", 'proc.run(program: "sleep", args: ["30"])\n        append(')

    async def main():
        session = (await host.run_flow(dedent(slow))).session
        host.cancel(session)
        while not isinstance(host.records(session)[-1], Snapshotted):
            await asyncio.sleep(0.01)

    asyncio.run(main())
    assert "has not cleaned up: its event loop closed first" in caplog.text
