"""Images and PDFs in an agent's run: in its input, its session and the journal."""

import asyncio
import sqlite3
from base64 import b64encode
from contextlib import closing

import pytest
from msgspec.structs import replace

from flux import (
    Agent,
    File,
    Flux,
    LoggingMiddleware,
    Message,
    Runner,
    SQLiteSession,
    ToolResult,
    UserError,
    tool,
)
from flux.sdk.hosting import register_agent
from flux.testing import ScriptedModel, call, replay, save_session
from tests.support.files import PDF, png
from tests.support.providers import StandIn

PHOTO, INVOICE = File(png(), name="mug.png"), File(PDF, name="invoice.pdf")
ENCODED = b64encode(PHOTO.data).decode()
# A secret that the photo's base64 happens to hold.
SECRETS = {"PIN": ENCODED[200:208]}


def test_a_file_is_kept_whole_stored_once_never_dumped_and_replays(project):
    model = ScriptedModel(["A mug.", "Red.", "Yes."])
    agent = Agent("support", model=model, middleware=[LoggingMiddleware()])
    session, saved = SQLiteSession(project.folder / "sessions.db"), project.folder / "run.jsonl"
    filler = [{"role": role, "content": "Hm."} for role in ("user", "assistant") * 110]

    async def talk():
        async with Flux(project.root, store=project.home, secrets=SECRETS) as host:
            await Runner.run(agent, ["What is it?", PHOTO], session=session, host=host)
            await session.add_messages(filler)
            await Runner.run(agent, "Its colour?", session=session, host=host)
            last = await Runner.run(agent, "Sure?", session=session, host=host)
            save_session(host, last.session, saved)
        await replay(saved)
        await replay(saved, agent)
        return last.session

    last = asyncio.run(talk())
    first = Message("user", "What is it?", parts=[PHOTO])
    assert [request.messages[0] for request in model.requests] == [first] * 3
    with closing(sqlite3.connect(project.home / "journal.sqlite")) as db:
        assert "\n".join(db.iterdump()).count(ENCODED) == 1
    project.flux("export", last, "-o", "report.html")
    shown = project.flux("show", last, "--json").stdout, project.read("report.html")
    for text in shown:
        assert "mug.png" in text and ENCODED[:100] not in text


@pytest.mark.parametrize(
    "value", [PHOTO, ["Here", PHOTO], {"found": (PHOTO,)}, ToolResult("Here", parts=[PHOTO])]
)
def test_a_tools_file_reaches_the_model_after_a_resume_and_is_never_text(project, value):
    look, pay = tool(lambda: value), tool(lambda: "Paid", needs_approval=True)
    look.name, pay.name = "look", "pay"
    model = ScriptedModel([call("look"), call("pay"), "Done."])
    agent = Agent("support", model=model, tools=[look, pay])

    async def talk():
        async with Flux(project.root, store=project.home, secrets=SECRETS) as host:
            parked = await Runner.run(agent, "Go", host=host)
            await Runner.resume(agent, parked.session, host=host, approve=True)
        return parked.session

    session = asyncio.run(talk())
    result = model.requests[-1].messages[2]
    assert result.parts == [PHOTO] and len(result.content) < 100
    project.flux("export", session, "-o", "report.html")
    shown = project.flux("show", session, "--json").stdout + project.read("report.html")
    assert ENCODED[:100] not in shown


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        (["Look", *[PHOTO] * 21], "21 files, and the limit is 20"),
        ([Message("user", "Look"), PHOTO], "only text, not Message"),
        ([Message("system", "Look", parts=[PHOTO])], "files in a message of the system's"),
    ],
)
def test_files_that_no_message_can_hold_are_refused(given, problem):
    with pytest.raises(UserError, match=problem):
        Runner.run_sync(Agent("support", model=ScriptedModel([])), given)


def test_a_hosted_agents_session_goes_on_after_its_model_refuses_a_file(project):
    async def talk(api):
        async with project.host(environ=project.env | api.env) as host:
            name = register_agent(host, Agent("support", model=api.model))
            options = replace(host.options, agent=name)
            await host.prepare()
            broken = File(png()[:100], name="broken.png")
            first = await host.start_turn("", options=options, parts=[broken]).execute()
            again = host.start_turn("Now?", options=options, session=first.session, parts=[PHOTO])
            return first, await again.execute()

    with StandIn("anthropic", ["A mug."]) as api:
        first, second = asyncio.run(talk(api))
    assert first.status == "failed" and "broken.png" in first.error
    assert second.result == "A mug." and ENCODED in str(api.requests[-1])
