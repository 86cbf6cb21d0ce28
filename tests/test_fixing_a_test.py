"""The whole story: an unattended agent runs the tests, mends the code, and commits."""

import os
import subprocess
import sys
from pathlib import Path

from flux.host.answers import Resolution
from tests.support.crashes import Crashing
from tests.support.project import call, reply
from tests.support.remote import Server
from tests.support.sandbox import needs_sandbox

pytestmark = needs_sandbox

PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
SCRIPT = (
    reply(
        call("declare_intent", summary="Fix", capabilities=["workspace.write", "process", "git"])
    ),
    reply(call("pytest")),
    reply(
        call("edit", path="calc.py", old_string="a - b", new_string="sum([a, b])"), call("pytest")
    ),
    reply(call("git_stage", paths=["calc.py"]), call("git_commit", message="Add, not subtract")),
    "Fixed",
)
TESTS = """
import os
from calc import add

def test_add():
    assert add(2, 3) == 5

def test_this_is_the_sandbox():
    assert not os.access(".git", os.W_OK)
"""


def git(root, *args):
    env = {"PATH": PATH, "HOME": str(root.parent)}
    return subprocess.check_output(["git", *args], cwd=root, env=env, text=True)


def seed(root):
    (root / "calc.py").write_text("def add(a, b):\n    return a - b\n")
    (root / "test_calc.py").write_text(TESTS)
    (root.parent / ".gitconfig").write_text("[user]\nname = Tester\nemail = tester@example.test\n")
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        git(root, *command)


def check(project, root, *flags):
    project.env |= {"PATH": PATH}
    done = project.flux("run", "-m", project.script(*SCRIPT), "--yes", *flags, "Fix the test")
    assert done.stdout == "Fixed\n", done.stderr
    runs = [
        r["value"]
        for r in project.json("show", "last", "--kind", "step.end")
        if r["op"] == "pytest"
    ]
    assert [run["exit_code"] for run in runs] == [1, 0], runs
    assert "1 failed, 1 passed" in runs[0]["stdout"]
    assert git(root, "log", "-1", "--format=%an: %s") == "Tester: Add, not subtract\n"
    assert git(root, "diff", "HEAD") == ""


def test_on_this_machine(project):
    seed(project.root)
    check(project, project.root)


def test_on_a_remote_system_over_tls(project):
    server = Server(project.folder / "server")
    server.env["PATH"] = PATH
    seed(server.root)
    with server:
        project.env["FLUX_REMOTE_SYSTEM_TOKEN"] = server.token
        check(project, server.root, "--remote", server.url, "--remote-ca", str(server.ca))
    assert list(project.root.iterdir()) == []
    gone = project.flux("run", "-c", "--yes", "Again")
    assert (gone.returncode, "cannot connect" in gone.stderr) == (2, True)


def test_rules_hold_on_a_remote_system_by_its_own_paths_and_its_projects_file(project):
    server = Server(project.folder / "server")
    (server.root / ".flux").mkdir()
    (server.root / ".flux/config.toml").write_text('permissions.deny = ["write(theirs)"]')
    project.configure(f'permissions.deny = ["write({server.root}/mine)"]')
    project.env["FLUX_REMOTE_SYSTEM_TOKEN"] = server.token
    flow = project.flow_file('flow f(path: String)\n  write(path, content: "")')
    with server:
        remote = ["--yes", "--remote", server.url, "--remote-ca", str(server.ca)]
        codes = [
            project.flux("flow", "run", flow, "--arg", f"path={path}", *remote).returncode
            for path in ("mine", "theirs", "other")
        ]
    assert codes == [3, 3, 0]


def test_a_retry_after_a_crash_stays_in_the_sandbox(project):
    source = f'flow f\n  proc.run(program: "touch", args: ["{project.folder}/outside"])'
    crashed = project.run(source, store=Crashing(project.store, 2), assume_yes=True)
    assert project.resume(crashed.session).status == "in_doubt"
    assert project.resume(crashed.session, Resolution("retry")).status == "done"
    assert not (project.folder / "outside").exists()
