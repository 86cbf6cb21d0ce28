"""The `read` operation on a remote system, over TLS on loopback, with its round trips counted."""

import asyncio
import time
from contextlib import closing

from benchmarks.measuring import Bench, Sample, expect, medians
from benchmarks.report import Row, Target
from flux.host.host import Host
from flux.journal.stores.sqlite import SQLiteStore
from flux.settings.config import load_config
from flux.system.base import System
from flux.system.local import LocalSystem
from tests.support.remote import Proxy, Server

READS = 200
TEXT = "A line of a small source file.\n" * 128

FLOW = """\
flow reading(paths: List<String>)
  each path in paths -> texts
    read(path)
  return texts
"""


def measure(bench: Bench) -> list[Row]:
    with Server(bench.scratch / "far") as server, Proxy(server.url) as proxy:
        for number in range(READS):
            (server.root / f"{number}.txt").write_text(TEXT)
        # The handshake and whatever a run costs once are in both counts, and cancel out.
        _read(bench, server.client(proxy.url), 1)
        fixed = proxy.round_trips
        _read(bench, server.client(proxy.url), READS)
        trips = (proxy.round_trips - 2 * fixed) / (READS - 1)
        expect("the connections that two runs made", proxy.connections, 2)
        remote, local = medians(
            lambda: _read(bench, server.client(), READS),
            lambda: _read(bench, LocalSystem(server.root), READS),
            rounds=5,
        )
    return [
        Row("A remote `read`, on a kept connection", "round trips", trips, target=Target(1)),
        Row("The same, of 4 KB over TLS on loopback", "ms", remote["ms"], "local", local["ms"]),
    ]


def _read(bench: Bench, system: System, reads: int) -> Sample:
    async def timed(host: Host) -> Sample:
        program = host.load(FLOW, "benchmark.flux")
        await system.describe()
        since = time.perf_counter()
        paths = [f"{number}.txt" for number in range(reads)]
        outcome = await host.start_flow(program, {"paths": paths}).execute()
        seconds = time.perf_counter() - since
        await system.aclose()
        expect("what the flow read", outcome.result, [TEXT] * reads)
        return {"ms": seconds * 1000 / reads}

    with closing(SQLiteStore(bench.home)) as store:
        host = Host(
            str(bench.workspace),
            system=system,
            store=store,
            config=load_config(bench.home, bench.workspace),
            caller="benchmark",
            environ={},
        )
        return asyncio.run(timed(host))
