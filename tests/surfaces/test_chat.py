"""A chat, through a view that records what it is shown and gives scripted answers."""

import asyncio
import json
import subprocess
import sys

from flux import Agent, ToolContext, testing, tool
from flux.journal.records import Finished, Opened
from flux.sdk.hosting import register_agent
from flux.services.chat.chat import Chat, Options
from flux.services.chat.commands import COMMANDS
from flux.services.chat.view import Decision, Diff, Notice, Reply, Said, Step, Table
from flux.testing import ScriptedModel
from tests.support.project import INTENT, call, reply

YES = Decision("yes")


class Recorder:
    """Submits each line when the chat is idle. An answer that is a function is given the chat."""

    def __init__(self, chat, lines, answers, watch):
        self.chat, self.lines, self.answers, self.watch = chat, list(lines), list(answers), watch
        self.entries, self.asked, self.statuses = [], [], []

    def show(self, entry):
        self.entries.append(entry)
        self.watch(self.chat, entry)

    def clear(self):
        self.entries.clear()

    def show_status(self, status):
        self.statuses.append(status)

    async def ask_approval(self, *asked):
        self.asked.append(asked)
        answer = self.answers.pop(0)
        if callable(answer):
            answer(self.chat)
            await asyncio.Event().wait()
        return answer

    ask_question = ask_doubt = ask_approval

    async def talk(self):
        running = asyncio.create_task(self.chat.run(self))
        for line in [*self.lines, "/quit"]:
            await asyncio.sleep(0)
            while not running.done() and (self.chat.status.is_busy or self.chat.status.queued):
                await asyncio.sleep(0.005)
            self.chat.submit(line)
        await running
        await self.chat.host.aclose()

    def shown(self, kind):
        return [entry for entry in self.entries if isinstance(entry, kind)]

    def texts(self, kind):
        return [entry.text for entry in self.shown(kind) if getattr(entry, "is_done", True)]


def talk(project, *lines, answers=(), watch=lambda chat, entry: None, host=None, **options):
    chat = Chat(host or project.host(), Options(project.home, **options))
    view = Recorder(chat, lines, answers, watch)
    asyncio.run(view.talk())
    return view


def write(path, content):
    return reply(call("write", path=path, content=content))


def test_a_refusal_is_explained_and_an_approved_edit_can_be_seen_and_undone(project):
    project.write("a.txt", "old\n")
    model = project.script(
        INTENT, write("a.txt", "bad\n"), write("a.txt", "new\n"), "Done.", "Hello."
    )
    answers = [Decision("no", "not that"), YES, YES]
    lines = "Go", "Hi", "/diff", "/undo", "/diff", "/undo"
    view = talk(project, *lines, answers=answers, model=model)

    assert "-old\n+bad\n" in view.asked[0][0].actions[0].diff
    refused = next(r for r in project.records(view.chat.session, Finished) if r.error)
    assert refused.use and "not that" in refused.error.message
    assert view.texts(Diff) == ["--- a/a.txt\n+++ b/a.txt\n@@ -1 +1 @@\n-old\n+new\n"]
    assert view.texts(Notice) == [
        'Undid run 1 ("Go").\n  restored a.txt',
        "No file differs from how this session found it.",
        "Nothing to undo.",
    ]
    assert project.read("a.txt") == "old\n"
    assert talk(project, session=view.chat.session).texts(Notice) == view.texts(Notice)[:1]


def test_cancelling_ends_the_command_gives_back_the_queue_and_keeps_the_session(project):
    slow = call("proc.run", program=sys.executable, args=["-c", "import time; time.sleep(60)"])

    def interrupt(chat, entry):
        if isinstance(entry, Step) and entry.state == "running":
            chat.submit("Never sent")
            asyncio.get_running_loop().call_later(0.05, chat.cancel)

    model = project.script(INTENT, reply(slow), "Still here.")
    view = talk(project, "Go", "Again", answers=[YES], watch=interrupt, model=model)

    assert view.shown(Step)[-1].state == "failed"
    assert view.texts(Said) == ["Go", "Again"]
    assert "Not sent: Never sent" in view.texts(Notice)
    assert ("Never sent",) in [status.queued for status in view.statuses]
    assert [i.status for i in project.store.runs(view.chat.session)] == ["cancelled", "done"]


def test_input_during_the_last_reply_starts_the_next_turn(project):
    def type_ahead(chat, entry):
        if isinstance(entry, Reply) and entry.is_done and entry.text == "First.":
            chat.submit("Two")

    view = talk(project, "One", watch=type_ahead, model=project.script("First.", "Second."))
    whole = [entry.text for entry in view.entries if getattr(entry, "is_done", True)]
    assert whole == ["One", "First.", "Two", "Second."]


def test_quitting_parks_what_is_asked_and_resuming_asks_again(project):
    question = reply(call("ask_user", question="Which?", options=["a", "b"]))
    model = project.script(INTENT, question, write("b.txt", "b"), "Done.")
    session = talk(project, "Go", answers=[Chat.quit], model=model).chat.session

    view = talk(project, answers=["b", Chat.quit], session=session)
    assert view.asked[0] == ("Which?", ("a", "b"))
    assert project.store.runs(session)[0].status == "awaiting_approval"

    view = talk(project, f"/resume {session[:5]}", answers=[YES])
    assert view.texts(Said) == ["Go", "b"]
    assert view.texts(Reply) == ["Done."]
    assert project.read("b.txt") == "b"


def test_an_effect_that_a_crash_left_in_doubt_is_put_to_the_person(project):
    run = reply(call("proc.run", program="true"))
    host = project.host(assume_yes=True)
    model = project.script(INTENT, run, "Done.")

    class Crash(BaseException):
        pass

    async def crash(command, *callbacks):
        raise Crash

    async def interrupted():
        turn = host.start_turn("Go", model=model)
        try:
            await turn.execute()
        except Crash:
            return turn.journal.session

    host.system.run = crash
    session = asyncio.run(interrupted())
    view = talk(project, answers=["done"], session=session, host=project.host(assume_yes=True))
    assert "proc.run was started" in view.asked[0][0]
    assert view.texts(Reply) == ["Done."]


def test_sub_agents_are_named_on_their_steps_and_their_approvals(project):
    task = reply(call("task", role="worker", task="Write"))
    model = project.script(task, write("a.txt", "a"), "Written.", "Done.")
    view = talk(project, "Go", answers=[YES], model=model)
    assert view.asked[0][0].agent == "worker"
    ended = [(step.op, step.agent) for step in view.shown(Step) if step.state == "done"]
    assert ended == [("intent", None), ("write", "worker"), ("task", None)]


def test_the_commands_that_only_show(project):
    model = project.script("Hello.", "A summary.", "Anew.")
    view = talk(project, "Hi", "/help", "/sessions", "/usage", "/evidence", "/compact", model=model)
    helped, sessions, usage, evidence = view.shown(Table)
    assert len(helped.rows) == len(COMMANDS)
    assert sessions.rows[0][0] == f"{view.chat.session} *"
    assert usage.rows[0][:2] == (model, "1")
    assert evidence.rows[0][1] == "model.call"
    assert view.texts(Reply) == ["Hello."]
    assert "Compacted" in view.texts(Notice)[0]


def test_a_model_is_chosen_inside_and_clear_starts_another_session(project):
    model = project.script("Hello.")
    view = talk(project, "Hi", "/model nonsense", "/hlep", "/undo x", "/etc/hosts?")
    opening, refusal, unknown, misspelt, undo, path = view.texts(Notice)
    assert "/model" in opening and opening == refusal == path
    assert "nonsense" in unknown and "/help" in misspelt and "number" in undo

    talk(project, f"/model {model}", "Hi", "/clear", "Hi")
    assert len({info.session for info in project.store.runs()}) == 2


def test_no_secret_or_control_sequence_is_shown_or_kept_in_the_history(project):
    project.write(".env", "API_KEY=sk-very-secret-value-123\n")
    model = project.script("\x1b[2JHello", "Long.")
    view = talk(project, "Use sk-very-secret-value-123", "x" * 50_000, model=model)
    assert view.texts(Reply)[0] == r"\x1b[2JHello"
    assert view.chat.history.read() == view.texts(Said)[:1] == ["Use [redacted:API_KEY]"]
    assert (project.home / "history.json").stat().st_mode & 0o777 == 0o600
    assert len(view.texts(Said)[1]) < 3000
    assert len(project.records(view.chat.session, Opened)[1].title) == 50_000


def test_completions(project):
    for path in ("src/calc.py", "my calc.txt", "other.py"):
        project.write(path, "")
    chat = Chat(project.host(), Options(project.home))

    def complete(text):
        return [
            (found.text, found.replaces) for found in asyncio.run(chat.completer.complete(text))
        ]

    assert complete("see @cal") == [("@src/calc.py", 4), ('@"my calc.txt"', 4)]
    assert complete("/u") == [("/usage", 2), ("/undo", 2)]
    assert complete("/model moc") == [("mock", 3)]
    assert complete("me@cal") == complete("a /u") == []


def test_a_skill_that_breaks_later_fails_no_turn(project):
    skill = project.write(".flux/skills/brief/SKILL.md", "Be brief.")

    def remove(chat, entry):
        if isinstance(entry, Reply):
            skill.unlink(missing_ok=True)

    model = project.script("First.", "Second.")
    view = talk(project, "One", "Two", watch=remove, model=model, skills=("brief",))
    assert [info.status for info in project.store.runs(view.chat.session)] == ["done", "done"]


def test_a_warning_is_a_notice_in_a_chat_and_inert_on_stderr_elsewhere(project):
    project.write(".flux/ops/odd.flux", "op odd\n  ???\n")
    project.configure('[plugins.gone]\ncommand = ["./no"]')
    warnings = talk(project, "Hi", model=project.script("Hello.")).texts(Notice)
    assert "flux plugin refresh gone" in warnings[0] and "odd.flux" in warnings[1]

    logs = "import atexit, logging; atexit.register(logging.getLogger('flux').warning, 'a\\x1b[2J')"
    program = f"{logs}; from flux.surfaces.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", program, "--version"], capture_output=True)
    assert done.stderr == b"a\\x1b[2J\n"


def test_a_warning_from_before_the_screen_is_taken_is_shown_on_it(project):
    project.write(".flux/skills/brief/SKILL.md", "Be brief.")
    project.write(".flux/ops/odd.flux", "???")
    chat = Chat(project.host(), Options(project.home, "mock", skills=("brief",)))
    asyncio.run(chat.check_skills())
    view = Recorder(chat, [], [], lambda chat, entry: None)
    asyncio.run(view.talk())
    (warning,) = view.texts(Notice)
    assert "odd.flux" in warning


def test_the_history_keeps_the_latest_messages(project):
    earlier = [f"message {number}" for number in range(500)]
    project.write("../home/history.json", json.dumps(earlier))
    view = talk(project, "Hi", model=project.script("Hello."))
    assert view.chat.history.read() == [*earlier[1:], "Hi"]


def test_cancelling_at_a_question_runs_the_clean_up_which_may_ask(project):
    source = """flow locked
  scope
    await "go?"
  finally
    write(path: "log", content: "released")
"""
    session = project.json("flow", "run", project.flow_file(source))["session"]
    view = talk(project, answers=[Chat.cancel, YES], session=session)

    assert (project.read("log"), view.texts(Notice)[-1]) == ("released", "Cancelled.")
    assert [info.status for info in project.store.runs(session)] == ["cancelled"]


def test_a_python_agent_takes_the_turns_and_its_calls_are_put_to_the_person(project):
    @tool(needs_approval=True)
    def refund(ctx: ToolContext) -> str:
        """Pay."""
        return f"paid {ctx.user_context}"

    model = ScriptedModel([testing.call("refund"), "Paid.", "Bye."])
    chat = Chat(project.host(), Options(project.home))
    agent = Agent("support", model=model, tools=[refund])
    chat.agent = register_agent(chat.host, agent, context=lambda principal: principal.name)
    view = Recorder(chat, ["Refund", "/model mock", "Thanks"], [YES], lambda chat, entry: None)
    asyncio.run(view.talk())

    assert view.texts(Reply) == ["Paid.", "Bye."]
    assert view.texts(Notice) == ["/model is not for support, which has its own model"]
    assert "paid tester" in [message.content for message in model.requests[-1].messages]
    assert view.statuses[-1].model == "support"
