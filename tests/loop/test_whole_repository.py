"""The repository above a workspace, added folders, and the notes that are found in them."""

import asyncio
import json

import pytest

from flux.exceptions import UserError
from flux.host.answers import answer_of
from flux.host.fork import fork_before
from flux.journal.records import Opened, Told
from flux.testing import ScriptedModel, call
from tests.loop.test_context import commit, host_of, prompt
from tests.support.project import finish
from tests.support.sandbox import needs_sandbox


@pytest.fixture
def top(project):
    """A repository, in whose `pkg` the workspace is."""
    for path in ("lib/a.py", "lib/private/b.py", "pkg/c.py", "pkg/own/d.py", "conf/prod.yml"):
        project.write(path, f"needle in {path}\n")
    project.write(".env", "API_KEY=swordfish-0123456789\n")
    project.write(
        ".flux/config.toml",
        'secret_files = ["conf/prod.yml"]\n[permissions]\ndeny = ["read(lib/private/**)"]\n',
    )
    commit(top := project.root, "Begin")
    project.root = top / "pkg"
    return top


@pytest.fixture
def other(project):
    """Another repository, beside the workspace."""
    (folder := project.folder / "other").mkdir()
    (folder / ".flux").mkdir()
    (folder / ".flux/config.toml").write_text('[permissions]\ndeny = ["write(*.lock)"]\n')
    (folder / "a.txt").write_text("old\n")
    commit(folder, "Begin the other")
    return folder


def run(project, expression, **options):
    host = host_of(project, **options)
    return finish(host.start_flow(host.load(f"flow f\n  return {expression}\n", "f.flux"), {}))


def test_the_rest_is_read_under_every_rule_and_never_written(project, top):
    def wide(expression):
        return run(project, expression, read_repository=True, deny=["read(own/**)"])

    assert wide('read("../lib/a.py")').result == "needle in lib/a.py\n"
    found = wide('grep(pattern: "needle|swordfish", path: "..")').result
    assert [match["path"] for match in found] == ["../lib/a.py", "c.py"]
    for path in ("../lib/private/b.py", "../pkg/own/d.py", "../../home/config.toml"):
        assert wide(f'read("{path}")').status == "denied"
    for path in ("../.env", "../conf/prod.yml"):
        assert wide(f'read("{path}")').status == "awaiting_approval"
    for effect in (
        'write(path: "../lib/a.py", content: "")',
        'move(from: "c.py", to: "../c.py")',
        'git_stage(paths: ["../lib/a.py"], repo: "..")',
    ):
        error = run(project, effect, read_repository=True, allow=["*"]).error
        assert "can only be read" in error
    for path in ("lib/a.py", "lib/private/b.py", "pkg/own/d.py"):
        (top / path).write_text("changed\n")
    patch = wide('git_diff(repo: "..")').result
    assert "a/lib/a.py" in patch and "left out 2 files" in patch


def test_the_users_restrictions_hold_from_the_top_too(project, top):
    project.configure('secret_files = ["lib/a.py"]\n[permissions]\ndeny = ["read(conf/**)"]')
    found = [
        run(project, f'read("{path}")', read_repository=True).status
        for path in ("../conf/prod.yml", "../lib/a.py", "c.py")
    ]
    assert found == ["denied", "awaiting_approval", "done"]


def test_a_pattern_that_goes_up_is_an_error_and_not_an_empty_list(project, top):
    assert "give that folder as `path`" in run(project, 'glob("../*/a.py")').error


def test_only_the_command_line_is_widened_and_never_to_a_home_folder(project, top):
    assert "outside the workspace" in run(project, 'read("../lib/a.py")').error
    flow = project.flow_file('flow f\n  return read("../lib/a.py")')
    assert "needle" in project.flux("flow", "run", flow).stdout
    project.env["HOME"] = str(top)
    assert "outside the workspace" in project.flux("flow", "run", flow).stderr


def test_an_added_folder_is_written_under_its_rules_and_kept_for_resume_and_undo(project, other):
    flow = project.flow_file('flow f\n  write(path: "../other/a.txt", content: "new")')
    parked = json.loads(project.flux("flow", "run", flow, "--add-dir", "../other", "--json").stdout)
    assert project.records(parked["session"], Opened)[0].added_folders == (str(other),)
    assert project.flux("resume", parked["session"], "--approve").returncode == 0
    assert (other / "a.txt").read_text() == "new"
    assert project.flux("undo", "last", "--yes").returncode == 0
    assert (other / "a.txt").read_text() == "old\n"

    def write(path):
        source = f'write(path: "{path}", content: "x")'
        return run(project, source, add_dirs=[other], allow=["write(../other/**)", "write(*.lock)"])

    project.env["PATH"] += f":{other}/bin"
    assert [write(path).status for path in ("../other/b/c", "x.lock")] == ["done", "done"]
    for path in ("b/x.lock", ".git/config", ".flux/config.toml", "bin/git", "../beside"):
        assert write(f"../other/{path}").status == "denied"
    (other / "bin").symlink_to("/usr/bin")
    with pytest.raises(UserError, match="PATH goes through its link"):
        write("a")


@needs_sandbox
@pytest.mark.parametrize("added", ["../../other", ".."])
def test_a_confined_command_works_in_an_added_folder_and_is_undone(project, top, other, added):
    folder = (project.root / added).resolve()
    script = f"echo 1 > here; cd {added}; echo 2 > there; echo 3 > .git/planted; true"
    flow = project.flow_file(f'flow f\n  proc.run(program: "sh", args: ["-c", "{script}"])')
    assert project.flux("flow", "run", flow, "--add-dir", added, "--yes").returncode == 0
    made = [project.root / "here", folder / "there", folder / ".git/planted"]
    assert [file.exists() for file in made] == [True, True, False]
    assert project.flux("undo", "last", "--yes").returncode == 0
    assert not any(file.exists() for file in made)


@needs_sandbox
def test_a_command_cannot_make_what_an_added_project_denies(project, other):
    command = 'proc.run(program: "touch", args: ["../other/new.lock"])'
    assert "put back" in run(project, command, add_dirs=[other], assume_yes=True).error
    assert not (other / "new.lock").exists()


def test_git_runs_in_an_added_repository_and_in_no_other(project, other):
    def git(expression):
        return run(project, expression, add_dirs=[other], allow=["git_stage"])

    (other / "a.txt").write_text("new\n")
    assert "Begin the other" in git('git_log(repo: "../other")').result
    assert git('git_stage(paths: ["../other/a.txt"], repo: "../other")').result == "staged 1 file"
    assert "+new" in git('git_diff(staged: true, repo: "../other")').result
    commit(project.write("nested/a", "").parent, "Nested")
    assert "another repository" in git('git_log(repo: "nested")').error


def test_notes_come_from_the_top_down_with_their_imports(project, top):
    (top / "AGENTS.md").write_text(
        "top's\n@lib/a.py\n@.env\n@../beside.md\n@~/.ssh/id\n@lib/private/b.py\n"
        "Ask @someone, and see @loop.md.\n```\n@pkg/c.py\n```\n`@pkg/c.py`"
    )
    (top / "loop.md").write_text("looped\n@AGENTS.md\n@1.md")
    for number in range(1, 9):
        (top / f"{number}.md").write_text(f"@{number + 1}.md")
    (project.folder / "beside.md").write_text("hidden")
    project.write("AGENTS.md", "package's")
    told = prompt(project, read_repository=True)
    order = [told.index(it) for it in ("top's", "needle in lib/a.py", "looped", "package's")]
    assert order == sorted(order) and told.count("top's") == 1
    for path in ("../.env", "../../beside.md", "~/.ssh/id", "../lib/private/b.py", "../5.md"):
        assert f"[{path} is left out: " in told
    for absent in ("swordfish", "hidden", "needle in pkg", "someone is left out"):
        assert absent not in told


def test_a_folders_notes_follow_its_first_file_once_and_are_replayed(project):
    project.write("lib/AGENTS.md", "lib's rule")
    project.write("lib/deep/a.py", "")
    project.write("elsewhere/AGENTS.md", "another rule")
    read = call("read", path="lib/deep/a.py")
    host = host_of(project)
    model = ScriptedModel([read, call("write", path="lib/b.py", content=""), "Done", read, "Done"])
    name = host.register_model(model)
    session = finish(host.start_turn("Go", model=name)).session
    project.write("lib/AGENTS.md", "a later rule")
    parked = project.store.runs(session)[0]
    finish(host.resume(parked, answer_of("tester", approve=True), model=name))
    assert asyncio.run(host.replay(session)).result == "Done"
    finish(host.start_turn("Again", session=session, model=name))

    second, last = model.requests[1], model.requests[-1]
    assert '<file path="lib/AGENTS.md">\nlib\'s rule\n' in second.messages[-1].content
    assert last.messages[: len(second.messages)] == second.messages
    assert len({request.system_prompt for request in model.requests}) == 1
    assert sum("rule" in (message.content or "") for message in last.messages) == 1


def test_a_rewound_session_keeps_its_outer_folders(project, top, other):
    host = host_of(project, read_repository=True, add_dirs=[other])
    [turn] = project.store.runs(finish(host.start_turn("Go", model=project.script("Hi"))).session)
    [opened] = project.records(fork_before(host, turn), Opened)
    assert (opened.reads_repository, opened.added_folders) == (True, (str(other),))


def test_a_folder_named_like_the_flux_home_imports_nothing_from_there(project):
    project.home.mkdir(exist_ok=True)
    (project.home / "diary.md").write_text("The user's")
    project.write("$FLUX_HOME/AGENTS.md", "@diary.md")
    project.write("$FLUX_HOME/diary.md", "The project's")
    model = ScriptedModel([call("read", path="./$FLUX_HOME/AGENTS.md"), "Done."])
    outcome = finish(host_of(project, model=model).start_turn("Go"))
    notes = project.records(outcome.session, Told)[-1].messages[0]["content"]
    assert "The project's" in notes and "The user's" not in notes
