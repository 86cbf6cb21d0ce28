"""What an agent gets from the shared round: cuts, compaction, the repeat check, reads together."""

import asyncio
import json
import re
from dataclasses import dataclass

import pydantic
import pytest

from flux import (
    Agent,
    AgentSettings,
    Flux,
    InMemorySession,
    MaxTurnsExceeded,
    Message,
    ModelResponse,
    Runner,
    tool,
)
from flux.exceptions import ProviderError
from flux.ops.process.outputs import shortened
from flux.testing import ScriptedApprover, ScriptedModel, call

TOO_LONG = ProviderError("vendor", "prompt is too long")
HUGE = "a" * 1_000_000 + "needle" + "z" * 1_000_000


@tool(effects=["read"])
def dump() -> str:
    return HUGE


def run(agent, given="go", **options):
    """The result of a run, which must also replay."""

    async def main():
        async with Flux() as host:
            result = await Runner.run(agent, given, host=host, **options)
            assert (await host.replay(result.session)).status == "done"
            return result

    return asyncio.run(main())


def names(request):
    return [each.name for each in request.tools or ()]


def long_history(pairs):
    said = [Message(role, f"{n} " + "word " * 800) for n in range(pairs) for role in ROLES]
    return [Message("system", "Speak French."), *said, Message("user", "And now?")]


ROLES = ("user", "assistant")


class Summarizing(ScriptedModel):
    """Answers a request for a summary itself, and keeps it apart from the script."""

    def __init__(self, replies):
        super().__init__(replies)
        self.summaries = []

    async def complete(self, request):
        if "<conversation>" in request.messages[-1].content:
            self.summaries.append(request)
            return ModelResponse("They talked.")
        return await super().complete(request)


def test_a_large_result_is_cut_and_only_then_is_read_result_offered():
    class Reading(ScriptedModel):
        async def complete(self, request):
            reply = await super().complete(request)
            if note := re.search(r'read_result\(id: "(\w+)"', request.messages[-1].content):
                reply.tool_calls = [call("read_result", id=note[1], offset=1_000_000)]
            return reply

    model = Reading([call("dump"), "", "found"])
    result = run(Agent("a", model=model, tools=[dump]))
    first, second, third = model.requests
    assert (names(first), names(second)) == (["dump"], ["dump", "read_result"])
    assert len(second.messages[-1].content) <= 60_000
    assert third.messages[-1].content.startswith("needle")
    assert result.messages[2].content == HUGE


def test_read_result_is_offered_for_output_that_came_cut():
    cut = tool("log", effects=["read"])(lambda: shortened("x" * 30_000))
    model = ScriptedModel([call("log"), "done"])
    run(Agent("a", model=model, tools=[cut]))
    assert names(model.requests[-1]) == ["log", "read_result"]


def test_an_agent_with_its_own_read_result_keeps_it():
    own = tool("read_result", effects=["read"])(lambda: HUGE)
    model = ScriptedModel([call("read_result"), "done"])
    run(Agent("a", model=model, tools=[own]))
    last = model.requests[-1]
    assert (names(last), last.messages[-1].content) == (["read_result"], HUGE)


def test_a_crowded_conversation_is_compacted_through_the_middleware_and_costs_no_turn():
    seen = []

    class Spy:
        async def process(self, ctx, next):
            seen.append(ctx)
            return await next(ctx)

    model, session, given = Summarizing(["Voilà"]), InMemorySession(), long_history(60)
    agent = Agent("a", model=model, middleware=[Spy()], settings=AgentSettings(max_turns=1))
    result = run(agent, given, session=session)
    assert (result.final_output, result.turns) == ("Voilà", 1)
    system, summary, *_, last = model.requests[0].messages
    assert (system.content, last.content) == ("Speak French.", "And now?")
    assert "They talked." in summary.content
    assert len(seen) == len(model.summaries) + 1 > 1
    assert len(asyncio.run(session.get_messages())) == len(given) + 1


def test_a_summary_is_not_streamed():
    async def main():
        stream = await Runner.run_streamed(
            Agent("a", model=Summarizing(["Voilà"])), long_history(60)
        )
        return "".join([getattr(event, "delta", "") async for event in stream])

    assert asyncio.run(main()) == "Voilà"


def test_a_request_that_is_refused_as_too_long_is_made_again_shorter():
    model = ScriptedModel([call("dump"), TOO_LONG, "done"])
    agent = Agent("a", model=model, tools=[dump], settings=AgentSettings(max_turns=2))
    assert run(agent).final_output == "done"
    refused, accepted = (len(each.messages[-1].content) for each in model.requests[1:])
    assert accepted < refused / 2


def test_an_overflow_that_nothing_could_shorten_is_raised_at_once():
    with pytest.raises(ProviderError, match="too long"):
        run(Agent("a", model=ScriptedModel([TOO_LONG, "unreached"])), "word " * 5000)


def test_a_repeated_call_is_warned_of_and_then_stopped():
    model = ScriptedModel([call("status")] * 9)
    with pytest.raises(MaxTurnsExceeded, match=r"6 times with the same result.*polls=True"):
        run(Agent("a", model=model, tools=[tool("status")(lambda: "busy")]))
    warned = ["same call" in request.messages[-1].content for request in model.requests]
    assert warned == [False] * 3 + [True] * 3


def test_a_tool_that_polls_may_be_repeated():
    model = ScriptedModel([*[call("status")] * 8, "done"])
    result = run(Agent("a", model=model, tools=[tool("status", polls=True)(lambda: "busy")]))
    assert [each.content for each in result.messages if each.role == "tool"] == ["busy"] * 8


def test_adjacent_reads_run_together_and_never_beside_an_effect():
    log = []

    @tool(effects=["read"])
    async def look(n: int) -> int:
        log.append(f"+{n}")
        await asyncio.sleep(0)
        log.append(f"-{n}")
        return n

    @tool
    async def change() -> None:
        log.append("change")

    looks = [call("look", n=n) for n in range(4)]
    model = ScriptedModel([[*looks[:2], call("change"), *looks[2:]], "done"])
    run(Agent("a", model=model, tools=[look, change]))
    assert log == ["+0", "+1", "-0", "-1", "change", "+2", "+3", "-2", "-3"]
    assert [each.content for each in model.requests[1].messages[2:]] == ["0", "1", "None", "2", "3"]


def test_an_agent_that_was_handed_to_after_a_batch_can_hand_over_too():
    seen = []
    last = Agent("c", instructions=lambda ctx: seen.append("c"))
    pay = tool("pay", needs_approval=True)(lambda: "paid")
    first = Agent("a", tools=[pay], handoffs=[Agent("b", handoffs=[last])])
    model = ScriptedModel([[call("pay"), call("transfer_to_b")], call("transfer_to_c"), "done"])
    run(first, model=model, approver=ScriptedApprover([True]))
    assert seen == ["c"]


@dataclass
class Point:
    x: int


class Order(pydantic.BaseModel):
    paid: bool


@pytest.mark.parametrize(
    ("value", "sent"),
    [
        ({"name": "Zoë", "left": None}, {"name": "Zoë", "left": None}),
        ([Point(1), Order(paid=True)], [{"x": 1}, {"paid": True}]),
        (Point(2), {"x": 2}),
        (Order(paid=False), {"paid": False}),
        ({"range": range(2)}, {"range": "range(0, 2)"}),
    ],
)
def test_a_structured_result_reaches_the_model_as_json(value, sent):
    model = ScriptedModel([call("get"), "done"])
    run(Agent("a", model=model, tools=[tool("get")(lambda: value)]))
    assert json.loads(model.requests[1].messages[-1].content) == sent


def test_a_result_that_json_cannot_hold_is_still_a_success():
    model = ScriptedModel([call("get"), "done"])
    cycle = []
    cycle.append(cycle)
    run(Agent("a", model=model, tools=[tool("get")(lambda: cycle)]))
    result = model.requests[1].messages[-1]
    assert (result.content, result.is_error) == ("[[...]]", False)


def test_a_secret_that_json_escapes_is_masked():
    secret, model = 'pa"ss\\word-é\n12345', ScriptedModel([call("get"), "done"])
    get = tool("get")(lambda: {"key": secret})
    run(Agent("a", model=model, tools=[get]), secrets={"KEY": secret})
    assert model.requests[1].messages[-1].content == '{"key":"[redacted:KEY]"}'
