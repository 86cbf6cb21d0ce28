"""The model calls that a session paid for. Those that a fork copied are its parent's."""

from collections.abc import Iterator, Sequence

from flux.journal.records import MODEL_CALL, Finished, Opened, Record, copied_count


def paid_in_run(records: Sequence[Record]) -> Iterator[Finished]:
    for record in records[1 + copied_count(records) :]:
        match record:  # A failed call has no value, and an injected reply names no model.
            case Finished(value={"model": str()}) if record.op == MODEL_CALL:
                yield record


def paid_in_session(runs: Sequence[Sequence[Record]]) -> Iterator[Finished]:
    forked = (n for n, run in enumerate(runs) if isinstance(run[0], Opened) and run[0].forked_from)
    for records in runs[max(forked, default=0) :]:
        yield from paid_in_run(records)
