"""What a model gets from `read`, `grep`, `read_result` and background processes."""

import json
import os
import socket
import sys

import pytest

from flux.journal.records import Finished
from flux.loop.history import result_text
from flux.ops.process.outputs import lines_after
from flux.ops.views import result_id
from flux.system import searching
from flux.system.commands import Output
from flux.system.local import LocalSystem
from flux.system.prefilter import Candidate
from flux.system.workspace import Workspace
from tests.support.project import call, reply
from tests.support.sandbox import needs_sandbox

INTENT = reply(call("declare_intent", summary="Work", capabilities=["process"]))
ALLOWED = 'enable_shell = true\n[permissions]\nallow = ["proc.run", "proc.start", "bash"]\n'


def steps(project, *calls, **options):
    outcome = project.turn(INTENT, *map(reply, calls), "Done", **options)
    return [it for it in project.records(outcome.session, Finished) if it.use][1:]


def run(project, op, system=None, **arguments):
    given = ", ".join(f"{name}: {json.dumps(value)}" for name, value in arguments.items())
    return project.run(f"flow main\n  return {op}({given})\n", system=system)


def test_reading_a_folder_lists_what_may_be_read(project):
    project.configure('permissions.deny = ["read(pkg/private/**)"]')
    for path in ("pkg/a.py", "pkg/sub/b.py", "pkg/sub/deep/c.py", "pkg/private/d"):
        project.write(path, "")
    [listed] = steps(project, call("read", path="pkg"))
    assert listed.value == "sub/ (2 files)\na.py\n"
    assert "left out 1 file" in listed.note
    assert "pkg/ (3 files)\n" in run(project, "read", path=".").result


def test_a_model_sees_an_image_and_a_flow_is_refused(project):
    data = b"\x89PNG\r\n\x1a\n\0\0"
    (project.root / "shot.png").write_bytes(data)
    [seen] = steps(project, call("read", path="shot.png"))
    assert result_text(seen) == "[shot.png (image/png, 10 bytes)]"
    assert [part["media_type"] for part in seen.parts] == ["image/png"]
    assert "is a binary file" in run(project, "read", path="shot.png").error


def test_an_image_that_holds_a_secret_is_not_shown(project):
    project.write(".env", "API_KEY=swordfish-0123456789\n")
    (project.root / "shot.png").write_bytes(b"\x89PNG\r\n\x1a\n\0swordfish-0123456789\0")
    [seen] = steps(project, call("read", path="shot.png"))
    assert "holds a secret" in seen.error.message and not seen.parts


def test_grep_gives_context_either_case_or_only_files(project):
    project.write("a", "1\nx.\\E\nX.\\e\n4\n5\n")
    project.write("b", "xy\n")
    around, files = steps(
        project,
        call("grep", pattern="x.\\E", literal=True, ignore_case=True, context=1),
        call("grep", pattern="^X", ignore_case=True, files_only=True),
    )
    assert around.view == "a-1-1\na:2:x.\\E\na:3:X.\\e\na-4-4"
    assert files.value == ["a", "b"]


def test_context_shows_no_line_of_a_secret(project):
    project.write(".env", 'API_KEY="first-0123456789abcdef\nsecond-0123456789abcdef"\n')
    project.write("log", "first-0123456789abcdef\nsecond-0123456789abcdef\nneedle\n")
    [match] = run(project, "grep", pattern="needle", context=1).result
    assert len(match["before"]) == 1 and "0123456789" not in match["before"][0]


@pytest.mark.parametrize("pattern", ["^a b$", "^$", "", "é", r"b\z", "absent"])
def test_ruling_files_out_changes_no_result(tmp_path, monkeypatch, pattern):
    texts = [
        "",
        "a b",
        "a b\r\n",
        "\ufeffa b\n",
        "a\0\0b\n",
        "a",
        " b\n\n",
        "é\n",
        "c\n\na b\nc\na b",
    ]
    contents = [text.encode(codec) for text in texts for codec in ("utf-8", "utf-16", "utf-16-le")]
    for number, content in enumerate([*contents, *[b"c" * 600_000 + b"\na b"] * 3]):
        (tmp_path / str(number)).write_bytes(content)
    (tmp_path / "link").symlink_to("24")
    os.mkfifo(tmp_path / "pipe")
    paths = [*sorted(os.listdir(tmp_path)), "gone/file"]

    def search():
        return searching.grep(Workspace(tmp_path, ()), paths, pattern, literal=False, limit=None)

    filtered = search()
    monkeypatch.setattr(
        searching, "candidates", lambda _, paths, find: (Candidate(it) for it in paths)
    )
    assert filtered == search()


@pytest.mark.parametrize(
    "command",
    [
        call("proc.run", program="seq", args=["20000"]),
        call("bash", command="seq 20000"),
        call("bash", command="sh fails"),
    ],
)
def test_cut_output_is_read_without_a_rerun(project, command):
    project.configure(ALLOWED)
    project.write("fails", "seq 20000; exit 1")
    whole = "".join(f"{number}\n" for number in range(1, 20001))
    ran, rest = steps(project, command, call("read_result", id=result_id(whole), offset=8000))
    assert f'read_result(id: "{result_id(whole)}", offset: 8000)' in result_text(ran)
    assert rest.value.startswith(whole[8000:12000])


def test_a_start_reports_an_early_death(project, monkeypatch):
    monkeypatch.setattr("flux.ops.process.background.EARLY_SECONDS", 60)
    project.configure(ALLOWED)
    [died] = steps(project, call("proc.start", program="sh", args=["-c", "echo oops; exit 3"]))
    assert "ended at once with exit code 3:\noops" in died.error.message


@pytest.mark.parametrize("always", ["false", pytest.param("true", marks=needs_sandbox)])
def test_a_start_waits_for_a_port(project, always):
    project.configure(f"{ALLOWED}[sandbox]\nalways = {always}")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        if always == "false":
            assert "in use" in run(project, "proc.start", program="true", wait_for_port=port).error
    code = f"import socket; open('up', 'w'); socket.create_server(('127.0.0.1', {port})).accept()"
    python = os.path.realpath(sys.executable)
    started = run(project, "proc.start", program=python, args=["-c", code], wait_for_port=port)
    assert started.result.startswith("proc-") and (project.root / "up").exists()


def test_a_process_that_is_never_ready_is_an_error(project):
    project.configure(ALLOWED)
    slow = run(
        project, "proc.start", program="sleep", args=["600"], wait_for_line="up", wait_secs=0.01
    )
    assert "so it was stopped" in slow.error
    assert "exit code 0" in run(project, "proc.start", program="true", wait_for_line="up").error


def test_a_model_gets_only_new_output_and_a_flow_all(project):
    project.configure(ALLOWED)
    system, args = LocalSystem(project.root), ["-c", "echo up; sleep 600"]
    id = run(project, "proc.start", system, program="sh", args=args, wait_for_line="up").result
    polls = steps(project, *[call("proc.output", id=id)] * 2, system=system)
    assert [poll.value["stdout"] for poll in polls] == ["up\n", ""]
    assert run(project, "proc.output", system, id=id).result["stdout"] == "up\n"
    run(project, "proc.stop", system, id=id)


@pytest.mark.parametrize(
    ("position", "new"),
    [(2, "b\n\n[4 bytes cut]\ne\nff\n"), (6, "\n[4 bytes cut]\ne\nff\n"), (11, "ff\n"), (13, "")],
)
def test_new_output_starts_at_a_line_even_when_the_middle_was_dropped(position, new):
    output = Output(b"a\nb\n", 4, b"e\nff\n")
    assert lines_after(position, output, "a\nb\n\n[4 bytes cut]\ne\nff\n") == new
