"""Approvals and cancellations, as `flux show` and the report tell them."""

from msgspec.structs import replace

from flux.envelope.approval import Review
from flux.journal.records import Asked, Receipt
from flux.present import summaries
from flux.present.timeline import Filter, Timeline
from flux.surfaces.report.rows import rows
from tests.support.project import INTENT, call, reply

CONFIRM = 'flow ship\n  confirm "Ship it?"\n  return 1'
WRITES = reply(call("write", path="a", content="1"), call("write", path="b", content="2"))


def told(records):
    """The lines of `flux show`, and the rows that the report lists as approvals."""
    run = Timeline(1, "done", records)
    lines = [text for text, _ in run.lines(Filter((), (), None, False), everything=False)]
    return lines, [row for row in rows(run, {}, {}) if "approvals" in row.tags]


def test_an_approval_is_shown_at_the_time_it_was_given(project):
    session = project.run(CONFIRM).session
    project.resume(session, Review(True, "ada"))
    records = project.store.records(session, 1)
    records = [replace(it, at=it.at - 600_000) if isinstance(it, Asked) else it for it in records]
    given = summaries.moment(project.records(session, Receipt)[0].at, "%H:%M:%S")
    lines, (row,) = told(records)
    assert "resumed by" in lines[-3]
    assert (lines[-2].split()[0], row.time) == (given, given)
    assert "approved by ada" in lines[-2]


def test_a_call_that_ran_later_says_when_it_was_approved(project):
    session = project.run('flow f\n  write(path: "a", content: "1")').session
    project.resume(session, Review(True, "ada"))
    records = project.store.records(session, 1)
    _, (row,) = told([replace(it, at=0) if isinstance(it, Receipt) else it for it in records])
    assert f"at {summaries.moment(0)}" in row.text


def test_a_confirm_under_yes_shows_its_question(project):
    lines, (row,) = told(project.store.records(project.run(CONFIRM, assume_yes=True).session, 1))
    assert row.text == 'approve confirm(message: "Ship it?")? → approved by --yes'
    assert row.text in lines[1]


def test_a_batch_under_yes_is_listed_once_with_its_calls(project):
    session = project.turn(INTENT, WRITES, {"text": "Done"}, assume_yes=True).session
    _, (row,) = told(project.store.records(session, 1))
    assert row.text.count("write(") == 2


def test_a_cancellation_names_who_did_it(project):
    tidy = 'flow f\n  scope\n    confirm "Go?"\n  finally\n    confirm "Tidy?"'
    for source, flags in ((CONFIRM, []), (tidy, ["--now"]), (tidy, ["--yes"]), (tidy, [])):
        session = project.run(source).session
        project.flux("cancel", session, "--caller", "sre", *flags)
        shown = project.flux("show", session).stdout
        assert shown.count("cancelled by sre") == 1, shown
