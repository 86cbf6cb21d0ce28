"""The list of a store's sessions."""

from itertools import groupby

from flux.journal.store import RunInfo, Store, skipping_unverified
from flux.journal.views import queries
from flux.values import Object


def session_rows(store: Store, workspace: str | None) -> list[Object]:
    """A row for each session, or for each of that workspace's, the latest first."""
    every = (list(runs) for _, runs in groupby(store.runs(), lambda info: info.session))
    rows: list[Object] = [
        {
            "session": runs[0].session,
            "status": queries.live_status(store, queries.current(runs)),
            "set_aside": _is_set_aside(store, queries.current(runs)),
            "title": next((info.title for info in runs if info.mode != "session"), ""),
            "runs": len(runs),
            "workspace": runs[-1].workspace,
            "started": runs[0].started,
            "updated": max(info.updated for info in runs),
        }
        for runs in every
        if workspace in (None, runs[-1].workspace)
    ]
    return sorted(rows, key=lambda row: row["updated"], reverse=True)


def _is_set_aside(store: Store, info: RunInfo) -> bool:
    if info.status == "interrupted":
        from flux.host.crash_loops import is_set_aside

        with skipping_unverified():
            return any(map(is_set_aside, store.records(info.session, info.run)[-1:]))
    return False
