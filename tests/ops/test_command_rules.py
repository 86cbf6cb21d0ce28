"""The rules on paths bind a run's commands, and a failure that they cause says so."""

import subprocess

import pytest

from flux.journal.records import Finished
from tests.ops.test_processes import shell
from tests.support.remote import Server
from tests.support.sandbox import needs_sandbox

pytestmark = needs_sandbox

RULES = """
    [permissions]
    allow = ["proc.run"]
    deny = ["read(private/**)", "write(prod.db)"]
    ask = ["read(notes.txt)"]
    [sandbox]
    always = true
"""


@pytest.fixture
def ruled(project):
    project.configure(RULES)
    for name in ("private/pay.csv", "prod.db", "notes.txt", ".env"):
        project.write(name, f"{name} ")
    return project


def ran(project, script, **options):
    outcome = project.run(shell(script), **options)
    steps = project.records(outcome.session, Finished)
    return next(each for each in steps if each.op == "proc.run")


def test_a_deny_rule_binds_a_command_under_yes(ruled):
    finished = ran(ruled, "cat private/pay.csv; rm prod.db", assume_yes=True)
    assert finished.value["stdout"] == ""
    assert (ruled.root / "prod.db").read_text() == "prod.db "
    assert "hides private/pay.csv (deny read(private/**) in " in finished.note
    assert "keeps prod.db read-only (deny write(prod.db) in " in finished.note


def test_what_would_ask_binds_a_command_that_nobody_approved(ruled):
    assert ran(ruled, "cat notes.txt .env").value["stdout"] == ""
    assert ran(ruled, "cat notes.txt .env", assume_yes=True).value["stdout"] == "notes.txt .env "


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("cat .env", "the secret file .env"),
        ("cat notes.txt", "ask read(notes.txt)"),
        ("git add prod.db", "keeps .git read-only"),
        ("git status", "hides git's history"),
        ("touch /usr/new", "[sandbox] writable"),
        ("cat /home/nobody/settings", "hides the home folder"),
        ("cat missing.txt absent/.env; echo 1 failed; exit 1", None),
    ],
)
def test_a_failure_names_its_cause(ruled, script, cause):
    save = "git init -q; git add private; git -c user.name=A -c user.email=a@a.test commit -qm A"
    subprocess.run(save, shell=True, cwd=ruled.root, check=True)
    note = ran(ruled, script).note or ""
    assert cause in note if cause else "sandbox" not in note


def test_plan_mode_makes_the_workspace_read_only(ruled):
    assert "plan mode" in ran(ruled, "touch new", mode="plan").note
    assert not (ruled.root / "new").exists()


def test_a_rule_binds_where_only_the_remote_system_confines(project):
    project.configure('[permissions]\nallow = ["proc.run"]\ndeny = ["read(pay.csv)"]')
    with Server(project.folder / "server") as server:
        project.env["FLUX_REMOTE_SYSTEM_TOKEN"] = server.token
        for name in ("pay.csv", "open.txt"):
            (server.root / name).write_text(name)
        remote = ("--remote", server.url, "--remote-ca", str(server.ca))
        outcome = project.json("flow", "run", project.flow_file(shell("cat *")), *remote)
    assert outcome["result"]["stdout"] == "open.txt"
