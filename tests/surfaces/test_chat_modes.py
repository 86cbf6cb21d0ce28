"""Permission modes in a chat and on the command line."""

import asyncio
import socket

import pytest

from flux.envelope.modes import mode_set_by
from flux.journal.records import Remote
from flux.present.requests import WITHDRAWN
from flux.services.chat.chat import Chat, Options
from flux.services.chat.view import Decision, Notice, Said, Table
from flux.settings.saved_modes import SavedMode
from flux.system.local import LocalSystem
from tests.support.project import call, reply
from tests.support.sandbox import needs_sandbox
from tests.surfaces.test_chat import talk

COMMANDS = reply(call("declare_intent", summary="Run", capabilities=["process"]))


def modes_of(project, session):
    return [*filter(None, map(mode_set_by, project.records(session)))]


def offered(project, answer, **options):
    """Whether a new chat makes the offer, and the mode that it is then in."""
    chat, asked = Chat(project.host(**options), Options(project.home, "mock")), []
    chat.view = type("View", (), {"show": print, "show_status": print})()

    async def ask(offer):
        asked.append(offer)
        return answer

    asyncio.run(chat.modes.offer_auto(ask))
    return bool(asked), chat.modes.current


def test_a_mode_holds_for_later_turns_and_reaches_the_running_one(project):
    def change(chat, entry):
        if entry == Said("Two"):
            chat.submit("/mode ask")

    lines = "/mode PLAN", "One", "/mode", "/mode fast", "/mode auto now", "Two"
    view = talk(project, *lines, watch=change, model=project.script("First.", "Second."))
    assert modes_of(project, view.chat.session) == ["plan", "plan", "ask"]
    assert [row[0] for row in view.shown(Table)[0].rows] == ["plan *", "ask", "auto"]
    errors = [it.text for it in view.shown(Notice) if it.level == "error"]
    assert "the modes are plan, ask, auto" in errors[0] and "`always`" in errors[1]
    assert str(view.statuses[-1]).startswith("ask mode · ")


def test_a_continued_session_is_no_wider_than_it_was_unless_the_flag_says_so(project):
    project.configure('mode = "auto"')
    session = talk(project, "/mode plan", "Hi", model="mock").chat.session
    assert talk(project, session=session).chat.modes.current == "plan"
    flagged = talk(project, session=session, host=project.host(mode="auto"))
    assert flagged.chat.modes.current == "auto"


@needs_sandbox
@pytest.mark.parametrize(("answer", "mode"), [(True, "auto"), (False, "ask")])
def test_auto_is_offered_once_and_the_answer_lasts(project, answer, mode):
    assert offered(project, answer) == (True, mode)
    assert offered(project, not answer) == (False, mode)
    assert SavedMode(project.home, project.root, "https://elsewhere.example").read() is None


def test_auto_is_not_offered_where_a_mode_was_chosen_or_no_sandbox_works(project):
    assert offered(project, True, mode="ask") == (False, "ask")
    assert offered(project, True, assume_yes=True) == (False, "ask")
    project.configure('mode = "ask"')
    assert offered(project, True) == (False, "ask")
    project.configure("")
    project.env["PATH"] = str(project.folder)
    assert offered(project, True) == (False, "ask")
    warning = talk(project, "/mode auto", model="mock").texts(Notice)[-1]
    assert warning.startswith("In auto mode, commands still ask: ") and "bubblewrap" in warning


def test_a_saved_mode_is_for_chats_alone_and_a_project_can_narrow_it(project):
    talk(project, "/mode auto always", model="mock")
    assert talk(project, model="mock").chat.modes.current == "auto"
    assert "auto in the REPL and TUI" in project.flux("doctor").stdout
    assert modes_of(project, project.json("run", "-m", "mock", "Hi")["session"]) == ["ask"]
    project.write(".flux/config.toml", 'mode = "ask"')
    assert talk(project, model="mock").chat.modes.current == "ask"


def test_the_flag_sets_a_runs_mode(project):
    session = project.json("run", "-m", "mock", "--mode", "Plan", "Hi")["session"]
    assert modes_of(project, session) == ["plan"]


@needs_sandbox
@pytest.mark.parametrize(
    ("mode", "words", "verdict"),
    [
        ("ask", ["proc.run", "ls"], "ask  (default: processes ask"),
        ("auto", ["proc.run", "ls"], "allow  (auto mode"),
        ("auto", ["proc.run", "uname -a"], "ask  (default: processes ask; not confined"),
        ("auto", ["write", "a.txt"], "allow  (auto mode"),
        ("plan", ["write", "a.txt"], "deny  (plan mode"),
    ],
)
def test_explain_judges_a_call_as_a_run_in_that_mode_would(project, mode, words, verdict):
    project.configure('[sandbox]\noutside = ["uname"]')
    assert project.flux("policy", "explain", "--mode", mode, *words).stdout.startswith(verdict)


@needs_sandbox
def test_an_approval_says_where_a_command_runs_and_why_it_would_leave(project):
    def asked(config, **more):
        project.configure(config)
        model = project.script(COMMANDS, reply(call("proc.run", program="ls", **more)), "Done.")
        ((proposal,),) = talk(project, "Go", answers=[Decision("no")], model=model).asked
        return proposal, *proposal.actions

    proposal, action = asked("")
    assert "runs outside the sandbox" in action.note and "unconfined" in proposal.warning
    proposal, action = asked("[sandbox]\nalways = true")
    assert "runs in the sandbox" in action.note and proposal.warning == "with any further arguments"
    proposal, action = asked('mode = "auto"', unconfined="it needs\n\x1b[2Jmy keys")
    assert action.caution.endswith(r"Its reason: it needs\n\x1b[2Jmy keys") and not proposal.always


@needs_sandbox
def test_a_question_about_a_host_is_withdrawn_when_its_command_ends(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        script = f"exec 3<>/dev/tcp/127.0.0.1/{port}; until [ -e stop ]; do sleep .01; done"
        run = reply(call("proc.run", program="bash", args=["-c", script]))
        model, answers = (
            project.script(COMMANDS, run, "Done."),
            [lambda _: project.write("stop", "")],
        )
        view = talk(project, "/mode auto", "Go", answers=answers, model=model)
    ((proposal,),) = view.asked
    assert proposal.actions[0].title == f"sandbox.connect: 127.0.0.1:{port}"
    assert WITHDRAWN in view.texts(Notice)
    assert project.store.runs(view.chat.session)[0].status == "done"


def test_a_remote_projects_mode_narrows_a_saved_one(project):
    (root := project.folder / "theirs" / ".flux").mkdir(parents=True)
    (root / "config.toml").write_text('mode = "ask"')
    remote = Remote("https://elsewhere.example")
    SavedMode(project.home, project.root, remote.url).write("auto")
    host = project.host(system=LocalSystem(root.parent), remote=remote)
    asyncio.run(host.prepare())
    assert Chat(host, Options(project.home, "mock")).modes.current == "ask"
