"""What a program sees of a run: its result, its errors, and what its model and its bus are told."""

import asyncio
import logging
import sys
import threading
from dataclasses import dataclass
from traceback import format_exception
from typing import TypedDict

import pydantic
import pytest

from flux import (
    Agent,
    AgentSettings,
    CacheMiddleware,
    ConfigurationError,
    EventBus,
    Flux,
    FluxConfig,
    GuardrailResult,
    InMemorySession,
    InputGuardrailTripwireTriggered,
    MaxTurnsExceeded,
    Message,
    ModelBehaviorError,
    ModelRegistry,
    ModelResponse,
    ModelSettings,
    OutputGuardrailTripwireTriggered,
    PIIGuardrail,
    RetryMiddleware,
    Runner,
    ToolCall,
    Usage,
    UserError,
    VectorMemory,
    get_event_bus,
    set_event_bus,
    tool,
)
from flux.testing import ScriptedModel, call

SECRET = "hunter2-hunter2-hunter2"


@tool
def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


def agent_of(*replies, **fields):
    return Agent("helper", model=ScriptedModel(replies), **{"tools": [add]} | fields)


def results(result):
    return [(m.content, m.is_error) for m in result.messages if m.role == "tool"]


async def drained(agent, input, **options):
    stream = await Runner.run_streamed(agent, input, **options)
    async for _ in stream:
        pass
    return stream.result


STARTS = {
    "run": lambda *given, **options: asyncio.run(Runner.run(*given, **options)),
    "run_sync": Runner.run_sync,
    "run_streamed": lambda *given, **options: asyncio.run(drained(*given, **options)),
}
every_start = pytest.mark.parametrize("start", STARTS.values(), ids=STARTS)


@pytest.fixture
def heard():
    before, events = get_event_bus(), []
    set_event_bus(bus := EventBus())
    bus.on_all(events.append)
    yield events
    set_event_bus(before)


@every_start
def test_a_run_calls_its_tools_and_answers(start):
    answer = ModelResponse("It is 3.", usage=Usage(0, 5, 2, 7))
    agent = agent_of(call("add", a=1, b=2), answer, instructions="Count.")
    result = start(agent, "1 + 2?")
    assert (result.final_output, result.status, result.turns) == ("It is 3.", "done", 2)
    assert (result.last_agent, result.usage) == (agent, Usage(2, 5, 2, 7))
    assert [m.role for m in result.messages] == ["user", "assistant", "tool", "assistant"]
    assert results(result) == [("3", False)]
    first = agent.model.requests[0]
    assert (first.system_prompt, [t.name for t in first.tools]) == ("Count.", ["add"])


def test_run_sync_works_inside_a_running_loop():
    async def inside():
        return Runner.run_sync(agent_of("Hi"), "Hello").final_output

    assert asyncio.run(inside()) == "Hi"


def test_whatever_goes_wrong_in_a_tool_is_its_result_and_skips_nothing():
    ran = []

    class Broken:
        name, description, parameters_schema = "broken", "", {"type": "object"}

        async def execute(self, ctx, args):
            raise UserError("no luck")

    @tool(timeout=0.01)
    async def slow():
        await asyncio.sleep(30)

    @tool
    def note(text: str = "default"):
        ran.append(text)

    calls = [call("broken"), call("slow"), call("nope"), call("read", path="x")]
    calls += [ToolCall("", "note", "{oops"), call("note", text=5), call("note", text="fine")]
    result = Runner.run_sync(agent_of(calls, "Done", tools=[Broken(), slow, note]), "Go")
    said = ["no luck", "timed out", "no tool 'nope'", "no tool 'read'", "arguments", "must be"]
    *failed, last = results(result)
    assert all(words in text and bad for words, (text, bad) in zip(said, failed, strict=True))
    assert (last, ran, result.final_output) == (("None", False), ["fine"], "Done")


@pytest.mark.parametrize("name", ["read", "explore", "ask_user", "observe", "confirm", "a/b"])
def test_a_tool_may_have_a_name_that_flux_uses(name):
    own = tool(name=name)(lambda: "mine")
    result = Runner.run_sync(agent_of(call(name), "Done", tools=[own]), "Go")
    assert results(result) == [("mine", False)]


@every_start
def test_the_turn_limit_is_the_agents_and_is_quoted(start):
    agent = agent_of(*[call("add", a=1)] * 9, settings=AgentSettings(max_turns=3))
    with pytest.raises(MaxTurnsExceeded, match="after 3 turns"):
        start(agent, "Go", config=FluxConfig(default_max_turns=7))
    assert len(agent.model.requests) == 3


def test_the_config_fills_in_what_the_agent_leaves_unset():
    settings = AgentSettings(model_settings=ModelSettings(temperature=0.1))
    config = FluxConfig(
        default_max_turns=1, default_model_settings=ModelSettings(temperature=0.9, seed=4)
    )
    agent = agent_of(call("add", a=1), settings=settings)
    with pytest.raises(MaxTurnsExceeded):
        Runner.run_sync(agent, "Go", config=config)
    assert agent.model.requests[0].settings == ModelSettings(temperature=0.1, seed=4)


def test_the_models_own_error_is_raised_as_it_was_and_an_empty_reply_is_one():
    with pytest.raises(KeyError, match="mine"):
        Runner.run_sync(agent_of(KeyError("mine")), "Go")
    with pytest.raises(ModelBehaviorError, match="empty"):
        Runner.run_sync(agent_of(ModelResponse()), "Go")


def test_models_are_found_by_name_and_never_by_surprise():
    with pytest.raises(ConfigurationError, match=r"Agent\(model="):
        Runner.run_sync(Agent("a"), "Go")
    registry = ModelRegistry()
    registry.register("fast", ScriptedModel(["Registered"]))
    config = FluxConfig(default_model="fast", model_registry=registry)
    assert Runner.run_sync(Agent("a"), "Go", config=config).final_output == "Registered"
    assert Runner.run_sync(Agent("a", model="mock"), "Hello").final_output
    host = Flux(model=ScriptedModel(["The host's"]))
    assert Runner.run_sync(Agent("a"), "Go", host=host).final_output == "The host's"


@pytest.mark.parametrize(
    ("fields", "options", "member"),
    [
        ({}, {"model": object()}, "complete"),
        ({"tools": [len]}, {}, "name"),
        ({"guardrails": [object()]}, {}, "check"),
        ({"memory": object()}, {}, "search"),
        ({"middleware": [object()]}, {}, "process"),
        ({"handoffs": [Agent("b", tools=[object()])]}, {}, "name"),
        ({}, {"session": object()}, "get_messages"),
        ({}, {"tracer": object()}, "start_span"),
        ({}, {"approver": object()}, "review"),
    ],
)
def test_an_object_that_lacks_a_member_is_refused_before_the_run(heard, fields, options, member):
    with pytest.raises(UserError, match=f"has no '{member}'"):
        Runner.run_sync(agent_of("Hi", **fields), "Go", **options)
    assert heard == []


class Untyped:
    async def check(self, text, context=None):
        return GuardrailResult("@" not in text, "an address")


@every_start
@pytest.mark.parametrize("guardrail", [PIIGuardrail(), Untyped()])
@pytest.mark.parametrize(
    "input", ["I am a@b.org", [Message("user", "a@b.org"), Message("user", "Hi")]]
)
def test_a_tripped_input_guardrail_means_no_call_and_keeps_no_input(start, guardrail, input):
    agent, host, session = agent_of("Hi", guardrails=[guardrail]), Flux(), InMemorySession()
    with pytest.raises(InputGuardrailTripwireTriggered):
        start(agent, input, host=host, session=session)
    (run,) = host._host.store.runs()
    assert (agent.model.requests, asyncio.run(session.get_messages())) == ([], [])
    assert run.status == "denied"
    assert "a@b.org" not in repr(host.records(run.session))


@every_start
def test_an_output_guardrail_checks_the_answer(start, heard):
    with pytest.raises(OutputGuardrailTripwireTriggered, match="an address"):
        start(agent_of("Write to a@b.org", guardrails=[Untyped()]), "Go")
    assert [event.type for event in heard][-3:] == [
        "guardrail.check",
        "guardrail.triggered",
        "run.end",
    ]


@dataclass
class Point:
    x: int


class PointDict(TypedDict):
    x: int


class PointModel(pydantic.BaseModel):
    x: int


@pytest.mark.parametrize("kind", [Point, PointDict, PointModel])
def test_output_type_is_validated_and_repaired_once(kind):
    agent = agent_of('{"x": "one"}', '{"x": 1}', output_type=kind)
    assert Runner.run_sync(agent, "Go").final_output == kind(x=1)
    request = agent.model.requests[1]
    assert "x" in request.output_schema["properties"]
    assert "does not fit" in request.messages[-1].content
    with pytest.raises(ModelBehaviorError, match="output_type"):
        Runner.run_sync(agent_of("no", "still no", '{"x": 1}', output_type=kind), "Go")


@every_start
def test_a_session_gives_history_and_keeps_the_input_and_the_answer(start):
    session, agent = InMemorySession(), agent_of(call("add", a=1), "One", "Two")
    start(agent, "First", session=session)
    start(agent, [Message("user", "Second"), {"role": "user", "content": "Third"}], session=session)
    said = ["First", "One", "Second", "Third"]
    assert [m.content for m in agent.model.requests[-1].messages] == said
    assert [item["content"] for item in asyncio.run(session.get_messages())] == [*said, "Two"]


def test_a_history_with_a_stray_result_or_an_unanswered_call_is_mended():
    given = [Message("tool", "stray", "gone"), Message("user", "Go")]
    given.append(Message("assistant", tool_calls=[ToolCall("c", "add", "{}")]))
    agent = agent_of("Done")
    Runner.run_sync(agent, given)
    sent = [(m.role, m.tool_call_id) for m in agent.model.requests[0].messages]
    assert sent == [("user", None), ("assistant", None), ("tool", "c")]


def test_memory_and_context_reach_the_prompt():
    memory = VectorMemory()
    asyncio.run(memory.store("The cat is called Miso."))

    def instructions(ctx):
        return f"{ctx.user_context}, turn {ctx.turn_count}, {ctx.usage.requests} made."

    agent = agent_of(call("add", a=1), "Miso", instructions=instructions, memory=memory)
    Runner.run_sync(agent, "What is the cat called?", context="Be brief")
    prompt = agent.model.requests[1].system_prompt
    assert prompt.startswith("Be brief, turn 2, 1 made.")
    assert prompt.endswith("- The cat is called Miso.")


@every_start
def test_middleware_wraps_each_model_call_the_first_outermost(start):
    order = []

    class Mark:
        def __init__(self, name):
            self.name = name

        async def process(self, ctx, next):
            order.append(self.name)
            ctx.messages[0].content += self.name
            response = await next(ctx)
            response.content = response.content and response.content + self.name
            return response

    agent = agent_of(call("add", a=1), "Done ", middleware=[Mark("a"), Mark("b")])
    assert start(agent, "Go ").final_output == "Done ba"
    assert order == list("abab")
    assert [request.messages[0].content for request in agent.model.requests] == ["Go ab"] * 2


def test_a_cache_or_a_retry_neither_skips_nor_repeats_a_tool():
    ran = []
    mark = tool(name="mark")(lambda: ran.append(1))
    agent = agent_of(call("mark"), ConnectionError(), "Done", tools=[mark])
    runner = Runner(middlewares=[CacheMiddleware(), RetryMiddleware(backoff_base=0)])
    first, second = runner.run_sync(agent, "Go"), runner.run_sync(agent, "Go")
    assert (first.final_output, second.final_output, ran) == ("Done", "Done", [1, 1])
    assert (first.usage.requests, second.usage.requests) == (2, 0)


@every_start
def test_the_bus_is_told_in_order(start, heard):
    start(agent_of(call("add", a=1), "Two"), "Go")
    told = [event for event in heard if event.type != "stream.chunk"]
    turn = ["agent.start", "llm.start", "llm.end"]
    expected = ["run.start", *turn, "tool.start", "tool.end", *turn, "agent.end", "run.end"]
    assert [event.type for event in told] == expected
    assert told[4].data == {"agent": "helper", "tool": "add", "args": {"a": 1}}
    assert told[5].data == {"agent": "helper", "tool": "add", "success": True}


def test_the_config_turns_off_the_bus_and_turns_on_tracing_and_logs(heard, capsys):
    config = FluxConfig(event_bus_enabled=False, tracing_enabled=True, log_level="debug")
    Runner.run_sync(agent_of("Hi"), "Go", config=config)
    level = logging.getLogger("flux").level
    logging.getLogger("flux").setLevel(logging.NOTSET)
    assert (heard, level) == ([], logging.DEBUG)
    assert "invoke_agent helper" in capsys.readouterr().out


@every_start
def test_a_secret_reaches_no_model_session_bus_or_record(start, heard):
    leak = tool(name="leak")(lambda: f"it is {SECRET}")
    agent = agent_of(call("leak"), f"So, {SECRET}", tools=[leak], instructions=SECRET)
    host, session = Flux(), InMemorySession()
    result = start(agent, SECRET, host=host, session=session, secrets={"TOKEN": SECRET})
    seen = [result.messages, agent.model.requests, heard, host.records(result.session)]
    assert result.final_output == "So, [redacted:TOKEN]"
    assert SECRET not in repr([*seen, asyncio.run(session.get_messages())])
    with pytest.raises(Exception, match=r"\[redacted:TOKEN\]"):
        start(agent_of(ValueError(SECRET)), "Go", host=host)


def test_concurrent_runs_keep_their_own_context_and_a_sync_tool_blocks_none():
    meeting = threading.Barrier(3)

    @tool
    def who(ctx):
        meeting.wait(timeout=20)
        return ctx.user_context

    async def three():
        agents = [agent_of(call("who"), "Done", tools=[who]) for _ in range(3)]
        return await asyncio.gather(*(Runner.run(a, "Go", context=n) for n, a in enumerate(agents)))

    assert [results(each) for each in asyncio.run(three())] == [[(n, False)] for n in "012"]


def test_a_cancelled_run_ends_on_the_record(heard):
    host, begun = Flux(), asyncio.Event()

    @tool
    async def wait():
        begun.set()
        await asyncio.sleep(30)

    async def cancel():
        task = asyncio.create_task(
            Runner.run(agent_of(call("wait"), tools=[wait]), "Go", host=host)
        )
        await begun.wait()
        task.cancel()
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancel())
    assert [run.status for run in host._host.store.runs()] == ["in_doubt"]
    assert (heard[-1].type, heard[-1].data["status"]) == ("run.end", "cancelled")


def test_a_secret_in_a_tools_schema_or_an_errors_cause_stays_hidden():
    @tool(description=f"Uses {SECRET}")
    def look(key: str = SECRET):
        return key == SECRET

    failure = RuntimeError("failed")
    failure.__cause__ = ValueError(SECRET)
    agent, host = agent_of(call("look"), failure, tools=[look]), Flux(secrets={"K": SECRET})
    with pytest.raises(Exception, match="failed") as raised:
        Runner.run_sync(agent, "Go", host=host)
    records = host.records(host._host.store.runs()[0].session)
    assert agent.model.requests[1].messages[-1].content == "True"
    assert SECRET not in repr([agent.model.requests, records, format_exception(raised.value)])


def test_a_tool_that_exits_or_meets_a_cancellation_of_its_own_only_fails():
    @tool
    async def cancelled():
        raise asyncio.CancelledError

    tools = [cancelled, tool(name="exits")(lambda: sys.exit(2))]
    result = Runner.run_sync(agent_of([call("cancelled"), call("exits")], "Ok", tools=tools), "Go")
    assert results(result) == [("Error: CancelledError", True), ("Error: 2", True)]


def test_a_broken_tracer_or_a_broken_character_fails_no_run(tmp_path, caplog):
    class Broken:
        def start_span(self, name, attributes=None):
            raise OSError("disk full")

        flush = start_span

    cut = ModelResponse("a\ud83d", finish_reason="length")
    result = Runner.run_sync(agent_of(cut), "Go", tracer=Broken(), host=Flux(store=tmp_path))
    assert (result.final_output, result.finish_reason) == ("a?", "length")
    assert "disk full" in caplog.text
