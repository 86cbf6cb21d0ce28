"""`flux acp`, as a real process, through the protocol's own client."""

import asyncio
import base64
import json
import socket
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import acp
import pytest
from acp import schema

from flux.journal.records import Opened
from tests.support import forking
from tests.support.project import INTENT, call, reply

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(20)).decode()


class Editor:
    """Answers a permission request with the option of the next kind, or as a function does."""

    def __init__(self):
        self.updates, self.requests, self.answers = [], [], []
        self.command_started = asyncio.Event()

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)
        if isinstance(update, schema.ToolCallStart) and update.title == "proc.run sleep 600":
            self.command_started.set()

    async def request_permission(self, session_id, tool_call, options, **_):
        self.requests.append(tool_call)
        if callable(answer := self.answers.pop(0)):
            return {"outcome": await answer(session_id)}
        chosen = next(option for option in options if option.kind == answer)
        return {"outcome": {"outcome": "selected", "optionId": chosen.option_id}}

    async def new(self, folder, *servers, **more):
        made = await self.agent.new_session(cwd=str(folder), mcp_servers=[*servers], **more)
        return made.session_id

    async def say(self, session, text, *blocks, answers=()):
        self.updates, self.answers = [], list(answers)
        prompt = [schema.TextContentBlock(text=text), *blocks]
        return (await self.agent.prompt(session_id=session, prompt=prompt)).stop_reason

    def of(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(update.content.text for update in self.of(kind))


@asynccontextmanager
async def editing(project, *replies):
    (to_agent, stdin), (from_agent, stdout) = socket.socketpair(), socket.socketpair()
    arguments = ["acp", "-m", project.script(*replies)]
    with stdin, stdout, open(project.folder / "stderr", "w") as stderr:
        streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
        process = forking.start(arguments, project.folder, project.env, **streams)
    _, writer = await asyncio.open_connection(sock=to_agent)
    reader, unused = await asyncio.open_connection(sock=from_agent)
    editor = Editor()
    editor.agent = acp.connect_to_agent(editor, writer, reader)
    try:
        assert (await editor.agent.initialize(protocol_version=1)).agent_capabilities.load_session
        yield editor
        writer.write_eof()
        assert await asyncio.to_thread(process.wait, 60) == 0
    finally:
        process.kill()
        await editor.agent.close()
        writer.close()
        unused.close()
        print(errors := (project.folder / "stderr").read_text())
    assert "Traceback" not in errors


def write(content):
    return reply(call("write", path="a.txt", content=content))


def diffs(*calls):
    parts = (part for each in calls for part in each.content or ())
    return [(Path(p.path).name, p.old_text, p.new_text) for p in parts if p.type == "diff"]


def test_an_edit_is_refused_cancelled_and_approved_and_the_session_is_loaded(project):
    old, new = "-- a/x\n\n", "++ b/y\n\n"  # In a diff these look like a file's header.
    project.write("a.txt", old)
    project.write(".claude/commands/tidy.md", "Tidy $ARGUMENTS")
    replies = INTENT, write("bad"), "Not done.", write("worse"), write(new), "It is done."
    unasked = reply(call("edit", path="a.txt", old_string="y", new_string="z"))

    async def main():
        async with editing(project, *replies, unasked, "Also.") as editor:
            agent, session = editor.agent, await editor.new(project.root)

            async def cancel(session):
                await agent.cancel(session_id=session)
                return {"outcome": "cancelled"}

            assert await editor.say(session, "One", answers=["reject_once"]) == "end_turn"
            assert diffs(*editor.requests) == [("a.txt", old, "bad")]
            assert await editor.say(session, "Two", answers=[cancel]) == "cancelled"
            assert project.read("a.txt") == old

            assert await editor.say(session, "Three", answers=["allow_once"]) == "end_turn"
            assert project.read("a.txt") == new
            assert diffs(*editor.of("tool_call_update")) == [("a.txt", old, new)]
            assert editor.text() == "It is done."

            await agent.set_session_mode(session_id=session, mode_id="auto")
            assert editor.of("current_mode_update")[-1].current_mode_id == "auto"
            await editor.say(session, "Four")
            assert diffs(*editor.of("tool_call_update")) == [("a.txt", "y", "z")]

            (listed,) = (await agent.list_sessions(cwd=str(project.root))).sessions
            assert (listed.session_id, listed.title) == (session, "One")
            editor.updates.clear()
            await agent.load_session(cwd=str(project.root), session_id=session, mcp_servers=[])
            assert editor.text("user_message_chunk") == "OneTwoThreeFour"
            assert ("a.txt", old, new) in diffs(*editor.of("tool_call_update"))
            names = {c.name for c in editor.of("available_commands_update")[0].available_commands}
            assert {"undo", "tidy"} <= names and "quit" not in names
            await editor.say(session, "/undo", answers=["allow_once"])
            assert project.read("a.txt") == new

            for folder, id, why in (project.folder, session, "works in"), ("/", "0", "not found"):
                with pytest.raises(acp.RequestError, match=why):
                    await agent.load_session(cwd=str(folder), session_id=id, mcp_servers=[])
            for text, why in ("/quit", "terminal"), ("/nope", "no command"), (" ", "empty"):
                with pytest.raises(acp.RequestError, match=why):
                    await editor.say(session, text)

    asyncio.run(main())


def test_sessions_keep_to_their_folders_and_only_an_offered_answer_approves(project):
    (other := project.folder / "other").mkdir()
    question = reply(call("ask_user", question="Which name?"))
    plan = reply(call("plan.update", steps=[{"step": "Name it", "status": "in_progress"}]))
    slow = reply(call("proc.run", program="sleep", args=["600"]))
    replies = INTENT, write("1"), write("2"), plan, question, "Fine.", slow
    link = schema.ResourceContentBlock(name="a b.txt", uri=(project.root / "a b.txt").as_uri())

    async def unknown(session):
        return {"outcome": "selected", "optionId": "sure"}

    async def main():
        async with editing(project, *replies) as editor:
            first = await editor.new(project.root, additional_directories=[str(other)])
            second = await editor.new(other)
            image = schema.ImageContentBlock(data=PNG, mime_type="image/png")
            await editor.say(first, "See", link, image, answers=[unknown])
            _, opened = project.records(first, Opened)
            assert opened.inputs["input"] == "See a b.txt [image 1: pasted]"
            assert (len(opened.inputs["parts"]), opened.added_folders) == (1, (str(other),))
            with pytest.raises(acp.RequestError, match="only typed text"):
                await editor.say(first, "!cat", link)
            await editor.agent.load_session(cwd=str(project.root), session_id=first)
            assert "unfinished" in editor.text() and len(editor.requests) == 1

            assert await editor.say(second, "Go", answers=["allow_always"]) == "end_turn"
            assert editor.text().endswith("Which name?")
            assert [entry.content for entry in editor.of("plan")[-1].entries] == ["Name it"]
            await editor.say(second, "Ada")
            assert editor.text() == "Fine." and len(project.store.runs(second)) == 2
            assert ((other / "a.txt").read_text(), project.files()) == ("2", {})

            turn = asyncio.create_task(editor.say(second, "Wait", answers=["allow_once"]))
            await editor.command_started.wait()
            await editor.agent.cancel(session_id=second)
            assert await turn == "cancelled"
            assert editor.of("tool_call_update")[-1].status == "failed"

    asyncio.run(main())


def test_the_editors_mcp_server_gets_its_variables_and_its_tools_ask(project):
    tool = {"name": "ping", "description": "Ping", "inputSchema": {"type": "object"}}
    (project.home / "tools.json").write_text(json.dumps([tool]))
    secret, bare = "tok-4f9a1c27e81d0b77", Path(forking.__file__).with_name("bare_mcp.py")
    server = schema.McpServerStdio(
        name="My Tools",
        command="/bin/sh",
        args=["-c", 'echo "$MY_TOKEN" > given; exec "$0" "$1"', sys.executable, str(bare)],
        env=[schema.EnvVariable(name="MY_TOKEN", value=secret)],
    )
    intent = reply(call("declare_intent", summary="Ping", capabilities=["editor-my-tools"]))

    async def main():
        async with editing(project, intent, reply(call("editor-my-tools.ping")), "Ok.") as editor:
            session = await editor.new(project.root, server, server)
            await editor.say(session, f"Use {secret}", answers=["allow_once"])
            assert [request.title for request in editor.requests] == ["editor-my-tools.ping"]
            assert editor.of("tool_call_update")[-1].status == "completed"

    asyncio.run(main())
    assert (project.home / "given").read_text() == f"{secret}\n"
    assert secret.encode() not in project.stored_bytes()
