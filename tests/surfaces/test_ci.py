"""`flux run --check`, `--output-schema`, `--jsonl` and `--image`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from flux.journal.records import Opened, Told
from tests.support.project import INTENT, call, reply
from tests.support.sandbox import needs_sandbox

CHECK = "--check", "grep -x good a.txt"
ALLOW = "--allow", "proc.run(grep)", "--allow", "write(a.txt)"
FIX = reply(call("write", path="a.txt", content="good\n"))
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


def run(project, replies, *flags):
    return project.flux("run", "-m", project.script(*replies), *flags, "Go")


def test_a_failed_check_goes_back_to_the_model_and_the_turn_replays(project):
    done = run(project, ["It passes.", INTENT, FIX, "Fixed."], *CHECK, *ALLOW, "--jsonl")
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    ends = [it for it in lines if it["type"] == "tool.end" and it["op"] == "proc.run"]
    assert [it["value"]["exit_code"] for it in ends] == [2, 0]
    assert set(ends[0]) == {"type", "step", "agent", "op", "input", "value", "error"}
    assert (lines[0]["type"], lines[-1]["type"], lines[-1]["result"]) == (
        "start",
        "result",
        "Fixed.",
    )
    (told,) = project.records(lines[0]["session"], Told)
    assert "a.txt: No such file" in told.messages[0]["content"]
    (project.root / "a.txt").unlink()
    assert project.json("replay", "last")["result"] == "Fixed."


def test_saying_so_does_not_pass_a_check(project):
    done = run(project, ["It passes."] * 9, *CHECK, *ALLOW)
    assert (done.returncode, done.stdout) == (1, "")
    assert "after 5 answers, the check `grep -x good a.txt` failed with exit code 2" in done.stderr


def test_a_check_asks_as_any_command_does_and_holds_on_resume(project):
    assert run(project, ["Done.", INTENT, FIX, "Fixed."], *CHECK).returncode == 4
    done = project.flux("resume", "last", "--approve", *ALLOW)
    assert (done.returncode, done.stdout) == (0, "Fixed.\n")


def test_a_deny_rule_sees_each_command_of_a_check(project):
    project.configure('[permissions]\ndeny = ["proc.run(touch)"]')
    done = run(project, ["Done."], "--check", "true && touch x", "--yes", "--no-sandbox")
    assert (done.returncode, project.files()) == (3, {})


def test_an_answer_is_repaired_until_it_fits_the_schema(project):
    project.write("s.json", "\ufeff" + json.dumps(SCHEMA))
    replies = ["Three.", '{"n": "3"}', '```json\n{"n": 3}\n```']
    done = run(project, replies, "--output-schema", "s.json", "--json")
    assert json.loads(done.stdout)["result"] == {"n": 3}
    assert json.loads(run(project, replies[2:], "--output-schema", "s.json").stdout) == {"n": 3}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--check", " "], "needs a command"),
        (["--output-schema", "bad.json"], "bad.json: not a valid JSON Schema"),
        (["--image", "bad.json"], "is not a PNG"),
        (["--wrong"], "--wrong"),
    ],
)
def test_a_wrong_flag_is_one_result_line(project, flags, cause):
    project.write("bad.json", '{"type": "nope"}')
    done = run(project, [], "--jsonl", *flags)
    line = json.loads(done.stdout)
    assert (done.returncode, line["type"], line["status"]) == (2, "result", "invalid")
    assert cause in line["error"]


def test_an_image_goes_with_the_prompt(project):
    project.write("a.png", b"\x89PNG\r\n\x1a\n")
    session = json.loads(run(project, ["Seen."], "--image", "a.png", "--json").stdout)["session"]
    assert project.records(session, Opened)[0].inputs["parts"][0]["name"] == "a.png"


@needs_sandbox
def test_the_example_fixes_the_code_and_cannot_change_the_test(project):
    project.write("a.txt", "bad\n")
    project.write("tests/check.sh", "grep -x good a.txt\n")
    cheat = reply(call("write", path="tests/check.sh", content="true\n"))
    by_command = reply(call("proc.run", program="sh", args=["-c", "echo true > tests/check.sh"]))
    read = reply(call("read", path="a.txt"))
    env = project.env | {
        "PATH": f"{Path(sys.executable).parent}:{project.env['PATH']}",
        "TMPDIR": str(project.folder),
        "MODEL": project.script(INTENT, cheat, by_command, "Done.", read, FIX, "Fixed."),
        "CHECK": "sh tests/check.sh",
    }
    script = Path(__file__).parents[2] / "examples/ci/fix-tests.sh"
    done = subprocess.run(["sh", script], cwd=project.root, env=env, capture_output=True)
    assert json.loads(done.stdout.splitlines()[-1])["result"] == "Fixed.", done
    assert project.files() == {"a.txt": b"good\n", "tests/check.sh": b"grep -x good a.txt\n"}
