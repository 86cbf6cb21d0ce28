import asyncio
import json
import shutil
from pathlib import Path
from textwrap import dedent

import pytest

from flux.exceptions import JournalError, UserError
from flux.host.answers import Value
from flux.host.fork import Change, fork
from flux.host.replay import replay
from flux.journal.records import Asked
from flux.secrets.registry import Secrets
from tests.support.crashes import Crashing
from tests.support.project import INTENT, call, reply
from tests.support.providers import StandIn

CASES = Path(__file__).parents[1] / "interpreter" / "cases"
EDIT = reply(call("edit", path="a.py", old_string="1", new_string="2"))
BROKEN = """
    op log(text: String)
      append(path: "log", content: text)
    flow f
      parallel
        branch a
          log("a")
          read("missing")
        branch b
          glob("*")
          log("b")
      log("c")
"""


def step_of(project, op, session="last"):
    return next(r["step"] for r in project.json("show", session) if r.get("op") == op)


def test_a_turn_replays_without_its_provider_forks_shows_the_difference_and_is_undone(project):
    original = b"\xef\xbb\xbfx = 1\r\n"
    project.write("a.py", original)
    with StandIn("anthropic", [INTENT, reply(call("read", path="a.py")), EDIT, "Edited"]) as api:
        project.env |= api.env
        first = project.json("run", "-m", api.model, "--yes", "Fix it")
    project.env = {name: value for name, value in project.env.items() if name not in api.env}
    before = project.files(), project.json("show", "last")
    assert project.json("replay", "last") == first
    assert (project.files(), project.json("show", "last")) == before
    forked = project.json(
        *("fork", "last", "--at", step_of(project, "edit"), "--inject", '"left as it was"'),
        *("-m", project.script("Not edited")),
    )
    assert (forked["result"], forked["session"] != first["session"]) == ("Not edited", True)
    difference = project.flux("diff", first["session"], forked["session"])
    assert (difference.returncode, "left as it was" in difference.stdout) == (1, True)
    assert "world" in difference.stdout
    assert project.flux("undo", first["session"], "--yes").returncode == 0
    assert project.files() == {"a.py": original}


@pytest.mark.parametrize("name", ["control", "models"])
def test_every_construct_replays(project, name):
    source = (CASES / f"{name}.flux").read_text()
    for line in source.splitlines():
        if line.startswith("flow "):
            shutil.rmtree(project.root)
            project.write("a.txt", "one\ntwo\n")
            project.write("docs/b.md", "# B\n")
            outcome = project.run(source, entry=line.split()[1], model="mock", assume_yes=True)
            records = project.records(outcome.session)
            assert asyncio.run(replay(outcome.session, records, Secrets())) == outcome, line


def test_a_replay_needs_no_workspace_and_stops_where_the_run_parked(project):
    project.write(".flux/flows/inner.flux", 'flow inner\n  read("a")')
    project.write("a", "A")
    flow = project.flow_file('flow f\n  x = flow_run("inner")\n  write(path: "b", content: x)')
    parked = project.json("flow", "run", flow)
    shutil.rmtree(project.root)
    done = project.flux("replay", parked["session"], "--json", cwd=project.folder)
    assert (done.returncode, json.loads(done.stdout)) == (4, parked)


@pytest.mark.parametrize(
    ("edited", "words"),
    [
        ('read("b")\n  now()', ["step read", '"path":"a"', '"path":"b"']),
        ('read("a")', ["step now", "not reached"]),
        ('read("a")\n  now()\n  cwd()', ["step cwd", "nothing"]),
        ('read("a")\n  now()\n  1', ["the end"]),
    ],
)
def test_a_divergence_names_the_step_and_both_sides(project, edited, words):
    project.write("a", "")
    project.flux("flow", "run", project.flow_file('flow f\n  read("a")\n  now()'))
    done = project.flux("replay", "last", "--edit", project.flow_file(f"flow f\n  {edited}"))
    assert done.returncode == 1
    assert all(part in done.stderr for part in words), done.stderr


def test_an_altered_record_diverges(project):
    project.flux("flow", "run", project.flow_file('flow f\n  path_exists(cwd() + "/a")'))
    altered = project.rewritten(project.store.runs()[0].session, '/a"', '/b"')
    assert "step path_exists" in project.json("replay", altered)["error"]


@pytest.mark.parametrize("at", [[], ["--at", "parallel:a/read"]])
def test_a_failed_flow_is_fixed_and_goes_on_without_repeating_its_work(project, at):
    assert project.flux("flow", "run", project.flow_file(BROKEN), "--yes").returncode == 1
    fixed = project.flow_file(BROKEN.replace('"missing"', '"log"'))
    assert project.flux("fork", "last", *at, "--edit", fixed, "--yes").returncode == 0
    assert project.read("log") == "abc"
    assert project.flux("replay", "last").returncode == 0


def test_a_flow_that_failed_between_steps_goes_on_from_there(project):
    source = 'op work()\n  append(path: "log", content: "a")\n  assert {}\nflow f\n  work()\n  "ok"'
    project.flux("flow", "run", project.flow_file(source.format("false")), "--yes")
    done = project.flux("fork", "last", "--edit", project.flow_file(source.format("true")))
    assert (done.stdout, project.read("log")) == ("ok\n", "a")


def test_an_edit_that_changes_the_served_part_is_refused(project):
    project.flux("flow", "run", project.flow_file(BROKEN), "--yes")
    renamed = project.flow_file(BROKEN.replace("branch b", "branch other"))
    done = project.flux("fork", "last", "--edit", renamed, "--yes")
    assert (done.returncode, "diverged" in done.stderr) == (2, True)
    assert (project.read("log"), len(project.store.runs())) == ("ab", 1)


def test_receipts_do_not_carry_over(project):
    appends = reply(*(call("append", path="log", content=text) for text in "ab"))
    project.flux("run", "-m", project.script(INTENT, appends, "Done"), "Go")
    parent = project.json("resume", "last", "--approve")["session"]
    second = step_of(project, "append").replace("action:0", "action:1")
    for step in (second, second.removesuffix("/action:1")):
        forked = project.flux("fork", parent, "--at", step)
        assert (forked.returncode, project.read("log")) == (4, "ab")
        assert "may be made again" in forked.stderr


def test_a_confirm_that_the_fork_is_inside_asks_again(project):
    flow = project.flow_file('flow f\n  confirm "Sure?"\n    cwd()\n    now()')
    project.flux("flow", "run", flow)
    project.flux("resume", "last", "--approve")
    assert project.json("fork", "last", "--at", "confirm/now")["status"] == "awaiting_approval"


def test_an_answer_or_a_result_can_be_injected(project):
    flow = project.flow_file('flow f\n  await n: Number = "n"\n  [n, len(glob("*"))]')
    project.flux("flow", "run", flow)
    parent = project.json("resume", "last", "--value", "1")["session"]
    assert project.json("fork", parent, "--at", "await", "--inject", "2")["result"] == [2, 0]
    assert project.json("fork", parent, "--at", "glob", "--inject", '["x"]')["result"] == [1, 1]
    for wrong in (["--at", "await", "--inject", '"a"'], ["--at", "glb"], ["--prompt", "Hi"]):
        assert project.flux("fork", parent, *wrong).returncode == 2


def test_a_forked_turn_keeps_the_earlier_ones_and_takes_a_new_prompt(project):
    with StandIn("openai", ["One", "Two", "Other"]) as api:
        project.env |= api.env
        project.flux("run", "-m", api.model, "first")
        project.flux("run", "-c", "second")
        assert project.flux("fork", "last", "--prompt", "instead").stdout == "Other\n"
    said = [message["content"] for message in api.requests[-1]["messages"][1:]]
    assert said == ["first", "One", "instead"]


def test_an_answer_does_not_reach_a_request_that_was_made_after_it(project):
    parked = project.run('flow f\n  await "one"')
    (asked,) = project.records(parked.session, Asked)
    with pytest.raises(UserError, match="answered first"):
        project.host().resume(project.store.runs()[0], Value(1), given_at=asked.at - 1)


FAILS = """
    flow f
      append(path: "log", content: "1")
      read("need")
      append(path: "log", content: "2")
"""


def test_a_fork_is_made_whole_or_not_at_all(project):
    project.run(FAILS, assume_yes=True)
    host = project.host(store=Crashing(project.store, 1))
    with pytest.raises(JournalError):
        asyncio.run(fork(host, project.store.runs()[0], Change()))
    assert len(project.store.runs()) == 1


def test_undone_work_is_never_served_as_done(project):
    project.flux("flow", "run", project.flow_file(FAILS), "--yes")
    project.flux("undo", "last", "--yes")
    project.write("need", "")
    assert "--at append or earlier" in project.flux("fork", "last", "--yes").stderr
    again = project.flux("fork", "last", "--at", "append", "--yes")
    assert (project.read("log"), "Not undone" in again.stderr) == ("12", False)


def test_a_fork_warns_of_the_effect_of_an_operation_that_is_no_longer_loaded(project):
    source = """
        op notify(text: String)
          append(path: "log", content: shout(text))
        op shout(text: String)
          return text + "!"
        flow f
          glob("*")
          notify("hello")
    """
    host = project.host(assume_yes=True)

    @host.operation
    def send(text: str) -> str:
        return text

    asyncio.run(host.run_flow(dedent(source) + '  send("hello")\n'))
    without = project.host()
    change = Change("glob", program=without.load(dedent(source), "test.flux"))
    forked = asyncio.run(fork(without, project.store.runs()[0], change))
    forked.run.journal.release()
    assert [started.op for started in forked.left_behind] == ["append", "send"]


def test_undoing_a_fork_leaves_its_parents_work(project):
    project.flux("flow", "run", project.flow_file(FAILS), "--yes")
    project.write("need", "")
    project.flux("fork", "last", "--yes")
    assert (project.flux("undo", "last", "--yes").returncode, project.read("log")) == (0, "1")


def test_a_checkpoint_and_a_once_do_not_outlive_an_undo(project):
    staged = project.flow_file(FAILS.replace("  read", '  checkpoint "one"\n      read'))
    project.flux("flow", "run", staged, "--yes")
    project.flux("undo", "last", "--yes")
    project.write("need", "")
    project.flux("flow", "run", staged, "--yes", "--session", "last")
    assert project.read("log") == "12"
    once = project.flow_file('flow f\n  once "x"\n    write(path: "a", content: "")')
    project.flux("flow", "run", once, "--yes")
    project.flux("undo", "last", "--yes")
    assert "was undone" in project.flux("flow", "run", once, "--session", "last").stderr


def test_a_fork_asks_where_to_go_on_after_a_clean_up_and_refuses_a_live_run(project):
    saga = """
        flow f
          saga
            step
              append(path: "log", content: "reserve")
            undo
              append(path: "log", content: "release")
            step
              read("need")
    """
    session = project.run(saga, assume_yes=True).session
    assert "Say where to go on with --at" in project.flux("fork", session, "--yes").stderr
    lease = project.store.claim(session, 1)
    assert "running elsewhere" in project.flux("fork", session, "--at", "saga:0").stderr
    lease.release()
    assert project.read("log") == "reserverelease"


def test_a_fork_from_a_failed_assert_keeps_once_and_asks_its_confirm_again(project):
    source = """
        flow f
          confirm "Sure?"
            repeat 2
              once "k"
                append(path: "log", content: "a")
                assert {}
            now()
    """
    project.flux("flow", "run", project.flow_file(source.format("false")), "--yes")
    forked = project.json("fork", "last", "--edit", project.flow_file(source.format("true")))
    assert forked["pending"][0]["step"] == "confirm"
    assert project.flux("resume", "last", "--approve").returncode == 0
    assert project.read("log") == "a"
