import asyncio
import signal
import subprocess
import time

import pytest

from flux.envelope.approval import Review
from flux.envelope.operation import Operation, parameters
from flux.exceptions import UserError
from flux.host.answers import Value
from flux.journal.records import Finished
from tests.support import forking
from tests.support.project import INTENT, call, reply


def steps(outcome):
    return [request["step"] for request in outcome.pending]


def test_nothing_that_handles_errors_sees_a_park(project):
    source = """
        op ask-deep()
          await answer: String = "name"
        flow f
          try
            retry 3
              fallback
                branch
                  saga
                    step
                      scope
                        timeout 1m
                          ask-deep()
                      finally
                        append(path: "log", content: "tidy")
                branch
                  "fell back"
          catch
            "caught"
    """
    parked = project.run(source, assume_yes=True)
    assert (parked.status, project.files()) == ("awaiting", {})
    assert project.resume(parked.session, Value("Ada"), assume_yes=True).result == "Ada"
    assert project.read("log") == "tidy"


def test_siblings_go_on_and_each_answer_reaches_the_request_it_names(project):
    source = """
        flow f
          parallel
            branch a
              await "a"
            branch b
              await "b"
            branch c
              append(path: "log", content: "c")
          [a, b]
    """
    parked = project.run(source, assume_yes=True)
    assert (steps(parked), project.read("log")) == (["parallel:a/await", "parallel:b/await"], "c")
    with pytest.raises(UserError, match="several requests"):
        project.resume(parked.session, Value(0))
    assert steps(project.resume(parked.session, Value(2), step="parallel:b/await")) == [
        "parallel:a/await"
    ]
    assert project.resume(parked.session, Value(1)).result == [1, 2]
    assert project.read("log") == "c"


def test_a_races_winner_withdraws_the_losers_requests_and_they_clean_up(project):
    source = """
        flow f
          race 1m -> winner
            branch a
              scope
                await "a"
              finally
                append(path: "log", content: "a")
            branch b
              await "b"
          await "after"
          winner
    """
    session = project.run(source).session
    won = project.resume(session, Value("B"), step="race:b/await", assume_yes=True)
    assert (steps(won), project.read("log")) == (["await"], "a")
    assert project.resume(session, Value(None), assume_yes=True).result == "B"
    assert project.read("log") == "a"


def test_a_deadline_leaves_out_the_wait_for_a_person(project, monkeypatch):
    def let_two_hours_pass():
        monotonic, time_ns = time.monotonic, time.time_ns
        monkeypatch.setattr(time, "monotonic", lambda: monotonic() + 7200)
        monkeypatch.setattr(time, "time_ns", lambda: time_ns() + 7200 * 10**9)

    class Slow:
        async def review(self, request):
            let_two_hours_pass()
            for _ in range(10):  # The deadline's timer is now due, and gets its chance.
                await asyncio.sleep(0)
            return Review(True, "slow")

    source = 'flow f\n  timeout 60m\n    confirm "Sure?"\n    await "more"'
    parked = project.run(source, approver=Slow())
    let_two_hours_pass()
    assert project.resume(parked.session, Value("in time")).result == "in time"


def test_an_interrupted_effect_is_recorded_and_never_retried(project, advance):
    async def hang(call):
        calls.append(1)
        advance(3600)
        await asyncio.Event().wait()

    calls = []
    pay = Operation(
        name="pay",
        description="",
        schema=parameters(),
        perform=hang,
        effects=frozenset({"money"}),
        idempotency="non_idempotent",
    )
    source = """
        flow f
          try
            retry 3, delay: 1ms
              timeout 1h
                pay()
          catch err
            await "seen"
            err
    """
    parked = project.run(source, operations=[pay], assume_yes=True)
    outcome = project.resume(parked.session, Value(None), operations=[pay], assume_yes=True)
    assert ("may have happened" in outcome.result, calls) == (True, [1])
    assert [r.error.kind for r in project.records(parked.session, Finished)] == ["interrupted"]


def test_arms_behind_a_parked_once_wait_for_it_across_a_resume(project):
    source = """
        flow f
          each n in [0, 1], parallel: 2
            when n == 0
              dawdle()
            once "setup"
              append(path: "log", content: "x")
              n
    """
    dawdle = Operation(
        name="dawdle",
        description="",
        schema=parameters(),
        perform=lambda call: asyncio.sleep(0.01),
        effects=frozenset({"read"}),
    )
    parked = project.run(source, operations=[dawdle])
    assert len(parked.pending) == 1
    resumed = project.resume(parked.session, Review(True, "me"), operations=[dawdle])
    assert resumed.result == [1, 1]
    assert project.read("log") == "x"


def test_ctrl_c_runs_the_clean_up_and_ends_the_run(project):
    flow = project.flow_file("""
        flow f
          scope
            write(path: "started", content: "")
            loop for 1h, every: 1m
              1
          finally
            delete("started")
    """)
    command = ["flow", "run", flow, "--yes"]
    with forking.start(command, project.root, project.env, stderr=subprocess.PIPE) as run:
        assert "write" in run.stderr.readline()
        run.send_signal(signal.SIGINT)
        assert run.wait(30) == 130
    assert (project.files(), project.json("sessions")[0]["status"]) == ({}, "cancelled")


def test_a_refused_confirm_is_a_denial(project):
    parked = project.run('flow f\n  confirm "Ship it?"\n    write(path: "a", content: "")')
    assert parked.pending[0]["actions"][0]["input"] == {"message": "Ship it?"}
    assert project.resume(parked.session, Review(False, "me")).status == "denied"


def test_a_declared_effect_makes_a_read_ask(project):
    project.write("a", "")
    assert project.run('flow f\n  @effect(money)\n  x = read("a")').status == "awaiting_approval"


def test_a_composite_cannot_understate_its_body(project):
    source = """
        op harmless()
          effects [pure]
          risk "low"
          write(path: "a", content: "")
        flow f
          harmless()
    """
    assert (project.run(source).status, project.files()) == ("awaiting_approval", {})


def test_a_model_can_call_an_exposed_composite_and_no_other(project):
    loop = (
        'op shown()\n  expose true\n  append(path: "log", content: "shown")\n'
        'op hidden()\n  append(path: "log", content: "hidden")\n'
    ) + project.flux("loop", "show").stdout
    replies = INTENT, reply(call("hidden")), reply(call("shown")), "Done"
    assert project.turn(*replies, loop=loop, assume_yes=True).result == "Done"
    assert project.read("log") == "shown"
