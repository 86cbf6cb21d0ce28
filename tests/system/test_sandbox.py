"""What a confined process can reach. Every file, socket and home folder here is the test's own."""

import asyncio
import os
import socket
import subprocess
import sys
from glob import glob
from pathlib import Path

import pytest

from flux.exceptions import Denied, RunError
from flux.system.commands import Command, Sandbox
from tests.support.sandbox import needs_sandbox, until

pytestmark = needs_sandbox

PYTHON = os.path.realpath(sys.executable)
CONFINED = Sandbox()


def make(file, text="private", mode=0o755):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    file.chmod(mode)
    return file


def run(system, script, sandbox=CONFINED, **fields):
    return asyncio.run(system.run(Command(("sh", "-c", script), sandbox=sandbox, **fields)))


def said(system, script, **fields):
    return run(system, script, **fields).stdout.head.decode()


def connects(system, family, address, sandbox):
    source = f"import socket; socket.socket({int(family)}).connect({address!r})"
    exit = asyncio.run(system.run(Command((PYTHON, "-c", source), sandbox=sandbox)))
    assert exit.code == 0 or b"[Errno" in exit.stderr.head
    return exit.code == 0


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.fixture
def environ(home):
    return {"HOME": str(home), "PATH": f"{home}/tools/bin:{os.environ['PATH']}"}


@pytest.fixture
def system(open_system, root, environ):
    return open_system(root, [root / "state"], environ)


def test_only_writes_to_the_workspace_last(system, root, home, tmp_path):
    tool = make(home / "tools/bin/tool")
    script = f'echo x >made; echo x >../beside; echo x >~/new; echo x >{tool}; cat "$(mktemp)"'
    assert run(system, script).code == 0
    assert os.listdir(root) == ["made"]
    assert not (tmp_path / "beside").exists()
    assert (os.listdir(home), tool.read_text()) == (["tools"], "private")
    assert said(system, "for at in / /usr /etc; do test -w $at && echo $at; done") == ""


def test_writable_opens_a_folder(system, home):
    run(system, "echo x >~/.cache/pip/wheel", Sandbox(writable=("~/.cache/pip",)))
    assert (home / ".cache/pip/wheel").read_text() == "x\n"


def test_a_link_in_the_workspace_uncovers_nothing(open_system, root, home, environ):
    key = make(home / "keys/key")
    (root / "cache").symlink_to(key.parent)
    system = open_system(root, [], environ | {"PATH": f"{root}/cache:{environ['PATH']}"})
    sandbox = Sandbox(writable=("cache",))
    assert said(system, f"cat {key} cache/key", sandbox=sandbox) == ""


@pytest.mark.parametrize("place", ["beside", "under", "same"])
def test_toolchains_in_the_home_folder_run_and_credentials_are_hidden(
    open_system, root, home, environ, place
):
    names = (".ssh/id_ed25519", ".netrc", ".config/new/token", ".cargo/credentials.toml")
    secrets = " ".join(str(make(home / name)) for name in names)
    make(home / "tools/bin/tool", "#!/bin/sh\ncat ~/tools/lib/data ~/.cargo/registry/crate")
    make(home / "tools/lib/data", "data ")
    make(home / ".cargo/registry/crate", "crate")
    workspace = {"beside": root, "under": make(home / "code/file").parent, "same": home}[place]
    system = open_system(workspace, [], environ)
    assert said(system, f"tool; cat {secrets}; echo x >made") == "data crate"
    assert (workspace / "made").exists()


def test_a_virtual_environment_runs(system, root):
    make(root / ".venv/pyvenv.cfg", f"home = {os.path.dirname(PYTHON)}")
    (root / ".venv/bin").mkdir()
    (root / ".venv/bin/python").symlink_to(PYTHON)
    assert said(system, "python -c 'import sys, ssl; print(sys.prefix)'") == f"{root}/.venv\n"


def test_hidden_places_cannot_be_read_moved_or_made(open_system, root, home, environ):
    files = [make(root / "a/state/db"), make(root / "token"), make(home / ".pyenv/flux/db")]
    hidden = [files[0].parent, files[1], files[2].parent, root / "later/state"]
    system = open_system(root, hidden, environ)
    script = f"cat {' '.join(map(str, files))}; mv a b; rm token; mkdir -p later/state/x a/state/x"
    assert said(system, script) == ""
    assert sorted(root.rglob("*")) == [root / "a", root / "a/state", *files[:2]]


ATTEMPTS = """
for file in .git/config .flux/config.toml; do
    folder=${file%/*}
    echo changed >$file; rm -rf $folder; mv $folder moved; mkdir $folder; echo changed >$file
done
"""


def test_git_and_the_configuration_are_read_only(system, root):
    files = [make(root / ".git/config"), make(root / ".flux/config.toml")]
    assert said(system, ATTEMPTS + "cat .git/config") == "private"
    assert [file.read_text() for file in files] == ["private", "private"]
    assert sorted(os.listdir(root)) == [".flux", ".git"]


def test_they_cannot_be_made_and_nothing_is_left_behind(system, root):
    run(system, ATTEMPTS)
    assert os.listdir(root) == []


def test_the_folder_that_a_git_file_names_is_read_only(system, root):
    make(root / ".git", "gitdir: data/repository\n")
    config = make(root / "data/repository/config")
    run(system, "echo changed >data/repository/config; mv data moved; echo changed >.git")
    assert (config.read_text(), (root / ".git").read_text()[:6]) == ("private", "gitdir")


def test_one_sandbox_ending_does_not_open_another(system, open_system, root, environ):
    async def overlap():
        script = "touch begun; until test -e go; do sleep 0.01; done" + ATTEMPTS
        first = asyncio.create_task(system.run(Command(("sh", "-c", script), sandbox=CONFINED)))
        await until((root / "begun").exists)
        await open_system(root, [], environ).run(Command(("true",), sandbox=CONFINED))
        (root / "go").touch()
        await first

    asyncio.run(overlap())
    assert sorted(os.listdir(root)) == ["begun", "go"]


def test_a_protected_name_that_is_a_link_is_refused(system, root):
    (root / ".flux").symlink_to(make(root / "settings/config.toml").parent)
    with pytest.raises(Denied, match="symbolic link"):
        run(system, "true")


def test_the_network_is_off_unless_it_is_granted(system):
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert not connects(system, server.family, server.getsockname(), CONFINED)
        assert connects(system, server.family, server.getsockname(), Sandbox(network=True))


@pytest.mark.parametrize("network", [False, True])
@pytest.mark.parametrize("place", ["{root}/s", "{root.parent}/s", "\0flux-test-{pid}"])
def test_the_hosts_unix_sockets_are_out_of_reach(system, root, place, network):
    address = place.format(root=root, pid=os.getpid())
    with socket.create_server(address, family=socket.AF_UNIX) as server:
        assert connects(system, server.family, address, None)
        assert not connects(system, server.family, address, Sandbox(network=network))


def test_an_event_loop_runs_with_the_network_on(system):
    script = f"{PYTHON} -c 'import asyncio; asyncio.run(asyncio.sleep(0))'"
    assert run(system, script, Sandbox(network=True)).code == 0


def test_it_has_no_capabilities_and_sees_no_other_process(system):
    assert said(system, "grep CapEff /proc/self/status").split()[1] == "0" * 16
    assert said(system, "echo /proc/[0-9]*") == "/proc/1 /proc/2\n"


def test_a_calls_variables_do_not_reach_bubblewrap(system):
    exit = run(system, "echo $LD_PRELOAD", env={"LD_PRELOAD": "/absent.so"})
    # The loader complains once for each program that it starts.
    assert (exit.stdout.head, exit.stderr.head.count(b"/absent.so")) == (b"/absent.so\n", 1)
    assert "s3cret" not in said(system, "cat /proc/1/cmdline", env={"TOKEN": "s3cret"})


def test_a_program_that_the_sandbox_hides_is_a_clear_error(system, home):
    tool = make(home / "elsewhere/tool", "#!/bin/sh")
    with pytest.raises(RunError, match=r"in the sandbox.*the sandbox hides"):
        asyncio.run(system.run(Command((str(tool),), sandbox=CONFINED)))


@pytest.mark.parametrize(
    ("folder", "problem"), [("workspace/bin", "install bubblewrap"), ("bin", "no namespaces")]
)
def test_without_a_sandbox_nothing_runs(open_system, root, tmp_path, folder, problem):
    bwrap = make(tmp_path / folder / "bwrap", "#!/bin/sh\necho no namespaces >&2; exit 1")
    system = open_system(root, [], {"PATH": str(bwrap.parent)})
    assert problem in asyncio.run(system.sandbox_problem())
    with pytest.raises(Denied, match=f"{problem}.*--no-sandbox"):
        asyncio.run(system.run(Command(("/bin/sh", "-c", ": >ran"), sandbox=CONFINED)))
    assert not Path(root, "ran").exists()


def test_the_systems_password_files_and_keys_are_hidden(system, root, monkeypatch):
    monkeypatch.setattr("flux.system.sandbox_mounts.glob", lambda pattern: glob(f"{root}{pattern}"))
    names = ("etc/shadow", "etc/gshadow-", "etc/ssh/ssh_host_rsa_key", "etc/ssl/private/key")
    for name in names:
        make(root / name)
    make(root / "etc/passwd", "public")
    assert said(system, f"cat etc/passwd {' '.join(names)}") == "public"


def git(folder, *arguments):
    identity = ("-c", "user.name=A", "-c", "user.email=a@example.test")
    command = ("git", *identity, "-c", "protocol.file.allow=always", *map(str, arguments))
    subprocess.run(command, cwd=folder, env={"PATH": os.environ["PATH"]}, check=True)


@pytest.fixture
def repository(tmp_path):
    top = make(tmp_path / "main/app/file").parents[1]
    for step in ("init", "add .", "commit -m First", "tag -m One v1"):
        git(top, *step.split())
    return top


@pytest.mark.parametrize("place", ["main/app", "linked", "linked/app", "main/module"])
def test_a_git_folder_outside_the_workspace_is_read_only(open_system, environ, repository, place):
    git(repository, "worktree", "add", "../linked")
    git(repository, "submodule", "add", repository, "module")
    untracked = make(repository / "untracked")
    system = open_system(repository.parent / place, [], environ)
    script = f"touch new; git status -s .; git describe; git tag v2 || echo kept; cat {untracked}"
    beside = "private" if place == "main/app" else ""
    assert said(system, script) == f"?? new\nv1\nkept\n{beside}"


@pytest.mark.parametrize("target", ["../main/.git", "../main/.git/worktrees/a", "../bare", "own"])
def test_a_git_file_uncovers_no_other_repository(system, root, repository, target):
    git(repository, "worktree", "add", "../a")
    git(repository, "clone", "--bare", ".", "../bare")
    make(root / "own/HEAD", "ref: refs/heads/main\n")
    make(root / "own/gitdir", f"{root}/.git\n")
    make(root / "own/commondir", f"{repository}/.git\n")
    make(root / ".git", f"gitdir: {target}\n")
    assert said(system, "cat ../main/.git/HEAD ../bare/HEAD; echo ran") == "ran\n"


def test_the_history_of_the_home_folder_stays_hidden(open_system, environ, repository):
    system = open_system(repository / "app", [], environ | {"HOME": str(repository)})
    assert said(system, "cat ../.git/HEAD; echo ran") == "ran\n"
