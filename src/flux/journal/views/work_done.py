"""A summary of what a run's model has done, for a turn that ends before its answer."""

from collections.abc import Sequence

from flux.journal.records import DECLARE, Changed, Finished, Record, Started
from flux.journal.views.command_changes import is_of_folder
from flux.values import count, excerpt

_MOST_FILES, _MOST_CALLS = 20, 5


def work_done(records: Sequence[Record]) -> list[str]:
    """A line for the files that were changed, one for each of the last other effects, and reads."""
    starts = {record.step: record for record in records if isinstance(record, Started)}
    files: dict[str, None] = {}
    calls, reads = [], 0
    for finished in (each for each in records if isinstance(each, Finished) and each.use):
        started = starts.get(finished.step)
        if started is None:
            reads += finished.error is None and finished.op != DECLARE
        elif started.changes and finished.error is None:
            files |= dict.fromkeys(change.path for change in started.changes)
        else:
            calls.append(f"{started.op}({excerpt(started.input)}){_ending(finished)}")
    by_commands = (c for each in records if isinstance(each, Changed) for c in each.changes)
    files |= dict.fromkeys(change.path for change in by_commands if not is_of_folder(change))
    lines = [f"changed {_first(list(files))}"] if files else []
    if len(calls) > _MOST_CALLS:
        lines.append(f"made {count(len(calls) - _MOST_CALLS, 'earlier call')} with effects")
    lines += [f"called {call}" for call in calls[-_MOST_CALLS:]]
    if reads:
        lines.append(f"made {count(reads, 'call')} that changed nothing")
    return lines or ["done nothing"]


def _first(paths: Sequence[str]) -> str:
    more = len(paths) - _MOST_FILES
    return ", ".join(paths[:_MOST_FILES]) + (f" and {more} more" if more > 0 else "")


def _ending(finished: Finished) -> str:
    match finished.error, finished.value:
        case None, {"exit_code": int(code)}:
            return f", which exited with {code}"
        case None, _:
            return ""
    return ", which failed"
