"""How much of each request in a coding session repeats the one before, and so can be cached."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from benchmarks import coding_session
from benchmarks.measuring import Bench, expect
from benchmarks.report import Row, Target
from flux.values import Json, Object
from tests.support.providers import StandIn

WIRES = {
    "anthropic": "Anthropic Messages",
    "openai": "OpenAI Chat",
    "codex": "OpenAI Responses",
    "aws": "Bedrock",
}
MOST_TOOL_CHANGES, LEAST_PERCENT_REPEATED = 2, 90

# Each wire has its own names for these three parts. A vendor caches them in this order.
_TOOLS, _MESSAGES = ("tools", "toolConfig"), ("messages", "input")
_CACHED = (*_TOOLS, "system", "instructions", *_MESSAGES)


class Figures(NamedTuple):
    calls: int
    intent_calls: int
    """The model calls whose reply only declared an intent."""
    tool_changes: int
    sent_bytes: int
    repeated_bytes: int
    """Those at the start of a request that the previous request started with too."""

    @property
    def percent_repeated(self) -> float:
        return 100 * self.repeated_bytes / self.sent_bytes


def measure(bench: Bench) -> list[Row]:
    rows = []
    for wire, name in WIRES.items():
        figures = play_session(wire, bench.scratch / wire, _play_in_new_process)
        share = Target(LEAST_PERCENT_REPEATED, at_least=True)
        rows += [
            Row(
                f"{name}: a session's bytes that repeat",
                "%",
                figures.percent_repeated,
                target=share,
            ),
            Row("Its tool list", "changes", figures.tool_changes, target=Target(MOST_TOOL_CHANGES)),
            Row(
                f"Of its {figures.calls} model calls, only an intent", "calls", figures.intent_calls
            ),
        ]
    return rows


def play_session(
    wire: str, folder: Path, play_part: Callable[[str, Path, int, Mapping[str, str]], None]
) -> Figures:
    """Play the session in a new folder, against a stand-in that speaks that wire."""
    (workspace := folder.resolve() / "workspace").mkdir(parents=True)
    coding_session.make_project(workspace)
    replies: list[Object] = []

    def decide() -> Iterator[Object]:
        while True:
            request = api.requests[-1]
            conversation = json.dumps([request.get(key) for key in _MESSAGES])
            replies.append(coding_session.next_reply(set(_tool_names(request)), conversation))
            yield replies[-1]

    with StandIn(wire, decide()) as api:
        environ = api.env | {
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": str(folder),
            "FLUX_HOME": str(folder / "home"),
        }
        for part in range(len(coding_session.PARTS)):
            play_part(api.model, workspace, part, environ)
    expect("the refused requests", api.rejections, [])
    coding_session.check_project(workspace)
    return figures_of(api.requests, replies)


def figures_of(requests: list[Object], replies: list[Object]) -> Figures:
    sent = [_serialized(request) for request in requests]
    tools = [_without_marks([request.get(key) for key in _TOOLS]) for request in requests]
    called = [[call["name"] for call in reply.get("calls", ())] for reply in replies]
    return Figures(
        calls=len(requests),
        intent_calls=called.count(["declare_intent"]),
        tool_changes=sum(before != after for before, after in pairwise(tools)),
        sent_bytes=sum(map(len, sent)),
        repeated_bytes=sum(map(len, map(os.path.commonprefix, pairwise(sent)))),
    )


def _play_in_new_process(
    model: str, workspace: Path, part: int, environ: Mapping[str, str]
) -> None:
    command = [sys.executable, "-m", coding_session.__name__, model, workspace, str(part)]
    ended = subprocess.run(command, cwd=Path(__file__).parents[1], env=environ)
    expect("the session's exit code", ended.returncode, 0)


def _tool_names(request: Object) -> Iterator[str]:
    for tool in _without_marks(request.get("toolConfig", request).get("tools", [])):
        yield tool.get("function", tool.get("toolSpec", tool))["name"]


def _serialized(request: Object) -> bytes:
    """The request as JSON, in the order of a vendor's cache. Its settings come last."""
    ordered = {key: request[key] for key in _CACHED if key in request} | request
    return json.dumps(_without_marks(ordered), ensure_ascii=False, separators=(",", ":")).encode()


def _without_marks(value: Json) -> Json:
    """A mark says where to cache. It moves with each request, and is no part of the prompt."""
    if isinstance(value, dict):
        return {key: _without_marks(each) for key, each in value.items() if key != "cache_control"}
    if isinstance(value, list):
        kept = (each for each in value if not (isinstance(each, dict) and "cachePoint" in each))
        return [_without_marks(each) for each in kept]
    return value
