"""The git operations, on real repositories. The only remote is a bare one beside the workspace."""

import asyncio
import json
import os
import shutil
import subprocess

import pytest

from flux.system.commands import Command, Sandbox
from flux.system.git import git_profile
from flux.system.local import LocalSystem
from tests.support.approvers import Person
from tests.support.sandbox import needs_sandbox, until

ALLOW = '[permissions]\nallow = ["git_*"]\n'


class Repo:
    def __init__(self, project):
        self.project, self.root, self.home = project, project.root, project.folder
        self.marker = self.home / "ran"
        self.git("config", "--global", "user.name", "Ada")
        self.git("config", "--global", "user.email", "ada@example.com")
        self.git("init", "-b", "main")
        self.commit({"a.txt": "one\n"})
        project.configure(ALLOW)

    def git(self, *args, cwd=None):
        options = {"cwd": cwd or self.root, "env": self.project.env, "text": True}
        return subprocess.check_output(["git", *map(str, args)], **options).strip()

    def commit(self, files):
        for path, text in files.items():
            self.project.write(path, text)
        self.git("add", "-A")
        self.git("commit", "-m", f"Add {', '.join(files)}")

    def script(self, path, body=None):
        """By default it leaves a mark outside the workspace."""
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"#!/bin/sh\n{body or f'touch {self.marker}'}\nexit 0\n")
        file.chmod(0o755)
        return file

    def remote(self):
        self.git("init", "--bare", self.home / "remote.git")
        self.git("remote", "add", "origin", self.home / "remote.git")
        return self.home / "remote.git"

    def enter(self, folder):
        self.project.root = folder

    def attempt(self, op, yes=False, **arguments):
        listed = ", ".join(f"{name}: {json.dumps(value)}" for name, value in arguments.items())
        source = f"flow main\n  $out = {op}({listed})\n  return $out\n"
        environ = self.project.env
        system = LocalSystem(self.project.root, [self.project.home], environ)
        return self.project.run(source, system=system, assume_yes=yes)

    def do(self, op, **arguments):
        outcome = self.attempt(op, **arguments)
        assert outcome.error is None and not outcome.pending, outcome
        return outcome.result

    def refusal(self, op, **arguments):
        outcome = self.attempt(op, **arguments)
        assert outcome.error, outcome
        return outcome.error


@pytest.fixture
def repo(project):
    return Repo(project)


def test_reads_need_no_rule(repo, project):
    project.configure("")
    assert repo.do("git_diff") == "no changes"
    project.write("a.txt", "two\n")
    project.write("new.txt", "")
    assert repo.do("git_status") == "## main\n M a.txt\n?? new.txt"
    assert repo.do("git_diff").endswith("-one\n+two")
    assert repo.do("git_diff", staged=True) == "no changes"
    assert repo.do("git_diff", path="*") == "no changes"
    repo.commit({"b.txt": ""})
    assert repo.do("git_log", limit=1).partition(" Ada: ")[2] == "Add b.txt"
    assert repo.attempt("git_commit", message="Asks").pending


def test_no_repository_and_no_git_are_clear_errors(repo, project):
    shutil.rmtree(repo.root / ".git")
    assert "not a git repository" in repo.refusal("git_status")
    project.env["PATH"] = str(repo.home / "empty")
    assert "install" in repo.refusal("git_status")


@pytest.mark.parametrize(
    "key",
    [
        "core.fsmonitor",
        "filter.x.y.clean",
        "filter.x.y.process",
        "diff.x.textconv",
        "diff.x.command",
        "diff.external",
    ],
)
def test_a_read_runs_no_configured_program(repo, project, key):
    repo.commit({".gitattributes": "*.txt filter=x.y diff=x\n"})
    repo.git("config", key, repo.script("tool"))
    repo.git("config", "filter.x.y.required", str(key.startswith("filter")))
    project.write("a.txt", "two\n")
    assert " M a.txt" in repo.do("git_status")
    assert "+two" in repo.do("git_diff")
    assert not repo.marker.exists()


def test_a_read_leaves_the_index_alone(repo):
    repo.script(".git/hooks/post-index-change")
    os.utime(repo.root / "a.txt", (1, 1))
    before = (repo.root / ".git/index").read_bytes()
    assert (repo.do("git_status"), repo.do("git_diff")) == ("## main", "no changes")
    assert (repo.root / ".git/index").read_bytes() == before
    assert not repo.marker.exists()


def test_a_read_fetches_no_missing_object(repo, project):
    blob = repo.git("rev-parse", "HEAD:a.txt")
    repo.remote()
    repo.git("config", "remote.origin.promisor", "true")
    repo.git("config", "remote.origin.uploadpack", repo.script("tool"))
    (repo.root / ".git/objects" / blob[:2] / blob[2:]).unlink()
    project.write("a.txt", "changed\n")
    assert blob in repo.refusal("git_diff")
    assert not repo.marker.exists()


def test_a_read_stays_out_of_submodules(repo, project):
    project.write("sub/.gitattributes", "* filter=inner\n")
    project.write("sub/f", "one\n")
    for command in (["init"], ["add", "."], ["commit", "-m", "Inner"]):
        repo.git(*command, cwd=repo.root / "sub")
    assert "repository of its own" in repo.refusal("git_stage", paths=["."])
    repo.commit({"b.txt": ""})
    repo.git("config", "filter.inner.clean", repo.script("tool"), cwd=repo.root / "sub")
    project.write("sub/f", "two\n")
    repo.do("git_status")
    repo.do("git_diff")
    assert not repo.marker.exists()


def test_a_subfolder_sees_and_changes_only_itself(repo, project):
    repo.commit({"app/b.txt": "one\n"})
    repo.git("branch", "old", "HEAD~")
    repo.commit({"outer.txt": "one\n"})
    project.write("outer.txt", "two\n")
    project.write("app/b.txt", "two\n")
    repo.enter(repo.root / "app")
    assert repo.do("git_status") == "## main\n M b.txt"
    assert "outer" not in repo.do("git_diff") + repo.do("git_log")
    assert "outside the workspace" in repo.refusal("git_stage", paths=["../outer.txt"])
    assert "outside the workspace" in repo.refusal("git_checkout", branch="old")


def test_another_work_tree_is_not_shown(repo):
    other = repo.home / "other"
    other.mkdir()
    repo.git("config", "core.worktree", other)
    assert "core.worktree" in repo.refusal("git_diff")
    (other / ".git").write_text(f"gitdir: {repo.root}/.git\n")
    repo.enter(other)
    assert "another work tree" in repo.refusal("git_diff")


def test_a_diff_leaves_out_what_may_not_be_read(repo, project):
    repo.commit({".env": "A=1\n", "private/plan": "the plan\n" * 9})
    project.configure('[permissions]\ndeny = ["read(private/**)"]')
    repo.git("mv", "private/plan", "public")
    for path, text in {".env": "A=2\n", "a.txt": "two\n"}.items():
        project.write(path, text)
    repo.git("add", "-A")
    diff = repo.do("git_diff", staged=True)
    assert "+two" in diff and "A=" not in diff and "plan" not in diff
    assert "left out 2 files" in diff
    assert repo.do("git_diff", staged=True, path="public").startswith("[left out 1 file")


def test_flux_home_is_neither_shown_nor_staged(repo, project):
    repo.commit({"state/notes": "one\n"})
    project.write("state/notes", "two\n")
    project.home = repo.root / "state"
    project.configure(ALLOW)
    assert repo.do("git_diff").startswith("[left out 1 file")
    assert "cannot reach" in repo.refusal("git_stage", paths=["."])


def test_a_long_diff_says_that_it_was_cut(repo, project):
    project.write("a.txt", "a line of text\n" * 400_000)
    assert "bytes" in repo.do("git_diff")


@pytest.mark.parametrize("yes", [False, pytest.param(True, marks=needs_sandbox)])
def test_from_an_edit_to_a_push(repo, project, yes):
    remote, before = repo.remote(), set(os.listdir(repo.root / ".git"))
    for name in ("--all", "*", "left"):
        project.write(name, "")
    repo.do("git_checkout", branch="topic", create=True, yes=yes)
    assert repo.do("git_stage", paths=["*", "--all"], yes=yes) == "staged 2 files"
    assert repo.do("git_unstage", paths=["*"], yes=yes) == "unstaged 1 file"
    repo.do("git_commit", message="--amend", body="# Why", yes=yes)
    assert repo.git("show", "--name-only", "--format=%an %B") == "Ada --amend\n\n# Why\n\n\n--all"
    repo.do("git_stage", paths=["."], yes=yes)
    assert repo.git("diff", "--cached", "--name-only") == "*\nleft"
    repo.do("git_push", yes=yes)
    assert repo.git("rev-parse", "topic", cwd=remote) == repo.git("rev-parse", "HEAD")
    repo.do("git_checkout", branch="main", yes=yes)
    repo.do("git_branch", name="spare", yes=yes)
    assert "config" not in repo.do("git_branch", name="spare", delete=True, yes=yes)
    assert "not fully merged" in repo.refusal("git_branch", name="topic", delete=True, yes=yes)
    repo.git("branch", "-D", "topic")
    repo.do("git_checkout", branch="topic", yes=yes)
    assert (repo.root / "--all").exists()
    assert set(os.listdir(repo.root / ".git")) - before <= {"ORIG_HEAD", "packed-refs"}


@pytest.mark.parametrize("name", ["--force", "+main", ":main", "main:other", "@{-1}", "*", "HEAD"])
def test_a_branch_is_only_a_name(repo, name):
    assert "not a branch name" in repo.refusal("git_push", branch=name)
    assert "not a branch name" in repo.refusal("git_checkout", branch=name, create=True)
    assert "not a branch name" in repo.refusal("git_branch", name=name)


def test_a_push_needs_a_configured_remote_and_never_forces(repo):
    remote = repo.remote()
    assert "not a configured remote" in repo.refusal("git_push", remote=str(remote))
    repo.do("git_push")
    repo.git("config", "remote.origin.push", "+refs/heads/main:refs/heads/main")
    repo.git("commit", "--amend", "-m", "Rewritten")
    assert "non-fast-forward" in repo.refusal("git_push")


def test_rules_on_files_hold_through_git(repo, project):
    repo.git("branch", "old")
    repo.commit({"locked/file": ""})
    project.write("private/key", "")
    project.configure(ALLOW + 'deny = ["write(locked/**)", "read(private/**)"]')
    assert "write 'locked/file'" in repo.refusal("git_checkout", branch="old")
    assert "read 'private/key'" in repo.refusal("git_stage", paths=["."])
    assert repo.git("status", "--short", "--branch") == "## main\n?? private/"


def test_a_failure_is_in_gits_words(repo):
    assert "nothing to commit" in repo.refusal("git_commit", message="Empty")


HOOK = """
touch hook-ran {home}/ran
cat {home}/.ssh/key > seen
git config core.fsmonitor planted
common=$(git rev-parse --git-common-dir)
mv $common/hooks $common/aside
mkdir -p $common/hooks $common/modules/planted
for file in hooks/post-commit config.worktree commondir; do
  echo planted > $common/$file; echo planted > $(git rev-parse --git-dir)/$file
done
grep -rl planted $common > planted
"""


@needs_sandbox
@pytest.mark.parametrize("layout", ["plain", "subfolder", "worktree"])
def test_a_hook_is_confined_even_when_a_rule_allows_the_commit(repo, project, layout):
    (repo.home / ".ssh").mkdir()
    (repo.home / ".ssh/key").write_text("private")
    if layout == "worktree":
        repo.git("worktree", "add", repo.home / "linked")
        repo.enter(repo.home / "linked")
    elif layout == "subfolder":
        repo.enter(repo.root / "app")
    root = project.root
    hook = repo.script(root / "hooks/pre-commit", f"cd {root}" + HOOK.format(home=repo.home))
    repo.git("config", "core.hooksPath", hook.parent)
    project.write("b.txt", "")
    repo.do("git_stage", paths=["b.txt"], yes=True)
    repo.do("git_commit", message="Hooked", yes=True)
    assert repo.git("log", "-1", "--format=%an %s", cwd=root) == "Ada Hooked"
    assert (root / "hook-ran").exists() and not repo.marker.exists()
    assert project.read("seen") == project.read("planted") == ""
    assert not (repo.root / ".git/modules").exists()


@needs_sandbox
def test_auto_confines_a_hook_unless_a_person_lets_the_commit_leave(repo, project):
    repo.script(".git/hooks/pre-commit")
    for more, left in (("", False), (', unconfined: "it signs"', True)):
        repo.git("add", project.write(f"{left}.txt", ""))
        source = f'flow main\n  git_commit(message: "m"{more})'
        assert project.run(source, mode="auto", approver=(person := Person())).status == "done"
        assert repo.marker.exists() == bool(person.requests) == left


@needs_sandbox
def test_the_users_includes_and_hooks_work_in_the_sandbox(repo, project):
    repo.script(repo.home / "hooks/commit-msg", 'echo "Checked" >> "$1"')
    (repo.home / "work").write_text("[user]\nname = Lovelace\n[core]\nhooksPath = ~/hooks\n")
    repo.git("config", "--global", "include.path", "work")
    project.write("a.txt", "two\n")
    repo.git("add", ".")
    repo.do("git_commit", message="Two", yes=True)
    assert repo.git("log", "-1", "--format=%an %B") == "Lovelace Two\nChecked"


@needs_sandbox
@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="needs ssh-keygen")
def test_a_confined_commit_is_signed_or_refused(repo, project):
    key = repo.home / "signing"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    for name, value in {"gpg.format": "ssh", "user.signingKey": key, "commit.gpgSign": 1}.items():
        repo.git("config", "--global", name, value)
    project.write("a.txt", "two\n")
    repo.git("add", ".")
    repo.do("git_commit", message="Signed", yes=True)
    assert "SSH SIGNATURE" in repo.git("cat-file", "commit", "HEAD")

    repo.script(".git/hooks/pre-commit")
    assert "hooks/pre-commit" in repo.refusal("git_commit", message="Hooked", yes=True)
    assert str(key) not in git_profile(str(repo.root), "write", project.env).readable

    repo.git("config", "log.showSignature", "true")
    repo.git("config", "gpg.ssh.allowedSignersFile", f"{key}.pub")
    repo.git("config", "gpg.ssh.program", repo.script("tool"))
    assert "Signed" in repo.do("git_log")
    assert not repo.marker.exists()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("core.hooksPath", "hooks"),
        ("include.path", "../not-yet-written"),
        ("core.sshCommand", "sh ./connect"),
        ("credential.helper", "!./helper"),
        ("hook.lint.event", "pre-push"),
        ("remote.origin.pushurl", "inner.git"),
        (None, ".git/hooks/pre-push"),
    ],
)
def test_the_workspaces_code_gets_no_credentials(repo, project, key, value):
    repo.remote()
    (repo.home / ".ssh").mkdir()

    def opened(mode):
        profile = git_profile(str(repo.root), mode, project.env)
        return profile.network, str(repo.home / ".ssh") in profile.readable

    assert (opened("push"), opened("write")) == ((True, True), (False, False))
    repo.git("config", key, value) if key else repo.script(value)
    assert opened("push") == (False, False)
    assert "`unconfined`" in repo.refusal("git_push", yes=True)


def test_the_workspace_cannot_have_a_file_uncovered(repo, project):
    secret = repo.home / "secret"
    secret.write_text("[a]\nb = c\n")
    project.write("settings", f"[core]\nexcludesFile = {secret}\n[include]\npath = {secret}\n")
    (repo.root / "link").symlink_to(secret)
    repo.git("config", "core.attributesFile", "link")
    repo.git("config", "include.path", "../settings")
    assert str(secret) not in git_profile(str(repo.root), "write", project.env).readable


def test_a_git_in_the_workspace_is_never_run(repo, project):
    project.env["PATH"] = f"{repo.script('.venv/bin/git').parent}:{project.env['PATH']}"
    repo.do("git_status")
    assert not repo.marker.exists()


@needs_sandbox
@pytest.mark.parametrize("place", ["hooks", "later"])
def test_what_no_mount_can_protect_is_refused(repo, place):
    if place == "hooks":
        (repo.root / ".git/hooks").rename(repo.home / "hooks")
        (repo.root / ".git/hooks").symlink_to(repo.home / "hooks")
    else:
        repo.git("config", "include.path", place)
    assert f"cannot keep {repo.root}/.git/{place}" in repo.refusal("git_branch", name="b", yes=True)


@needs_sandbox
def test_a_read_is_confined_if_the_workspace_can_edit_its_settings(repo, project):
    """Only an unconfined git can write to the trace."""
    repo.git("config", "include.path", "../settings")
    repo.git("config", "--global", "trace2.normalTarget", repo.marker)
    repo.do("git_status", yes=True)
    assert "status" not in repo.marker.read_text()


@needs_sandbox
def test_the_placeholders_stay_until_the_last_confined_change_ends(repo, project):
    repo.script(".git/hooks/pre-commit", "touch begun; until [ -e go ]; do sleep 0.02; done")
    system = LocalSystem(repo.root, [project.home], project.env)

    def change(*arguments):
        return system.run(Command(("git", *arguments), sandbox=Sandbox(), git="write", timeout=30))

    async def scenario():
        slow = asyncio.create_task(change("commit", "--allow-empty", "-m", "Slow"))
        await until((repo.root / "begun").exists)
        assert (await change("branch", "quick")).code == 0
        assert (repo.root / ".git/commondir").exists()
        project.write("go", "")
        assert (await slow).code == 0

    asyncio.run(scenario())
    assert not (repo.root / ".git/commondir").exists()


def test_a_change_that_times_out_is_not_retried(repo, project, monkeypatch):
    monkeypatch.setattr("flux.ops.git.client._CHANGE_SECS", 1)
    repo.script(".git/hooks/pre-commit", "echo ran >> count; sleep 60")
    system = LocalSystem(repo.root, [project.home], project.env)
    outcome = project.run('flow main\n  retry 2\n    git_commit("Slow")\n', system=system)
    assert "may have taken effect" in outcome.error
    assert "git commit timed out after 1 s" in outcome.error
    assert project.read("count") == "ran\n"


def test_a_failed_read_names_its_command(repo, project):
    project.write(".git/index", "broken")
    system = LocalSystem(repo.root, [project.home], project.env)
    assert "git status failed" in project.run("flow main\n  git_status()\n", system=system).error


@pytest.mark.parametrize("staged", [False, True])
def test_a_diff_masks_every_version_of_a_secret_file(repo, project, staged):
    repo.commit({".env": "API_KEY=committed-hush-value\n"})
    project.write(".env", "API_KEY=staged-hush-value\n")
    repo.git("add", ".env")
    project.write(".env", "API_KEY=working-hush-value\n")
    project.configure('[permissions]\nallow = ["read(.env)"]')
    diff = repo.do("git_diff", staged=staged)
    assert diff.endswith("-API_KEY=[redacted:API_KEY]\n+API_KEY=[redacted:API_KEY]")


def test_denying_processes_denies_hooks(repo, project):
    project.configure(ALLOW + 'deny = ["proc.run"]')
    project.write("a.txt", "two\n")
    repo.do("git_stage", paths=["a.txt"])
    repo.script(".git/hooks/pre-commit")
    assert "deny proc.run" in repo.refusal("git_commit", message="Hooked")
    assert not repo.marker.exists()


@needs_sandbox
def test_a_checkout_that_nobody_approved_leaves_a_file_that_asks(repo, project):
    repo.git("branch", "old")
    repo.commit({"careful/file": ""})
    project.configure(ALLOW + 'ask = ["write(careful/**)"]')
    assert "needs approval" in repo.refusal("git_checkout", branch="old")
    project.configure('[permissions]\nask = ["write(careful/**)"]')
    repo.do("git_checkout", branch="old", yes=True)
    assert not (repo.root / "careful").exists()


@pytest.mark.parametrize("yes", [False, pytest.param(True, marks=needs_sandbox)])
def test_a_hook_has_the_users_path_and_a_failure_says_where_it_ran(repo, project, yes):
    tools = repo.script(".venv/bin/lint", "echo untidy; exit 1").parent
    project.env["PATH"] = f"{tools}:{project.env['PATH']}"
    for mode in ("write", "push"):
        assert str(tools) not in git_profile(str(repo.root), mode, project.env).env["PATH"]
    repo.script(".git/hooks/pre-commit", "exec lint")
    error = repo.refusal("git_commit", message="Linted", yes=yes)
    assert "untidy" in error and ("ran in the sandbox" in error) == yes


def test_without_bubblewrap_the_refusal_names_git(repo, project):
    (repo.home / "bin").mkdir()
    (repo.home / "bin/git").symlink_to(shutil.which("git"))
    project.env["PATH"] = str(repo.home / "bin")
    error = repo.refusal("git_branch", name="b", yes=True)
    assert "git" in error.partition("must run in the sandbox")[0][-7:]


def test_a_read_turns_off_the_hooks_that_settings_name(repo, project):
    repo.git("config", "hook.lint.event", "post-index-change")
    env = git_profile(str(repo.root), "read", project.env).env
    (key,) = (name for name, value in env.items() if value == "hook.lint.enabled")
    assert env[key.replace("KEY", "VALUE")] == "false"
