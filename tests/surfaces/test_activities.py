"""The one reading of a run's events that every surface shows."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from flux.journal.records import MODEL_CALL, Finished
from flux.journal.stores.sqlite import SQLiteStore
from flux.present import activities as a
from tests.support.project import call, finish, reply

FORMATS = Path(__file__).parents[1] / "journal/formats"


def delegating_turn(project):
    """The events, as they came, of a turn with two scouts that each read a file."""
    project.write("notes", "N")
    project.write(".flux/s.json", json.dumps([reply(call("read", path="notes")), "Found"] * 2))
    project.write(".flux/agents/scout.md", "---\ndescription: d\nmodel: mock/.flux/s.json\n---\n")
    task = reply(call("task", role="scout", task="Go"))
    intent = reply(call("declare_intent", summary="Delegate", capabilities=["agents"]))
    events = []
    host = project.host(listener=events.append)
    run = host.start_turn("Look", model=project.script(intent, task, task, "Done"))
    assert finish(run).result == "Done"
    return events, run.journal.records


def activities_of(events):
    return [each for each in map(a.Activities().take, events) if each]


def test_a_sub_agents_text_and_calls_never_pass_for_the_agents(project):
    seen = activities_of(delegating_turn(project)[0])
    texts = [(t.speaker, t.agent and t.agent.name, t.text) for t in seen if isinstance(t, a.Text)]
    assert texts == [
        ("nested", "scout", "Found"),
        ("nested", "scout 2", "Found"),
        ("agent", None, "Done"),
    ]
    calls = [(c.op, c.by_agent) for c in seen if isinstance(c, a.ToolEnded) and c.use]
    assert calls == [("declare_intent", True), *[("read", False), ("task", True)] * 2]
    assert seen[-1] == a.Ended("done", "Done", None)


def test_a_run_that_is_joined_at_any_record_reads_the_same_from_there(project):
    _, records = delegating_turn(project)
    whole = [*map(a.Activities().take, records)]
    assert whole[0] == a.Began("Look", is_turn=True)
    for joined in range(len(records)):
        assert [*map(a.Activities(records[:joined]).take, records[joined:])] == whole[joined:]


@pytest.mark.parametrize("folder", sorted(FORMATS.iterdir()), ids=lambda folder: folder.name)
def test_every_stored_run_can_be_shown(folder, tmp_path):
    with closing(SQLiteStore(shutil.copytree(folder, tmp_path / "store"))) as store:
        runs = [store.records(info.session, info.run) for info in store.runs()]
    assert runs
    for records in runs:
        replies = [each for each in activities_of(records) if isinstance(each, a.ModelEnded)]
        assert len(replies) == sum(
            isinstance(record, Finished) and record.op == MODEL_CALL for record in records
        )
