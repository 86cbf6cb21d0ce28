"""Cancelling a parked or interrupted run in this process. It cleans up as it does after Ctrl-C."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from flux.exceptions import FluxError, UserError
from flux.host.run import Outcome, Run, outcome_of
from flux.host.runtime import Runtime
from flux.journal.cancel import CleanUpDue, record_cancel
from flux.journal.store import Owned, RunInfo

T = TypeVar("T")

CANCELLED = "it was cancelled"


async def cancel(host: Runtime, session: str, run: int, why: str = CANCELLED) -> Outcome:
    """Its outcome, which is a parked one if its clean-up waits for a person."""
    if due := record_cancel(host.store, session, run, host.caller, why):
        await host.prepare()
        return await start_clean_up(host, due).finish()
    return outcome_of(session, run, host.store.records(session, run))


def start_clean_up(host: Runtime, info: RunInfo) -> Run:
    """Take over a run whose cancellation is on record. Its model's key is not asked for."""
    try:
        host.check_workspace(info)
        host.check_app(host.store.opened(info.session, info.run))
        return host.take_over(info, goes_on=False)
    except Owned:
        raise
    except FluxError as error:
        raise UserError(
            f"run {info.run} of {info.session} is cancelled, but cannot clean up here: {error}."
            " To skip the clean-up, cancel it with --now or now=True"
        ) from None


async def after_clean_up(
    start: Callable[[], Awaitable[T] | T], cancel_run: Callable[[str, int], Awaitable[object]]
) -> T:
    """What `start` gives, once the runs in its way have cleaned up. Raises if one of them parks."""
    cancelled: set[tuple[str, int]] = set()
    while True:
        try:
            started = start()
            return await started if isinstance(started, Awaitable) else started
        except CleanUpDue as due:
            if (key := (due.info.session, due.info.run)) in cancelled:
                raise
        cancelled.add(key)
        await cancel_run(*key)
