"""A run that is crashed anywhere comes to what it would have come to, with each effect once."""

import asyncio
import random
import signal
import subprocess
import time
from collections import Counter
from contextlib import closing
from itertools import count

import pytest

from flux.envelope.approval import Review
from flux.envelope.operation import Operation, parameters, typed
from flux.exceptions import JournalError
from flux.host.answers import Resolution, Value
from flux.host.run import Outcome
from flux.journal.records import ENDED, Answered, Closed, Finished, Receipt
from tests.support import forking
from tests.support.crashes import Crashing
from tests.support.project import INTENT, Project, call, reply

# Arms that run together write to different files, so that only one outcome is right.
FLOW = """
    flow f
      parallel
        branch left
          append(path: "left", content: "1")
          charge("left")
          append(path: "left", content: "2")
          read("left")
        branch right
          await colour: String = "Which colour?"
          append(path: "right", content: colour)
          colour
      race 1m -> winner
        branch slow
          scope
            hang()
            append(path: "slow", content: "won")
          finally
            append(path: "slow", content: "tidied")
        branch quick
          append(path: "quick", content: "won")
          "quick"
      retry 3, delay: 1ms
        append(path: "tries", content: "x")
        assert read("tries") == "xx"
      try
        saga
          step
            charge("seat")
          undo
            charge("refund")
          step
            append(path: "saga", content: "booked ")
          undo
            append(path: "saga", content: "released")
          step
            assert false, "sold out"
      catch refusal
        append(path: "saga", content: ": {refusal}")
      each n in [1, 2] -> firsts
        once "set up"
          append(path: "once", content: "{n}")
          n
      try
        timeout 5ms
          scope
            hang()
          finally
            append(path: "late", content: "tidied")
      catch lateness
        append(path: "late", content: ": {lateness}")
      await size: String = "Which size?"
      [left, right, winner, firsts, size]
"""
TURN = (
    INTENT,
    reply(call("glob", pattern="*"), call("read", path="notes")),
    reply(call("ask_user", question="Which colour?")),
    reply(
        call("edit", path="notes", old_string="red", new_string="red, blue"),
        call("append", path="log", content="1"),
        call("read", path="notes"),
    ),
    reply(
        call("append", path="log", content="2"),
        call("write", path="draft", content="blue"),
        call("move", **{"from": "draft", "to": "paint"}),
    ),
    "Painted",
)
ANSWERS = {"Which colour?": "blue", "Which size?": "large"}


class World:
    """A project, a ledger that no journal can check, and a person who answers truthfully."""

    def __init__(self, folder):
        self.project, self.ledger, self.asked = Project(folder), [], Counter()
        self._options = {}

    def close(self):
        self.project.store.close()

    def start_flow(self, store, source=FLOW):
        self._options = {"operations": self._operations(), "assume_yes": True}
        return self.project.run(source, store=store, **self._options)

    def start_turn(self, store):
        self.project.write("notes", "red")
        return self.project.turn(*TURN, store=store)

    def resume(self, outcome, store):
        """Answer the first request, or just go on if the run crashed and showed none."""
        request = next(iter(outcome.pending), None)
        answer, step = (self._answer(request), request["step"]) if request else (None, None)
        session = outcome.session
        try:
            return self.project.resume(session, answer, step=step, store=store, **self._options)
        except JournalError as error:  # The crash came before the run was under way.
            return Outcome(session, "failed", error=str(error))

    def run_to_end(self, outcome, crashing):
        """Resume to the end: on the crashing store until it crashes, and then on a sound one."""
        sound = self.project.store
        for _ in range(10):
            if sound.runs()[0].status in ENDED:
                return self._ending(outcome.session)
            outcome = self.resume(outcome, sound if crashing.crashed else crashing)
        pytest.fail(f"the run does not end: {outcome}")

    def _ending(self, session):
        closed = self.project.records(session, Closed)[-1]
        steps = self.project.records(session, Finished)
        answers = self.project.records(session, Answered | Receipt)
        return {
            "outcome": (closed.status, closed.result, closed.error),
            "files": self.project.files(),
            "ledger": self.ledger,
            "steps": sorted((step.step, step.error is None) for step in steps),
            "answers": sorted(answer.step for answer in answers if "/doubt:" not in answer.step),
        }

    def _answer(self, request):
        self.asked[request["kind"]] += 1
        match request:
            case {"kind": "approval"}:
                return Review(True, "tester")
            case {"kind": "doubt", "op": "charge", "input": {"item": item}}:
                return Resolution("done" if item in self.ledger else "retry")
            case {"kind": "question", "source": source}:
                return Value(next(ANSWERS[asked] for asked in ANSWERS if asked in str(source)))
        pytest.fail(f"nobody should be asked this: {request}")

    def _operations(self):
        async def charge(call):
            self.ledger.append(call.arguments["item"])

        async def hang(call):
            await asyncio.Event().wait()

        return [
            Operation(
                name="charge",
                description="Take money.",
                schema=parameters(item=typed("string", "What for.")),
                perform=charge,
                effects=frozenset({"money"}),
                idempotency="non_idempotent",
            ),
            Operation(
                name="hang",
                description="Never answer.",
                schema=parameters(),
                perform=hang,
                effects=frozenset(),
            ),
        ]


def crash_everywhere(folder, start, *, after):
    """The one ending that every crash leads to, and what a person was asked in each life."""
    endings, asked = [], []
    for at in count():
        (folder / str(at)).mkdir()
        with closing(World(folder / str(at))) as world:
            store = Crashing(world.project.store, at, after=after)
            endings.append(world.run_to_end(start(world, store), store))
            asked.append(world.asked)
        if not store.crashed:
            break
    for at, ending in enumerate(endings):
        assert ending == endings[-1], f"crashed at write {at}"
    return endings[-1], asked


either_side = pytest.mark.parametrize("after", [False, True], ids=["before", "after"])


@either_side
def test_a_turn_survives_a_crash_at_every_write(tmp_path, after):
    ending, asked = crash_everywhere(tmp_path, World.start_turn, after=after)
    assert ending["outcome"] == ("done", "Painted", None)
    assert ending["files"] == {"notes": b"red, blue", "log": b"12", "paint": b"blue"}
    assert asked[-1] == {"question": 1, "approval": 2}


@either_side
def test_a_flow_survives_a_crash_at_every_write(tmp_path, after):
    ending, asked = crash_everywhere(tmp_path, World.start_flow, after=after)
    assert ending["outcome"] == ("done", ["12", "blue", "quick", [1, 1], "large"], None)
    assert ending["ledger"] == ["left", "seat", "refund"]
    assert ending["files"] == {
        "left": b"12",
        "right": b"blue",
        "slow": b"tidied",
        "quick": b"won",
        "tries": b"xx",
        "saga": b"booked released: sold out",
        "once": b"1",
        "late": b"tidied: timed out after 5ms",
    }
    assert asked[-1] == {"question": 2}
    assert sum(life["doubt"] for life in asked) >= len(ending["ledger"])


@either_side
@pytest.mark.parametrize("charged", [False, True])
def test_a_doubt_survives_a_second_crash_while_it_is_settled(tmp_path, charged, after):
    def start(world, store):
        source = 'flow f\n  charge("seat")\n  charge("meal")\n  "booked"'
        first = Crashing(world.project.store, int(charged), after=not charged)
        crashed = world.start_flow(first, source)
        assert world.ledger == ["seat"] * charged
        return crashed

    ending, asked = crash_everywhere(tmp_path, start, after=after)
    assert (ending["outcome"], ending["ledger"]) == (("done", "booked", None), ["seat", "meal"])
    assert asked[-1] == {"doubt": 1}


def test_a_flow_that_is_killed_twenty_times_leaves_each_line_once(project):
    chance = random.Random(5)
    source = """
        flow f
          n = 0
          loop for 1h, every: 1ms, until: is_told_to_stop
            repeat 20
              n = n + 1
              append(path: "log", content: "{n}\\n")
            is_told_to_stop = path_exists("stop")
          n
    """
    log, command = project.write("log", ""), ["flow", "run", project.flow_file(source)]
    for _ in range(20):
        kill_at_size(project, command, log, log.stat().st_size + chance.randint(1, 500))
        project.flow_file(source.replace("{n}", "changed"))
        command = ["resume", "last"]
    project.write("stop", "")
    lines = project.json(*command, "--yes")["result"]
    assert project.read("log").split() == [str(n + 1) for n in range(lines)]


def kill_at_size(project, command, file, size):
    quiet = {"stderr": subprocess.DEVNULL}
    with forking.start([*command, "--yes"], project.root, project.env, **quiet) as process:
        try:
            while process.poll() is None and file.stat().st_size < size:
                time.sleep(0.001)
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL
