"""Ending a run from outside it, and telling which runs an undo has reversed."""

from collections.abc import Iterable, Sequence

from flux.changes import FileChange
from flux.journal.records import ENDED, Closed, Opened, Record, Started
from flux.journal.store import Store


def cancel_unfinished(store: Store, session: str, number: int, why: str) -> None:
    """End a run that is parked or interrupted. Raises `Owned` if it is live."""
    lease = store.claim(session, number)
    try:
        if lease.info.status not in ENDED:
            lease.append(Closed("cancelled", error=why), sync=True)
    finally:
        lease.release()


def undone(runs: Iterable[Sequence[Record]]) -> dict[int, dict[str, FileChange]]:
    """How the undos among these runs put files back, by the run that had changed them."""
    paths: dict[int, dict[str, FileChange]] = {}
    for records in runs:
        opened = records[0]
        if isinstance(opened, Opened) and opened.mode == "undo":
            changes = (
                c for record in records if isinstance(record, Started) for c in record.changes
            )
            for change in changes:
                paths.setdefault(opened.inputs["run"], {})[change.path] = change
    return paths
