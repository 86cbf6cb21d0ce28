"""What a durable step costs when it runs and when it is served, beside peers and bare IO."""

import asyncio
import json
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks import durable_peers
from benchmarks.measuring import Bench, Sample, expect, medians
from benchmarks.report import Row, Target, toward
from benchmarks.stepping import APPEND, LINE, NOTHING, READ, WRITE, Nothing, fresh, repeating
from flux.journal.records import Finished
from flux.journal.stores.sqlite import SQLiteStore
from flux.values import Object

STEPS = 1000
SYNC_LEVEL = "WAL, FULL"
APPENDED, WRITTEN = LINE * (STEPS + 1), f"{STEPS} {LINE}"


def measure_steps(bench: Bench) -> list[Row]:
    trials = (partial(trial, bench) for trial in (_read, _do_nothing, _langgraph))
    commits = (partial(_commit, bench, level) for level in ("NORMAL", "FULL"))
    samples = medians(*trials, *commits, rounds=5)
    read, effect, langgraph, unsynced, synced = (sample["µs"] for sample in samples)
    peer, floor = f"LangGraph's durable step ({SYNC_LEVEL})", "The same, beside its floor"
    return [
        Row("A journaled `read` of a file", "µs", read, peer, langgraph, Target(0.2, of_peer=True)),
        Row(floor, "µs", read, "An unsynced commit", unsynced, toward(1)),
        Row(
            "A durable effect that does nothing",
            "µs",
            effect,
            peer,
            langgraph,
            Target(0.5, of_peer=True),
        ),
        Row(floor, "µs", effect, "One synced commit", synced, toward(1.2)),
    ]


def measure_file_effects(bench: Bench) -> list[Row]:
    return [
        _beside_bare(bench, "A synced `append`", APPEND, _append, APPENDED),
        _beside_bare(bench, "An atomic `write`", WRITE, _replace, WRITTEN),
    ]


def measure_resuming(bench: Bench) -> list[Row]:
    nothing = Nothing()
    source = repeating(NOTHING, STEPS) + '  await "the end"\n'
    bench.run_embedded(source, nothing.operation, line=LINE)
    expect("the steps that DBOS ran", _peer(bench, "dbos")["executed"], STEPS)
    ours, dbos = medians(partial(_resume, bench, nothing), partial(_replay, bench), rounds=3)
    peer, target = f"DBOS ({SYNC_LEVEL})", Target(0.1, of_peer=True)
    return [Row("A step served on resume", "µs", ours["µs"], peer, dbos["µs"], target)]


def _per_step(seconds: float) -> Sample:
    return {"µs": seconds / STEPS * 1e6}


def _read(bench: Bench) -> Sample:
    with fresh(bench) as new:
        outcome, seconds = new.run_embedded(repeating(READ, STEPS), line=LINE)
        with closing(SQLiteStore(new.home)) as store:
            records = store.records(str(outcome.session), 1)
    read = [record.value for record in records if isinstance(record, Finished)]
    expect("the recorded reads", read, [LINE] * STEPS)
    return _per_step(seconds)


def _do_nothing(bench: Bench) -> Sample:
    nothing = Nothing()
    with fresh(bench) as new:
        _, seconds = new.run_embedded(repeating(NOTHING, STEPS), nothing.operation, line=LINE)
    expect("the effects", len(nothing.calls), STEPS)
    return _per_step(seconds)


def _commit(bench: Bench, level: str) -> Sample:
    with fresh(bench) as new, closing(sqlite3.connect(new.scratch / "floor.sqlite")) as db:
        db.executescript(
            f"PRAGMA journal_mode = WAL; PRAGMA synchronous = {level}; CREATE TABLE steps (body)"
        )
        since = time.perf_counter()
        for _ in range(STEPS):
            db.execute("INSERT INTO steps VALUES (?)", (LINE,))
            db.commit()
        seconds = time.perf_counter() - since
        expect("the rows", db.execute("SELECT count(*) FROM steps").fetchone(), (STEPS,))
    return _per_step(seconds)


def _beside_bare(
    bench: Bench, work: str, call: str, change: Callable[[Path, int], None], content: str
) -> Row:
    def through_flux(new: Bench) -> float:
        return new.run_embedded(repeating(call, STEPS), line=LINE)[1]

    def bare(new: Bench) -> float:
        file, since = new.workspace / "file", time.perf_counter()
        for n in range(1, STEPS + 1):
            change(file, n)
        return time.perf_counter() - since

    def trial(way: Callable[[Bench], float]) -> Sample:
        with fresh(bench) as new:
            seconds = way(new)
            expect("the file", (new.workspace / "file").read_text(), content)
        return _per_step(seconds)

    ours, theirs = medians(partial(trial, through_flux), partial(trial, bare), rounds=3)
    return Row(work, "µs", ours["µs"], "The file work alone", theirs["µs"])


def _append(file: Path, n: int) -> None:
    _write_synced(file, "ab", LINE)


def _replace(file: Path, n: int) -> None:
    draft = file.with_suffix(".tmp")
    _write_synced(draft, "xb", f"{n} {LINE}")
    draft.replace(file)
    folder = os.open(file.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


def _write_synced(file: Path, mode: str, text: str) -> None:
    with open(file, mode, buffering=0) as stream:
        stream.write(text.encode())
        os.fsync(stream.fileno())


def _resume(bench: Bench, nothing: Nothing) -> Sample:
    """With no answer, the run is served up to its question and parks there again."""
    with closing(SQLiteStore(bench.home)) as store:
        host, (run,) = bench.host(store, nothing.operation), store.runs()
        since = time.perf_counter()
        outcome = asyncio.run(host.resume(run).execute())
        seconds = time.perf_counter() - since
    expect("the status and effects", (outcome.status, len(nothing.calls)), ("awaiting", STEPS))
    return _per_step(seconds)


def _langgraph(bench: Bench) -> Sample:
    with fresh(bench) as new:
        return _per_step(_peer(new, "langgraph")["seconds"])


def _replay(bench: Bench) -> Sample:
    figures = _peer(bench, "dbos")
    expect("the steps that DBOS ran again", figures["executed"], 0)
    return _per_step(figures["seconds"])


def _peer(bench: Bench, name: str) -> Object:
    database = bench.scratch / f"{name}.sqlite"
    process = bench.run(bench.peers, "-I", durable_peers.__file__, name, database, str(STEPS))
    figures = json.loads(process.output)
    expect(f"{name}'s count", figures.get("count"), STEPS)
    expect(f"{name}'s sync level", figures["sync"], SYNC_LEVEL)
    return figures
