import pytest

from flux.envelope.approval import Review
from flux.exceptions import UserError
from flux.host.answers import Value
from flux.journal.records import Executed, Finished, Receipt
from tests.support.project import INTENT, call, reply

APPROVE = Review(True, "reviewer")
APPEND = reply(call("append", path="log", content="x\n"))
PROPOSED = """
    agent_loop custom
      step = explore(state: detect_intent().state)
      batch = step.batch
      receipt = approve_batch(batch)
"""


def errors(project, session):
    return [record.error.message for record in project.records(session, Finished) if record.error]


def test_an_approval_is_applied_once_and_names_who_gave_it(project):
    parked = project.turn(INTENT, APPEND, "Done")
    assert (parked.status, project.files()) == ("awaiting_approval", {})
    assert project.resume(parked.session, APPROVE).result == "Done"
    with pytest.raises(UserError, match="nothing to resume"):
        project.resume(parked.session, APPROVE)
    assert project.read("log") == "x\n"
    (receipt,) = project.records(parked.session, Receipt)
    assert (receipt.by, receipt.caller, receipt.session) == ("reviewer", "tester", parked.session)
    assert [record.done for record in project.records(parked.session, Executed)] == [1]


def test_a_batch_is_played_in_order_and_stops_at_its_first_failure(project):
    batch = reply(
        call("write", path="a", content="one\n"),
        call("edit", path="a", old_string="one", new_string="two"),
        call("read", path="a"),
        call("edit", path="a", old_string="absent", new_string=""),
        call("write", path="b", content=""),
    )
    parked = project.turn(INTENT, batch, "Done")
    actions = parked.pending[0]["actions"]
    assert "-one\n+two\n" in actions[1]["diff"]
    assert actions[0]["changes"][0]["after"] == actions[1]["changes"][0]["before"]
    project.resume(parked.session, APPROVE)
    assert project.files() == {"a": b"two\n"}
    assert "not run" in errors(project, parked.session)[-1]


def test_a_file_that_changed_since_the_diff_was_shown_is_left_alone(project):
    project.write("a", "old\n")
    parked = project.run('flow f\n  write(path: "a", content: "new")')
    project.write("a", "someone else's\n")
    outcome = project.resume(parked.session, APPROVE)
    assert outcome.status == "denied"
    assert project.read("a") == "someone else's\n"


def test_a_path_that_leads_elsewhere_since_it_was_shown_is_refused(project):
    parked = project.turn(INTENT, APPEND, "Done")
    (project.root / "log").symlink_to("other")
    project.resume(parked.session, APPROVE)
    assert "stale" in errors(project, parked.session)[0]
    assert not (project.root / "other").exists()


def test_approval_never_overrides_a_denial_that_came_later(project):
    parked = project.turn(INTENT, APPEND, "Done")
    project.configure('permissions.deny = ["write(log)"]')
    assert project.resume(parked.session, APPROVE).status == "done"
    assert project.files() == {}


@pytest.mark.parametrize(
    ("rest", "why", "log"),
    [
        ("execute_batch(batch, receipt)\n      execute_batch(batch, receipt)", "used", b"x\n"),
        ("execute_batch(batch, receipt: { id: receipt.id, approved: true })", "changed", None),
        (
            "execute_batch(batch: { id: batch.id, digest: batch.digest, actions: [] }, receipt)",
            "changed",
            None,
        ),
        ("execute_batch(batch: explore(state: step.state).batch, receipt)", "another batch", None),
    ],
)
def test_a_reused_or_changed_receipt_is_refused(project, rest, why, log):
    other = reply(call("write", path="log", content="other"))
    outcome = project.turn(INTENT, APPEND, other, loop=f"{PROPOSED}      {rest}", assume_yes=True)
    assert outcome.status == "denied"
    assert why in outcome.error
    assert project.files().get("log") == log


def test_a_batch_cannot_be_run_twice_by_approving_it_twice(project):
    again = (
        "execute_batch(batch, receipt)\n      execute_batch(batch, receipt: approve_batch(batch))"
    )
    outcome = project.turn(INTENT, APPEND, loop=f"{PROPOSED}      {again}", assume_yes=True)
    assert (outcome.status, project.read("log")) == ("denied", "x\n")


def test_a_receipt_from_another_session_is_refused(project):
    foreign = project.turn(INTENT, APPEND, loop=f"{PROPOSED}      receipt", assume_yes=True).result
    loop = f'{PROPOSED}      await given = "receipt"\n      execute_batch(batch, receipt: given)'
    parked = project.turn(INTENT, APPEND, loop=loop, assume_yes=True)
    outcome = project.resume(parked.session, Value(foreign))
    assert (outcome.status, project.files()) == ("denied", {})


def test_a_receipt_goes_stale_when_the_policy_changes(project):
    loop = f'{PROPOSED}      await "later"\n      execute_batch(batch, receipt)'
    parked = project.turn(INTENT, APPEND, loop=loop, assume_yes=True)
    project.configure('permissions.deny = ["delete"]')
    outcome = project.resume(parked.session, Value(None))
    assert "the policy has changed" in outcome.error
    assert project.files() == {}


def test_yes_is_not_inherited_by_a_resume(project):
    parked = project.run('flow f\n  await "go"\n  write(path: "a", content: "")', assume_yes=True)
    assert project.resume(parked.session, Value(1)).status == "awaiting_approval"
