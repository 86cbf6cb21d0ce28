"""A model that really has a window, and refuses what does not fit in it."""

import asyncio
import json
import re

import pytest

from flux import ModelResponse, ProviderError, ToolCall, UserError
from flux.journal.records import Told
from flux.models.context_window import is_overflow
from flux.settings.config import load_config
from flux.testing import ScriptedModel, call
from tests.support.project import OpenHost, finish

WINDOW, FILES = 6000, 24


def size_of(request):
    said = [(m.content or "") + repr(m.tool_calls or "") for m in request.messages]
    return len("".join([request.system_prompt, repr(request.tools), *said])) // 4


class Reader:
    """Reads file after file, and adds up the numbers in them. It knows only what it is sent."""

    def __init__(self):
        self.refused = self.summaries = 0

    async def complete(self, request):
        if size_of(request) > WINDOW:
            self.refused += 1
            raise ProviderError("reader", f"prompt is too long: {size_of(request)} tokens", 400)
        assert_each_call_is_answered(request.messages)
        text = "\n".join(message.content or "" for message in request.messages)
        numbers = sorted({int(number) for number in re.findall(r"number=(\d+);", text)})
        if not request.tools:
            self.summaries += 1
            return ModelResponse("Seen: " + " ".join(f"number={n};" for n in numbers))
        assert "Add up the numbers" in text
        if len(numbers) == FILES:
            return ModelResponse(f"The sum is {sum(numbers)}.")
        wanted = json.dumps({"path": f"{len(numbers)}.txt"})
        return ModelResponse(tool_calls=[ToolCall("", "read", wanted)])


def assert_each_call_is_answered(messages):
    calls = [call.id for message in messages for call in message.tool_calls or ()]
    assert calls == [message.tool_call_id for message in messages if message.role == "tool"]


def host_of(project, model, window=None):
    project.configure(f"[context_windows]\n{type(model).__name__} = {window}" if window else "")
    config = load_config(project.home, project.root)
    return OpenHost(
        project.root, store=project.store, config=config, model=model, environ=project.env
    )


@pytest.fixture
def files(project):
    for number in range(FILES):
        project.write(f"{number}.txt", f"number={number};\n" + "some filler text\n" * 190)
    assert sum(map(len, project.files().values())) / 4 > 3 * WINDOW


@pytest.mark.parametrize("stated", [WINDOW, 3 * WINDOW, None])
def test_a_conversation_three_times_the_window_finishes_its_task(project, files, stated):
    model = Reader()
    host = host_of(project, model, stated)
    outcome = asyncio.run(host.run_turn("Add up the numbers"))
    assert (outcome.status, outcome.result) == ("done", f"The sum is {sum(range(FILES))}.")
    assert model.summaries > 2
    assert model.refused == 0 if stated == WINDOW else 0 < model.refused < 4
    assert all(f"number={n};" in repr(host.records(outcome.session)) for n in range(FILES))
    assert asyncio.run(host.replay(outcome.session)) == outcome


def test_a_provider_that_refuses_everything_ends_the_turn_with_its_words(project):
    outcome = project.turn(*[{"error": "context_length_exceeded"}] * 9)
    assert (outcome.status, "context_length_exceeded" in outcome.error) == ("failed", True)


def test_a_large_result_is_cut_and_the_model_can_read_the_rest(project):
    project.write("big.txt", "".join(f"line {n}\n" for n in range(600)))
    seen = []

    class Curious:
        async def complete(self, request):
            seen.append(last := request.messages[-1].content)
            if cut := re.search(r'id: "(\w+)", offset: (\d+)', last):
                assert "read_result" in [tool.name for tool in request.tools]
                rest = json.dumps({"id": cut[1], "offset": int(cut[2])})
                return ModelResponse(tool_calls=[ToolCall("", "read_result", rest)])
            first = [ToolCall("", "read", '{"path": "big.txt"}')]
            return ModelResponse("Done") if seen[1:] else ModelResponse(tool_calls=first)

    asyncio.run(host_of(project, Curious(), WINDOW).run_turn("Read"))
    _, cut, rest = seen
    assert ("line 599" in cut, "line 300\n" in cut, "line 300\n" in rest) == (True, False, True)
    assert max(len(cut), len(rest)) <= WINDOW // 2


def test_a_session_can_be_compacted_between_turns(project):
    model = ScriptedModel(["A long answer", "They said hello.", "Again"])
    host = host_of(project, model)
    session = asyncio.run(host.run_turn("Hello")).session
    assert finish(host.start_compaction(session)).result == "They said hello."
    asyncio.run(host.run_turn("And now?", session=session))
    summary, prompt = (message.content for message in model.requests[-1].messages)
    assert ("They said hello." in summary, "A long answer" in summary) == (True, False)
    assert (prompt, len(project.records(session, Told))) == ("And now?", 1)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("prompt is too long: 210000 tokens > 200000 maximum", True),
        ("This model's maximum context length is 128000 tokens.", True),
        ("Your input exceeds the context window of this model.", True),
        ("Input is too long for requested model.", True),
        ("the request exceeds the available context size, try increasing it", True),
        ("Too many tokens, please wait before trying again.", False),
        ("invalid x-api-key", False),
    ],
)
def test_providers_words_for_an_overflow(words, expected):
    assert is_overflow(words) is expected


def test_a_paste_of_many_windows_is_refused_and_leaves_the_session_usable(project):
    model = ScriptedModel(["A summary"] * 12 + ["Hello"])
    host = host_of(project, model, WINDOW)
    first = asyncio.run(host.run_turn(f"{'filler ' * 200_000}What is this?"))
    assert ("put the text in a file" in first.error, model.requests) == (True, [])
    assert asyncio.run(host.run_turn("Hi", session=first.session)).result == "Hello"
    assert max(map(size_of, model.requests)) <= WINDOW


def test_a_long_new_prompt_stays_whole(project):
    model, prompt = ScriptedModel(["word " * 2200, "A summary", "Done"]), "ask " * 2500
    host = host_of(project, model, WINDOW)
    session = asyncio.run(host.run_turn("Talk")).session
    assert asyncio.run(host.run_turn(prompt, session=session)).result == "Done"
    assert model.requests[-1].messages[-1].content == prompt


def test_compacting_waits_for_an_open_turn_and_takes_no_broken_summary(project):
    write = call("write", path="a", content="b")
    refusal = ProviderError("p", "prompt is too long")
    host = host_of(
        project, ScriptedModel([write, "Ok", refusal, ModelResponse("Th", [], None, "length")])
    )
    session = asyncio.run(host.run_turn("Write")).session
    with pytest.raises(UserError, match="still open"):
        host.start_compaction(session)
    asyncio.run(host.resume(session, approve=True))
    assert "cut off" in finish(host.start_compaction(session)).error
    assert project.records(session, Told) == []
