"""How the store grows with each step, and whether a long run or a long history slows anything."""

from contextlib import closing
from functools import partial

from benchmarks.measuring import FLUX, Bench, Sample, expect, medians
from benchmarks.report import Row, Target
from benchmarks.stepping import APPEND, LINE, NOTHING, READ, Nothing, fresh, repeating
from flux.journal.records import Finished, Opened, Started
from flux.journal.stores.sqlite import SQLiteStore
from flux.values import to_json

SHORT, LONG = 1000, 100_000
SESSIONS, LISTED = 10_000, 50
STORED = {"an effect that does nothing": NOTHING, "a `read`": READ, "an `append`": APPEND}


def measure_size(bench: Bench) -> list[Row]:
    return [
        Row(
            f"Stored for {name}, besides its values",
            "bytes",
            (_overhead(bench, call, 2 * SHORT) - _overhead(bench, call, SHORT)) / SHORT,
            target=Target(400),
        )
        for name, call in STORED.items()
    ]


def measure_long_run(bench: Bench) -> list[Row]:
    (short,) = medians(partial(_pace, bench, SHORT), rounds=5)
    long = _pace(bench, LONG)
    work, target = f"An effect in a run of {LONG:,} steps", Target(1.25, of_peer=True)
    return [Row(work, "µs", long["µs"], f"{SHORT:,} steps", short["µs"], target)]


def measure_sessions(bench: Bench) -> list[Row]:
    (bench.workspace / "file").write_text(LINE)
    outcome, _ = bench.run_embedded(repeating(READ, 10), line=LINE)
    with closing(SQLiteStore(bench.home)) as store:
        opened, *rest = store.records(str(outcome.session), 1)
        assert isinstance(opened, Opened)
        for number in range(1, SESSIONS):
            lease = store.begin(f"{number:012x}", opened)
            for record in rest:
                lease.append(record, sync=False)
            lease.release()
        expect("the sessions", len(store.runs()), SESSIONS)
    (ours,) = medians(partial(_list_sessions, bench), rounds=5)
    return [Row(f"`flux sessions` with {SESSIONS:,} of them", "ms", ours["ms"], target=Target(500))]


def _overhead(bench: Bench, call: str, steps: int) -> int:
    """The bytes of a store that holds one such run, less the JSON of its inputs and results."""
    with fresh(bench) as new:
        outcome, _ = new.run_embedded(repeating(call, steps), Nothing().operation, line=LINE)
        # Closing the store has folded its write-ahead log into it.
        size = sum(file.stat().st_size for file in new.home.glob("journal.sqlite*"))
        with closing(SQLiteStore(new.home)) as store:
            records = store.records(str(outcome.session), 1)
    inputs = [record.input for record in records if isinstance(record, Started | Finished)]
    results = [record.value for record in records if isinstance(record, Finished)]
    expect("the steps", len(results), steps)
    values = (value for value in (*inputs, *results) if value is not None)
    return size - sum(len(to_json(value).encode()) for value in values)


def _pace(bench: Bench, steps: int) -> Sample:
    """From the first effect to the last, so that a run's fixed costs do not pad the short one."""
    nothing = Nothing()
    with fresh(bench) as new:
        new.run_embedded(repeating(NOTHING, steps), nothing.operation, line=LINE)
    expect("the effects", len(nothing.calls), steps)
    return {"µs": (nothing.calls[-1] - nothing.calls[0]) / (steps - 1) * 1e6}


def _list_sessions(bench: Bench) -> Sample:
    process = bench.run(FLUX, "sessions")
    expect("the sessions listed", process.output.count(" done "), LISTED)
    return {"ms": process.wall_ms}
