"""What a person is asked, what "always" then covers, and what only a person grants."""

import shlex

import pytest
from httpx2 import Response

from flux.journal.records import Finished
from flux.system.local import LocalSystem
from tests.support.approvers import Person
from tests.support.project import INTENT, call, reply
from tests.support.web import Web

RUN = """
    flow main(argv: Any, rest: Any, stdin: String)
      proc.run(program: argv, args: rest, stdin: stdin)
"""


def asked_about(project, command, stdin="", **options):
    """The requests for a command, which are refused, so that it runs only if a rule allows it."""
    (program, *rest), person = shlex.split(command), Person(False)
    project.run(RUN, {"argv": program, "rest": rest, "stdin": stdin}, approver=person, **options)
    return person.requests


@pytest.mark.parametrize(
    ("command", "offered"),
    [
        ("pytest tests -x", "pytest"),
        ("git status --short", "git status"),
        ("npm run build -- --watch", "npm run build"),
        ("python3 -m pytest -q", "python3 -m pytest"),
        ("python3 -m pip install x", "python3 -m pip install"),
        ("python3 -u tool.py now", "python3 -u tool.py"),
        ("uv run pytest -q", "uv run pytest"),
        ("rm -r build", "rm -r build"),
        *(
            (line, None)
            for line in ("python3", "/bin/python3.12 -", "sh -c ls", "node -e 1", "env")
        ),
        *(
            (line, None)
            for line in ("sudo ls", "xargs rm", "uv run python", "npx -y a", "git -C a")
        ),
        *((line, None) for line in ("env A=b ls", "docker run alpine", "npm run", "python -m pdb")),
    ],
)
def test_always_offers_the_program_and_its_subcommand(project, command, offered, monkeypatch):
    monkeypatch.setattr("flux.system.programs.check_program", lambda *given: None)  # Any machine.
    (request,) = asked_about(project, command)
    assert request.always == ((f"proc.run({offered})",) if offered else ())


@pytest.mark.parametrize(
    ("rule", "command", "stdin", "asks"),
    [
        ("proc.run(python3 -)", "python3 -", "print(1)", True),
        ("proc.run", "python3", "print(1)", True),
        ("proc.run", "env sh -s a", "ls", True),
        ("proc.run", "sh /dev/stdin", "ls", True),
        ("proc.run", "python3 -i a.py", "print(1)", True),
        ("proc.run(sh)", "sh a.sh", "data", False),
        ("proc.run(cat)", "cat", "data", False),
        ("proc.run(python3)", "python3 -Ic 1", "", True),
        ("proc.run(env)", "env sh -ec true", "", True),
        ("proc.run(sh)", "sh a.sh -c", "", False),
        ("proc.run(sh -c true)", "sh -c true", "", False),
    ],
)
def test_no_allow_rule_covers_a_program_that_it_does_not_show(project, rule, command, stdin, asks):
    assert bool(asked_about(project, command, stdin, allow=[rule])) == asks


@pytest.mark.parametrize(
    ("proposed", "problem"),
    [
        (call("proc.run", program="no-such-program"), "there is no such program"),
        (call("proc.run", program="ls", cwd="absent"), "'absent' does not exist"),
        (call("proc.run", program="ls", cwd=".."), "outside"),
        (call("proc.run", program="ls", env={"A=": ""}), "environment variable"),
        (call("git_commit", message="m"), "repository"),
        (call("http.request", url="https://a.test", headers={"a": {"$secret": "S"}}), "may not go"),
        (call("a2a.send", url="https://a.test", message="m", secret="S"), "may not go"),
        (call("http.request", url="https://a.test", headers={"Host": "b"}), "cannot be set"),
        (call("http.request", url="https://a.test", headers={"a": "b\nc"}), "one line"),
        (call("http.request", url="https://a.test", method="TRACE"), "not a method"),
        (call("web.fetch", url="ftp://a.test"), "malformed URL"),
    ],
)
def test_nobody_is_asked_about_a_call_that_a_guard_will_refuse(project, proposed, problem):
    person = Person(False)
    outcome = project.turn(INTENT, reply(proposed), "Done", approver=person, system=None)
    errors = [r.error.message for r in project.records(outcome.session, Finished) if r.error]
    assert not person.requests and problem in errors[-1]


def test_a_command_may_need_what_its_batch_makes_first(project):
    batch = reply(
        call("write", path="new/a", content=""),
        call("proc.run", program="cp", args=["/bin/touch", "mine"], cwd="new"),
        call("proc.run", program="new/mine", args=["made"]),
    )
    project.turn(INTENT, batch, "Done", approver=Person(), system=None)
    assert "made" in project.files()


def fetch(project, web, url, **options):
    system = LocalSystem(project.root, network=web.network)
    return project.run(f'flow main\n  return web.fetch(url: "{url}")', system=system, **options)


@pytest.mark.parametrize("options", [{}, {"assume_yes": True}, {"allow": ["web.fetch"]}])
def test_a_persons_approval_is_the_grant_for_a_private_address(project, options):
    person, web = Person(always=True), Web()
    assert fetch(project, web, "http://10.0.0.5", approver=person, **options).result == "ok"
    (request,) = person.requests
    assert "10.0.0.5 is a private address" in request.actions[0].rule and not request.always
    assert fetch(project, web, "http://10.0.0.5", assume_yes=True).status == "denied"
    assert len(web.sent) == 1


def test_the_grant_does_not_follow_a_redirect_to_another_port(project):
    web = Web(Response(302, headers={"location": "http://10.0.0.5:81/"}))
    assert fetch(project, web, "http://10.0.0.5", approver=Person()).status == "denied"
    assert len(web.sent) == 1


def test_a_name_is_resolved_only_once_approved_and_asks_again_if_it_proves_private(project):
    web, url = Web(names={"wiki.test": ["10.0.0.5"]}), "https://wiki.test"
    assert fetch(project, web, url, approver=Person(False)).status == "denied"
    assert web.looked_up == []
    assert fetch(project, web, url, approver=Person(False), assume_yes=True).status == "denied"
    assert web.sent == []
    assert fetch(project, web, url, approver=(person := Person())).result == "ok"
    assert "wiki.test is at 10.0.0.5" in person.requests[1].actions[0].rule
