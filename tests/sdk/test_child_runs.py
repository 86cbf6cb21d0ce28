"""A run that a tool starts is a child: in its parent's journal, and under its parent's rules."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

import pytest

from flux import Agent, AgentSettings, Flux, InMemorySession, Runner, ToolContext, tool
from flux.exceptions import MaxTurnsExceeded, ProviderError, RunError
from flux.journal.records import Started
from flux.journal.stores.memory import MemoryStore
from flux.testing import ScriptedApprover, ScriptedModel, call, replay, save_session
from tests.support.crashes import Crashing

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Shop:
    def __init__(self, asks=False):
        self.paid, self.entered = [], 0

        @tool(needs_approval=asks)
        async def refund(ctx: ToolContext, amount: int) -> str:
            self.paid.append((ctx.user_context, amount))
            return "paid"

        self.model = ScriptedModel([call("refund", amount=5), "refunded"])
        self.clerk = Agent("Clerk", model=self.model, tools=[refund])

    def tool(self, way, **declared):
        async def in_a_task(input: str) -> str:
            self.entered += 1
            try:
                return (await Runner.run(self.clerk, input)).final_output
            except Exception as error:
                return f"swallowed {error}"

        def in_a_thread(input: str) -> str:
            self.entered += 1
            return Runner.run_sync(self.clerk, input).final_output

        async def streamed(input: str) -> str:
            self.entered += 1
            stream = await Runner.run_streamed(self.clerk, input)
            return "".join([getattr(event, "delta", "") async for event in stream])

        if way == "as_tool":
            return self.clerk.as_tool()
        ways = {"task": in_a_task, "thread": in_a_thread, "stream": streamed}
        return tool("clerk", **declared)(ways[way])


def boss(*tools, **fields):
    model = ScriptedModel([call("clerk", input="refund 5"), "done"])
    return Agent("Boss", model=model, tools=tools, **fields)


def told(agent):
    return agent.model.requests[-1].messages[-1].content


WAYS = pytest.mark.parametrize("way", ["as_tool", "task", "thread", "stream"])


@WAYS
async def test_a_parents_denial_holds_in_a_child(way):
    shop = Shop()
    await Runner.run(boss(shop.tool(way)), "go", host=Flux(deny=["refund"]))
    assert shop.paid == []
    assert "refund is denied" in told(shop.clerk)


@WAYS
async def test_a_child_has_its_parents_journal_caller_approver_and_context(way):
    shop, host, approver = Shop(asks=True), Flux(), ScriptedApprover([True])
    agent = boss(shop.tool(way))
    result = await Runner.run(agent, "go", host=host, caller="ada", context="c", approver=approver)
    assert (shop.paid, told(agent), result.turns) == ([("c", 5)], "refunded", 4)
    assert [request.caller for request in approver.requests] == ["ada"]
    outer, inner = (it for it in host.records(result.session) if isinstance(it, Started))
    assert inner.op == "refund" and inner.step.startswith(f"{outer.step}/")
    assert [message.role for message in result.messages] == [
        "user",
        "assistant",
        "tool",
        "assistant",
    ]
    assert (await host.replay(result.session)).result == "done"


@WAYS
async def test_a_child_parks_and_resumes_with_its_parent(way, tmp_path):
    shop = Shop(asks=True)
    agent = boss(shop.tool(way, idempotent=True))
    async with Flux(store=tmp_path) as host:
        parked = await Runner.run(agent, "go", host=host)
        assert (parked.status, shop.paid) == ("awaiting_approval", [])
        assert (await host.replay(parked.session)).status == "awaiting_approval"
    async with Flux(store=tmp_path) as host:
        result = await Runner.resume(agent, parked.session, host=host, approve=True)
        assert (await host.replay(parked.session)).result == "done"
    assert (result.final_output, shop.paid, told(agent)) == ("done", [(None, 5)], "refunded")
    assert len(shop.model.requests) == 2


async def test_a_tools_own_code_around_a_parked_child_is_not_run_again_unasked(tmp_path):
    shop = Shop(asks=True)
    agent = boss(shop.tool("task"))
    async with Flux(store=tmp_path) as host:
        session = (await Runner.run(agent, "go", host=host)).session
        assert len((await Runner.resume(agent, session, host=host)).pending) == 1
        doubt = await Runner.resume(agent, session, host=host, approve=True)
        assert (doubt.status, shop.entered, shop.paid) == ("in_doubt", 1, [])
        result = await Runner.resume(agent, session, host=host, resolve="retry")
    assert (result.final_output, shop.entered, shop.paid) == ("done", 2, [(None, 5)])


async def test_a_tool_that_runs_again_cannot_start_another_child_in_its_place(tmp_path):
    shop, inputs = Shop(asks=True), ["one", "two"]

    @tool(idempotent=True)
    async def clerk(input: str) -> str:
        return (await Runner.run(shop.clerk, inputs.pop())).final_output

    agent = boss(clerk)
    async with Flux(store=tmp_path) as host:
        session = (await Runner.run(agent, "go", host=host)).session
        await Runner.resume(agent, session, host=host, approve=True)
    assert shop.paid == [] and "another agent or input" in told(agent)


async def test_a_childs_turns_count_against_its_parents():
    shop = Shop()
    with pytest.raises(MaxTurnsExceeded):
        await Runner.run(boss(shop.tool("as_tool"), settings=AgentSettings(max_turns=2)), "go")
    assert len(shop.model.requests) == 1


async def test_a_parent_is_told_what_a_failed_child_did():
    shop = Shop()
    agent = boss(shop.clerk.clone(settings=AgentSettings(max_turns=1)).as_tool())
    await Runner.run(agent, "go")
    assert "max_turns" in told(agent) and 'refund({"amount":5})' in told(agent)


@pytest.mark.parametrize("name", ["host", "caller", "approver"])
async def test_a_child_cannot_be_given_other_authority(name):
    shop = Shop()
    other = {"host": Flux(), "caller": "root2", "approver": ScriptedApprover([True])}[name]

    @tool
    async def clerk(input: str) -> str:
        return (await Runner.run(shop.clerk, input, **{name: other})).final_output

    await Runner.run(agent := boss(clerk), "go")
    assert shop.paid == [] and f"its parent's {name}" in told(agent)


async def test_run_sync_in_an_async_tool_is_refused_and_does_not_hang():
    @tool
    async def clerk(input: str) -> str:
        return Runner.run_sync(Shop().clerk, input).final_output

    await Runner.run(agent := boss(clerk), "go")
    assert "await Runner.run" in told(agent)


async def test_children_run_at_once_with_their_own_types_handoffs_and_sessions():
    @dataclass
    class Total:
        cents: int

    session, results = InMemorySession(), []
    adder = Agent("Adder", model=ScriptedModel(['{"cents": 3}']), output_type=Total)
    desk = Agent("Desk", model=ScriptedModel([call("transfer_to_Adder")]), handoffs=[adder])
    echo = Agent("Echo", model=ScriptedModel(["hi"]))

    @tool
    async def clerk(input: str) -> str:
        runs = Runner.run(desk, input), Runner.run(echo, "hello", session=session)
        results.extend(await asyncio.gather(*runs))
        return "ok"

    result = await Runner.run(agent := boss(clerk), "go")
    assert [(it.final_output, it.last_agent) for it in results] == [(Total(3), adder), ("hi", echo)]
    assert (len(results[0].handoffs), result.handoffs, result.last_agent) == (1, [], agent)
    assert [each["content"] for each in await session.get_messages()] == ["hello", "hi"]


async def test_a_cancel_during_a_childs_effect_leaves_that_effect_in_doubt():
    started, host = asyncio.Event(), Flux()

    @tool
    async def refund() -> str:
        started.set()
        await asyncio.Event().wait()

    child = Agent("Clerk", model=ScriptedModel([call("refund")]), tools=[refund])
    running = asyncio.create_task(Runner.run(boss(child.as_tool()), "go", host=host))
    await started.wait()
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert [each.request.op for each in host.pending()] == ["refund"]


async def test_a_saved_session_with_a_child_is_a_test_of_the_agent(tmp_path):
    shop, host = Shop(), Flux()
    agent = boss(shop.tool("as_tool"))
    save_session(host, (await Runner.run(agent, "go", host=host)).session, tmp_path / "s.jsonl")
    await replay(tmp_path / "s.jsonl", agent)
    assert len(shop.model.requests) == 2 and len(shop.paid) == 2


async def test_a_thread_of_the_tools_own_finds_its_parent_by_the_context():
    shop = Shop()

    @tool
    def clerk(ctx: ToolContext, input: str) -> str:
        with ThreadPoolExecutor() as pool:
            return (
                pool.submit(Runner.run_sync, shop.clerk, input, context=ctx).result().final_output
            )

    await Runner.run(boss(clerk), "go", host=Flux(deny=["refund"]))
    assert shop.paid == [] and "refund is denied" in told(shop.clerk)


async def test_a_childs_unavailable_model_leaves_the_parent_to_be_resumed():
    shop, host = Shop(), Flux()
    away = ProviderError("vendor", "overloaded", status_code=503)
    model = ScriptedModel([call("refund", amount=5), away, "refunded"])
    agent = boss(shop.clerk.clone(model=model).as_tool())
    with pytest.raises(ProviderError) as raised:
        await Runner.run(agent, "go", host=host)
    await Runner.resume(agent, raised.value.session, host=host)
    assert (len(shop.paid), told(agent)) == (1, "refunded")


class AfterOneCall:
    """A model that makes its call and then answers, however often it is asked again."""

    def __init__(self, made):
        self._made = made

    async def complete(self, request):
        has_called = request.messages[-1].role == "tool"
        return await ScriptedModel(["done" if has_called else self._made]).complete(request)


@pytest.mark.parametrize("way", ["as_tool", "task"])
async def test_a_crash_at_any_record_never_repeats_a_childs_effect(way):
    for at in count():
        shop, store = Shop(), MemoryStore()
        shop.clerk = shop.clerk.clone(model=AfterOneCall(call("refund", amount=5)))
        model = AfterOneCall(call("clerk", input="refund 5"))
        agent = Agent("Boss", model=model, tools=[shop.tool(way, idempotent=True)])
        with suppress(RunError):
            await Runner.run(agent, "go", host=Flux(store=Crashing(store, at)))
            break
        host, session = Flux(store=store), store.runs()[0].session
        result = await Runner.resume(agent, session, host=host)
        if result.status == "in_doubt":
            result = await Runner.resume(agent, session, host=host, resolve="done")
        assert (result.final_output, len(shop.paid)) == ("done", 1)
    assert at > 10
