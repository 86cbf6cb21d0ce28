"""However a turn ends, the next request is valid, on the same wire or on any other."""

import asyncio
import json
import random
from contextlib import ExitStack, suppress
from itertools import pairwise

import pytest
from msgspec.structs import replace

from flux.envelope.approval import Review
from flux.exceptions import JournalError
from flux.journal.records import Opened
from tests.support.crashes import Crashing
from tests.support.project import INTENT, call, finish, reply
from tests.support.providers import KEY, WIRES, StandIn
from tests.support.wires import sign

READS = reply(call("read", path="a"), call("read", path="missing"))
WRITES = reply(call("write", path="b", content="B"), call("read", path="a"), call("no.such"))
ASK = reply(call("ask_user", question="Which?"))
SCRIPT = [
    step | {"thought": f"Step {n}", "text": "On it"}
    for n, step in enumerate([INTENT, READS, WRITES, ASK])
]
PARTIAL = [{"name": "write", "input": '{"path": "partial", "content": "'}]
BAD_REPLIES = [
    {"status": 400, "error": "No"},
    {"thought": "Hm", "calls": PARTIAL, "error": "No"},
    {"thought": "Hm", "calls": PARTIAL, "finish": "length"},
    {"thought": "Hm", "calls": PARTIAL, "finish": "refusal"},
    {"thought": "Hm", "finish": "length"},
    {},
]
sse_wires = pytest.mark.parametrize("wire", ["anthropic", "openai", "codex"])


class Answering:
    def __init__(self, approved):
        self.approved = approved

    async def review(self, request):
        return Review(self.approved, "tester")


class Cancelling(Crashing):
    """Presses Ctrl-C after the write numbered `at`."""

    def write(self, lease, record, sync):
        lease.append(record, sync=sync)
        if self._left == 0:
            self.crashed = True
            self.task.cancel()
        self._left -= 1


def turn(project, api, session=None, *, approved=True, store=None, **limits):
    project.env |= api.env
    host = project.host(store=store or project.store, approver=Answering(approved))
    options = replace(host.options, **limits)
    return host.start_turn("Go", options=options, session=session, model=api.model)


def interrupted(project, wire, store):
    """The session of a turn that the store ended, or None if the turn ended first."""

    async def main():
        store.task = asyncio.current_task()
        await run.execute()

    with StandIn(wire, SCRIPT) as api:
        run = turn(project, api, store=store)
        with suppress(asyncio.CancelledError, JournalError):
            asyncio.run(main())
    assert api.rejections == []
    return run.journal.session if store.crashed else None


def ended(project, wire, replies, **options):
    with StandIn(wire, replies) as api:
        outcome = finish(turn(project, api, **options))
    assert api.rejections == []
    return outcome.session


def endings(project, rng):
    def wire():
        return rng.choice(list(WIRES))

    for ender in (Crashing, Cancelling):
        at = 0
        while session := interrupted(project, wire(), ender(project.store, at)):
            yield session
            at += 1
        assert at > 10
    for at in range(len(SCRIPT)):
        yield ended(project, wire(), SCRIPT, max_model_calls=at + 1)
        for bad in rng.sample(BAD_REPLIES, 3):
            yield ended(project, wire(), [*SCRIPT[:at], bad])
    yield ended(project, wire(), SCRIPT, approved=False)


def test_the_next_request_is_valid_on_every_wire_wherever_a_turn_ends(project):
    project.write("a", "A")
    rng = random.Random(6)
    with ExitStack() as stack:
        replies = [{"thought": "Well", "text": "Fine"}] * 200
        apis = [stack.enter_context(StandIn(wire, replies)) for wire in WIRES]
        for session in endings(project, rng):
            for api in rng.sample(apis, len(apis)):
                outcome = finish(turn(project, api, session))
                assert (api.rejections, outcome.result) == ([], "Fine")
            assert len(project.records(session, Opened)) == 1 + len(apis)
    assert "partial" not in project.files()


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize(
    ("why", "told"), [("length", "the output limit"), ("refusal", "a refusal")]
)
def test_the_model_is_told_why_a_partial_call_did_not_run(project, wire, why, told):
    with StandIn(wire, [INTENT, {"calls": PARTIAL, "finish": why}, "Sorry"]) as api:
        finish(turn(project, api))
    assert f"its arguments were cut off by {told}" in json.dumps(api.requests[-1])
    assert project.files() == {}


@sse_wires
def test_reasoning_returns_after_a_restart_unless_redaction_altered_it(project, wire):
    thoughts = ["Grüße,\n 世界 ", f"The key is {KEY}"]
    with StandIn(wire, [*({"thought": t, "text": "Hi"} for t in thoughts), "Bye"]) as api:
        session = finish(turn(project, api)).session
        finish(turn(project, api, session))
        assert project.flux("run", "-m", api.model, "--session", session, "Go").returncode == 0
    last = json.dumps(api.requests[-1])
    assert [sign(wire, thought) in last for thought in thoughts] == [True, False]


def prefix(request):
    """The instructions, tools and messages, less the marks that move with the end."""

    def unmarked(fields):
        return {key: value for key, value in fields.items() if key != "cache_control"}

    request = json.loads(json.dumps(request), object_hook=unmarked)
    tools = request.pop("tools")
    messages = request.pop("messages", None) or request.pop("input")
    return request, tools, messages


@sse_wires
def test_each_request_extends_the_one_before(project, wire):
    project.write("a", "A")
    more = reply(call("declare_intent", summary="More", capabilities=["web", "workspace.read"]))
    with StandIn(wire, [*SCRIPT[:3], more, READS, "Done", "Again"]) as api:
        finish(turn(project, api, finish(turn(project, api)).session))
    requests = [prefix(request) for request in api.requests]
    assert len(requests) == 7
    for before, after in pairwise(requests):
        assert after[0] == before[0]
        assert after[2][: len(before[2])] == before[2]
        assert after is requests[-1] or after[1][: len(before[1])] == before[1]
