"""How fast `flux verify` reads a store, and how much memory it takes."""

from contextlib import closing

from benchmarks.measuring import FLUX, Bench, expect
from benchmarks.report import Row, Target
from flux.journal.records import Closed, Finished, Opened, Started
from flux.journal.stores.sqlite import SQLiteStore

STEPS, FEW, MANY = 49, 300, 3000
_OPENED = Opened("flow", "f.flux", "flow f", "f", {}, "me", "/workspace", "{}")


def measure(bench: Bench) -> list[Row]:
    _add_sessions(bench, range(FEW))
    small = bench.run(FLUX, "verify")
    _add_sessions(bench, range(FEW, MANY))
    large = bench.run(FLUX, "verify")
    records = MANY * (2 * STEPS + 2)
    expect("the verdict", large.output.split()[:2], ["verified:", str(records)])
    name = f"`flux verify` of {records:,} records"
    return [
        Row(name, "ms", large.wall_ms, target=Target(records / 50)),
        Row("Its peak memory", "MB", large.peak_mb, "With a tenth of them", small.peak_mb),
    ]


def _add_sessions(bench: Bench, numbers: range) -> None:
    with closing(SQLiteStore(bench.home)) as store, store.atomically():
        for number in numbers:
            lease = store.begin(f"{number:012x}", _OPENED)
            for step in (f"each:{n}/append" for n in range(STEPS)):
                given = {"path": "log", "content": "a line of forty bytes, or thereabouts\n"}
                lease.append(Started(step, "append", given, "allow append"), sync=False)
                lease.append(Finished(step, "append", value="appended 40 bytes"), sync=False)
            lease.append(Closed("done"), sync=False)
            lease.release()
