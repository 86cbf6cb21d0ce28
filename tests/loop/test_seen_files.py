"""A model replaces or deletes no content that it has not seen."""

import asyncio
import json

import pytest

import flux
from flux.host.undo import start_undo
from flux.journal.records import Finished
from flux.models.base import ModelResponse, ToolCall
from flux.tools.builtins import FileReadTool, FileWriteTool
from tests.support.project import INTENT, call, finish, reply

READ = call("read", path="a")
PART = call("read", path="a", limit=1)
MANY = call("read_many", paths=["a"])
WRITE = call("write", path="a", content="new\n")
EDIT = call("edit", path="a", old_string="one", new_string="1")
APPEND = call("append", path="a", content="more\n")
MOVE = call("move", **{"from": "a", "to": "b"})
THEIRS = "one\ntwo\nthe user's line\n"


class Session:
    """Each turn has a new host, as after a restart."""

    def __init__(self, project):
        self.project, self.id, self.replies = project, None, []

    def turn(self, *replies):
        """Gives the errors that the model was told."""
        self.replies += [INTENT, *(reply(*calls) for calls in replies), "Done"]
        outcome = self.project.turn(*self.replies, session=self.id, assume_yes=True)
        assert outcome.status == "done", outcome.error
        self.id, store = outcome.session, self.project.store
        records = store.records(self.id, store.runs(self.id)[-1].run)
        return " ".join(r.error.message for r in records if isinstance(r, Finished) and r.error)


@pytest.fixture
def session(project):
    project.write("a", "one\ntwo\n")
    return Session(project)


@pytest.mark.parametrize("look", [READ, PART, MANY, EDIT, call("write", path="a", content="x")])
def test_a_write_over_the_users_change_is_refused_until_the_file_is_read(project, session, look):
    session.turn([look])
    project.write("a", THEIRS)
    assert "'a' has changed since you last saw it" in session.turn([WRITE])
    assert project.read("a") == THEIRS
    assert (session.turn([READ], [WRITE]), project.read("a")) == ("", "new\n")
    assert asyncio.run(project.host().replay(session.id)).status == "done"


@pytest.mark.parametrize(
    "replies",
    [
        [[EDIT], [WRITE]],
        [[EDIT, WRITE]],
        [[APPEND], [WRITE]],
        [[APPEND, WRITE]],
        [[PART], [WRITE]],
        [[READ, WRITE]],
        [[call("delete", path="a")]],
        [[MOVE], [call("write", path="b", content="")]],
        [[MOVE, call("write", path="b", content="")]],
    ],
)
def test_nothing_but_a_whole_read_shows_the_change(project, session, replies):
    session.turn([READ])
    project.write("a", THEIRS)
    assert "has changed since" in session.turn(*replies)
    assert b"the user's line" in b"".join(project.files().values())


@pytest.mark.parametrize(
    "replies",
    [
        [[WRITE]],
        [[PART], [WRITE]],
        [[READ, EDIT], [WRITE]],
        [[READ, APPEND], [WRITE]],
        [[READ], [EDIT, APPEND, WRITE]],
        [[READ], [APPEND, APPEND], [EDIT], [WRITE]],
        [[READ], [MOVE], [WRITE]],
    ],
)
def test_its_own_changes_and_a_file_that_it_never_read_are_no_obstacle(project, session, replies):
    assert (session.turn(*replies), project.read("a")) == ("", "new\n")


@pytest.mark.parametrize("look", ["read", "path_exists"])
def test_a_file_that_appeared_is_kept(project, session, look):
    session.turn([call(look, path="b")])
    project.write("b", "theirs")
    assert "since you found it missing" in session.turn([call("write", path="b", content="")])


def test_a_command_and_an_undo_change_a_file_too_and_a_flow_may_write_it(project, session):
    tidy = call("proc.run", program="sh", args=["-c", "printf ! >> a"])
    project.configure('[permissions]\nallow = ["proc.run"]')
    assert "has changed since" in session.turn([READ], [tidy], [WRITE])
    session.turn([READ], [WRITE])
    finish(start_undo(project.host(assume_yes=True), project.store.runs(session.id)[-1]))
    assert "has changed since" in session.turn([WRITE])
    project.run('flow f\n  write(path: "a", content: "f")', session=session.id, assume_yes=True)
    assert project.read("a") == "f"


def test_a_binary_file_that_it_has_tried_to_read_can_be_replaced(project, session):
    session.turn([READ])
    project.write("a", b"\0\xff")
    assert "binary" in session.turn([READ], [WRITE])
    assert project.read("a") == "new\n"


def test_a_sub_agent_does_not_replace_its_siblings_new_file(project, session):
    for name in ("x", "y"):
        script = [
            *[reply(call("now"))] * 3 * (name == "y"),
            reply(call("write", path="b", content=name)),
            "Done",
        ]
        project.write(f".flux/{name}.json", json.dumps(script))
        head = f"description: Writes\nmodel: mock/.flux/{name}.json"
        project.write(f".flux/agents/{name}.md", f"---\n{head}\n---\nWrite.")
    first, second = (call("task", role=name, task="Go") for name in ("x", "y"))
    assert "written by another agent" in session.turn([first, second])
    assert "written by another agent" in session.turn([call("write", path="b", content="")])
    assert project.read("b") == "x"


def test_a_python_agent_is_held_to_it(project):
    class Model:
        calls = iter([("file_read", {}), ("file_write", {"content": "new"})])

        async def complete(self, request):
            name, more = next(self.calls, (None, None))
            if name is None:
                return ModelResponse(request.messages[-1].content)
            project.write("a", THEIRS if more else "one")
            return ModelResponse("", [ToolCall(name, name, json.dumps({"path": "a"} | more))])

    agent = flux.Agent("worker", model=Model(), tools=[FileReadTool(), FileWriteTool()])
    result = flux.Runner.run_sync(agent, "Go", host=project.host(assume_yes=True))
    assert ("has changed since" in result.final_output, project.read("a")) == (True, THEIRS)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_with_a_byte_order_mark_is_read(project, encoding):
    project.write("a", "\ufeffcafé\r\n".encode(encoding))
    assert project.run('flow f\n  return read("a")').result == "café\r\n"
