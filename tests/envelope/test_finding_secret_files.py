"""The usual secret files ask, and are registered wherever in the repository they are."""

import asyncio
import os
import subprocess
from functools import partial

import pytest

from flux.envelope.secret_files import register_changed, register_secret_files
from flux.settings.config import default_config
from flux.system import secret_search
from flux.system.local import LocalSystem
from flux.system.remote.client import RemoteSystem
from tests.support import remote

TOKEN = "tok-4f9a1c77e0b3"
SETTING, MASKED = f"API_KEY={TOKEN}\n", "API_KEY=[redacted:API_KEY]\n"


@pytest.fixture(params=["local", "remote"])
def shell(request, project, monkeypatch):
    """Runs a script in `app`, a subfolder of a repository too large for the search at the start."""
    monkeypatch.setattr(secret_search, "QUICK_ENTRIES", 0)
    monkeypatch.setattr(secret_search, "_CLOCK_STEP_NS", 20_000_000)
    project.configure('[permissions]\nallow = ["proc.run"]')
    project.write(".git/HEAD", "")
    project.write(".gitignore", "svc\n.env\n")
    project.write("app/src/main.py", "")
    local = partial(LocalSystem, project.root / "app", environ=project.env)

    def shell(script):
        source = 'flow f(it: String)\n  proc.run(program: "sh", args: ["-c", it])'
        return project.run(source, {"it": script}, system=shell.system).result["stdout"]

    with remote.served_in_a_thread(local) as url:
        shell.system = local() if request.param == "local" else RemoteSystem(url, remote.TOKEN)
        yield shell


def test_which_names_are_secret():
    secret = """.env.production a/.env.development.local .envrc .npmrc k.pem K.PEM prod.env .netrc
        ssh/id_ed25519 example.com.key a/.aws/credentials .streamlit/secrets.toml"""
    ordinary = """.env.example .env.local.sample example.env .env.d.ts env.py .environment.py
        id_rsa.pub key.py credentials node_modules/a/k.pem .venv/lib/site-packages/a/k.pem"""
    is_secret = default_config().policy.is_secret_file
    assert list(filter(is_secret, f"{secret} {ordinary}".split())) == secret.split()


@pytest.mark.parametrize("config", ["", "secret_files = []", 'secret_files = ["vault"]'])
def test_a_usual_one_asks_whatever_is_added(project, config):
    project.configure(config)
    project.write(".env.production", SETTING)
    project.write(".env.example", "API_KEY=put-your-key-here")
    assert project.run('flow f\n  read(".env.production")').pending
    assert project.run('flow f\n  read(".env.example")').result == "API_KEY=put-your-key-here"


@pytest.mark.parametrize("path", ["svc/deep/.env", "../.env", "../other/svc/.env.production"])
def test_a_command_that_prints_one_shows_no_key(project, shell, path):
    project.write(f"app/{path}", SETTING)
    assert shell(f"cat {path}") == MASKED


def test_a_read_shows_no_copy_of_a_key_that_is_kept_deep_down(project, shell):
    project.write("app/svc/deep/.env", SETTING)
    project.write("app/debug.log", SETTING)
    assert project.run('flow f\n  read("debug.log")', system=shell.system).result == MASKED


def test_one_that_a_command_makes_changes_or_removes_is_seen(project, shell):
    project.write("app/svc/.env", SETTING)
    assert shell("cat svc/.env; rm svc/.env; sleep 0.03") == MASKED
    make = "mkdir -p src/new; echo API_KEY=tok-$((7*{}))-a1b2c3d4 | tee src/new/.env; sleep 0.03"
    assert shell(make.format(11)) == shell(make.format(13)) == MASKED


def test_a_server_sends_no_file_from_outside_its_workspace(project, shell):
    project.write(".env", SETTING)
    (project.root / "app/.env").symlink_to("../.env")
    found = asyncio.run(shell.system.secret_files(["*", "../.env"], (), quick=False))
    assert any(file.outside for file in found.files) == isinstance(shell.system, LocalSystem)
    assert all(file.outside for file in found.files if TOKEN.encode() in file.content)
    assert shell("cat .env") == MASKED


def test_huge_and_odd_ones_stop_nothing_and_mask_no_ordinary_text(project, shell):
    line = "MIIDdzCCAl+gAwIBAgIEAgAAuTANBgkqhkiG9w0BAQUFADBaMQswCQYDVQQGEwJJ\n"
    block = f"-----BEGIN CERTIFICATE-----\n{line * 20}-----END CERTIFICATE-----\n"
    project.write("app/ca.pem", block * 4000)
    project.write("app/a/.env.dump", "a row of data\n" * 100_000 + SETTING)
    project.write("app/talk.key", bytes(range(256)))
    project.write("app/node_modules/a/.env", "API_KEY=a-published-test-key")
    os.mkfifo(project.root / "app/.env.pipe")
    shown = shell("sed -n 2p ca.pem; tail -n 2 a/.env.dump; cat node_modules/a/.env")
    assert shown == f"{line}a row of data\n{MASKED}API_KEY=a-published-test-key"


def test_of_many_test_keys_only_some_are_taken_unless_they_are_listed(project):
    for index in range(30):
        project.write(f"testdata/{index}.pem", "")
    project.write("z/deploy/prod/server.pem", "")
    for patterns, total in ((), 26), (["*.pem"], 31):
        found = asyncio.run(LocalSystem(project.root).secret_files(patterns, (), quick=False))
        assert len(found.files) == total and "server.pem" in {file.name for file in found.files}


def test_the_start_lists_few_folders_and_a_later_search_only_changed_ones(project, monkeypatch):
    monkeypatch.setattr(secret_search, "QUICK_ENTRIES", 5)
    monkeypatch.setattr(secret_search, "_CLOCK_STEP_NS", 0)
    for index in range(10):
        project.write(f"{index}/file", "")
    host, listed, scandir = project.host(), [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    for search, total in (register_secret_files, 1), (register_changed, 11), (register_changed, 11):
        asyncio.run(search(host.system, host.policy, host.secrets))
        assert len(listed) == total


@pytest.mark.parametrize("call", ["git_diff()", 'grep("API")'])
def test_a_copy_of_a_key_in_an_ordinary_file_is_masked(project, monkeypatch, call):
    monkeypatch.setattr(secret_search, "QUICK_ENTRIES", 0)
    project.write("notes", "")
    subprocess.run("git init -q && git add notes", shell=True, cwd=project.root, check=True)
    project.write("notes", SETTING)
    project.write("svc/.env", SETTING)
    assert MASKED.strip() in str(project.run(f"flow f\n  {call}").result)


def test_with_no_repository_the_dotenv_of_a_folder_above_is_registered(project):
    (project.folder / ".env").write_text(SETTING)
    flow = 'flow f\n  proc.run(program: "cat", args: ["../.env"])'
    assert project.run(flow, allow=["proc.run"]).result["stdout"] == MASKED
