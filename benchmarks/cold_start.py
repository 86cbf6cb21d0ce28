"""A whole process that runs a one-step flow, beside one that only builds a LangGraph agent."""

from functools import partial

from benchmarks.measuring import Bench, Sample, expect, medians
from benchmarks.report import Row, Target

NOTE = "Read by a flow of one step.\n"

FLOW = """\
flow one-step(path: String)
  return read(path)
"""

LANGGRAPH = '''\
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

def read(path: str) -> str:
    """Read a text file."""
    with open(path) as file:
        return file.read()

def reply(state):
    return {"messages": [model.invoke(state["messages"])]}

model = GenericFakeChatModel(messages=iter(["done"]))
builder = StateGraph(MessagesState)
builder.add_node("reply", reply)
builder.add_node("tools", ToolNode([read]))
builder.add_edge(START, "reply")
builder.add_conditional_edges("reply", tools_condition)
builder.add_edge("tools", "reply")
print(*builder.compile().nodes)
'''


def measure(bench: Bench) -> list[Row]:
    (bench.workspace / "note.txt").write_text(NOTE)
    ours, theirs = medians(partial(_flux, bench), partial(_langgraph, bench), rounds=11)
    return [
        Row(
            "Cold start, time",
            unit="ms",
            ours=ours["wall_ms"],
            peer="LangGraph",
            theirs=theirs["wall_ms"],
            target=Target(0.25, of_peer=True),
        ),
        Row(
            "Cold start, peak memory",
            unit="MB",
            ours=ours["peak_mb"],
            peer="LangGraph",
            theirs=theirs["peak_mb"],
            target=Target(60),
        ),
    ]


def _flux(bench: Bench) -> Sample:
    run = bench.run_flow(FLOW, path="note.txt")
    expect("the flow's result", run.result, NOTE)
    expect("the recorded steps", [step.op for step in run.steps], ["read"])
    return {"wall_ms": run.process.wall_ms, "peak_mb": run.process.peak_mb}


def _langgraph(bench: Bench) -> Sample:
    process = bench.run_peer(LANGGRAPH)
    expect("the graph's nodes", process.output.split(), ["__start__", "reply", "tools"])
    return {"wall_ms": process.wall_ms, "peak_mb": process.peak_mb}
