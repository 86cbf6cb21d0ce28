"""A session's turns that have not ended, and which of them a new turn replaces."""

from collections.abc import Sequence

from flux.host.answers import requests_of
from flux.host.kinds import AgentRun, Turn, kind_of
from flux.host.options import RunOptions
from flux.journal.cancel import cancel_unfinished, check_no_clean_up
from flux.journal.records import ENDED
from flux.journal.store import RunInfo, Store
from flux.journal.views.queries import describe_request
from flux.values import Object


def open_turns(runs: Sequence[RunInfo]) -> list[RunInfo]:
    return [info for info in runs if info.mode == Turn.mode and info.status not in ENDED]


def end_open_turns(
    store: Store, runs: Sequence[RunInfo], options: RunOptions
) -> tuple[Object, ...]:
    """End those whose place a new turn takes, and give the requests that this withdraws."""
    withdrawn: list[Object] = []
    for info in open_turns(runs):
        if isinstance(other := kind_of(store.opened(info.session, info.run)), AgentRun):
            other.check(options)
            if info.status not in ("running", "interrupted"):
                continue
        check_no_clean_up(store, info)
        waiting = requests_of(store, info)
        cancel_unfinished(
            store, info.session, info.run, options.caller, "a new message took its place"
        )
        withdrawn += [describe_request(asked) | {"run": info.run} for asked in waiting]
    return tuple(withdrawn)
