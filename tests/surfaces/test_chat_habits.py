"""A first prompt, `!command`, pasted images, and the commands that set a conversation up."""

import asyncio

import pytest

from flux.host.user_command import start_user_command
from flux.journal.records import Opened
from flux.services.chat.chat import Chat, Options
from flux.services.chat.images import Images
from flux.services.chat.view import Notice, Said, Table
from flux.testing import ScriptedModel
from tests.support.project import finish
from tests.surfaces.test_chat import YES, Recorder, talk

PNG = b"\x89PNG\r\n\x1a\n"


def test_a_users_command_runs_unasked_reaches_the_model_and_is_undone(project):
    model = ScriptedModel(["Seen."])
    lines = "!echo hello | tr a-z A-Z | tee a.txt", "Look", "/undo"
    view = talk(project, *lines, answers=[YES], host=project.host(model=model))
    assert "exit code 0\nHELLO]\n\nLook" in model.requests[0].messages[0].content
    assert view.texts(Notice)[0] == "HELLO"
    assert (len(view.asked), project.files()) == (1, {})
    again = talk(project, session=view.chat.session, model="mock")
    assert (again.texts(Said)[0], again.texts(Notice)[0]) == (lines[0], "HELLO")


@pytest.mark.parametrize("line", ["!touch a", "!true; touch a"])
def test_a_deny_rule_holds_for_a_users_command(project, line):
    view = talk(project, line, host=project.host(deny=["proc.run(touch)"]), model="mock")
    assert "is denied" in view.texts(Notice)[-1]
    assert project.files() == {}


def test_a_deny_rule_holds_for_a_users_command_that_is_resumed(project):
    host = project.host(deny=["proc.run(touch)"], allow=["proc.run"])
    journal = start_user_command(host, "true; touch a", None, host.options).journal
    journal.release()
    [info] = project.store.runs(journal.session)
    assert finish(host.resume(info)).status == "denied"
    assert project.files() == {}


def test_pasted_text_that_starts_with_a_mark_is_a_prompt(project):
    lines = "! [rejected] main", "![a](b.png)", "!touch a\nand more"
    view = talk(project, *lines, model=project.script("1", "2", "3"))
    assert [info.mode for info in project.store.runs(view.chat.session)] == ["turn"] * 3


def test_effort_permissions_init_and_review(project):
    lines = (
        "/effort HIGH",
        "/init",
        "/effort default",
        "/review main..",
        "/effort x",
        "/permissions",
    )
    host = project.host(deny=["write(a)"])
    view = talk(project, *lines, host=host, model=project.script("1", "2"))
    init, review = project.records(view.chat.session, Opened)
    assert (init.effort, review.effort) == ("high", None)
    assert "AGENTS.md" in init.title and "main.." in review.title
    assert any(it.level == "error" and "/effort takes" in it.text for it in view.shown(Notice))
    assert view.shown(Table)[0].rows[0][:2] == ("deny", "write(a)")


def test_a_dropped_image_goes_only_with_the_message_that_has_its_label(project):
    path = project.write("my shot.png", PNG)
    chat = Chat(project.host(), Options(project.home, project.script("1", "2")))
    forms = str(path), f"'{path}' ", str(path).replace(" ", "\\ "), path.as_uri()
    labels = [chat.images.attach_pasted(form) for form in forms]
    assert labels == [f"[image {number}: {path}]" for number in (1, 2, 3, 4)]
    assert chat.images.attach_pasted(str(project.write("not.png", "text"))) is None
    asyncio.run(Recorder(chat, [f"See {labels[0]}", "Next"], [], lambda *_: None).talk())
    opened = project.records(chat.session, Opened)
    assert [len(each.inputs.get("parts", ())) for each in opened] == [1, 0]


def test_the_clipboards_image_is_attached(project, monkeypatch):
    reader = project.folder / "xclip"
    reader.write_text("#!/bin/sh\nprintf '\\211PNG\\r\\n\\032\\n'")
    reader.chmod(0o755)
    project.write("xclip", "#!/bin/sh\nexit 1").chmod(0o755)  # The workspace's is never run.
    monkeypatch.setenv("PATH", f"{project.root}:{project.folder}")
    images = Images(str(project.root))
    assert [file.data for file in images.named_in(images.attach_clipboard())] == [PNG]


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["rnu"], "did you mean 'run'"),
        (["-m", "mock", "rnu"], "put -- before it"),
        (["fix the bug"], "needs a terminal"),
        (["--", "hello"], "needs a terminal"),
    ],
)
def test_a_mistyped_command_is_no_prompt(project, arguments, error):
    assert error in project.flux(*arguments).stderr
