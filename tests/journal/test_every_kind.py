"""Stored sessions of every kind go on as they were recorded. Their step keys are stored format.

A crash leaves the records that came before it, so each prefix of a finished run is a crashed one.
"""

import asyncio
import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from flux import Flux, Runner
from flux.journal.records import Finished, Resumed, Started
from flux.journal.stores.memory import MemoryStore
from flux.journal.stores.sqlite import SQLiteStore
from tests.support.every_kind import APP, Coder, Refunded, support_agent

FOLDER = Path(__file__).parent / "formats/1-every-kind"
SESSIONS = json.loads((FOLDER / "sessions.json").read_text())
ENDINGS = {
    "flow": ("Appended", "segment flow "),
    "turn": ("Appended", "turn "),
    "sub-agent": ("Delegated", "worker "),
    "agent": (Refunded(1), None),
    "undo": (None, None),
}
"""The result of each kind of run, and what it leaves in log.txt."""


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """The records of each session's runs, by the session's name."""
    with closing(SQLiteStore(shutil.copytree(FOLDER, tmp_path_factory.mktemp("s") / "s"))) as store:
        return {
            name: [store.records(session, info.run) for info in store.runs(session)]
            for name, session in SESSIONS.items()
        }


def restore(project, store, session, runs):
    """Put those records in the store, and the workspace as they left it."""
    log, inputs = project.root / "log.txt", {}
    log.unlink(missing_ok=True)
    project.write("notes", "one\ntwo\n")
    for opened, *rest in runs:
        lease = store.begin(session, replace(opened, workspace=str(project.root)))
        for record in rest:
            moved = isinstance(record, Resumed)
            lease.append(
                replace(record, workspace=str(project.root)) if moved else record, sync=False
            )
            if isinstance(record, Started):
                inputs[record.step] = record
            elif (
                isinstance(record, Finished)
                and (start := inputs.get(record.step))
                and start.changes
            ):
                if opened.mode == "undo":
                    log.unlink()
                else:
                    with log.open("a") as file:
                        file.write(start.input["content"])
        lease.release()


def go_on(project, kind, session, runs, **answer):
    """The result, what is in log.txt, the steps of the last run, and the refunds made now."""

    async def resume():
        options = {"caller": "fixture", "environ": {}, "assume_yes": True}
        async with Flux(project.root, store=store, model=Coder(), **options) as host:
            if kind == "agent":
                ended = await Runner.resume(support_agent(refunds), session, host=host, **answer)
            else:
                ended = await host.resume(session, **answer)
            assert ended.status == "done", ended
            assert (await host.replay(session)).status == "done"
            return ended.final_output if kind == "agent" else ended.result

    store, refunds = MemoryStore(), []
    restore(project, store, session, runs)
    result = asyncio.run(resume())
    log = project.read("log.txt") if (project.root / "log.txt").exists() else None
    return (
        (None if kind == "undo" else result, log),
        steps(store.records(session, len(runs))),
        refunds,
    )


def steps(records):
    return {record.step for record in records if isinstance(record, Finished)}


@pytest.mark.parametrize("kind", ENDINGS)
def test_a_parked_run_is_approved_and_ends_as_a_finished_one_did(project, stored, kind):
    name = f"parked {kind}"
    ending, _, refunds = go_on(project, kind, SESSIONS[name], stored[name], approve=True)
    assert (ending, refunds) == (ENDINGS[kind], [1] * (kind == "agent"))


@pytest.mark.parametrize("kind", ENDINGS)
def test_a_run_that_crashed_after_any_record_is_resumed_with_each_effect_once(
    project, stored, kind
):
    *earlier, last = stored[f"finished {kind}"]
    for length in range(1, len(last)):
        prefix = last[:length]
        ending, made, refunds = go_on(
            project, kind, SESSIONS[f"finished {kind}"], [*earlier, prefix]
        )
        assert (ending, made >= steps(prefix)) == (ENDINGS[kind], True), prefix[-1]
        was_paid = any(isinstance(each, Finished) and each.op == "refund" for each in prefix)
        assert refunds == [1] * (kind == "agent" and not was_paid)


@pytest.mark.parametrize("crashed", [False, True])
def test_an_apps_run_is_resumed_by_the_command(project, stored, crashed):
    session, (finished, parked) = SESSIONS["parked app"], stored["parked app"]
    start = next(
        n for n, record in enumerate(finished) if isinstance(record, Started) and record.changes
    )
    runs = [finished[: start + 1]] if crashed else [finished, parked]
    restore(project, project.store, session, runs)
    (project.root / "log.txt").unlink(missing_ok=True)
    project.write("app.flux", APP)
    done = project.flux("resume", session, "--yes", "--caller", "fixture")
    assert (done.returncode, project.read("log.txt")) == (0, "app\n"), done.stderr
    assert "The append to log.txt is done" in done.stdout
