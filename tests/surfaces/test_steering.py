"""Steering a turn, its plan, its limit on calls, and `/rewind`."""

import asyncio
import sys

from flux.host.replay import replay
from flux.journal.records import Told
from flux.loop.history import HistoryState
from flux.media import File
from flux.services.chat.view import Decision, Notice, PlanStep, Reply, Said, Step
from tests.support.project import INTENT, call, reply
from tests.surfaces.test_chat import YES, talk, write

WAIT = "Wait, do not touch b.txt"


def messages(project, session):
    """The session's messages, once each of its runs has been replayed."""
    state, secrets = HistoryState(), project.host().secrets
    for info in project.store.runs(session):
        records = project.store.records(session, info.run)
        asyncio.run(replay(session, records, secrets))
        for record in records:
            state.take(record)
    return state.threads[""].messages


def conversation(project, session):
    return [(each.role, each.content) for each in messages(project, session)]


def on(kind, holds, *lines):
    waiting = list(lines)

    def watch(chat, entry):
        while waiting and isinstance(entry, kind) and holds(entry):
            chat.submit(waiting.pop(0))

    return watch


def test_a_message_during_a_model_call_sends_its_batch_back_unasked(project):
    model = project.script(INTENT, {"text": "Writing.", **write("b.txt", "b")}, "Left alone.")
    watch = on(Reply, bool, "/usage", WAIT, "/model", "Later")
    view = talk(project, "Go", watch=watch, model=model)

    assert not view.asked and project.files() == {}
    assert view.texts(Said) == ["Go", WAIT, "/usage", "/model", "Later"]
    result, *rest = conversation(project, view.chat.session)[4:7]
    assert "sent a message first" in result[1]
    assert rest == [("user", WAIT), ("assistant", "Left alone.")]


def test_a_message_at_an_approval_withdraws_it(project):
    model = project.script(INTENT, write("b.txt", "b"), "Left alone.")
    image = File(b"\x89PNG\r\n\x1a\n" + bytes(30), name="shot.png")
    answers = [lambda chat: chat.submit(f"{WAIT} {chat.images.attach(image)}")]
    view = talk(project, "Go", answers=answers, model=model)

    assert project.files() == {}
    message = messages(project, view.chat.session)[-2]
    assert message.content.startswith(WAIT) and message.parts == [image]


def test_a_message_during_a_batch_stops_the_rest_of_it(project):
    calls = [call("write", path=f"{name}.txt", content="x") for name in "abc"]
    model = project.script(INTENT, reply(*calls), "Left alone.")
    watch = on(Step, lambda step: step.state == "running", WAIT)
    view = talk(project, "Go", answers=[YES], watch=watch, model=model)

    assert list(project.files()) == ["a.txt"]
    b, c, message, _ = conversation(project, view.chat.session)[-4:]
    assert b == c and "sent a message first" in b[1] and message == ("user", WAIT)


def test_a_sub_agent_and_then_its_parent_get_the_message(project):
    task = reply(call("task", role="worker", task="Write"))
    writing = {"text": "Writing.", **write("b.txt", "b")}
    model = project.script(task, writing, write("c.txt", "c"), "Wrote c.", "Done.")
    view = talk(project, "Go", answers=[YES], watch=on(Reply, bool, WAIT), model=model)

    assert list(project.files()) == ["c.txt"]
    child, parent = project.records(view.chat.session, Told)
    assert child.thread and child.messages[0]["content"].endswith(WAIT) and not parent.thread
    assert conversation(project, view.chat.session)[-2] == ("user", WAIT)


def test_at_the_limit_on_calls_the_person_is_asked(project):
    model = project.script(*(reply(call("glob", pattern=f"{n}*")) for n in range(5)))
    view = talk(project, "Go", answers=["Go on", "Stop"], model=model, max_model_calls=2)

    assert [asked[0] for asked in view.asked] == [
        f"This turn has made {n} model calls. Go on?" for n in (2, 4)
    ]
    assert "stopped after 4 model calls" in view.texts(Notice)[-1]
    assert len(conversation(project, view.chat.session)) == 9


def test_the_plan_is_shown_and_survives_compaction_and_resume(project):
    steps = [{"step": "Read", "status": "completed"}, {"step": "Fix", "status": "in_progress"}]
    model = project.script(reply(call("plan.update", steps=steps)), "Begun.", "A summary.")
    view = talk(project, "Go", "/compact", model=model)

    assert view.texts(Notice)[0] == "Plan\n[x] Read\n[>] Fix"
    assert conversation(project, view.chat.session)[0][1].endswith("[x] Read\n[>] Fix")
    resumed = talk(project, session=view.chat.session)
    assert resumed.statuses[-1].plan[1] == PlanStep("Fix", "in_progress")


def three_turns(project):
    code = "open('a.txt', 'w').write('3'); open('made.txt', 'w')"
    command = reply(call("proc.run", program=sys.executable, args=["-c", code]))
    model = project.script(
        INTENT, write("a.txt", "1"), "One.", write("a.txt", "2"), "Two.", command, "Three."
    )
    return talk(project, "First", "Second", "Third", answers=[YES] * 3, model=model).chat.session


def test_rewind_undoes_the_later_turns_under_one_approval_and_forks(project):
    session = three_turns(project)
    refused = talk(project, "/rewind 2", "/rewind 9", answers=[Decision("no")], session=session)
    assert refused.chat.session == session and project.read("a.txt") == "3"
    assert "from 1 to 3" in refused.texts(Notice)[-1]

    view = talk(project, "/rewind", answers=["Second", YES], session=session)
    assert view.asked[0][1] == ("First", "Second", "Third")
    assert list(project.files()) == ["a.txt"] and project.read("a.txt") == "1"
    assert view.texts(Said) == ["First"] and view.texts(Notice)[-1] == "Not sent: Second"
    assert conversation(project, view.chat.session)[-1] == ("assistant", "One.")
    assert conversation(project, session)[-1] == ("assistant", "Three.")

    again = talk(project, "Other", "/rewind 1", answers=[YES] * 2, session=view.chat.session)
    assert project.files() == {} and conversation(project, again.chat.session) == []


def test_rewind_lists_a_prompt_of_several_lines_as_its_words(project):
    view = talk(project, "Fix\n\n  it", "/rewind", answers=["1"], model=project.script("Done"))
    assert view.asked[0][1] == ("Fix it",)


def test_rewind_changes_no_file_if_one_has_been_edited_since(project):
    session = three_turns(project)
    project.write("a.txt", "mine")
    assert talk(project, "/rewind 2", answers=["No"], session=session).chat.session == session

    view = talk(project, "/rewind 2", answers=["y"], session=session)
    assert view.texts(Said) == ["First"]
    assert sorted(project.files()) == ["a.txt", "made.txt"] and project.read("a.txt") == "mine"
