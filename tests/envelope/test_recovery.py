from itertools import count
from pathlib import Path
from tempfile import mkdtemp

import pytest

from flux.envelope.operation import Operation, parameters
from flux.host.answers import Resolution
from flux.journal.records import ENDED
from flux.journal.stores.memory import MemoryStore
from tests.support.crashes import Crashing
from tests.support.project import INTENT, Project, call, reply

FLOW = """
    flow f
      each n in [1, 2]
        append(path: "log", content: "{n}\\n")
      edit(path: "log", old_string: "1", new_string: "1+")
      write(path: "copy", content: read("log"))
      move(from: "copy", to: "moved")
      delete("log")
      read("moved")
"""
TURN = (
    INTENT,
    reply(call("glob", pattern="*"), call("append", path="a", content="1"), call("read", path="a")),
    reply(call("append", path="a", content="2"), call("append", path="a", content="3")),
    "Done",
)


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize(
    ("start", "result", "files"),
    [
        (lambda project, **how: project.run(FLOW, **how), "1+\n2\n", {"moved": b"1+\n2\n"}),
        (lambda project, **how: project.turn(*TURN, **how), "Done", {"a": b"123"}),
    ],
    ids=["flow", "turn"],
)
def test_a_crash_at_any_record_neither_repeats_nor_loses_an_effect(
    tmp_path, start, result, files, after
):
    for at in count():
        project = Project(Path(mkdtemp(dir=tmp_path)))
        store = Crashing(project.store, at, after=after)
        outcome = start(project, store=store, assume_yes=True)
        if not store.crashed:
            break
        if project.store.runs()[0].status not in ENDED:
            assert project.resume(outcome.session, assume_yes=True).result == result
        assert project.files() == files
    assert at > 10


@pytest.fixture
def charge():
    async def perform(call):
        charges.append(1)
        return "charged"

    charges = []
    operation = Operation(
        name="charge",
        description="Take money.",
        schema=parameters(),
        perform=perform,
        effects=frozenset({"money"}),
        idempotency="non_idempotent",
    )
    return charges, {"operations": [operation], "assume_yes": True}


@pytest.mark.parametrize(
    ("resolution", "status", "times"),
    [("retry", "done", 2), ("done", "done", 1), ("fail", "failed", 1)],
)
def test_an_effect_that_nobody_can_check_waits_for_a_person(
    project, charge, resolution, status, times
):
    charges, options = charge
    store = MemoryStore()
    crashed = project.run("flow f\n  charge()", store=Crashing(store, 1), **options)
    for _ in range(2):
        assert project.resume(crashed.session, store=store, **options).status == "in_doubt"
    outcome = project.resume(crashed.session, Resolution(resolution), store=store, **options)
    assert (outcome.status, len(charges)) == (status, times)


def test_an_effect_whose_start_cannot_be_recorded_does_not_happen(project, charge):
    charges, options = charge
    outcome = project.run("flow f\n  charge()", store=Crashing(project.store, 0), **options)
    assert (outcome.status, charges) == ("failed", [])


def test_a_file_that_matches_neither_hash_is_in_doubt(project):
    source = 'flow f\n  write(path: "a", content: "new")'
    crashed = project.run(source, store=Crashing(project.store, 1), assume_yes=True)
    project.write("a", "a third thing")
    assert project.resume(crashed.session, assume_yes=True).status == "in_doubt"
    assert project.read("a") == "a third thing"
    project.resume(crashed.session, Resolution("retry"))
    assert project.read("a") == "new"


def test_what_yes_approved_before_a_crash_asks_again_without_it(tmp_path):
    for at in count():
        project = Project(Path(mkdtemp(dir=tmp_path)))
        crashed = project.turn(*TURN, store=Crashing(project.store, at), assume_yes=True)
        before = project.files()
        if before == {"a": b"123"}:
            break
        assert project.resume(crashed.session).status == "awaiting_approval"
        assert project.files() == before
    assert at > 10


def test_an_operation_that_raises_is_a_recorded_failure(project):
    async def perform(call):
        raise ValueError("no such account")

    broken = Operation(
        name="broken", description="", schema=parameters(), perform=perform, effects=frozenset()
    )
    outcome = project.run("flow f\n  broken()", operations=[broken])
    assert outcome.error == "test.flux:2:3: broken raised ValueError: no such account"
