"""A run has one owner at a time, among real processes that share a store."""

import asyncio
import json
import re
import subprocess
import time
from contextlib import ExitStack

import pytest

from flux import Agent, Flux, Runner, tool
from flux.journal.records import Answered, Receipt, Resumed
from flux.testing import ScriptedModel, call
from tests.support import forking


@pytest.fixture
def spawn(project):
    """Starts `flux` without waiting for it. No process outlives the test."""

    def start(*args):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = forking.start(args, project.root, project.env, **pipes)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        yield start


def park(project, source):
    return project.json("flow", "run", project.flow_file(source))


def steps(outcome):
    return [request["step"] for request in outcome["pending"]]


def test_a_live_run_cannot_be_taken_and_a_dead_ones_can_at_once(project, spawn):
    flow = project.flow_file("""
        flow f
          append(path: "log", content: "before ")
          loop for 10m, every: 100ms, until: go
            go = path_exists("go")
          append(path: "log", content: "after")
    """)
    owner = spawn("flow", "run", flow, "--yes")
    while not (project.root / "log").exists():
        assert owner.poll() is None, owner.stderr.read()
        time.sleep(0.01)

    refused = project.flux("resume", "last", "--yes")
    (listed,) = project.json("sessions")
    assert (refused.returncode, "running elsewhere" in refused.stderr) == (2, True)
    assert (listed["status"], project.records(listed["session"], Resumed)) == ("running", [])

    owner.kill()
    owner.wait()
    assert project.json("sessions")[0]["status"] == "interrupted"
    project.write("go", "")
    assert project.json("resume", "last", "--yes")["status"] == "done"
    assert project.read("log") == "before after"


def test_approvals_that_race_have_one_winner(project, spawn):
    for number in range(3):
        session = park(project, f'flow f\n  append(path: "log", content: "{number}")')["session"]
        rivals = {by: spawn("resume", session, "--approve", "--caller", by) for by in ("a", "b")}
        winner, loser = sorted(rivals, key=lambda by: rivals[by].wait())
        assert (rivals[winner].returncode, rivals[loser].returncode) == (0, 2)
        assert [receipt.by for receipt in project.records(session, Receipt)] == [winner]
    assert project.read("log") == "012"


def test_an_approval_that_loses_the_race_does_not_reach_the_next_request(project, spawn):
    source = 'flow f\n  append(path: "log", content: "1")\n  append(path: "log", content: "2")'
    (first,) = steps(park(project, source))
    rivals = [spawn("resume", "last", "--approve", "--step", first) for _ in range(2)]
    assert sorted(rival.wait() for rival in rivals) == [2, 4]
    assert project.read("log") == "1"


def printed_command(parked):
    (command,) = re.findall(r"To go on: flux (.*) \(or --deny\)", parked.stderr)
    return command.split()


def test_a_printed_command_answers_its_own_request_and_no_later_one(project):
    source = 'flow f\n  each n in ["1", "2"]\n    append(path: "log", content: n)'
    flow = project.flow_file(source)
    first = printed_command(project.flux("flow", "run", flow))
    assert first[2:] == ["--run", "1", "--request", "1", "--approve"]
    second = printed_command(project.flux(*first))
    assert "run 1  request 2" in project.flux("approvals").stdout
    stale = project.flux(*first)
    assert (stale.returncode, "request 1 of run 1 waits for no" in stale.stderr) == (2, True)
    for astray in (second[:-1], [*second, "--step", "append"]):
        assert project.flux(*astray).returncode == 2
    assert project.flux(*second).returncode == 0

    # The session's next run asks at the very same step.
    third = printed_command(project.flux("flow", "run", flow, "--session", "last"))
    assert (project.flux(*first).returncode, project.read("log")) == (2, "12")
    assert (project.flux(*third).returncode, project.read("log")) == (4, "121")


def test_a_step_that_an_earlier_run_asked_at_needs_its_run(project):
    writes = ({"name": "write", "input": {"path": f"{x}.txt", "content": ""}} for x in "ab")
    model = project.script(*({"calls": [write]} for write in writes), "Done")
    (old,) = project.json("run", "-m", model, "Write a")["pending"]
    (new,) = project.json("run", "-c", "Write b")["pending"]
    assert (old["run"], new["run"], old["step"]) == (1, 2, new["step"])
    approve = ["resume", "last", "--approve", "--step", old["step"]]
    assert "runs 1, 2 have each asked at that step" in project.flux(*approve).stderr
    stale = project.flux(*approve, "--run", "1").stderr
    assert "run 1 has ended (cancelled); run 2 of that session is unfinished" in stale
    assert not list(project.root.glob("?.txt"))
    assert project.flux(*approve, "--run", "2").returncode == 0
    assert [file.name for file in project.root.glob("?.txt")] == ["b.txt"]


def test_a_turn_that_cannot_start_withdraws_nothing(project):
    project.flux("run", "-m", "mock", 'write "a" to a.txt')
    refused = project.flux("run", "-c", "-m", "moc", "hello")
    assert (refused.returncode, "withdrawn" in refused.stderr) == (2, False)
    assert "withdrawn" in project.flux("run", "-c", "hello").stderr


def test_a_cancelled_run_waits_no_more_and_takes_no_answer(project):
    project.flux("flow", "run", project.flow_file('flow f\n  write(path: "a", content: "b")'))
    assert project.flux("cancel", "last").returncode == 0
    assert project.json("approvals") == []
    assert project.flux("resume", "last", "--approve").returncode == 2
    assert "nothing to cancel" in project.flux("cancel", "last").stderr
    assert not (project.root / "a").exists()


def test_only_its_program_or_a_cancellation_ends_a_python_agents_wait(project):
    @tool(needs_approval=True)
    def refund() -> str:
        return "refunded"

    agent = Agent("clerk", model=ScriptedModel([call("refund")]), tools=[refund])
    host = Flux(project.root, store=project.home)
    session = Runner.run_sync(agent, "Refund", host=host).session
    refused = project.flux("run", "-c", "-m", "mock", "hello")
    assert (refused.returncode, "of a Python program" in refused.stderr) == (2, True)
    assert len(host.pending()) == 1
    host.cancel(session)
    assert host.pending() == []
    asyncio.run(host.aclose())


@pytest.mark.parametrize("command", [["approvals"], ["sessions"], ["usage"], ["show", "last"]])
def test_a_mistyped_store_does_not_pass_for_an_empty_one(project, command):
    done = project.flux(*command, "--store", "typo")
    assert (done.returncode, "there is no store at" in done.stderr) == (2, True)
    assert not (project.root / "typo").exists()


def test_an_answer_reaches_only_the_request_that_it_names(project):
    source = """
        flow f
          parallel
            branch a
              append(path: "a", content: "a")
            branch b
              append(path: "b", content: "b")
            branch c
              await "c"
            branch d
              await "d"
          [c, d]
    """
    parked = park(project, source)
    a, b, c, d = sorted(steps(parked))
    for astray in (["--approve"], ["--value", "0"], ["--approve", "--step", c]):
        refused = project.flux("resume", "last", *astray)
        assert (refused.returncode, f"--step {b}" in refused.stderr) == (2, True)
    assert project.records(parked["session"], Answered | Receipt) == []

    assert sorted(steps(project.json("resume", "last", "--approve", "--step", b))) == [a, c, d]
    assert sorted(steps(project.json("resume", "last", "--value", "4", "--step", d))) == [a, c]
    assert steps(project.json("resume", "last", "--value", "3")) == [a]
    assert project.files() == {"b": b"b"}
    assert project.json("resume", "last", "--approve")["result"] == [3, 4]
    assert project.files() == {"a": b"a", "b": b"b"}


def test_processes_that_share_a_new_store_all_finish(project, spawn):
    flow = project.flow_file(
        'flow f(name: String)\n  repeat 50\n    append(path: name, content: "x")'
    )
    options = ("--yes", "--store", str(project.folder / "shared"))
    runs = [
        spawn("flow", "run", flow, *options, "--inputs", json.dumps({"name": name}))
        for name in "abcdef"
    ]
    for run in runs:
        _, errors = run.communicate()
        assert run.returncode == 0, errors
    assert project.files() == dict.fromkeys("abcdef", b"x" * 50)
