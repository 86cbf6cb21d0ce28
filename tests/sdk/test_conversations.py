"""However an agent's run stops, the next turn knows what it did and what still waits."""

import asyncio
import sqlite3
import threading
from dataclasses import dataclass, field

import httpx2
import pytest
from msgspec.structs import replace

from flux import Agent, AgentSettings, Flux, InMemorySession, Runner, ToolContext, UserError, tool
from flux.envelope.approval import Review
from flux.exceptions import FluxError, ProviderError
from flux.guardrails.base import GuardrailResult
from flux.host.driver import Driver
from flux.host.host import Host
from flux.journal.records import Opened, Started
from flux.sdk.hosting import register_agent
from flux.testing import ScriptedModel, call
from flux.tools.builtins import FileReadTool, FileWriteTool

pytestmark = pytest.mark.anyio

REFUND, DOWN = call("refund", order=7), ProviderError("openai", "down", 503)


class Refuses:
    def __init__(self, side):
        self.guardrail_type = side

    def check(self, text, context):
        return GuardrailResult(passed="forbidden" not in text, message="no")


class Desk:
    """An agent that refunds, with a store and a session."""

    def __init__(self, folder):
        self.paid, self.session, self.folder = [], InMemorySession(), folder
        self.host = Flux(store=folder / "state")

    def agent(self, *replies, asks=True, **options):
        @tool(needs_approval=asks)
        def refund(ctx: ToolContext, order: int, note: str = ""):
            self.paid.append(ctx.user_context or order)
            return f"refunded {order}"

        self.model = ScriptedModel(replies)
        return Agent("clerk", model=self.model, tools=[refund], **options)

    async def say(self, text, *replies, **options):
        agent = self.agent(*replies)
        return await Runner.run(agent, text, host=self.host, session=self.session, **options)

    async def resume(self, parked, *replies, **options):
        options = {"session": self.session} | options
        return await Runner.resume(self.agent(*replies), parked.session, host=self.host, **options)

    def told(self, text):
        """How often the model's last request holds the text."""
        return sum(text in (each.content or "") for each in self.model.requests[-1].messages)

    def served(self, *replies, folder=".", context=None, **options):
        host = Host(folder, store=self.folder / "state")
        name = register_agent(host, self.agent(*replies, **options), context=context)
        return host, replace(host.options, agent=name, caller="ana", origin="test")


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


async def test_a_model_that_is_down_after_a_payment_leaves_the_run_resumable(desk):
    parked = await desk.say("Refund 7", REFUND)
    with pytest.raises(ProviderError) as raised:
        await desk.resume(parked, DOWN, approve=True)
    assert raised.value.session == parked.session
    await desk.say("Well?", "Paid.")
    assert desk.told("refunded 7") == 1
    assert (await desk.resume(parked, "Done.")).final_output == "Done."
    await desk.say("Thanks", "Welcome.")
    assert (desk.told("refunded 7"), desk.told("Refund 7"), desk.paid) == (1, 1, [7])
    assert (await desk.host.replay(parked.session)).result == "Done."


@pytest.mark.parametrize("has_host", [False, True])
@pytest.mark.parametrize(
    ("last", "turns"), [(DOWN, 9), (ProviderError("x", "bad", 400), 9), ("forbidden", 9), ("", 1)]
)
async def test_the_next_turns_know_the_effects_of_a_run_that_failed(desk, has_host, last, turns):
    options = {"settings": AgentSettings(max_turns=turns), "guardrails": [Refuses("output")]}
    given = {"session": desk.session, "host": desk.host if has_host else None}
    with pytest.raises(FluxError):
        await Runner.run(desk.agent(REFUND, last, asks=False, **options), "Refund 7", **given)
    for _ in range(2):
        await Runner.run(desk.agent("Yes."), "Paid?", **given)
        assert (desk.told("refunded 7"), desk.told("forbidden")) == (1, 0)


@pytest.mark.parametrize("gives_session", [False, True])
async def test_a_parked_call_stays_and_is_not_parked_twice(desk, gives_session):
    parked = await desk.say("Refund 7", REFUND)
    again = await desk.say("Any news?", call("refund", order=7, note=""), "It waits.")
    assert (again.status, desk.told("waits for approval"), desk.told("still waits")) == (
        "done",
        1,
        1,
    )
    assert [each.session for each in desk.host.pending()] == [parked.session]
    await desk.resume(
        parked, "Done.", approve=True, session=desk.session if gives_session else None
    )
    for _ in range(2):
        await desk.say("And now?", "Paid.")
        assert (desk.told("refunded 7"), desk.told("waits for approval"), desk.paid) == (1, 0, [7])
    assert (await desk.host.replay(again.session)).result == "It waits."


async def test_another_conversation_is_told_nothing(desk):
    await desk.say("Refund 7", REFUND)
    await desk.say("Hi", "Hello.", caller="eve")
    assert desk.told("Refund 7") == 0
    desk.session = InMemorySession()
    assert (await desk.say("Mine too", REFUND)).status == "awaiting_approval"


async def test_a_client_that_leaves_during_a_payment_leaves_it_in_doubt(desk):
    begun, may_end = threading.Event(), threading.Event()

    @tool
    def pay():
        begun.set()
        may_end.wait()

    agent = Agent("clerk", model=ScriptedModel([call("pay")]), tools=[pay])
    stream = await Runner.run_streamed(agent, "Pay", host=desk.host, session=desk.session)
    await anext(stream)
    reading = asyncio.create_task(_read(stream))
    await asyncio.to_thread(begun.wait)
    reading.cancel()
    await asyncio.gather(reading, return_exceptions=True)
    may_end.set()
    (doubt,) = desk.host.pending()
    assert (doubt.kind, (await desk.host.replay(doubt.session)).status) == ("doubt", "in_doubt")
    ended = await Runner.resume(agent, doubt.session, host=desk.host, resolve="done")
    assert (ended.status, desk.host.pending()) == ("cancelled", [])
    await desk.say("Paid?", "Yes.")
    assert desk.told("confirmed that it took effect") == 1


async def _read(stream):
    return [event async for event in stream]


async def test_a_crash_in_a_tool_is_listed_and_the_model_is_told_the_decision(desk):
    host, options = desk.served(REFUND, asks=False)
    live = []

    def crash(session, number, event):
        if isinstance(event, Started):
            live.extend(desk.host.pending())
            run.journal.seal("the process has died")

    host.observe(crash)
    run = host.start_turn("Refund 7", options=options)
    await run.execute()
    (doubt,) = desk.host.pending()
    assert (live, doubt.kind, doubt.request.input) == ([], "doubt", {"order": 7})
    await desk.resume(doubt, "Done.", resolve="done", step=doubt.step)
    assert (desk.told("confirmed that it took effect"), desk.told("null")) == (1, 0)
    assert desk.paid == [7]


async def test_a_crash_in_a_flow_is_listed_and_can_be_settled_at_once(desk):
    @desk.host.operation
    def pay() -> None:
        desk.paid.append(1)

    host = desk.host._host

    def crash(session, number, event):
        if isinstance(event, Started):
            run.journal.seal("the process has died")

    stop = host.observe(crash)
    program = host.load("flow main\n  pay()\n", "main.flux")
    run = host.start_flow(program, {}, options=replace(host.options, assume_yes=True))
    await run.execute()
    stop()
    (doubt,) = desk.host.pending()
    assert (doubt.kind, doubt.request.op) == ("doubt", "pay")
    outcome = await desk.host.resume(doubt.session, step=doubt.step, resolve="done")
    assert (outcome.status, desk.paid) == ("done", [1])


@dataclass
class Customer:
    name: str
    db: object = field(default_factory=lambda: sqlite3.connect(":memory:"))


async def test_a_run_is_resumed_only_with_its_own_context(desk):
    parked = await desk.say("Refund 7", REFUND, context=Customer("ana-4711"))
    for other in (None, Customer("bo"), {"name": "bo"}):
        with pytest.raises(UserError, match=r"that run began with an?(other)? context"):
            await desk.resume(parked, approve=True, context=other)
    assert (desk.paid, len(desk.host.pending())) == ([], 1)
    await desk.resume(parked, "Done.", approve=True, context=Customer("ana-4711"))
    assert [each.name for each in desk.paid] == ["ana-4711"]
    assert "ana-4711" not in repr(desk.host.records(parked.session))


async def test_a_librarys_id_tells_two_contexts_apart(desk):
    parked = await desk.say("Refund 7", REFUND, context={"of": httpx2.URL("/ana")})
    with pytest.raises(UserError, match="another context"):
        await desk.resume(parked, approve=True, context={"of": httpx2.URL("/bo")})
    done = await desk.resume(parked, "Done.", approve=True, context={"of": httpx2.URL("/ana")})
    assert done.status == "done"


async def test_a_context_id_says_whose_a_changing_context_is(desk):
    parked = await desk.say("Refund 7", REFUND, context={"context_id": 1, "at": 1})
    with pytest.raises(UserError, match="another context"):
        await desk.resume(parked, approve=True, context={"context_id": 2, "at": 1})
    done = await desk.resume(parked, "Done.", approve=True, context={"context_id": 1, "at": 2})
    assert done.status == "done"


async def test_a_served_conversation_goes_on_beside_a_request_and_in_another_folder(desk):
    def context(principal):
        return principal.name, principal.claims

    host, options = desk.served(REFUND, REFUND, "It waits.", context=context)
    parked = await host.start_turn("Refund 7", options=replace(options, claims={"t": 1})).execute()
    second = await host.start_turn("News?", options=options, session=parked.session).execute()
    assert (second.result, second.withdrawn, desk.told("waits for approval")) == (
        "It waits.",
        [],
        1,
    )
    with pytest.raises(UserError, match="a context that a server made"):
        await desk.resume(parked, approve=True)

    (release := desk.folder / "release").mkdir()
    host, options = desk.served(DOWN, "Done.", "Paid.", "Yes.", folder=release, context=context)
    (info,) = host.store.unfinished()
    host.check_workspace(info)
    approver = replace(host.options, caller="boss")
    outcome = await host.resume(info, Review(True, "boss"), options=approver).execute()
    assert (outcome.status, desk.paid) == ("failed", [("ana", {"t": 1})])
    await (driver := Driver(host, "test")).recover()
    assert (await driver.outcome(info.session, info.run)).result == "Done."
    for _ in range(2):
        await host.start_turn("And now?", options=options, session=info.session).execute()
        assert (desk.told("no longer waits"), desk.told("waits for approval")) == (1, 0)
    assert (await desk.host.replay(info.session)).result == "Yes."


async def test_a_run_with_workspace_tools_stays_in_its_folder(desk):
    model = ScriptedModel([call("file_write", path="a", content="1")])
    agent = Agent("writer", model=model, tools=[FileWriteTool()])
    parked = await Runner.run(agent, "Go", host=desk.host)
    elsewhere = Flux(desk.folder, store=desk.folder / "state")
    with pytest.raises(UserError, match="resume it from a host there"):
        await Runner.resume(agent, parked.session, host=elsewhere, approve=True)


async def test_a_run_with_an_agent_as_a_tool_resumes_from_another_folder(desk):
    clerk = desk.agent(REFUND, "Refunded.").as_tool()
    model = ScriptedModel([call("clerk", input="Refund 7"), "Done."])
    agent = Agent("front", model=model, tools=[clerk])
    parked = await Runner.run(agent, "Go", host=desk.host)
    elsewhere = Flux(desk.folder, store=desk.folder / "state")
    result = await Runner.resume(agent, parked.session, host=elsewhere, approve=True)
    assert (result.final_output, desk.paid) == ("Done.", [7])


async def test_a_guarded_tool_inside_an_approved_call_acts_for_the_runs_caller(desk):
    @tool(needs_approval=True)
    async def look(ctx: ToolContext):
        return await FileReadTool().execute(ctx, {"path": "a"})

    (desk.folder / "work").mkdir()
    (desk.folder / "work" / "a").write_text("1")
    host, callers = Flux(desk.folder / "work", store=desk.folder / "state"), []
    host._host.observe(lambda _, __, it: isinstance(it, Opened) and callers.append(it.caller))
    agent = Agent("reader", model=ScriptedModel([call("look"), "Done."]), tools=[look])
    parked = await Runner.run(agent, "Go", host=host, caller="ana")
    await Runner.resume(agent, parked.session, host=host, approve=True, caller="manager")
    assert callers == ["ana", "ana"]


@pytest.mark.parametrize("screens_first", [False, True])
async def test_no_model_sees_what_a_served_agents_guardrail_refused(desk, screens_first):
    host, options = desk.served("Hello.", guardrails=[Refuses("input")])
    session, statuses = host.start_session(), []
    for text in ("forbidden", "Hi"):
        own = await host.screen_input(text, options) if screens_first else options
        statuses.append(
            (await host.start_turn(text, options=own, session=session).execute()).status
        )
    assert (statuses, desk.told("forbidden"), desk.told("Hi")) == (["denied", "done"], 0, 1)
    assert ("forbidden" in repr(desk.host.records(session))) != screens_first


async def test_a_turn_of_the_coding_agent_reports_what_it_withdraws(desk):
    model = ScriptedModel([call("write", path="a", content="1"), "Hello."])
    host = Flux(desk.folder, model=model)
    parked = await host.run_turn("Write")
    assert parked.pending
    assert (await host.run_turn("Hi", session=parked.session)).withdrawn == parked.pending
