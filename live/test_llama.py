"""Whole turns against llama-server, whose three wire formats were written by other people.

The model is tiny, so these tests check the wires and not its judgment.
"""

import asyncio
import json

import pytest

from flux.envelope.operation import Operation, parameters, typed
from flux.envelope.services import TextDelta
from flux.journal.views.queries import is_model_call, usage

KEY = "llama-server-takes-any-key"
PREFIXES = {
    "openai": {"OPENAI_BASE_URL": "{}/v1", "OPENAI_API_KEY": KEY},
    "anthropic": {"ANTHROPIC_BASE_URL": "{}", "ANTHROPIC_API_KEY": KEY},
    "codex": {"OPENAI_BASE_URL": "{}/v1", "OPENAI_API_KEY": KEY},
    "openrouter": {"OPENROUTER_BASE_URL": "{}/v1", "OPENROUTER_API_KEY": KEY},
    "ollama": {"OLLAMA_HOST": "{}"},
    "ollama-anthropic": {"OLLAMA_HOST": "{}"},
}

# The model cannot declare an intent, so this loop gives it its one tool from the start.
LOOP = """\
agent_loop weather
  step = explore(state: { thread: "", round: 0, capabilities: [], tools: ["get_weather"] })
  present_results(step)
"""


def weather(asked):
    async def perform(call):
        asked.append(call.arguments)
        return "foggy"

    return Operation(
        name="get_weather",
        description="Give the weather in a city.",
        schema=parameters(city=typed("string", "The city's name.")),
        group="weather",
        effects=frozenset({"read"}),
        perform=perform,
    )


def overhear(model, monkeypatch):
    """The chunks that the model streams from now on, which still reach the run."""
    chunks, stream = [], model.stream

    async def overheard(request):
        async for chunk in stream(request):
            chunks.append(chunk)
            yield chunk

    monkeypatch.setattr(model, "stream", overheard)
    return chunks


async def take_turn(host, model, prompt):
    loop = host.load(LOOP, "weather.flux")
    try:
        return await host.start_turn(
            prompt, session="live", model=model, loop=loop, max_model_calls=2
        ).execute()
    finally:
        await host.aclose()


@pytest.mark.parametrize("prefix", PREFIXES)
def test_a_streamed_tool_call_runs_and_its_result_is_answered(project, llama, monkeypatch, prefix):
    project.env |= {name: value.format(llama) for name, value in PREFIXES[prefix].items()}
    project.env["FLUX_MAX_RETRIES"] = "2"
    asked, events, model = [], [], f"{prefix}/smollm2"
    host = project.host(operations=[weather(asked)], listener=events.append)
    chunks = overhear(host.model(model), monkeypatch)

    ended = asyncio.run(take_turn(host, model, "What is the weather in Paris?"))

    assert (ended.status, ended.error) == ("done", None)
    # The server offers keep-alive but hangs up after a stream, which the follow-up may run into.
    assert all("the connection to" in chunk.retry for chunk in chunks if chunk.retry)
    records = project.records("live")
    calling, answering = (record.value for record in records if is_model_call(record))

    pieces = [chunk.tool_call_delta for chunk in chunks if chunk.tool_call_delta]
    [call] = calling["calls"]
    assert len(pieces) > 1
    assert {piece.id for piece in pieces} == {call["id"]}
    assert "".join(piece.arguments for piece in pieces) == call["arguments"]
    assert asked == [json.loads(call["arguments"])] == [{"city": "Paris"}]

    # The word is in no example and is an unlikely guess, so it came from the result.
    assert "foggy" in ended.result
    shown = [event.text for event in events if isinstance(event, TextDelta)]
    assert len(shown) > 1
    assert "".join(shown) == ended.result
    assert (calling["finish_reason"], answering["finish_reason"]) == ("tool_calls", "stop")

    first, second = calling["usage"], answering["usage"]
    assert 0 < first["input_tokens"] < second["input_tokens"]
    assert min(first["output_tokens"], second["output_tokens"]) > 0
    assert usage(records)["requests"] == 2
