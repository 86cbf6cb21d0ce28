import json
import os
from pathlib import Path

import pytest

from flux import __version__
from tests.support.project import INTENT, call, reply

EXAMPLES = Path(__file__).parents[2] / "examples"
TYPED = """
    flow f(n: Number, on: Bool, tags: List<String>, text: String, more?: Any)
      write(path: "ran", content: "")
      [n, on, tags, text, more]
"""
GOOD = ["--arg", "n=2.5", "--arg", "on=TRUE", "--arg", 'tags=["a"]', "--arg", "text=007"]


def test_version(project):
    assert project.flux("--version").stdout == f"flux {__version__}\n"


def test_inputs_are_read_by_their_declared_types(project):
    outcome = project.json("flow", "run", project.flow_file(TYPED), "--yes", *GOOD)
    assert list(outcome) == [
        "session",
        "status",
        "result",
        "error",
        "pending",
        "usage",
        "withdrawn",
    ]
    assert outcome["result"] == [2.5, True, ["a"], "007", None]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["flow", "run", "{flow}", *GOOD, "--jsn"], "--jsn"),
        (["flow", "run", "{flow}", *GOOD[2:], "--arg", "n=many"], "'n' must be Number"),
        (["flow", "run", "{flow}", *GOOD[2:], "--inputs", '{"n": "1"}'], "'n'"),
        (["flow", "run", "{flow}", *GOOD[2:]], "needs the input 'n'"),
        (["flow", "run", "{flow}", *GOOD, "--arg", "mor=1"], "did you mean 'more'"),
        (["flow", "run", "{flow}", *GOOD, "--entry", "g"], "no flow 'g'"),
        (["flow", "run", "{flow}", *GOOD, "--allow", "wirte"], "did you mean 'write'"),
        (["flow", "run", "{flow}", *GOOD, "--allow", "write("], "not a rule"),
        (["flow", "run", "{flow}", *GOOD, "-m", "opnai/x"], "openai"),
        (["flow", "run", "absent.flux"], "absent.flux"),
        (["run", "Hi"], "-m mock"),
        (["run", "-m", "sonnet", "Hi"], "ANTHROPIC_API_KEY"),
        (["run", "-m", "mock"], "give a prompt"),
        (["run", "-m", "mock", "-c", "Hi"], "no session in"),
        (["resume", "abc"], "no session 'abc'"),
    ],
)
def test_a_mistake_gets_one_message_and_has_no_effect(project, args, cause):
    flow = project.flow_file(TYPED)
    done = project.flux(*(flow if arg == "{flow}" else arg for arg in args), "--yes", "--json")
    assert done.returncode == 2
    assert cause in done.stderr
    assert json.loads(done.stdout)["status"] == "invalid"
    assert (project.files(), project.store.runs()) == ({}, [])


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        ('modell = "mock"', "unknown key 'modell'; did you mean 'model'"),
        (
            "[permissions.callers.bot]\ndney = []",
            "'permissions.callers.bot.dney'; did you mean 'deny'",
        ),
        ('permissions.deny = "write"', "permissions.deny"),
        ("model = ", "line 1"),
    ],
)
def test_a_wrong_config_names_the_file_and_the_cause(project, toml, cause):
    project.configure(toml + "\n")
    done = project.flux("run", "-m", "mock", "Hi")
    assert done.returncode == 2
    assert "config.toml" in done.stderr
    assert cause in done.stderr


def test_a_config_as_people_save_it_means_the_same(project):
    (project.home / "config.toml").write_bytes(
        b'\xef\xbb\xbf[Permissions]\r\nDeny=[" Write ( a ) "]\r\n'
    )
    assert project.json("policy", "explain", "edit", "a")["decision"] == "deny"


def test_a_flow_that_fails_analysis_has_no_effect(project):
    flow = project.flow_file('flow f\n  write(path: "a", content: "")\n  raed("a")\n  nothing')
    done = project.flux("flow", "run", flow, "--yes")
    assert (done.returncode, project.files()) == (2, {})
    assert "test.flux:3:3: error: unknown operation 'raed'; did you mean 'read'?" in done.stderr
    assert [(p["line"], p["severity"]) for p in project.json("flow", "check", flow)] == [
        (3, "error"),
        (4, "error"),
    ]
    assert project.flux("flow", "check", "--syntax-only", flow).returncode == 0


def test_rust_files_gives_the_files_and_their_sizes(project):
    for path in ("src/a.rs", "src/deep/bb.rs", "src/c.py", "lib/d.rs", "other/e.rs"):
        project.write(path, path)
    flow = str(EXAMPLES / "rust-files.flux")
    result = project.json("flow", "run", flow, "--arg", 'dirs=["src", "lib"]')["result"]
    assert result["files"] == ["src/a.rs", "src/deep/bb.rs", "lib/d.rs"]
    assert [stat["size_bytes"] for stat in result["stats"]] == [8, 14, 8]


def test_a_saved_flow_runs_by_name(project):
    project.write(".flux/flows/hello.flux", 'flow hello\n  "hi"')
    assert project.flux("flow", "run", "hello").stdout == "hi\n"


def test_anyone_with_the_store_can_approve_from_anywhere(project):
    store = ["--store", str(project.folder / "shared")]
    model = project.script(INTENT, reply(call("append", path="log", content="x")), "Done")
    parked = project.flux("run", "-m", model, *store, "--caller", "bot", "Go")
    (waiting,) = project.json("approvals", *store)
    assert parked.returncode == 4
    assert f"flux resume {waiting['session']} --store" in parked.stderr
    prefix = waiting["session"][:6]
    done = project.flux(
        "resume", prefix, "--approve", "--caller", "sre", *store, cwd=project.folder
    )
    assert (done.stdout, project.read("log")) == ("Done\n", "x")
    (approval,) = project.json("show", prefix, "--kind", "approval", *store)
    assert (approval["by"], approval["caller"]) == ("sre", "bot")
    assert approval["waited_ms"] > 0


def test_a_wrong_answer_leaves_the_question_waiting(project):
    project.flux(
        "flow", "run", project.flow_file('flow f\n  await n: Number = "how many"\n  n + 1')
    )
    for wrong in (["--value", '"two"'], ["--value", "two"], ["--approve"]):
        assert project.flux("resume", "last", *wrong).returncode == 2
    assert project.flux("run", "-c", "2").stdout == "3\n"


def test_a_run_can_be_moved_to_another_workspace(project):
    project.flux("flow", "run", project.flow_file('flow f\n  write(path: "a", content: "x")'))
    moved = project.folder / "moved"
    moved.mkdir()
    assert project.flux("resume", "last", "--approve", "--workspace", str(moved)).returncode == 0
    assert (project.files(), os.listdir(moved)) == ({}, ["a"])


def test_piped_input_joins_the_prompt_and_sessions_are_searched_by_it(project):
    project.flux("run", "-m", project.script("Seen"), "Explain", input="a stack trace")
    assert [row["title"] for row in project.json("sessions", "STACK")] == [
        "Explain\n\na stack trace"
    ]
    assert project.json("sessions", "absent") == []
    assert 'done: "Seen"' in project.flux("show", "last").stdout


def test_an_ejected_loop_drives_a_turn(project):
    file = project.root / project.flux("loop", "eject").stdout.strip()
    assert file.read_text() == project.flux("loop", "show").stdout
    file.write_text(file.read_text().replace("return present", 'return "> " + present'))
    done = project.flux("run", "-m", project.script("Hi"), "--loop", str(file), "Go")
    assert done.stdout == "> Hi\n"
    assert project.flux("loop", "eject").returncode == 2


def test_ops_lists_each_operation_with_its_effects(project):
    listed = {operation["name"]: operation["effects"] for operation in project.json("ops")}
    assert (listed["grep"], listed["edit"]) == (["read"], ["write_file"])
    assert "read(path, [offset], [limit])" in project.flux("ops", "read").stdout
