"""Scripted models and approvers, and saved sessions as regression tests."""

import asyncio
from contextlib import suppress

import pytest

from flux import (
    Agent,
    Flux,
    FluxError,
    LengthGuardrail,
    Message,
    ModelRequest,
    ModelResponse,
    ProviderError,
    Runner,
    Usage,
    UserError,
    tool,
)
from flux.models.base import collect
from flux.testing import ScriptedApprover, ScriptedModel, call, replay, save_session

HELLO = ModelRequest([Message("user", "Hello")])


def clerk(done, word="paid", **declared):
    @tool(**declared)
    def pay(amount: int) -> str:
        """Pay."""
        done.append(amount)
        return f"{word} {amount}"

    return Agent("clerk", "Be exact.", tools=[pay])


@pytest.fixture
def record(tmp_path):
    async def run(agent, replies, **options):
        async with Flux(tmp_path) as host:
            with suppress(FluxError):
                await Runner.run(agent, "Pay 5", model=ScriptedModel(replies), host=host, **options)
            save_session(host, host._host.store.runs()[0].session, tmp_path / "saved.jsonl")
        return tmp_path / "saved.jsonl"

    return lambda agent, *replies, **options: asyncio.run(run(agent, replies, **options))


def test_a_script_plays_in_order_and_streams_as_it_completes():
    whole = ModelResponse("Cut", usage=Usage(1, 2, 3, 5), finish_reason="length")
    replies = ["One\ntwo", call("greet", name="Ada"), [call("a"), call("b")], whole]
    model, twin = ScriptedModel(replies), ScriptedModel(replies)

    given = [asyncio.run(model.complete(HELLO)) for _ in replies]

    assert given == [asyncio.run(collect(twin.stream(HELLO))) for _ in replies]
    assert (given[0].content, given[3]) == ("One\ntwo", whole)
    assert given[1].tool_calls[0].arguments == '{"name":"Ada"}'
    assert len({made.id for reply in given for made in reply.tool_calls}) == 3
    assert model.requests == [HELLO] * 4


def test_a_script_raises_its_exceptions_and_says_when_it_runs_out():
    model = ScriptedModel([TimeoutError("slow")])

    with pytest.raises(TimeoutError, match="slow"):
        asyncio.run(model.complete(HELLO))
    with pytest.raises(ProviderError, match="it has 1, and this is call 2"):
        asyncio.run(model.complete(HELLO))


@pytest.mark.parametrize("replies", ["Hello", call("a"), [5], [["text"]]])
def test_a_wrong_script_is_refused_at_once(replies):
    with pytest.raises(UserError, match="a list of"):
        ScriptedModel(replies)


def test_an_approver_approves_refuses_and_parks():
    done, approver = [], ScriptedApprover([True, False, "too much", None])
    model = ScriptedModel([call("pay", amount=amount) for amount in (1, 2, 3, 4)])

    async def run():
        async with Flux() as host:
            agent = clerk(done, needs_approval=True)
            return await Runner.run(agent, "Pay", model=model, approver=approver, host=host)

    assert (asyncio.run(run()).status, done) == ("awaiting_approval", [1])
    assert "too much" in model.requests[-1].messages[-1].content
    assert [request.actions[0].input["amount"] for request in approver.requests] == [1, 2, 3, 4]


def test_tools_run_again_only_for_an_agent(record):
    done = []
    saved = record(clerk(done), call("pay", amount=5), "Done.")

    asyncio.run(replay(saved))
    assert done == [5]
    asyncio.run(replay(saved, clerk(done)))
    assert done == [5, 5]


@pytest.mark.parametrize(
    ("changed", "shown"),
    [
        (clerk([]).clone(instructions="Be lax."), r"(?s)Be exact\..*Be lax\."),
        (clerk([], "owed"), r"(?s)paid 5.*owed 5"),
        (clerk([]).clone(tools=[]), r"(?s)paid 5.*error"),
        (clerk([], needs_approval=True), r"(?s)paid 5.*awaiting_approval"),
        (clerk([]).clone(guardrails=[LengthGuardrail(1)]), "exceeds"),
        (clerk([]).clone(output_type=list[int]), r"Done\.|instructions"),
    ],
)
def test_a_changed_agent_fails_its_replay(record, changed, shown):
    saved = record(clerk([]), call("pay", amount=5), "Done.")

    with pytest.raises(AssertionError, match=shown):
        asyncio.run(replay(saved, changed))


def test_approvals_and_refusals_are_replayed(record):
    done, replies = [], [call("pay", amount=5), call("pay", amount=6), "Done."]
    agent = clerk(done, needs_approval=True)
    saved = record(agent, *replies, approver=ScriptedApprover(["too much", True]))

    asyncio.run(replay(saved, agent))

    assert done == [6, 6]


def test_a_handoff_is_replayed_without_its_targets_model(record):
    desk = Agent("desk", "Route.", handoffs=[clerk([]).clone(model=ScriptedModel([]))])
    saved = record(desk, call("transfer_to_clerk"), call("pay", amount=5), "Done.")

    asyncio.run(replay(saved, desk))
    asyncio.run(replay(saved))


@pytest.mark.parametrize("last", ["", ProviderError("openai", "down", 503)])
def test_a_run_that_failed_must_fail_again(record, last):
    saved = record(clerk([]), call("pay", amount=5), last)

    asyncio.run(replay(saved, clerk([])))


def test_an_edited_flow_fails_its_offline_replay(tmp_path):
    saved = tmp_path / "saved.jsonl"

    async def run():
        async with Flux(tmp_path) as host:
            save_session(host, (await host.run_flow("flow f\n  return 1 + 1\n")).session, saved)
        await replay(saved)

    asyncio.run(run())
    with pytest.raises(UserError, match="not run by an Agent"):
        asyncio.run(replay(saved, clerk([])))
    saved.write_text(saved.read_text().replace("1 + 1", "1 + 2"))
    with pytest.raises(AssertionError, match="diverged"):
        asyncio.run(replay(saved))


@pytest.mark.parametrize("text", ["", "prose\n", '{"kind":"run.end","status":"done"}\n'])
def test_another_kind_of_file_is_refused(tmp_path, text):
    (tmp_path / "other").write_text(text)

    with pytest.raises(UserError, match="not a saved session"):
        asyncio.run(replay(tmp_path / "other"))


def test_reads_may_finish_in_another_order_when_they_are_run_again(record):
    def reader(slow):
        @tool(effects=["read"])
        async def look(n: int) -> int:
            if n == slow:
                await asyncio.sleep(0)
            return n

        return Agent("reader", tools=[look])

    saved = record(reader(slow=0), [call("look", n=0), call("look", n=1)], "done")
    asyncio.run(replay(saved, reader(slow=1)))
