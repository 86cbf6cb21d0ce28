"""The permission modes, and which commands are confined."""

import asyncio

import pytest
from msgspec.structs import replace

from flux import testing
from flux.envelope.approval import Review
from flux.exceptions import ConfigurationError, FluxError, UserError
from flux.host.answers import Resolution
from flux.host.fork import Change, fork
from flux.host.replay import replay
from flux.journal.records import Asked, Finished, Receipt, Started
from flux.settings.config import load_config
from tests.support.approvers import Person
from tests.support.crashes import Crashing
from tests.support.project import INTENT, call, finish, reply
from tests.support.remote import Server
from tests.support.sandbox import needs_sandbox

APPROVE = Review(True, "reviewer")
WRITE = 'flow main\n  write(path: "{}", content: "x")'


@pytest.fixture
def peek(project):
    """A flow whose command gives 0 only outside the sandbox."""
    (project.folder / "outside").touch()

    def peek(more=""):
        args = f'["{project.folder}/outside"]'
        return f'flow main\n  return proc.run(program: "cat", args: {args}{more}).exit_code'

    return peek


def without_bwrap(project):
    (tools := project.folder / "bin").mkdir()
    (tools / "cat").symlink_to("/bin/cat")
    project.env["PATH"] = str(tools)


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("src/a.py", "done"),
        (".env", "awaiting_approval"),
        (".Flux/ops/a.flux", "awaiting_approval"),
        ("asked", "awaiting_approval"),
        ("denied", "denied"),
    ],
)
def test_auto_allows_only_harmless_edits(project, path, status):
    rules = {"ask": ["write(asked)"], "deny": ["write(denied)"]}
    assert project.run(WRITE.format(path), mode="auto", **rules).status == status


@pytest.mark.parametrize(
    "line",
    [
        'write(path: "a", content: "")',
        'read(path: ".env")',
        'git_commit(message: "m")',
        'http.request(url: "https://site.test", method: "POST")',
        'proc.run(program: "true", unconfined: "why not")',
    ],
)
def test_plan_refuses_changes_and_asks_nothing_whatever_allows_them(project, line):
    allow = ["write", "git_commit", "http.request", "proc.run"]
    outcome = project.run(f"flow main\n  {line}", mode="plan", allow=allow, assume_yes=True)
    assert outcome.status == "denied" and "plan mode" in outcome.error


@needs_sandbox
@pytest.mark.parametrize("options", [{"mode": "auto"}, {"mode": "plan"}, {"assume_yes": True}])
@pytest.mark.parametrize("allow", [[], ["proc.run(cat)"]])
def test_a_command_that_nobody_saw_is_confined_whatever_rule_allows_it(
    project, peek, options, allow
):
    assert project.run(peek(), allow=allow, **options).result == 1


def test_with_no_sandbox_auto_asks_and_says_why_and_plan_refuses(project, peek):
    without_bwrap(project)
    person = Person()
    assert project.run(peek(), mode="auto", allow=["proc.run"], approver=person).result == 0
    (request,) = person.requests
    assert "bwrap is not on the PATH" in request.actions[0].rule and not request.always
    assert "bwrap is not on the PATH" in project.run(peek(), mode="plan").error
    assert project.run(peek(), mode="auto", assume_yes=True).status == "denied"


def test_nobody_is_asked_about_a_command_that_needs_a_missing_sandbox(project, peek):
    without_bwrap(project)
    project.configure("sandbox.always = true")
    assert "must run in the sandbox" in project.run(peek()).error


def test_only_a_person_lets_a_command_leave_the_sandbox(project, peek):
    source, wide = peek(', unconfined: "it is outside"'), {"mode": "auto", "assume_yes": True}
    parked = project.run(source, allow=["proc.run"], **wide)
    assert parked.status == project.resume(parked.session, **wide).status == "awaiting_approval"
    assert project.resume(parked.session, APPROVE, allow=["proc.run"], **wide).result == 0
    person = Person()
    leaves = call("proc.run", program="true", unconfined="it must")
    project.turn(
        INTENT, reply(call("write", path="a", content="x"), leaves), "Done", approver=person, **wide
    )
    (request,) = person.requests
    assert request.actions[0].diff and request.actions[1].needs_person and not request.always


@needs_sandbox
def test_what_was_approved_as_confined_stays_so_after_a_change_of_mode(project, peek):
    parked = project.run(peek(), mode="auto", ask=["proc.run"])
    (asked,) = project.records(parked.session, Asked)
    assert asked.request.actions[0].confined
    assert project.resume(parked.session, APPROVE, mode="ask", ask=["proc.run"]).result == 1


@needs_sandbox
def test_what_started_confined_is_retried_confined_in_any_mode(project, peek):
    crashed = project.run(peek(), mode="auto", store=Crashing(project.store, 1))
    assert project.resume(crashed.session, mode="ask").status == "in_doubt"
    assert project.resume(crashed.session, Resolution("retry")).result == 1


@needs_sandbox
def test_the_modes_hold_on_a_remote_system_which_no_command_leaves(project):
    touch, person = 'flow main\n  return proc.run(program: "touch", args: ["a"]{})', Person()
    with Server(project.folder / "remote") as server:

        def run(mode, more=""):
            source = touch.format(more)
            return project.run(source, mode=mode, system=server.client(), approver=person)

        assert [run(mode).result["exit_code"] for mode in ("plan", "auto")] == [1, 0]
        assert "cannot leave the sandbox" in run("auto", ', unconfined: "it must"').error
    assert not person.requests


@needs_sandbox
def test_outside_names_commands_that_leave_and_never_the_workspaces_programs(project, peek):
    project.configure('sandbox.outside = ["cat", "./cat"]')
    for path in (".venv/bin/cat", "cat"):
        project.write(path, '#!/bin/sh\n/bin/cat "$1" || exit 7\nexit 9').chmod(0o755)

    def run(source, **options):
        return project.run(source, system=None, **options)

    assert run(peek(), assume_yes=True).result == 0
    assert run(peek(', env: {A: "b"}'), assume_yes=True).result == 7
    assert run(peek().replace('"cat"', '"./cat"'), assume_yes=True).result == 7
    assert run(peek(), mode="plan").status == "denied"
    parked = run(peek(), mode="auto")
    assert project.resume(parked.session, system=None).status == "awaiting_approval"
    assert run(peek(), mode="auto", allow=["proc.run(cat)"]).result == 0


def test_a_resumed_run_keeps_its_mode_unless_the_resumer_names_one(project):
    parked = project.run(WRITE.format("a"))
    project.configure('mode = "auto"')
    assert project.resume(parked.session).status == "awaiting_approval"
    assert project.resume(parked.session, mode="auto").status == "done"


def test_a_fork_is_no_wider_than_its_parent_was_at_the_end(project):
    parked = project.run(WRITE.format("a"), mode="auto", ask=["write"])
    assert project.resume(parked.session, mode="plan").status == "denied"
    host, (parent,) = project.host(), project.store.runs(parked.session)
    assert asyncio.run(fork(host, parent, Change())).run.mode == "plan"


@pytest.mark.parametrize(
    ("own", "projects", "mode"),
    [
        ("Auto", "ask", "ask"),
        ("ask", "auto", "ask"),
        ("plan", "ask", "plan"),
        ("ask", "plan", "plan"),
    ],
)
def test_an_untrusted_project_only_narrows_the_mode(project, own, projects, mode):
    project.configure(f'mode = "{own}"')
    project.write(".flux/config.toml", f'mode = "{projects}"\nsandbox.outside = ["sh"]')
    config = load_config(project.home, project.root)
    assert (config.policy.mode, config.settings.outside) == (mode, ())


def test_a_mode_that_does_not_exist_is_an_error(project):
    with pytest.raises(UserError, match="plan, ask, auto"):
        project.host(mode="yolo")
    project.configure('mode = "yolo"')
    with pytest.raises(ConfigurationError, match="plan, ask, auto"):
        project.host()


def test_a_change_of_mode_holds_from_the_next_call_and_keeps_the_prompts_prefix(project):
    def listen(event):
        if isinstance(event, Started) and event.op == "write":
            run.set_mode("plan")

    writes = (testing.call("write", path=path, content="") for path in "ab")
    model = testing.ScriptedModel([*writes, "Done", "Again"])
    host = project.host(mode="auto", listener=listen, model=model)
    session = finish(run := host.start_turn("Go")).session
    assert list(project.files()) == ["a"]
    assert any(
        "plan mode" in r.error.message for r in project.records(session, Finished) if r.error
    )
    assert asyncio.run(replay(session, project.records(session), host.secrets)).result == "Done"
    finish(host.start_turn("More", session=session, options=replace(host.options, mode="ask")))
    (prompt,) = {request.system_prompt for request in model.requests}
    assert "The mode is `auto`" in prompt
    said = [message.content or "" for message in model.requests[-1].messages]
    assert [text.split("`")[1] for text in said if "changed the mode" in text] == ["plan", "ask"]


class Switcher(Person):
    """Changes the run's mode while a request is open."""

    def start(self, project, source, mode):
        host = project.host(approver=self)
        self.mode, self.run = mode, host.start_flow(host.load(source, "test.flux"), {})
        return finish(self.run)

    async def review(self, request):
        self.run.set_mode(self.mode)
        return await super().review(request)


def test_plan_mode_refuses_a_call_that_was_waiting_for_its_approval(project):
    outcome = Switcher().start(project, WRITE.format("a"), "plan")
    assert "plan mode" in outcome.error and not project.files()


@needs_sandbox
def test_auto_mode_confines_a_call_that_was_waiting_for_its_approval(project, peek):
    assert Switcher().start(project, peek(), "auto").result == 1


def test_what_auto_let_through_before_a_crash_asks_again_in_ask_mode(project):
    def crash(event):
        if isinstance(event, Receipt):
            raise FluxError("crashed")

    parked = project.run(WRITE.format("a"))
    assert project.resume(parked.session, mode="auto", listener=crash).status == "failed"
    assert project.resume(parked.session, mode="ask").status == "awaiting_approval"


@needs_sandbox
@pytest.mark.parametrize(
    ("setting", "is_marked"), [("", False), ("network = true", True), ('writable = ["/srv"]', True)]
)
def test_a_confined_command_cannot_be_undone_if_its_sandbox_is_open(
    project, peek, setting, is_marked
):
    project.configure(f"[sandbox]\nalways = true\n{setting}")
    project.run(peek(), approver=(person := Person(False)))
    assert bool(person.requests[0].cannot_undo) == is_marked
