"""Cancellation of a parked or interrupted run, which cleans up as it does after Ctrl-C."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from flux.exceptions import FluxError, UserError
from flux.host.host import Host
from flux.host.kinds import kind_of
from flux.host.options import RunOptions
from flux.host.run import Outcome, Run, outcome_of
from flux.journal.cancel import CleanUpDue, record_cancel
from flux.journal.store import Owned, RunInfo

T = TypeVar("T")

CANCELLED = "it was cancelled"


async def cancel(
    host: Host, session: str, run: int, why: str = CANCELLED, options: RunOptions | None = None
) -> Outcome:
    """Its outcome, which is a parked one if its clean-up waits for a person."""
    if due := record_cancel(host.store, session, run, host.caller, why):
        await host.prepare()
        return await start_clean_up(host, due, options).execute()
    return outcome_of(session, run, host.store.records(session, run))


def start_clean_up(host: Host, info: RunInfo, options: RunOptions | None = None) -> Run:
    """Take over a run whose cancellation is on record. Its model's key is not asked for."""
    try:
        host.check_workspace(info)
        opened = host.store.opened(info.session, info.run)
        kind_of(opened).check(options or host.options_for(opened))
        return host.resume(info, options=options, goes_on=False)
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
