"""Checking a large program, a loop of pure computation, and many items that wait at once."""

import asyncio
import time
from functools import partial

from benchmarks.measuring import Bench, Sample, expect, medians
from benchmarks.report import Row, Target
from flux.built_in import BUILT_IN
from flux.envelope.operation import Call, Operation, parameters
from flux.host.entrypoints import signatures
from flux.lang.check import check

UNIT = """\
flow report-{n}(dirs: List<String>, limit: Number) -> Any
  # Finds the long notes.
  each dir in dirs -> flat paths
    glob(path: dir, pattern: "*.md")
  each path in paths, parallel: 8 -> stats
    file_stat(path)
  big = filter(items: stats, where: "it.line_count > limit", vars: {{ limit }})
  total = sum(big, path: "size_bytes") * 2 + {n}
  when len(big) > 0 && total < 1000000
    confirm "Report on {{total}} bytes?", risk: low
      write(path: "report-{n}.json", content: parse(big, as: "json"))
  else
    try
      retry 3, backoff: linear, delay: 50ms -> text
        read("summary.md")
    catch problem
      text = "none: {{problem}}"
  assert total >= 0, "a size cannot be negative"
  return {{ checked: len(paths), big, first: big[0]? }}

"""

ROUNDS = 1_000_000
COMPUTE = f"""\
flow compute
  total = 0
  i = 0
  repeat {ROUNDS}
    i = i + 1
    when i * 3 > total / 7
      total = total + i * 2
  total
"""

ITEMS, WAIT_MS, WIDTH = 200, 100, 50
FAN_OUT = f"""\
flow fan-out(items: List<Number>)
  each item in items, parallel: {WIDTH}
    wait()
    item
"""


def measure_checking(bench: Bench) -> list[Row]:
    small, large = medians(partial(_check, 10_000), partial(_check, 100_000), rounds=1)
    return [
        Row("Parse and check 10,000 lines", "ms", small["ms"], target=Target(1000)),
        Row(
            "Parse and check 100,000 lines",
            "ms",
            large["ms"],
            "10,000 lines",
            small["ms"],
            Target(15, of_peer=True),
        ),
    ]


def measure_computing(bench: Bench) -> list[Row]:
    ours, native = medians(partial(_compute, bench), _compute_natively, rounds=5)
    expect("the total", ours["total"], native["total"])
    target = Target(15, of_peer=True)
    return [
        Row("A pure loop of 1,000,000 rounds", "ms", ours["ms"], "Python", native["ms"], target)
    ]


def measure_fan_out(bench: Bench) -> list[Row]:
    (ours,) = medians(partial(_fan_out, bench), rounds=5)
    work = f"{ITEMS} items that wait {WAIT_MS} ms, {WIDTH} at once"
    return [Row(work, "ms", ours["ms"], "The waits alone", ITEMS / WIDTH * WAIT_MS, Target(450))]


def _check(lines: int) -> Sample:
    flows = lines // UNIT.count("\n")
    source, known = "".join(UNIT.format(n=n) for n in range(flows)), signatures(BUILT_IN)
    since = time.perf_counter()
    program, problems = check(source, "large.flux", known)
    elapsed = time.perf_counter() - since
    expect("the flows and problems", (len(program.declarations), problems), (flows, []))
    return {"ms": elapsed * 1000}


def _compute(bench: Bench) -> Sample:
    outcome, seconds = bench.run_embedded(COMPUTE)
    return {"ms": seconds * 1000, "total": outcome.result}


def _compute_natively() -> Sample:
    since, total, i = time.perf_counter(), 0, 0
    for _ in range(ROUNDS):
        i = i + 1
        if i * 3 > total / 7:
            total = total + i * 2
    return {"ms": (time.perf_counter() - since) * 1000, "total": total}


def _fan_out(bench: Bench) -> Sample:
    async def wait(call: Call) -> None:
        await asyncio.sleep(WAIT_MS / 1000)

    operation = Operation(
        name="wait", description="", schema=parameters(), effects=frozenset(), perform=wait
    )
    items = list(range(ITEMS))
    outcome, seconds = bench.run_embedded(FAN_OUT, operation, items=items)
    expect("the results", outcome.result, items)
    return {"ms": seconds * 1000}
