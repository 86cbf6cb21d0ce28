import asyncio
import json

import pytest

from flux.host.answers import Resolution
from flux.journal.records import Finished, Subject
from flux.journal.stores.memory import MemoryStore
from flux.ops.process.shell import subjects
from flux.system.local import LocalSystem
from flux.system.process_tree import KEPT_BYTES
from tests.support.crashes import Crashing
from tests.support.project import call, reply
from tests.support.sandbox import Pulse, needs_sandbox, until

INTENT = reply(call("declare_intent", summary="Work", capabilities=["process"]))
SECRET = "tok-0123456789abcdefghij"


def flow(op, **arguments):
    given = ", ".join(f"{name}: {json.dumps(value)}" for name, value in arguments.items())
    return f"flow main\n  return {op}({given})\n"


def shell(script, **arguments):
    return flow("proc.run", program="sh", args=["-c", script], **arguments)


def approved(project, source):
    return project.json("flow", "run", project.flow_file(source), "--yes", "--no-sandbox")


def step(project, outcome, op="proc.run"):
    return next(each for each in project.records(outcome.session, Finished) if each.op == op)


@pytest.fixture
def allowed(project):
    project.env["DEPLOY_TOKEN"] = SECRET
    project.configure("""
        enable_shell = true
        secrets = ["DEPLOY_TOKEN"]
        [process]
        env = ["DEPLOY_TOKEN"]
        [permissions]
        allow = ["*"]
    """)
    return project


def test_any_exit_code_is_a_result(allowed):
    allowed.write("sub/file", "text ")
    script = r"cat file -; printenv A; printf '\377' >&2; exit 3"
    outcome = approved(allowed, shell(script, cwd="sub/../sub", stdin="in ", env={"A": "a"}))
    assert outcome["result"] == {"exit_code": 3, "stdout": "text in a\n", "stderr": "\ufffd"}


def test_a_variable_that_the_user_names_is_passed_on_and_redacted(allowed):
    printed = approved(allowed, shell("printenv DEPLOY_TOKEN FLUX_HOME"))["result"]["stdout"]
    assert printed == "[redacted:DEPLOY_TOKEN]\n"


def test_a_folder_outside_the_workspace_is_refused(allowed):
    assert "outside the workspace" in allowed.run(shell("true", cwd="..")).error


def test_a_rule_covers_leading_arguments_but_no_call_that_sets_variables(project):
    project.configure('[permissions]\nallow = ["proc.run(echo hi)"]')
    calls = [{"args": ["hi", "all"]}, {"args": ["bye"]}, {"args": ["hi"], "env": {"A": "a"}}]
    statuses = [project.run(flow("proc.run", program="echo", **each)).status for each in calls]
    assert statuses == ["done", "awaiting_approval", "awaiting_approval"]


def test_a_timeout_is_an_error_with_the_output_and_no_half_of_a_secret(allowed):
    allowed.write("token", SECRET)
    script = "echo begun; head -c 15 token; sleep 600"
    error = allowed.run(shell(script, timeout_secs=1)).error
    assert "timed out after 1 s:\nbegun" in error
    assert SECRET[:15] not in error


def test_a_cancelled_process_leaves_its_output_in_the_journal(allowed):
    allowed.write("slow", Pulse.HOLD + "echo partial-$((6 * 7)); touch begun; sleep 600")
    pulse = Pulse(allowed.root)
    outcome = allowed.run("""
        flow main
          race 60s
            branch slow
              proc.run(program: "sh", args: ["slow"])
            branch quick
              proc.run(program: "sh", args: ["-c", "until test -e begun; do sleep 0.01; done"])
          return 1
    """)
    assert (outcome.status, pulse.beats) == ("done", False)
    assert b"partial-42" in allowed.stored_bytes()


def test_a_cut_is_marked_and_splits_no_secret(allowed):
    padding = "." * (KEPT_BYTES - 12)
    allowed.write("long", padding + SECRET + "." * 1000 + SECRET + padding)
    outcome = allowed.run(flow("proc.run", program="cat", args=["long"]))
    text = outcome.result["stdout"]
    assert "\n[1,024 bytes cut]\n" in text
    assert SECRET[:12] not in text and SECRET[-12:] not in text
    assert step(allowed, outcome).note == "1,024 bytes were cut from the middle of stdout"


def test_a_model_sees_both_ends_of_long_output(allowed):
    outcome = allowed.turn(INTENT, reply(call("proc.run", program="seq", args=["50000"])), "Done")
    finished = step(allowed, outcome)
    assert finished.view.startswith("exit code 0\nstdout:\n1\n2\n")
    assert finished.view.endswith("50000\n") and "characters not shown" in finished.view
    assert len(finished.view) < 25_000 < len(finished.value["stdout"])


@needs_sandbox
def test_yes_confines_a_process(project):
    outside = project.folder / "outside"
    outside.touch()
    source = flow("proc.run", program="cat", args=[str(outside)])
    outcome = project.run(source, assume_yes=True)
    assert outcome.result["exit_code"] == 1
    project.configure('[permissions]\nallow = ["proc.run"]')
    assert project.run(source, assume_yes=True).result["exit_code"] == 1
    assert project.run(source).result["exit_code"] == 0
    project.configure('[permissions]\nallow = ["proc.run"]\n[sandbox]\nalways = true')
    assert project.run(source).result["exit_code"] == 1


def test_a_background_process_is_watched_and_stopped_on_one_approval(project):
    project.configure('[permissions]\nallow = ["proc.start"]')
    system = LocalSystem(project.root)
    start = flow("proc.start", program="sh", args=["-c", "echo up; touch begun; sleep 600"])
    id = project.run(start, system=system).result
    asyncio.run(until((project.root / "begun").exists))
    assert project.run(flow("proc.output", id=id), system=system).result["running"]
    stopped = project.run(flow("proc.stop", id=id), system=system).result
    assert stopped == {"running": False, "exit_code": 143, "stdout": "up\n", "stderr": ""}
    later = project.run(flow("proc.output", id=id))
    assert not later.result["running"]
    assert "has ended" in step(project, later, "proc.output").note


def test_bash_gives_its_output_and_fails_on_a_non_zero_exit(allowed):
    assert (
        approved(allowed, flow("bash", command="echo a | tr a b; echo c >&2"))["result"] == "b\nc\n"
    )
    assert (
        "exit code 2:\nwhy" in approved(allowed, flow("bash", command="echo why; exit 2"))["error"]
    )


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("git  status", "git status"),
        ("git diff HEAD~1 -- 'a;b' \"c d\"", "git diff 'HEAD~1' -- 'a;b' 'c d'"),
    ],
)
def test_one_simple_command_is_plain(command, name):
    assert subjects(command) == [Subject("process", name)]


@pytest.mark.parametrize(
    "command",
    [
        *("ls >f", "ls <f", "ls &", "ls *", "ls ~", "ls {a,b}", "ls $A", 'ls "$A"', "ls #", "ls\n"),
        *("A=1 ls", "time ls", "ls 'open", "ls \\a", "ls $'a'", "test -v 'a[$(b)]'", "eval ls"),
    ],
)
def test_anything_more_is_not_plain(command):
    assert not any(subject.plain for subject in subjects(command))


@pytest.mark.parametrize(
    "rest",
    [
        *("; touch f", "&& touch f", "| touch f", "\ntouch f", "$(touch f)", "`touch f`"),
        *('"$(touch f)"', "<(touch f)", "; A=1 env 'touch' f", "; if >g touch f; then :; fi"),
    ],
)
def test_a_chained_command_escapes_an_allow_rule_and_meets_a_deny_rule(project, rest):
    source = flow("bash", command=f"echo {rest}")
    rules = 'enable_shell = true\n[permissions]\nallow = ["bash(echo)"]\n'
    project.configure(rules)
    assert project.run(source).status == "awaiting_approval"
    project.configure(rules + 'deny = ["bash(touch)"]')
    assert "is denied" in project.run(source).error


@pytest.mark.parametrize(
    ("op", "arguments", "ran"),
    [
        ("pytest", {"path": "tests", "args": ["-q"]}, "pytest tests -q"),
        ("python_run", {"module": "app"}, "python3 -m app"),
        ("make", {"target": "all"}, "make all"),
        ("cargo_test", {"package": "core"}, "cargo test -p core"),
        ("go_vet", {}, "go vet ./..."),
    ],
)
def test_a_toolchain_row_runs_its_command(allowed, op, arguments, ran):
    program = ran.split()[0]
    allowed.write(f".venv/bin/{program}", f'#!/bin/sh\necho {program} "$@"').chmod(0o755)
    assert allowed.run(flow(op, **arguments)).result["stdout"] == f"{ran}\n"


def test_an_operand_is_one_and_is_never_an_option(allowed):
    assert "put it in args" in allowed.run(flow("make", target="--version")).error
    assert "not both" in allowed.run(flow("python_run", script="a.py", module="a")).error


def test_retry_does_not_repeat_a_process_that_timed_out(allowed):
    outcome = allowed.run("""
        flow main
          retry 3
            proc.run(program: "sh", args: ["-c", "echo 1 | tee -a runs; sleep 60"], timeout_secs: 1)
    """)
    assert "timed out after 1 s:\n1" in outcome.error
    assert allowed.read("runs") == "1\n"


@needs_sandbox
def test_a_confined_process_that_a_person_retries_is_confined_again(project):
    store = MemoryStore()
    source = shell("echo ran >>runs; touch ../outside")
    crashed = project.run(source, store=Crashing(store, 2), assume_yes=True)
    assert project.resume(crashed.session, store=store).status == "in_doubt"
    assert project.resume(crashed.session, Resolution("retry"), store=store).status == "done"
    assert project.read("runs") == "ran\nran\n"
    assert not (project.folder / "outside").exists()


ADDS_A_SECRET = "echo NEW_TOKEN=fresh-$((1000 * 1000))-value >>.env; cat .env; touch begun; "


@pytest.mark.parametrize(
    "body",
    [
        'proc.run(program: "sh", args: ["adds"])',
        'proc.run(program: "sh", args: ["-c", "sh adds; sleep 600"], timeout_secs: 1)',
        """id = proc.start(program: "sh", args: ["adds"])
  proc.run(program: "sh", args: ["-c", "until test -e begun; do sleep 0.01; done"])
  proc.stop(id: id)""",
        """race 60s
    branch slow
      proc.run(program: "sh", args: ["-c", "sh adds; sleep 600"])
    branch quick
      proc.run(program: "sh", args: ["-c", "until test -e begun; do sleep 0.01; done"])""",
    ],
    ids=["ended", "timed out", "background", "cancelled"],
)
def test_a_secret_that_a_process_adds_and_prints_is_redacted(allowed, body):
    allowed.write("adds", ADDS_A_SECRET)
    allowed.run(f"flow main\n  {body}\n")
    assert b"NEW_TOKEN=[redacted:NEW_TOKEN]" in allowed.stored_bytes()
    assert b"fresh-1000000" not in allowed.stored_bytes()


def test_a_cut_inside_a_character_of_a_secret_leaves_none_of_it(allowed):
    secret = allowed.env["DEPLOY_TOKEN"] = "first-half-é-second-half"
    allowed.write("long", "." * (KEPT_BYTES - 12) + secret + secret + "." * (KEPT_BYTES - 13))
    text = allowed.run(flow("proc.run", program="cat", args=["long"])).result["stdout"]
    assert "bytes cut" in text and "half" not in text
