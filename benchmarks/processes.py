"""What the sandbox adds to a process, and the memory that endless output takes."""

import asyncio
import os
import subprocess
import time
from functools import partial

from benchmarks.measuring import Bench, Sample, expect, medians
from benchmarks.report import Row, Target
from flux.system.commands import Command, Sandbox
from flux.system.local import LocalSystem
from flux.system.process_tree import KEPT_BYTES

ARGV = ("echo", "ran")
PRINTED_BYTES = 1_000_000_000

FLOW = f"""\
flow flood
  return proc.run(program: "sh", args: ["-c", "yes | head -c {PRINTED_BYTES}"])
"""


def measure(bench: Bench) -> list[Row]:
    system = LocalSystem(bench.workspace, [bench.home])
    with asyncio.Runner() as runner:
        confined, unconfined, bare = medians(
            partial(_flux, runner, system, Sandbox()),
            partial(_flux, runner, system, None),
            _bare,
            rounds=51,
        )
    added = confined["ms"] - bare["ms"]
    beside = partial(Row, unit="ms", peer="`subprocess.run`", theirs=bare["ms"])
    return [
        beside("A process, unconfined", ours=unconfined["ms"]),
        beside("A process, in the sandbox", ours=confined["ms"]),
        Row("What the sandbox adds to `subprocess.run`", "ms", added, target=Target(25)),
        Row("Peak memory while a process prints 1 GB", "MB", _flood(bench), target=Target(150)),
    ]


def _flux(runner: asyncio.Runner, system: LocalSystem, sandbox: Sandbox | None) -> Sample:
    since = time.perf_counter()
    exit = runner.run(system.run(Command(ARGV, sandbox=sandbox)))
    return _sample(since, exit.stdout.head)


def _bare() -> Sample:
    since = time.perf_counter()
    done = subprocess.run(ARGV, capture_output=True, env={"PATH": os.environ["PATH"]})
    return _sample(since, done.stdout)


def _sample(since: float, output: bytes) -> Sample:
    ms = (time.perf_counter() - since) * 1000
    expect("the output", output, b"ran\n")
    return {"ms": ms}


def _flood(bench: Bench) -> float:
    bench.home.mkdir(exist_ok=True)
    (bench.home / "config.toml").write_text('[permissions]\nallow = ["proc.run"]\n')
    run = bench.run_flow(FLOW)
    marker = f"[{PRINTED_BYTES - 2 * KEPT_BYTES:,} bytes cut]"
    expect("the marker of the cut", marker in run.result["stdout"], True)
    return run.process.peak_mb
