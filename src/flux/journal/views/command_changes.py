"""What commands changed in the workspace, read from a run's records."""

from collections.abc import Iterable, Sequence

from flux.changes import Rewrite, kind_of_hash
from flux.journal.records import Changed, Record, Snapshotted, copied_count
from flux.values import count

_MOST_NAMED = 12


def open_snapshots(records: Sequence[Record]) -> list[Snapshotted]:
    """Those of the run's own commands whose changes have not been recorded."""
    taken: dict[str, Snapshotted] = {}
    for record in records[1 + copied_count(records) :]:
        if isinstance(record, Snapshotted) and record.id:
            taken[record.id] = record
        elif isinstance(record, Changed):
            taken.pop(record.snapshot, None)
    return list(taken.values())


def is_of_folder(change: Rewrite) -> bool:
    return all(kind_of_hash(hash) == "folder" for hash in (change.before, change.after) if hash)


def changes_in_words(records: Iterable[Record], step: str) -> str:
    """Such as `changed a.py; created b.py`, or nothing if the step's commands changed nothing."""
    own = [record for record in records if isinstance(record, Changed) and record.step == step]
    changes = [change for record in own for change in record.changes]
    paths: dict[str, list[str]] = {"changed": [], "created": [], "removed": []}
    for change in [each for each in changes if not is_of_folder(each)] or changes:
        verb = "removed" if not change.after else "changed" if change.before else "created"
        paths[verb].append(change.path)
    parts = [f"{verb} {listed(names)}" for verb, names in paths.items() if names]
    parts += [f"changes were not recorded: {r.problem}" for r in own if r.problem]
    return "; ".join(parts)


def listed(paths: Sequence[str]) -> str:
    names = ", ".join(path if path.isprintable() else ascii(path) for path in paths[:_MOST_NAMED])
    more = len(paths) - _MOST_NAMED
    return f"{names} and {count(more, 'more file')}" if more > 0 else names
