"""What benchmarks measure with. No figure is reported for work that was not seen to happen."""

import asyncio
import json
import os
import reprlib
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks import launcher
from flux.envelope.operation import Operation
from flux.host.host import Host
from flux.host.run import Outcome
from flux.journal.records import Finished
from flux.journal.store import Store
from flux.journal.stores.sqlite import SQLiteStore
from flux.settings.config import load_config
from flux.system.local import LocalSystem
from flux.values import Json

MEGABYTE = 1_000_000
FLUX = Path(sysconfig.get_path("scripts"), "flux")
TELEMETRY_OFF = {
    "DO_NOT_TRACK": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}

Sample = dict[str, float]


class WorkNotDone(Exception):
    """What was timed did not do its work, so the timing means nothing."""


def expect(what: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise WorkNotDone(f"{what}: expected {reprlib.repr(expected)}, got {reprlib.repr(actual)}")


def medians(*trials: Callable[[], Sample], rounds: int) -> list[Sample]:
    """Each trial's median figures. Trials take turns, so that a busy moment falls on them all."""
    for trial in trials:
        trial()  # Fills the page cache and the bytecode cache, and creates the store.
    samples = [[trial() for trial in trials] for _ in range(rounds)]
    return [
        {figure: median(sample[figure] for sample in taken) for figure in taken[0]}
        for taken in zip(*samples, strict=True)
    ]


@dataclass(frozen=True)
class Process:
    """A process that succeeded, measured from its spawn to its exit."""

    output: str
    wall_ms: float
    peak_mb: float


@dataclass(frozen=True)
class FlowRun:
    process: Process
    result: Json
    steps: list[Finished]


@dataclass(frozen=True)
class Bench:
    """One benchmark's scratch folder, and the Python that has the peers installed."""

    scratch: Path
    peers: str

    @property
    def workspace(self) -> Path:
        return self.scratch / "workspace"

    @property
    def home(self) -> Path:
        return self.scratch / "home"

    def run(self, *command: str | Path) -> Process:
        """Run a command in the workspace, with none of the caller's settings or keys."""
        report = self.scratch / "usage"
        environment = {
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": str(self.home),
            "FLUX_HOME": str(self.home),
            **TELEMETRY_OFF,
        }
        ended = subprocess.run(
            [sys.executable, "-I", "-S", launcher.__file__, report, *command],
            cwd=self.workspace,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if ended.returncode:
            raise WorkNotDone(f"{command[0]} exited with {ended.returncode}\n{ended.stderr}")
        seconds, peak_bytes = map(float, report.read_text().split())
        return Process(ended.stdout, seconds * 1000, peak_bytes / MEGABYTE)

    def run_peer(self, source: str) -> Process:
        return self.run(self.peers, "-c", source)

    def run_flow(self, source: str, **inputs: Json) -> FlowRun:
        """Run a flow with `flux flow run`, then read its steps back from the store."""
        file = self.scratch / "benchmark.flux"
        file.write_text(source)
        process = self.run(FLUX, "flow", "run", file, "--json", "--inputs", json.dumps(inputs))
        outcome = json.loads(process.output)
        with closing(SQLiteStore(self.home)) as store:
            (run,) = store.runs(outcome["session"])
            records = store.records(run.session, run.run)
        steps = [record for record in records if isinstance(record, Finished)]
        return FlowRun(process, outcome["result"], steps)

    def run_embedded(
        self, source: str, *operations: Operation, **inputs: Json
    ) -> tuple[Outcome, float]:
        """Run a flow in this process, on SQLite and under `--yes`. Gives its seconds too."""
        with closing(SQLiteStore(self.home)) as store:
            host = self.host(store, *operations)
            program = host.load(source, "benchmark.flux")
            since = time.perf_counter()
            outcome = asyncio.run(host.start_flow(program, inputs).execute())
            seconds = time.perf_counter() - since
        expect("the flow's error", outcome.error, None)
        return outcome, seconds

    def host(self, store: Store, *operations: Operation) -> Host:
        return Host(
            str(self.workspace),
            system=LocalSystem(self.workspace),
            store=store,
            config=load_config(self.home, self.workspace),
            caller="benchmark",
            environ={},
            assume_yes=True,
            operations=operations,
        )


@contextmanager
def scratch_bench(peers: str) -> Iterator[Bench]:
    with tempfile.TemporaryDirectory(prefix="flux-bench-") as folder:
        # Absolute but not resolved: a virtual environment's Python is a link that leads out of it.
        bench = Bench(Path(folder), os.path.abspath(peers))
        bench.workspace.mkdir()
        yield bench
