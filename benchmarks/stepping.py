"""Flows that make one call many times, each in a new store, and an effect that does nothing."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.measuring import Bench, scratch_bench
from flux.envelope.operation import Call, Operation, parameters

LINE = "A line of forty bytes, with its newline\n"
NOTHING = "nothing()"
READ = 'read("file")'
APPEND = 'append(path: "file", content: line)'
WRITE = 'write(path: "file", content: "{n} {line}")'


class Nothing:
    """An effect that must not be repeated, so its start is synced. It notes when it is called."""

    def __init__(self) -> None:
        self.calls: list[float] = []
        self.operation = Operation(
            name="nothing",
            description="Do nothing.",
            schema=parameters(),
            effects=frozenset({"write_db"}),
            idempotency="non_idempotent",
            perform=self._perform,
        )

    async def _perform(self, call: Call) -> None:
        self.calls.append(time.perf_counter())


def repeating(call: str, steps: int) -> str:
    """A flow that takes `line`, and counts its rounds in `n`."""
    return f"flow steps(line: String)\n  n = 0\n  repeat {steps}\n    n = n + 1\n    {call}\n"


@contextmanager
def fresh(bench: Bench) -> Iterator[Bench]:
    """A bench with no store yet, and one file that holds a line."""
    with scratch_bench(bench.peers) as new:
        (new.workspace / "file").write_text(LINE)
        yield new
