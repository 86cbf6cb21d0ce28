"""Undo, which is a run of the session like any other: it can park, and be resumed."""

from collections.abc import Sequence

from flux.exceptions import UserError
from flux.host.host import Host
from flux.host.kinds import Undo
from flux.host.options import RunOptions
from flux.host.run import Run
from flux.journal.cancel import cancel_unfinished, check_no_clean_up
from flux.journal.records import ENDED
from flux.journal.store import Owned, RunInfo
from flux.lang.entries import entry_of

_SOURCE = "flow undo(run: Number)\n  return undo_run(run)\n"
_SOURCE_OF_SEVERAL = (
    "flow undo(run: Number, last: Number)\n  return undo_run(run: run, last: last)\n"
)


def run_to_undo(runs: Sequence[RunInfo], number: int | None = None) -> RunInfo:
    """That run of the session, or else its last that is not itself an undo."""
    for info in reversed(runs):
        if info.run == number or (number is None and info.mode != Undo.mode):
            return info
    raise UserError(f"that session has no run {number or 'to undo'}")


def start_undo(
    host: Host, target: RunInfo, options: RunOptions | None = None, *, last: int | None = None
) -> Run:
    """An earlier undo that is still open is ended: this one takes its place.

    With `last`, the runs up to that one are undone together, or not at all if a file conflicts.
    """
    store, session = host.store, target.session
    unfinished = [info for info in store.runs(session) if info.status not in ENDED]
    if any(store.is_owned(session, info.run) for info in unfinished):
        raise Owned(session)
    for info in unfinished:
        # Its clean-up may change files, so it comes before the plan.
        if target.run <= info.run <= (last or target.run):
            check_no_clean_up(store, info)
        if info.mode == Undo.mode:
            cancel_unfinished(
                store,
                session,
                info.run,
                (options or host.options).caller,
                "a new undo took its place",
            )
    program = host.load(_SOURCE_OF_SEVERAL if last else _SOURCE, "undo.flux")
    flow = entry_of(program, None, ("flow",))
    inputs = {"run": target.run} | ({"last": last} if last else {})
    return host.start(Undo(), program, flow, inputs, options, session)
