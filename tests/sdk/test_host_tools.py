"""An agent's tools beyond its own code: names, flows and MCP servers. Also what decides to ask."""

import json
import shutil
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import pytest
from msgspec.structs import replace
from pydantic import BaseModel

from flux import Agent, Flux, InMemorySession, MCPServer, Runner, SavedFlow, tool
from flux.exceptions import ConfigurationError, UserError
from flux.services.served_agent import ServedAgent
from flux.testing import ScriptedApprover, ScriptedModel, call

pytestmark = pytest.mark.anyio

NOTE = 'flow note(text: String)\n  write(path: "note.txt", content: text)\n  return "noted"\n'
BARE = [sys.executable, Path(__file__).parents[1] / "support" / "bare_mcp.py"]


@pytest.fixture
def anyio_backend():
    return "asyncio"


def agent_with(tools, *replies, **fields):
    return Agent("Desk", model=ScriptedModel([*replies, "done"]), tools=tools, **fields)


def told(agent):
    return agent.model.requests[-1].messages[-1].content


def offered(agent):
    return [each.name for each in agent.model.requests[0].tools]


@pytest.fixture
def folder(tmp_path):
    (work := tmp_path / "work" / ".flux" / "flows").mkdir(parents=True)
    (work / "note.flux").write_text(NOTE)
    return tmp_path / "work"


async def test_a_name_gives_an_operation_or_a_capability_and_nothing_else(folder):
    host = Flux(folder)

    @host.operation(effects=["read"], expose=True)
    def lookup() -> dict:
        return {"agent": "Desk", "source": "a", "target": "b"}

    (folder / "a.txt").write_text("hello")
    calls = [call("read", path="a.txt"), call("lookup"), call("write", path="b", content="")]
    agent = agent_with(["read", "app"], calls)
    result = await Runner.run(agent, "go", host=host)
    read, routed, written = (each.content for each in result.messages if each.role == "tool")
    assert (offered(agent), result.handoffs) == (["read", "lookup"], [])
    assert "hello" in read and "target" in routed and "there is no tool 'write'" in written
    assert (await host.replay(result.session)).result == "done"


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ("raed", "did you mean 'read'"),
        ("noet", "did you mean 'note'"),
        ("explore", "never offered to a model"),
        (SavedFlow("nope"), "no saved flow 'nope'"),
        (MCPServer("docs"), "either a command or a url"),
        (Agent("Inner", tools=["raed"]).as_tool(), "Inner has the tool 'raed'"),
    ],
)
async def test_an_unknown_tool_is_an_error_before_the_model_is_called(folder, given, problem):
    agent = agent_with([given])
    with pytest.raises(UserError, match=problem):
        await Runner.run(agent, "go", host=Flux(folder))
    assert agent.model.requests == []


@pytest.mark.parametrize("given", ["note", SavedFlow(Path(".flux/flows/note.flux"))])
async def test_a_flows_calls_are_the_runs_and_ask_once(folder, tmp_path, given):
    agent = agent_with([given], call("note", text="hi"))
    async with Flux(folder, store=tmp_path / "store") as host:
        parked = await Runner.run(agent, "go", host=host)
    (request,) = parked.pending
    assert [action["op"] for action in request["actions"]] == ["write"]
    (folder / ".flux/flows/note.flux").write_text(NOTE.replace("note.txt", "other.txt"))
    async with Flux(folder, store=tmp_path / "store") as host:
        result = await Runner.resume(agent, parked.session, host=host, approve=True)
        assert (await host.replay(parked.session)).result == result.final_output == "done"
    assert ((folder / "note.txt").read_text(), told(agent)) == ("hi", "noted")


@pytest.mark.parametrize(
    "made", [call("note", text="hi"), call("flow_run", name="note", inputs={"text": "hi"})]
)
async def test_a_rule_holds_inside_a_flow(folder, made):
    agent = agent_with(["note", "flow_run"], made)
    await Runner.run(agent, "go", host=Flux(folder, deny=["write"]))
    assert "write on note.txt is denied" in told(agent)
    assert offered(agent) == ["note", "flow_run"]


async def test_the_next_turn_is_told_that_a_flow_waits(folder, tmp_path):
    agent, session = agent_with(["note"], call("note", text="hi")), InMemorySession()
    async with Flux(folder, store=tmp_path / "store") as host:
        await Runner.run(agent, "go", host=host, session=session)
        await Runner.run(agent, "any news?", host=host, session=session)
    assert "wait" in agent.model.requests[-1].messages[-2].content.lower()


async def test_a_served_agent_has_the_tools_that_it_names(folder, tmp_path):
    agent = agent_with(["note"], call("note", text="hi"))
    async with Flux(folder, store=tmp_path / "store") as flux:
        host = flux._host
        options = replace(host.options, agent=await ServedAgent(agent).register(host))
        session = (await host.start_turn("go", options=options).execute()).session
        await host.start_turn("any news?", options=options, session=session).execute()
        assert "wait" in agent.model.requests[-1].messages[-2].content.lower()
        agent.model._replies.append(agent.model._replies[-1])
        assert (await flux.resume(session, approve=True)).result == "done"
    assert (folder / "note.txt").read_text() == "hi"


async def test_an_mcp_server_given_in_code(folder):
    listed = [{"name": name, "inputSchema": {"type": "object"}} for name in ("find", "drop")]
    (folder / "tools.json").write_text(json.dumps(listed))
    server, approver = MCPServer("docs", command=BARE, tools=["find"]), ScriptedApprover([True])
    agent = agent_with([server], call("docs.find"))
    async with Flux(folder, approver=approver) as host:
        await Runner.run(agent, "go", host=host)
        assert "docs.find" not in host._host.operations
        with pytest.raises(ConfigurationError, match="gone"):
            await Runner.run(agent_with([MCPServer("gone", command=["/none"])]), "go", host=host)
    assert (offered(agent), len(approver.requests)) == (["docs.find"], 1)
    assert not Path("/proc", str(int(told(agent)))).exists()


async def test_needs_approval_decides_each_call_once(tmp_path):
    paid, judged = [], []

    def is_large(ctx, args):
        judged.append(args["amount"])
        return args["amount"] > ctx.user_context and args["currency"] == "EUR"

    @tool(needs_approval=is_large)
    async def refund(amount: int, currency: str = "EUR") -> str:
        paid.append(amount)
        return "paid"

    agent = agent_with([refund], [call("refund", amount=5), call("refund", amount=500)])
    async with Flux(store=tmp_path) as host:
        parked = await Runner.run(agent, "go", host=host, context=100)
        assert (parked.status, paid) == ("awaiting_approval", [5])
        await Runner.resume(agent, parked.session, host=host, context=100, approve=True)
        assert (await host.replay(parked.session)).result == "done"
    assert paid == judged == [5, 500]


async def says_no(ctx, args):
    return False


@pytest.mark.parametrize(
    ("decides", "rules", "asked", "result"),
    [
        (lambda ctx, args: args["missing"], {}, 1, "paid"),
        (lambda ctx, args: None, {}, 1, "paid"),
        (says_no, {}, 0, "paid"),
        (says_no, {"ask": ["refund"]}, 1, "paid"),
        (says_no, {"deny": ["refund"]}, 0, "denied"),
    ],
)
async def test_only_false_from_needs_approval_runs_unasked(decides, rules, asked, result):
    refund, approver = (
        tool("refund", needs_approval=decides)(lambda: "paid"),
        ScriptedApprover([True]),
    )
    agent = agent_with([refund], call("refund"))
    await Runner.run(agent, "go", host=Flux(approver=approver, **rules))
    assert len(approver.requests) == asked and result in told(agent)


@dataclass
class Refunded:
    order: int


@dataclass
class Declined:
    order: int


class Escalated(BaseModel):
    team: str


@pytest.mark.parametrize(
    ("replies", "output"),
    [
        (['{"value": {"Declined": {"order": 7}}}'], Declined(7)),
        (['{"Refunded": {"order": 7}}'], Refunded(7)),
        (['{"team": "risk"}'], Escalated(team="risk")),
        (['{"order": 7}', '{"value": {"Declined": {"order": 7}}}'], Declined(7)),
    ],
)
async def test_a_union_as_the_output_type(replies, output):
    agent = agent_with([], *replies, output_type=Refunded | Declined | Escalated)
    assert (await Runner.run(agent, "go")).final_output == output
    choices = agent.model.requests[0].output_schema["properties"]["value"]["anyOf"]
    assert [each["required"] for each in choices] == [["Refunded"], ["Declined"], ["Escalated"]]


@pytest.mark.parametrize(("name", "moves"), [("pay", True), ("note", False)])
async def test_a_parked_child_resumes_elsewhere_unless_it_uses_the_workspace(
    folder, tmp_path, name, moves
):
    def host_in(workspace):
        host = Flux(workspace, store=tmp_path / "store")
        host.operation(name="pay", needs_approval=True)(lambda text: "paid")
        return host

    clerk = agent_with([name], call(name, text="hi"))
    agent = agent_with([clerk.as_tool()], call("desk", input="do it"))
    async with host_in(folder) as host:
        session = (await Runner.run(agent, "go", host=host)).session
    async with host_in(shutil.copytree(folder, tmp_path / "new")) as host:
        with nullcontext() if moves else pytest.raises(UserError, match="works in"):
            await Runner.resume(agent, session, host=host, approve=True)
    assert len(agent.model.requests) == 1 + moves
