import asyncio
from dataclasses import replace

import pytest

from flux import (
    Agent,
    AgentUpdatedEvent,
    ErrorEvent,
    Flux,
    Handoff,
    HandoffData,
    MessageCompleteEvent,
    Runner,
    StreamChunk,
    TextDeltaEvent,
    ToolCall,
    ToolCallDeltaEvent,
    ToolCallEvent,
    ToolResultEvent,
    Usage,
    UsageEvent,
    tool,
)
from flux.models.base import ToolCallDelta
from flux.testing import ScriptedModel, call

TRANSFER = call("transfer_to_billing")


def team(**handoff):
    billing = Agent("billing", "Bill.", tools=[tool(name="look")(lambda: "billing's")])
    triage = Agent("triage", "Sort.", tools=[tool(name="look")(lambda: "triage's")])
    return triage.clone(handoffs=[Handoff(triage, billing, **handoff) if handoff else billing])


def test_the_target_keeps_the_history_and_the_model_and_every_call_is_answered():
    model, host = ScriptedModel([[TRANSFER, call("look"), TRANSFER], call("look"), "Paid"]), Flux()
    result = Runner.run_sync(team(), "Help", model=model, host=host)
    assert (result.final_output, result.last_agent.name) == ("Paid", "billing")
    assert result.handoffs == [
        {"source": "triage", "target": "billing", "tool_name": "transfer_to_billing"}
    ]
    assert [request.system_prompt for request in model.requests] == ["Sort.", "Bill.", "Bill."]
    assert [m.content for m in model.requests[-1].messages if m.role == "tool"] == [
        "Transferred to billing.",
        "triage's",
        "not run: the conversation has gone to billing",
        "billing's",
    ]
    assert asyncio.run(host.replay(result.session)).result == "Paid"


def test_a_false_condition_refuses_the_handoff():
    agent = team(condition=lambda ctx, text: "invoice" in text)
    result = Runner.run_sync(agent, "Help", model=ScriptedModel([TRANSFER, "Sorry"]))
    assert (result.last_agent.name, result.handoffs) == ("triage", [])
    assert "condition" in result.messages[2].content


@pytest.mark.parametrize(
    ("input_filter", "seen"),
    [
        (lambda data: HandoffData("", "", data.input_text.upper()), ["HELP"]),
        (
            lambda data: replace(data, input_text="Other"),
            ["Other", None, "Transferred to billing."],
        ),
        (lambda data: replace(data, messages=data.messages[-1:]), ["Help"]),
    ],
)
def test_an_input_filter_decides_what_the_target_sees(input_filter, seen):
    model = ScriptedModel([TRANSFER, "Paid"])
    Runner.run_sync(team(input_filter=input_filter), "Help", model=model)
    assert [message.content for message in model.requests[1].messages] == seen


def test_agents_can_hand_back_and_forth():
    back = Handoff(Agent("billing"), Agent("triage"))
    back.target = triage = Agent("triage", handoffs=[Agent("billing", handoffs=[back])])
    model = ScriptedModel([TRANSFER, call("transfer_to_triage"), "Back"])
    assert Runner.run_sync(triage, "Go", model=model).last_agent is triage


def test_a_stream_gives_each_turn_in_order_and_no_tool_runs_ahead_of_its_reader():
    seen, made = [], ToolCall("c", "mark", '{"key": "hunter2-hunter2"}')

    class OnlyStreams:
        async def stream(self, request):
            if len(request.messages) > 1:
                yield StreamChunk("Done")
                return
            yield StreamChunk("Wait")
            yield StreamChunk(tool_call_delta=ToolCallDelta("c", "mark", made.arguments[:14]))
            yield StreamChunk(tool_call_delta=ToolCallDelta("c", None, made.arguments[14:]))
            yield StreamChunk(tool_call=made, usage=Usage(1, 3, 4, 7), done=True)

    @tool
    def mark(key: str):
        seen.append("ran")

    async def read():
        agent = Agent("a", model=OnlyStreams(), tools=[mark])
        async for event in await Runner.run_streamed(agent, "Go", secrets={"K": "hunter2-hunter2"}):
            await asyncio.sleep(0.005)
            seen.append(event)

    asyncio.run(read())
    masked = '{"key": "[redacted:K]"}'
    assert seen == [
        AgentUpdatedEvent("a"),
        TextDeltaEvent("Wait"),
        ToolCallDeltaEvent("c", "mark", masked[:9]),
        ToolCallDeltaEvent("c", None, masked[9:]),
        ToolCallEvent("c", "mark", masked),
        UsageEvent(3, 4, 7),
        MessageCompleteEvent("Wait", [ToolCall("c", "mark", masked)]),
        "ran",
        ToolResultEvent("c", "mark", "None"),
        AgentUpdatedEvent("a"),
        TextDeltaEvent("Done"),
        MessageCompleteEvent("Done", []),
    ]


def test_a_stream_follows_the_agent_and_tells_of_a_failure_before_raising_it():
    seen = []

    async def read():
        model = ScriptedModel([TRANSFER, OSError("down")])
        stream = await Runner.run_streamed(team(), "Go", model=model)
        while True:
            seen.append((await stream.receive(), stream.current_agent.name))

    with pytest.raises(OSError, match="down"):
        asyncio.run(read())
    assert seen[0] == (AgentUpdatedEvent("triage"), "triage")
    assert seen[-1] == (ErrorEvent("down", {"type": "OSError"}), "billing")


def test_leaving_a_stream_cancels_its_run_before_any_tool():
    host, ran = Flux(), []
    agent = Agent("a", tools=[tool(name="mark")(lambda: ran.append(1))])

    async def leave():
        model = ScriptedModel([call("mark")])
        stream = await Runner.run_streamed(agent, "Go", model=model, host=host)
        await stream.receive()
        await stream.aclose()

    asyncio.run(leave())
    assert (ran, [run.status for run in host._host.store.runs()]) == ([], ["cancelled"])
