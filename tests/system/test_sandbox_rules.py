"""The rules on paths, as a confined command meets them. Every file here is the test's own."""

import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from flux.envelope.command_limits import path_limits
from flux.exceptions import Denied
from flux.settings.config import load_config
from flux.system import mounts
from flux.system.commands import Command, Sandbox
from flux.system.path_limits import PathLimits, PathRule, SecretLimits
from flux.system.path_patterns import PathPattern
from tests.support.sandbox import needs_sandbox

pytestmark = needs_sandbox

PYTHON = os.path.realpath(sys.executable)


def make(folder, *names, text="private "):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def git(folder, *arguments):
    identity = ("-c", "user.name=A", "-c", "user.email=a@example.com")
    return subprocess.check_output(("git", *identity, *arguments), cwd=folder, text=True)


def commit(folder):
    for arguments in (("init", "-q"), ("add", "-A"), ("commit", "-qm", "Save")):
        git(folder, *arguments)


@pytest.fixture
def environ(tmp_path):
    (tmp_path / "home").mkdir()
    return {"HOME": str(tmp_path / "home"), "PATH": os.environ["PATH"]}


@pytest.fixture
def said(open_system, root, environ):
    def run(script, read=(), write=(), at=root, git=None, **fields):
        rules = [
            tuple(PathRule(PathPattern(glob, workspace=str(at)), f"deny {glob}") for glob in globs)
            for globs in (read, write)
        ]
        limits = PathLimits(unreadable=rules[0], unwritable=rules[1], **fields)
        argv = ("git", *script.split()) if git else ("sh", "-c", script)
        command = Command(argv, sandbox=Sandbox(paths=limits), git=git)
        exit = asyncio.run(open_system(at, [], environ).run(command))
        assert b"bwrap" not in exit.stderr.head
        return (exit.stderr if git else exit.stdout).head.decode()

    return run


def test_a_denied_path_is_hidden_or_read_only_by_any_name(said, root):
    make(root, "a/b/Private/pay.csv", "real/key", "store/inner/key", "node_modules/x/y.secret")
    make(root, "data/prod.db", text="rows")
    (root / "named").symlink_to("real/key")
    (root / "through").symlink_to("store")
    os.link(root / "a/b/Private/pay.csv", root / "twin")
    os.link(root / "data/prod.db", root / "twin.bin")
    script = """
        mv a z; mv a/b a/z; mv data z; ln -s a/b/Private soft; ln data/prod.db hard
        cat a/b/Private/* z/b/*/* soft/* twin real/key store/inner/key node_modules/x/*
        for name in data/prod.db twin.bin hard twin; do echo x >>$name; done
        rm -rf a data twin real; sed -i s/rows/x/ data/prod.db; cat data/prod.db
    """
    read = ["a/b/private/**", "named", "through/inner/key", "*.secret"]
    assert said(script, read, ["prod.db"]) == "rows"
    assert (root / "a/b/Private/pay.csv").read_text() == (root / "twin").read_text() == "private "


def test_the_files_beside_a_denied_one_stay_ordinary(said, root):
    make(root, "svc/deep/.env", "svc/deep/code.py")
    move = f"{PYTHON} -c \"import os; os.rename('svc/deep/code.py', 'code.py')\""
    script = f"{move} && echo x >svc/deep/new && ls /proc/self/fd"
    assert said(script, [".env"], ["svc/deep/code.txt", "missing"]).split() == list("0123")
    assert sorted(os.listdir(root)) == ["code.py", "svc"]


def test_a_command_inherits_no_descriptor_of_a_read_only_folder(said, root):
    make(root, "docs/page")
    assert said("ls /proc/self/fd", write=["docs/**"]).split() == list("0123")


def test_thousands_of_matches_are_covered(said, root):
    make(root, *(f"data/{n}.csv" for n in range(1500)), *(f"db/{n}.db" for n in range(1500)))
    make(root, "data/notes", "db/notes", text="notes ")
    script = "cat data/*.csv; rm db/*.db; echo more >>db/notes; cat data/notes db/notes"
    assert said(script, ["*.csv"], ["*.db"]) == "notes notes more\n"
    assert len(os.listdir(root / "db")) == 1501


def test_more_places_than_can_be_mounted_are_refused(said, root, monkeypatch):
    monkeypatch.setattr(mounts, "MAX_MOUNTS", 100)
    make(root, *(f"{n}/pay.csv" for n in range(100)))
    with pytest.raises(Denied, match="write rules that name their folders"):
        said("cat */*", ["*.csv"])


def test_secret_files_are_hidden_but_for_test_keys_and_those_allowed(said, root):
    make(root, ".env", "svc/id_rsa", "vault/token", text="TOKEN=private")
    make(root, ".env.example", "tests/server.key", ".npmrc", text="open ")
    secrets = SecretLimits((PathPattern("vault/**"),), readable=(PathPattern(".npmrc", True),))
    script = "echo x >.npmrc; cat .env svc/* vault/* .env.example tests/* .npmrc"
    assert said(script, secrets=secrets) == "open open open "


def test_a_rule_on_a_toolchain_outside_the_workspace_binds(said, environ):
    make(Path(environ["HOME"]), ".cargo/config.toml")
    assert said("cat ~/.cargo/config.toml") == "private "
    assert said("cat ~/.cargo/config.toml", [f"{environ['HOME']}/.cargo/*.toml"]) == ""


@pytest.mark.parametrize("limits", [{"read_only": True}, {"write": ["**"]}])
def test_the_whole_workspace_can_be_read_only(said, root, limits):
    make(root, "file", text="text")
    assert said("rm file; touch new; cp file /tmp; cat /tmp/file", **limits) == "text"
    assert os.listdir(root) == ["file"]


def test_history_is_hidden_only_while_it_holds_a_hidden_file(said, root):
    make(root, "code.py", text="code")
    commit(root)
    make(root, "private/pay.csv")
    script = "git show HEAD:code.py; git show HEAD~:private/pay.csv; git stash; git clean -qfd"
    assert said(script, ["private/**"]) == "code"
    commit(root)
    assert said("git show HEAD:private/pay.csv", ["private/**"]) == ""
    git(root, "rm", "-qr", "private")
    commit(root)
    assert said(script, ["private/**"]) == ""
    assert said(script, ["other/**"]) == "codeprivate "


def test_a_nested_repository_hides_its_history_too(said, root):
    make(root, "lib/pay.csv")
    commit(root / "lib")
    assert said("git -C lib show HEAD:pay.csv", ["*.csv"]) == ""


def test_a_hook_is_bound_and_a_commit_keeps_hidden_files(said, root):
    make(root, "private/pay.csv", "prod.db")
    commit(root)
    make(root, ".env")
    message = "-c user.name=A -c user.email=a@example.com commit -q --allow-empty -m Again"
    assert said(message, ["private/**"], [".git/**"], git="write") == ""
    assert git(root, "ls-tree", "-r", "--name-only", "HEAD") == "private/pay.csv\nprod.db\n"

    make(root, ".git/hooks/pre-commit", text="#!/bin/sh\nexec 2>&-; cat .env; rm prod.db; echo ran")
    (root / ".git/hooks/pre-commit").chmod(0o755)
    assert said(message, [".env"], ["prod.db"], git="write") == "ran\n"
    assert (root / "prod.db").exists()
    with pytest.raises(Denied, match=r"history holds private/pay.csv \(deny private.*the hook"):
        said(message, ["private/**"], git="write")


def test_the_rest_of_the_repository_is_visible_and_read_only(said, root):
    make(root, "pyproject.toml", "svc/code.py", text="config ")
    commit(root)
    make(root, ".env", "other/pay.csv")
    make(root, ".venv/bin/tool", text="#!/bin/sh\necho tool")
    (root / ".venv/bin/tool").chmod(0o755)
    script = "rm ../pyproject.toml; cat ../pyproject.toml ../.env ../other/*; tool; git diff"
    assert said(script, ["*.csv"], at=root / "svc", secrets=SecretLimits()) == "config tool\n"


def test_a_home_folder_that_is_a_repository_stays_hidden(said, environ):
    home = Path(environ["HOME"])
    make(home, "diary", "code/file")
    commit(home)
    assert said("cat ../diary", at=home / "code") == ""


AS_A_USER = """
import asyncio, os, sys
from pathlib import Path
from flux.system import local, processes, rule_mounts, ssh_config
from flux.system.commands import Command, Sandbox
from flux.system.path_limits import PathLimits, SecretLimits
import concurrent.futures.thread, shutil
# Not 65534, whom root's files seem to belong to. SSH wants a user with a name.
os.setgroups([]); os.setgid(1); os.setuid(1)
system = local.LocalSystem(Path(sys.argv[1]), [], {"HOME": sys.argv[2], "PATH": "/usr/bin:/bin"})
sandbox = Sandbox(network=True, writable=("~/.ssh",), paths=PathLimits(secrets=SecretLimits()))
exit = asyncio.run(system.run(Command(("sh", "-c", sys.argv[3]), sandbox=sandbox)))
print((exit.stdout.head + exit.stderr.head).decode())
"""


@pytest.mark.skipif(os.getuid() != 0 or not shutil.which("ssh"), reason="needs root and ssh")
def test_for_another_user_ssh_starts_and_a_locked_folder_stays_locked():
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        top.chmod(0o755)
        make(top, "work/locked/.env")
        make(top, "home/.pyenv/site.conf", text="Port 2201\n")
        make(top, "home/.ssh/config", text=f"Include {top}/home/.pyenv/*.conf\n")
        for path in ("work", "work/locked", "home/.ssh/config"):
            os.chown(top / path, 1, 1)
        (top / "work/locked").chmod(0)
        script = "ssh -G -F ~/.ssh/config a | grep ^port; chmod 700 locked; cat locked/.env"
        argv = (sys.executable, "-c", AS_A_USER, top / "work", top / "home", script)
        printed = subprocess.check_output(argv, text=True)
    assert "port 2201" in printed and "private" not in printed


OWN_MOUNTS = """
import ctypes, os
libc, workspace = ctypes.CDLL(None), os.open(".", os.O_RDONLY)
if libc.unshare(0x10020000) == 0:  # A user namespace and a mount namespace.
    libc.mount(b"none", b"/tmp", b"tmpfs", 0, None)
    os.chdir("/tmp")
    libc.pivot_root(b".", b".")
    libc.umount2(b".", 2)
print("tried", flush=True)
os.rename("data", "moved", src_dir_fd=workspace, dst_dir_fd=workspace)
"""


def test_a_command_with_mounts_of_its_own_cannot_move_a_denied_file(said, root):
    make(root, "data/pay.csv")
    make(root, "own.py", text=OWN_MOUNTS)
    assert said(f"{PYTHON} own.py", ["data/pay.csv"]) == "tried\n"
    assert (root / "data/pay.csv").exists()


def test_a_secret_file_with_no_credential_is_shown_and_git_works(said, root):
    pem = "-----BEGIN CERTIFICATE-----\nMIIBszCCAVmgAwIBAgIUQ2k9x7Zp\n-----END CERTIFICATE-----\n"
    make(root, ".npmrc", text="save-exact=true\n")
    make(root, "ca.pem", text=pem)
    commit(root)
    script, limits = "echo x >.npmrc; cat .npmrc ca.pem; git show HEAD:.npmrc", SecretLimits()
    assert said(script, secrets=limits) == f"save-exact=true\n{pem}save-exact=true\n"
    make(root, ".npmrc", text="//r.example/:_authToken=abc\n")
    assert said(script, secrets=limits) == f"{pem}save-exact=true\n"
    commit(root)
    make(root, ".npmrc", text="save-exact=true\n")
    assert said(script, secrets=limits) == f"save-exact=true\n{pem}"


def test_the_rules_of_the_projects_above_narrow(said, root, tmp_path):
    make(root, "private/pay", "a/notes", "a/svc/data/x", "a/svc/y.csv")
    make(root, "a/svc/private/own", text="open")
    rules = 'deny = ["read(private/**)", "read(*.csv)"]\nallow = ["write"]'
    make(root, ".flux/config.toml", text=f"[permissions]\n{rules}")
    make(root, "a/.flux/config.toml", text='permissions.ask = ["read(/notes)", "read(svc/data)"]')
    git(root, "init", "-q")
    policy = load_config(tmp_path / "home", root / "a/svc").policy
    assert {rule.decision for rule in policy.rules} == {"deny", "ask"}
    globs = [rule.pattern.glob for rule in path_limits(policy, None, is_approved=False).unreadable]
    script = "cat ../../private/pay ../notes data/x y.csv private/own"
    assert said(script, globs, at=root / "a/svc") == "open"


def test_a_bubblewrap_that_is_too_old_is_named(open_system, root, tmp_path):
    make(tmp_path, "bin/bwrap", text="#!/bin/sh\necho --add-seccomp-fd")
    (tmp_path / "bin/bwrap").chmod(0o755)

    def problem():
        return asyncio.run(open_system(root, [], {"PATH": f"{tmp_path}/bin"}).sandbox_problem())

    assert "lacks --ro-bind-fd; install" in problem()
    make(tmp_path, "bin/bwrap", text="#!/bin/sh\necho --add-seccomp-fd --ro-bind-fd")
    assert "nsenter is not on the PATH" in problem()


LOCKED = """
import asyncio, os, sys, concurrent.futures.thread, shutil
from pathlib import Path
from flux.envelope.put_back import put_back
from flux.system import local, snapshots
from flux.system.path_limits import PathLimits, PathRule, PathPattern
if os.getuid() == 0:
    os.setgroups([]); os.setgid(1); os.setuid(1)
async def main():
    os.system("mkdir src node_modules; echo 1 >src/a")
    system, rule = local.LocalSystem(Path.cwd()), PathRule(PathPattern("*.lock"), "deny")
    id = await system.snapshot(durable=False, watched=[rule.pattern])
    os.system("echo 2 >src/a; touch node_modules/x.lock; chmod 0 node_modules/* src node_modules")
    found = await system.changes_since(id)
    done = await put_back(system, found, [PathLimits(unwritable=(rule,))], ())
    print(*done.reversed, [each.before for each in found.paths if each.change.path == "src/a"])
    print(os.stat("src").st_mode & 0o777, os.listdir("node_modules"))
asyncio.run(main())
"""


def test_locking_a_folder_hides_no_change():
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o777)
        printed = subprocess.check_output((sys.executable, "-c", LOCKED), cwd=name, text=True)
    assert printed == "node_modules/x.lock [b'1\\n']\n0 []\n"
