"""Ordinary work in the sandbox, from end to end: the questions, the notes, `/diff` and `/undo`."""

import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from flux.services.chat.view import Diff, Notice, Said, Step
from tests.support.project import call, reply
from tests.support.remote import Server
from tests.support.sandbox import needs_sandbox
from tests.surfaces.test_chat import YES, talk
from tests.surfaces.test_command_changes import tree

pytestmark = needs_sandbox

WORK = reply(call("declare_intent", summary="Work", capabilities=["workspace.write", "process"]))


class Index(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"a package\n")


@pytest.fixture
def index():
    with HTTPServer(("127.0.0.1", 0), Index) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def bash(script):
    return reply(call("proc.run", program="bash", args=["-c", script]))


def download(host, file):
    connect = f"exec 3<>/dev/tcp/{host.replace(':', '/')}"
    return bash(rf"{connect}; printf 'GET / HTTP/1.0\r\n\r\n' >&3; tail -1 <&3 >{file}")


@pytest.mark.parametrize("is_remote", [False, True])
def test_only_the_host_is_asked_about_and_each_turn_is_undone(project, index, is_remote):
    project.write("lib.py", "old = 1\r\n")
    project.write("bin/tool", "echo old\n").chmod(0o750)
    project.write(".gitignore", "local.db\n")
    project.write("local.db", "old rows")
    fix = reply(call("edit", path="lib.py", old_string="1", new_string="2"))
    turns = [
        [fix, bash("grep 2 lib.py")],
        [bash("sed -i s/old/new/ lib.py bin/tool local.db && mv bin tools")],
        [download(index, "first"), download(index, "second")],
    ]
    model = project.script(*(each for turn in turns for each in (WORK, *turn, "Done.")))
    before, undone, place, system = [], [], project, {}

    def watch(chat, entry):
        if isinstance(entry, Said) and not entry.text.startswith("/"):
            before.append(tree(place))
        elif isinstance(entry, Notice) and entry.text.startswith("Undid"):
            undone.append(tree(place))

    with ExitStack() as stack:
        if is_remote:
            place = Server(project.folder / "far")
            (place.home / "config.toml").write_text(f'[sandbox]\nhosts = ["{index}"]')
            project.root.rename(place.root)
            project.root.mkdir()
            system = {"system": stack.enter_context(place).client()}
        lines = "Fix", "Rename", "Install", "/diff", "/undo", "/undo", "/undo"
        host = project.host(mode="auto", **system)
        view = talk(project, *lines, answers=[YES] * 4, watch=watch, host=host, model=model)

    first, *undos = (proposal.actions[0].title for (proposal,) in view.asked)
    assert (first, len(undos)) == (f"sandbox.connect: {index}", 3)
    assert "failed" not in {step.state for step in view.shown(Step)}
    diff = "".join(view.texts(Diff))
    for line in ("+new = 2", "+echo new", "+new rows", "b/second", "+a package"):
        assert line in diff
    assert len(undone) == 3 and undone == before[::-1]


def test_progress_marks_a_command_that_failed(project):
    model = project.script(WORK, bash("exit 3"), bash("exit 0"), "Done.")
    lines = project.flux("run", "--mode", "auto", "-m", model, "Go").stderr.splitlines()
    assert [line.split()[0] for line in lines if "→ exit" in line] == ["✗", "✓"]


def test_a_background_process_that_the_sandbox_made_fail_names_the_cause(project):
    project.write("prod.db", "rows")
    project.configure('[permissions]\ndeny = ["write(prod.db)"]')
    source = """
        flow serve
          id = proc.start(program: "sh", args: ["-c", "trap '' TERM; touch up; echo >prod.db"])
          proc.run(program: "sh", args: ["-c", "until [ -e up ]; do sleep .01; done"])
          proc.stop(id: id)
    """
    done = project.flux("flow", "run", project.flow_file(source), "--yes")
    assert "the sandbox keeps prod.db read-only (deny write(prod.db)" in done.stderr


def test_a_server_that_was_stopped_has_not_failed(project):
    source = 'flow serve\n  id = proc.start(program: "sleep", args: ["600"])\n  proc.stop(id: id)'
    session = project.json("flow", "run", project.flow_file(source), "--yes", "--no-sandbox")[
        "session"
    ]
    assert "✓" in (shown := project.flux("show", session).stdout) and "✗" not in shown


def test_a_commit_in_a_scratch_repository_names_the_hidden_identity(project):
    commit = "git -c user.useConfigOnly=true commit --allow-empty -m first"
    model = project.script(WORK, bash(f"cd $(mktemp -d); git init -q; {commit}"), "Done.")
    assert "GIT_AUTHOR_NAME" in project.flux("run", "--yes", "-m", model, "Go").stderr
