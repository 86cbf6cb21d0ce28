"""What a command changes is recorded, shown and undone, locally and on a remote system."""

import asyncio
import json
import os
import stat
import subprocess

import pytest

from flux.envelope.operation import Operation, parameters, typed
from flux.host.undo import run_to_undo, start_undo
from flux.journal.records import Changed
from flux.services.chat.changes import changes_of
from flux.system import snapshot_scan
from tests.support.project import call, finish, reply
from tests.support.remote import Server
from tests.support.sandbox import needs_sandbox, until

pytestmark = needs_sandbox

SECRET = "s3cr3t-value-0123456789"


def sh(script, op="proc.run"):
    return f'{op}(program: "sh", args: ["-c", {json.dumps(script)}])'


def flow(*calls):
    return "flow work\n" + "".join(f"  {line}\n" for line in calls)


def change(project, *calls, **options):
    outcome = project.run(flow(*calls), assume_yes=True, **options)
    assert outcome.status == "done", outcome.error
    return outcome.session


def undo(project, session, number=None):
    target = run_to_undo(project.store.runs(session), number)
    return finish(start_undo(project.host(assume_yes=True), target))


def tree(project):
    """Each path's mode, and its bytes or its target."""
    found = {}
    for folder, folders, files in os.walk(project.root):
        for path in (os.path.join(folder, name) for name in folders + files):
            mode = os.lstat(path).st_mode
            content = os.readlink(path) if stat.S_ISLNK(mode) else None
            if stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read()
            found[os.path.relpath(path, project.root)] = mode, content
    return found


def recorded(project, session):
    records = project.store.records(session, 1)
    return [c.path for each in records if isinstance(each, Changed) for c in each.changes]


def populate(project):
    for name in ("a", "b", "old/deep/c", "was_file", "was_folder/d", "pkg/e"):
        project.write(name, f"{name}\r\n")
    project.write("binary", bytes(range(256)))
    project.write("tool", "#!/bin/sh\n").chmod(0o750)
    (project.root / "link").symlink_to("a")
    (project.root / "empty").mkdir(0o700)
    return tree(project)


EVERY_KIND = (
    "sed -i s/a/A/ a; mv b renamed; rm -r old; rmdir empty; echo x >> binary; chmod 444 tool;"
    " ln -sfn tool link; mkdir -p new/er; echo n > new/er/f; ln -s /etc new/out; chmod 555 new;"
    " rm was_file; mkdir was_file; touch was_file/g; rm -r was_folder; echo f > was_folder;"
    " mv pkg lib"
)


def test_every_kind_of_change_is_undone_to_the_byte_and_can_be_made_again(project):
    before = populate(project)
    session = change(project, sh(EVERY_KIND))
    after = tree(project)
    outcome = undo(project, session)
    assert (outcome.status, tree(project)) == ("done", before), outcome.error
    assert "cannot be undone" not in outcome.result
    assert (undo(project, session, 2).error, tree(project)) == (None, after)
    for run in "123":
        assert project.flux("replay", session, "--run", run).returncode == 0


def test_edits_and_commands_on_one_file_are_undone_together_even_at_once(project):
    before = populate(project)
    waits = "echo 1 >> a; touch begun; until grep -q B b; do sleep 0.01; done; echo 2 >> b"
    session = change(
        project,
        'edit(path: "a", old_string: "a", new_string: "x")',
        sh("sed -i s/x/y/ a"),
        'append(path: "a", content: "z")',
        "id = " + sh(waits + "; touch ended; sleep 60", "proc.start"),
        sh("until test -e begun; do sleep 0.01; done; echo 3 >> a"),
        'edit(path: "b", old_string: "b", new_string: "B")',
        sh("until test -e ended; do sleep 0.01; done"),
        'append(path: "a", content: "last")',
        "proc.stop(id)",
    )
    assert (undo(project, session).error, tree(project)) == (None, before)


def test_a_folder_that_was_replaced_by_a_link_comes_back(project):
    before = populate(project)
    session = change(project, sh("mv old new; ln -s new old; rm -r pkg; ln -s /usr pkg"))
    assert (undo(project, session).error, tree(project)) == (None, before)


def test_what_a_git_hook_changes_is_undone(project):
    project.write("a", "a")
    for words in ("init -q", "config user.name T", "config user.email t@example.com", "add a"):
        subprocess.run(["git", *words.split()], cwd=project.root, check=True)
    project.write(".git/hooks/pre-commit", "#!/bin/sh\necho tidy > a\n").chmod(0o755)
    session = change(project, 'git_commit(message: "Start")')
    assert project.read("a") == "tidy\n"
    assert "cannot be undone: git_commit" in undo(project, session).result
    assert project.read("a") == "a"


def test_a_cancelled_command_is_recorded(project):
    async def cancelled():
        host = project.host(assume_yes=True)
        run = host.start_flow(host.load(flow(sh("touch a; sleep 60")), "test.flux"), {})
        running = asyncio.create_task(run.execute())
        await until((project.root / "a").exists)
        running.cancel()
        await asyncio.wait([running])
        return run.journal.session

    assert recorded(project, asyncio.run(cancelled())) == ["a"]


def test_a_background_process_is_recorded_in_each_run_but_not_between_them(project):
    script = "for f in 1 2; do until test -e go$f; do sleep .01; done; touch made$f; done; sleep 60"

    made = Operation(
        name="made",
        description="Wait for a file.",
        schema=parameters(name=typed("string", "Its name.")),
        effects=frozenset({"read"}),
        perform=lambda call: until((project.root / call.arguments["name"]).exists),
    )

    async def two_runs():
        async with project.host(assume_yes=True, operations=[made]) as host:
            first = flow(
                sh(script, "proc.start"), 'write(path: "go1", content: "")', 'made("made1")'
            )
            session = (await host.start_flow(host.load(first, "1.flux"), {}).execute()).session
            project.write("mine", "")
            second = host.load(flow('write(path: "go2", content: "")', 'made("made2")'), "2.flux")
            await host.start_flow(second, {}, session=session).execute()
            return session

    changed = project.records(asyncio.run(two_runs()), Changed)
    assert [[change.path for change in each.changes] for each in changed] == [["made1"], ["made2"]]
    assert not any((project.home / "snapshots").glob("[0-9a-f]*"))


def test_a_later_edit_is_left_alone(project):
    project.write("a", "1")
    session = change(project, sh("echo 2 > a"))
    project.write("a", "mine")
    assert "refused a: it has changed since the run" in undo(project, session).error
    assert project.files() == {"a": b"mine"}


def test_a_command_that_times_out_is_recorded(project):
    source = flow('proc.run(program: "sh", args: ["-c", "touch a; sleep 60"], timeout_secs: 1)')
    outcome = project.run(source, assume_yes=True)
    assert "timed out" in outcome.error
    assert recorded(project, outcome.session) == list(project.files())


def test_only_true_dependency_and_build_folders_are_left_out(project):
    project.write(".gitignore", "build/\ndist/\nlocal.db\n")
    project.write("build/script", "source")
    for arguments in (["init", "-q"], ["add", "-f", "build"]):
        subprocess.run(["git", *arguments], cwd=project.root, check=True)
    names = "build/script dist/x target/x node_modules/x env/pyvenv.cfg __pycache__/x local.db"
    script = f"for f in {names}; do mkdir -p $(dirname $f); echo 1 > $f; done"
    session = change(project, sh(script))
    assert recorded(project, session) == ["build/script", "local.db", "target", "target/x"]
    assert "node_modules: what this folder holds is not recorded" in undo(project, session).result


def test_undo_never_removes_the_only_copy_of_what_was_not_kept(project, monkeypatch):
    monkeypatch.setattr(snapshot_scan, "MAX_VALUE_BYTES", 10)
    project.write("large", "x" * 11)
    project.write("node_modules/a", "a")
    project.write("env/pyvenv.cfg", "")
    project.write("env/b", "b")
    session = change(project, sh("mv large moved; mv node_modules packages; rm env/pyvenv.cfg"))
    after = tree(project)
    assert "refused large: it was too large" in undo(project, session).error
    assert tree(project) == after


def test_a_secret_is_restored_and_never_journaled(project):
    project.write(".env", f"API_KEY={SECRET}\n")
    session = change(project, sh("cp .env copy; sed -i s/s3/other/ .env"))
    assert "cr3t-value" not in repr(project.store.records(session, 1)[2:])
    undo(project, session)
    assert project.files() == {".env": f"API_KEY={SECRET}\n".encode()}


def test_a_new_path_that_a_rule_denies_is_put_back(project):
    project.write("a", "a")
    (project.root / "current.lock").symlink_to("a")
    before = tree(project)
    script = "touch x.lock; mkdir -p prod/db; touch prod/db/f; rm current.lock; touch fine"
    deny = ["write(*.lock)", "write(prod/**)"]
    outcome = project.run(flow(sh(script)), assume_yes=True, deny=deny)
    assert outcome.status == "denied"
    assert "x.lock (deny write(*.lock)" in outcome.error
    assert tree(project).keys() - {"prod"} == {*before, "fine"}


def test_the_model_is_told_and_may_not_overwrite_the_change_unseen(project):
    project.write("a", "old\n")
    project.write("b", "same\n")
    intent = call("declare_intent", summary="Work", capabilities=["process", "workspace.write"])
    command = call("proc.run", program="sh", args=["-c", "sed -i s/old/new/ a; mv b c"])
    model = [
        reply(intent),
        reply(command),
        reply(call("write", path="a", content="x")),
        {"text": "done"},
    ]
    outcome = project.turn(*model, assume_yes=True)
    records = project.store.records(outcome.session, 1)
    assert "changed a; created c; removed b" in [getattr(each, "note", None) for each in records]
    assert project.files()["a"] == b"new\n"

    async def shown():
        return [entry.text async for entry in changes_of(project.host(), [records])]

    edit, rename = asyncio.run(shown())
    assert "-old\n+new" in edit
    assert rename == "rename from b\nrename to c\n"
    assert "changed a" in project.flux("show", outcome.session).stdout
    assert undo(project, outcome.session).result.startswith('Undid run 1 ("Go").')


@pytest.mark.parametrize("resumes", [False, True])
def test_what_a_crash_cut_short_is_shown_and_undone(project, resumes):
    project.write("a", "1")
    kill = "echo 2 > a; kill -9 $(cut -d' ' -f4 /proc/$PPID/stat); sleep 60"
    project.write("work.flux", flow(sh("sleep 60", "proc.start"), sh(kill)))
    before = tree(project)
    assert project.flux("flow", "run", "work.flux", "--yes", "--no-sandbox").returncode == -9
    if resumes:
        doubt = project.flux("resume", "last")
        assert "since it began: changed a" in doubt.stdout + doubt.stderr
    done = project.flux("undo", "last", "--yes")
    assert (done.returncode, tree(project)) == (0, before), done.stderr


def test_a_remote_command_is_put_back_exported_and_undone(project):
    with Server(project.folder / "far") as server:
        before = populate(project)
        project.root.rename(server.root)
        project.root.mkdir()
        project.env["FLUX_REMOTE_SYSTEM_TOKEN"] = server.token
        project.configure('[permissions]\ndeny = ["write(*.lock)"]')
        file = project.flow_file(flow(sh(f"{EVERY_KIND}; touch x.lock")))
        far = ("--remote", server.url, "--remote-ca", str(server.ca))
        ran = project.json("flow", "run", file, "--yes", *far)
        assert "which was put back" in ran["error"]
        project.flux("export", ran["session"], "-o", "report.html")
        assert "rename from b" in project.read("report.html")
        assert project.json("undo", ran["session"], "--yes")["status"] == "done"
        assert tree(server) == before


def test_a_rule_holds_in_folders_that_are_not_recorded(project):
    project.write("node_modules/old.lock", "old")
    names = "node_modules/a/x.lock __pycache__/x.lock c/CACHEDIR.TAG c/x.lock prod/CACHEDIR.TAG"
    script = f"for f in {names}; do mkdir -p $(dirname $f); echo 1 > $f; done"
    deny = ["write(*.lock)", "write(prod/**)"]
    outcome = project.run(flow(sh(script)), assume_yes=True, deny=deny)
    assert "was put back" in outcome.error and "still there" not in outcome.error
    assert project.files().keys() == {"node_modules/old.lock", "c/CACHEDIR.TAG"}


def test_a_rule_holds_in_a_workspace_that_is_too_large(project, monkeypatch):
    monkeypatch.setattr(snapshot_scan, "MAX_PATHS", 2)
    options = {"assume_yes": True, "deny": ["write(*.lock)"]}
    assert "was put back" in project.run(flow(sh("touch a b c x.lock")), **options).error
    assert "did not run" in project.run(flow(sh("touch x.lock")), **options).error
    assert project.files().keys() == {*"abc"}
    change(project, sh("touch x.lock"))


def test_a_marker_does_not_end_the_recording_of_a_source_folder(project):
    project.write("src/a", "1")
    change(project, sh("touch src/CACHEDIR.TAG"))
    assert recorded(project, change(project, sh("echo 2 > src/a"))) == ["src/a"]


def test_a_new_folder_is_removed_with_its_caches(project):
    project.write("pkg/a.py", "")
    before = tree(project)
    session = change(project, sh("mv pkg lib; mkdir lib/__pycache__; touch lib/__pycache__/a.pyc"))
    assert (undo(project, session).error, tree(project)) == (None, before)


@pytest.mark.parametrize("flags", [(), ("--no-sandbox",)])
def test_programs_are_looked_up_on_a_remote_system_within_its_bounds(project, flags):
    with Server(project.folder / "far", *flags) as server:
        (mark := server.folder / "mark").touch()
        project.env["FLUX_REMOTE_SYSTEM_TOKEN"] = server.token
        project.configure('sandbox.outside = ["rm"]')
        far = ("--remote", server.url, "--remote-ca", str(server.ca))
        file = project.flow_file(flow(f'proc.run(program: "rm", args: ["-f", "{mark}"])'))
        assert project.json("flow", "run", file, "--yes", *far)["status"] == "done"
        assert mark.exists() != bool(flags)
        file = project.flow_file(flow('proc.run(program: "no-such-program")'))
        assert "no-such-program" in project.json("flow", "run", file, *far)["error"]
