"""A missing field is an error in a new run, and in a run of 0.1.0 beyond its records.

0.1.0 wrote old_runs/, which is never regenerated. Each flow there is given `{"fraud": true}` as
`order`, and pays if `!order.fraudd`:

- `finished` paid. It also has every slip that the checker now refuses.
- `failed` added 1 to a missing field.
- `behind` read the field in parallel arms, and one of them waits at a `confirm` to pay.
- `ahead` waits at an `await`, and has the condition still before it.
"""

import asyncio
import shutil
from pathlib import Path

import pytest

from flux.envelope.approval import Review
from flux.host.answers import Value
from flux.host.replay import replay
from flux.journal.records import Closed, Finished
from flux.journal.stores.sqlite import SQLiteStore
from flux.lang.diagnostics import InvalidProgram
from flux.secrets.registry import Secrets

FINISHED = ["Dear {nmae} {name.txt}", 0, True, [None]]


@pytest.fixture
def old(tmp_path):
    """The records of each run, by its flow's name."""
    store = SQLiteStore(shutil.copytree(Path(__file__).with_name("old_runs"), tmp_path / "old"))
    runs = [store.records(info.session, info.run) for info in store.runs()]
    store.close()
    return {records[0].entry: records for records in runs}


def resumed(project, records, answer=None):
    """The outcome of going on from those records, which a replay must come to as well."""
    lease = project.store.begin("old", records[0])
    for record in records[1:]:
        lease.append(record, sync=False)
    lease.release()
    outcome = project.resume("old", answer, assume_yes=True)
    assert replayed(project.records("old")).error == outcome.error
    return outcome


def replayed(records):
    return asyncio.run(replay("old", records, Secrets()))


@pytest.mark.parametrize(
    "line",
    [
        "when !order.fraudd",
        'when order.stauts != "blocked"',
        "unless order.fraudd || order.late?",
        "when cwd() && !order.fraudd",
        'when all([order], where: "!it.fraudd")',
        "repeat 2, until: !order.fraudd",
    ],
)
def test_a_misspelt_field_fails_the_run(project, line):
    body = "cwd()" if "until" in line else 'write(path: "paid", content: "")'
    outcome = project.run(
        f"flow pay(order: Any)\n  {line}\n    {body}\n", {"order": {"fraud": True}}, assume_yes=True
    )
    assert "in an object that has fraud" in outcome.error
    assert project.files() == {}


def test_flow_check_reports_slips(project):
    project.write("a.flux", 'flow a(name: Tickett)\n  return "Dear {nmae}"\n')
    checked = project.flux("flow", "check", "a.flux")
    assert checked.returncode != 0
    assert "2 errors" in checked.stdout + checked.stderr


def test_a_flow_with_a_slip_does_not_start(project):
    with pytest.raises(InvalidProgram, match="did you mean 'name'"):
        project.run('flow a\n  name = "Ada"\n  return "Dear {nmae}"\n')


def test_a_flow_with_a_slip_cannot_be_called_or_registered(project):
    project.write("a.flux", "flow a(t?: Tickett)\n  1\n")
    assert "unknown type" in project.run('flow f\n  flow_run(path: "a.flux")').error
    register = 'flow f\n  op.register(source: "op a(t: Tickett)\\n  1", scope: "turn")'
    assert "unknown type" in project.run(register, assume_yes=True).error


def test_old_runs_replay_to_their_recorded_outcomes(old):
    outcomes = {name: replayed(records) for name, records in old.items()}
    assert outcomes["finished"].result == FINISHED
    assert "'+' takes two Numbers" in outcomes["failed"].error
    assert [outcomes[name].status for name in ("behind", "ahead")] == [
        "awaiting_approval",
        "awaiting",
    ]


def test_an_old_run_keeps_the_branches_that_it_took(project, old):
    assert resumed(project, old["behind"], Review(True, "tester")).result == "paid"
    assert project.read("paid") == "behind"


def test_an_old_run_takes_no_new_branch_on_a_missing_field(project, old):
    outcome = resumed(project, old["ahead"], Value("yes"))
    assert outcome.error.startswith("<source>:4:3: no field 'fraudd'")
    assert project.files() == {}


def test_an_old_run_that_crashed_before_it_paid_does_not_pay(project, old):
    assert "no field 'fraudd'" in resumed(project, old["finished"][:1]).error
    assert project.files() == {}


def test_an_old_run_that_crashed_later_is_served_what_it_did(project, old):
    records = [record for record in old["finished"] if not isinstance(record, Closed)]
    outcome = resumed(project, records[:-1])
    assert ":9:5: no field 'nothing'" in outcome.error
    assert [record.op for record in project.records("old", Finished)] == ["append"]
