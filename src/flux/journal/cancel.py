"""Cancels a parked or interrupted run from outside, without skipping a `finally` that is due."""

from collections.abc import Sequence

from flux.exceptions import UserError
from flux.journal import records as r
from flux.journal.journal import unanswered
from flux.journal.store import Owned, RunInfo, Store

_SPARE_MS = 1000


class CleanUpDue(UserError):
    """A run that is in the way of a new one cannot end until its `finally` blocks have run."""

    def __init__(self, info: RunInfo) -> None:
        super().__init__(
            f"run {info.run} of session {info.session} must finish its clean-up first:"
            " `flux approvals` shows what it waits for, and `flux cancel --now` skips it"
        )
        self.info = info


def is_cancelled(records: Sequence[r.Record]) -> bool:
    return any(isinstance(each, r.Decided) and each.step == r.CANCELLED for each in records)


def check_no_clean_up(store: Store, info: RunInfo) -> None:
    """Raises `CleanUpDue` if cancelling the run may have a `finally` to run."""
    if _may_clean_up(info, store.records(info.session, info.run)):
        raise Owned(info.session) if store.is_owned(info.session, info.run) else CleanUpDue(info)


def cancel_unfinished(store: Store, session: str, number: int, by: str, why: str) -> None:
    """End a run that is parked or interrupted. Raises `Owned` if it is live."""
    lease = store.claim(session, number)
    try:
        if lease.info.status not in r.ENDED:
            lease.append(r.Closed("cancelled", error=why, by=by), sync=True)
    finally:
        lease.release()


def record_cancel(store: Store, session: str, run: int, by: str, why: str) -> RunInfo | None:
    """Cancel a run that nobody owns. Gives its row if it has a clean-up due, and else ends it.

    Whoever resumes it from then on runs only the clean-up, as after a crash during Ctrl-C.
    """
    lease = store.claim(session, run)
    try:
        info, records = lease.info, store.records(session, run)
        if info.status in r.ENDED:
            return None
        if not _may_clean_up(info, records):
            lease.append(r.Closed("cancelled", error=why, by=by), sync=True)
            return None
        if not is_cancelled(records):
            model = [each.model for each in records if isinstance(each, r.Opened | r.Resumed)][-1]
            with store.atomically():
                lease.append(r.Resumed(by, info.workspace, model), sync=True)
                lease.append(r.Decided(r.CANCELLED, _replay_time_ms(records), by), sync=True)
                for asked in unanswered(records):
                    if ":finally/" not in asked.step:
                        lease.append(r.Withdrawn(asked.step), sync=True)
        return lease.info
    finally:
        lease.release()


def _may_clean_up(info: RunInfo, records: Sequence[r.Record]) -> bool:
    """Whether it has entered a `scope`, or may have been stopped between acquiring and entering."""
    if any(isinstance(each, r.Decided) and each.value == "entered" for each in records):
        return True
    opened = records[0]
    assert isinstance(opened, r.Opened)
    sources = (opened.source, *(op.source for op in opened.registered))
    return info.status == "running" and any("finally" in source for source in sources)


def _replay_time_ms(records: Sequence[r.Record]) -> int:
    """How long a cancellation replay may need to reach the point where the run stopped."""
    longest = since = 0
    for record in records:
        if isinstance(record, r.Opened | r.Resumed):
            since = record.at
        longest = max(longest, record.at - since)
    return longest + _SPARE_MS
