"""Which tools a session's model sees, and that the start of its requests stays the same."""

import asyncio
import json
import platform
import re
import time

import pytest

from flux import Agent, Runner, testing, tool
from flux.envelope.operation import Operation
from flux.exceptions import RunError
from flux.journal.records import Finished
from flux.loop.tools import on_offer
from flux.ops.files.read import GROUP
from flux.services.chat.transcript import Transcript
from flux.surfaces.cli.progress import Progress
from tests.support.project import call, finish, reply
from tests.support.providers import StandIn

READS = ["read", "read_many", "glob", "grep", "file_stat", "path_exists", "now", "cwd", "sys_info"]
FIRST = ["read_result", "declare_intent", "ask_user", *READS]
WRITES = ["write", "append", "edit", "patch", "delete", "move"]
SMALL_WINDOW = "context_windows.anthropic = 30000"


def declare(*capabilities):
    return call("declare_intent", summary="Work", capabilities=list(capabilities))


@pytest.fixture(autouse=True)
def small_window(project):
    """So that each capability comes by itself."""
    project.configure(SMALL_WINDOW)


def converse(project, replies, *turns):
    """Each turn is a process of its own, with these flags. Gives the stand-in and the last one."""
    with StandIn("anthropic", replies) as api:
        project.env |= api.env
        for number, flags in enumerate(turns or [()]):
            session = ["-c"] if number else ["-m", api.model]
            done = project.flux("run", *session, "--yes", *flags, "Go")
            assert done.returncode == 0, done.stderr
    assert api.rejections == []
    return api, done


def offered(api):
    return [[tool["name"] for tool in request["tools"]] for request in api.requests]


def results(request):
    return [block["content"] for block in request["messages"][-1]["content"]]


def test_tools_only_grow_at_the_end_and_outlive_the_process(project):
    replies = [reply(declare("web")), "1", "2", reply(declare("workspace.write", "web")), "3", "4"]
    api, _ = converse(project, replies, (), (), (), ())
    web = [*FIRST, "web_fetch", "http_request", "a2a_send"]
    assert offered(api) == [FIRST, web, web, web, web + WRITES, web + WRITES]
    assert len({request["system"][0]["text"] for request in api.requests}) == 1


def test_the_coding_capabilities_come_together_in_a_large_window(project):
    project.configure('permissions.deny = ["git_push"]')
    api, done = converse(project, [reply(declare("process")), "Done"])
    assert "capabilities: workspace.write, process, git\n" in done.stderr
    assert {"edit", "git_commit", "git_push", "web_fetch"} & {*offered(api)[1]} == {
        "edit",
        "git_commit",
    }


def test_an_intent_shares_a_reply_with_reads_and_with_a_batch(project):
    project.write("a", "A")
    write = call("write", path="b", content="B")
    replies = [reply(declare("workspace.write"), call("read", path="a"), write), "Done"]
    api, done = converse(project, replies)
    assert (offered(api), project.read("b")) == ([FIRST, FIRST + WRITES], "B")
    assert done.stderr.count("intent: ") == 1
    assert done.stderr.index("intent: Work") < done.stderr.index("✓ read(")


def test_a_call_that_is_not_on_offer_declares_its_capability(project):
    polled = call("proc.output", id="1")
    replies = ["Hello", reply(polled, call("write", path="b", content="B")), "Done"]
    api, done = converse(project, replies, (), ())
    assert {*WRITES, "proc_run"} <= set(offered(api)[-1])
    assert api.requests[-1]["messages"][-2]["content"][0]["name"] == "proc_output"
    assert "capabilities: workspace.write, process" in done.stderr
    assert ("✓ proc.output(" in done.stderr, project.read("b")) == (True, "B")
    assert project.json("replay", "last")["status"] == "done"


def test_a_denied_operation_declares_nothing_and_leaves_the_offer(project):
    converse(project, [reply(declare("workspace.write")), "Done"])
    project.configure(f'{SMALL_WINDOW}\npermissions.deny = ["delete", "web.fetch"]')
    api, _ = converse(project, [reply(call("web.fetch", url="http://a.example")), "No"], ["-c"])
    assert offered(api) == [[name for name in FIRST + WRITES if name != "delete"]] * 2


def test_an_intent_that_ended_its_turn_holds_for_the_next(project):
    with StandIn("anthropic", [reply(declare("workspace.write")), "Done"]) as api:
        project.env |= api.env
        project.flux("run", "-m", api.model, "--max-model-calls=1", "Go")
        project.flux("run", "-c", "Go on")
    assert offered(api) == [FIRST, FIRST + WRITES]


@pytest.mark.parametrize("intent", [declare(), call("declare_intent", summary="?"), declare("x")])
def test_an_intent_that_gains_nothing_is_told_the_capabilities(project, intent):
    api, _ = converse(project, [reply(intent), "Done"])
    assert "The capabilities are: workspace.read, workspace.write, " in results(api.requests[1])[0]


def test_a_capability_may_be_named_by_one_of_its_tools(project):
    api, _ = converse(project, [reply(declare("web_fetch")), "Done"])
    assert results(api.requests[1]) == ["You now have: web_fetch, http_request, a2a_send."]


def test_the_prompt_names_tools_as_the_model_sees_them(project):
    everything = declare("workspace.write", "process", "git", "web", "flows", "agents")
    api, _ = converse(project, [reply(everything), "Done"])
    request = api.requests[-1]
    listed = re.findall(r"(?:: |, )([\w.]+)\(", request["system"][0]["text"])
    assert sorted(listed) == sorted(offered(api)[-1][3:])
    assert not re.search(r"\b(proc|web|http|a2a)\.[a-z]", json.dumps(request))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--no-sandbox"], "in no sandbox"),
        ([], "Commands run in a sandbox, which reaches only approved hosts"),
        (["--sandbox-network"], "which has the network"),
    ],
)
def test_the_prompt_gives_the_date_the_system_and_what_confines_commands(project, flags, words):
    days = {time.strftime("%Y-%m-%d")}
    api, _ = converse(project, ["Done"], flags)
    days.add(time.strftime("%Y-%m-%d"))
    prompt = api.requests[0]["system"][0]["text"]
    assert re.search(r"Today is (\S+)\.", prompt)[1] in days
    assert (platform.machine() in prompt, words in prompt) == (True, True)


def test_show_loop_gives_the_share_of_input_that_was_cached(project):
    usage = {"prompt_tokens": 200, "prompt_tokens_details": {"cached_tokens": 150}}
    choice = {"delta": {"content": "Hi"}, "finish_reason": "stop"}
    event = json.dumps({"choices": [choice], "usage": usage})
    with StandIn("openai", [{"raw": f"data: {event}\n\ndata: [DONE]\n\n".encode()}]) as api:
        project.env |= api.env
        assert "cached=75%" in project.flux("run", "-m", api.model, "--show-loop", "Go").stderr


def test_the_implied_intent_is_recorded_like_a_declared_one(project):
    outcome = project.turn(reply(call("write", path="a", content="")), "Done", assume_yes=True)
    (intent,) = [r for r in project.records(outcome.session, Finished) if r.op == "declare_intent"]
    assert intent.input == {"summary": "Call write", "capabilities": ["workspace.write"]}


def test_a_tool_that_no_wire_can_take_is_left_out_with_one_warning(project, capsys):
    async def perform(call):
        return None

    schema = {"type": "array"}
    odd = Operation(
        name="odd", description="", schema=schema, group=GROUP, effects=frozenset(), perform=perform
    )
    progress, transcript = Progress(show_loop=False, streams=False), Transcript()
    with StandIn("anthropic", [reply(call("now")), "Done"]) as api:
        project.env |= api.env
        host = project.host(operations=[odd], listener=progress.show)
        run = host.start_turn("Go", model=api.model)
        progress.follow(run.journal)
        assert finish(run).result == "Done"
    assert offered(api) == [FIRST, FIRST]
    assert capsys.readouterr().err.count("warning: the tool odd was left out") == 1
    assert (
        repr([*transcript.stored_entries(1, run.journal.records)]).count("the tool odd was left")
        == 1
    )


def test_intents_that_finish_out_of_order_do_not_reorder_the_tools(project, monkeypatch):
    async def web_is_slow(call):
        if call.arguments.get("capabilities") == ["web"]:
            await asyncio.sleep(0.1)
        return await on_offer(call)

    monkeypatch.setattr("flux.loop.intent.on_offer", web_is_slow)
    first = project.turn(reply(declare("web"), declare("workspace.write")), "Done")
    second = project.turn("Again", session=first.session)
    calls = [r for r in project.records(second.session, Finished) if r.op == "model.call"]
    assert calls[1].input["tools"] == calls[2].input["tools"]


def test_an_implied_intent_that_fails_leaves_the_call_and_the_replay_alone(project, monkeypatch):
    async def fails_for_an_intent(call):
        if call.operation.name == "declare_intent":
            raise RunError("the system did not answer")
        return await on_offer(call)

    monkeypatch.setattr("flux.loop.intent.on_offer", fails_for_an_intent)
    outcome = project.turn(reply(call("write", path="a", content="A")), "Done", assume_yes=True)
    assert (outcome.result, project.read("a")) == ("Done", "A")
    assert project.json("replay", outcome.session)["status"] == "done"


def test_a_python_tool_may_be_called_declare_intent():
    @tool
    def declare_intent(goal: str) -> str:
        return "Noted"

    model = testing.ScriptedModel([testing.call("declare_intent", goal="Buy"), "Done"])
    asyncio.run(Runner.run(Agent("a", model=model, tools=[declare_intent]), "Go"))
    assert model.requests[-1].messages[-1].content == "Noted"


def test_a_capability_with_too_many_tools_for_the_wire_does_not_end_the_session(project):
    async def perform(call):
        return None

    shared = {"description": "", "schema": {}, "effects": frozenset(), "perform": perform}
    many = [Operation(name=f"tool{n}", group="many", **shared) for n in range(140)]
    with StandIn("openai", [reply(declare("web")), reply(declare("many")), "Hello"]) as api:
        project.env |= api.env
        failed = finish(project.host(operations=many).start_turn("Go", model=api.model))
        next_turn = project.host(operations=many).start_turn("Hi", session=failed.session)
        assert ("155 tools are on offer" in failed.error, finish(next_turn).result) == (
            True,
            "Hello",
        )
    assert api.requests[-1]["tools"] == api.requests[-2]["tools"]
