"""What the sandbox adds to a process, its proxy's speed, and the memory that output takes."""

import asyncio
import os
import resource
import socket
import subprocess
import threading
import time
from functools import partial

from benchmarks.measuring import Bench, Sample, expect, medians
from benchmarks.report import Row, Target
from flux.net.network import Network, system_connector
from flux.system.commands import Command, Sandbox
from flux.system.local import LocalSystem
from flux.system.process_tree import KEPT_BYTES

ARGV = ("echo", "ran")
PRINTED_BYTES = 1_000_000_000
DOWNLOADED_MB = 1000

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
        runner.run(system.aclose())
    added = confined["ms"] - bare["ms"]
    beside = partial(Row, unit="ms", peer="`subprocess.run`", theirs=bare["ms"])
    return [
        beside("A process, unconfined", ours=unconfined["ms"]),
        beside("A process, in the sandbox", ours=confined["ms"]),
        Row("What the sandbox adds to `subprocess.run`", "ms", added, target=Target(25)),
        Row("Peak memory while a process prints 1 GB", "MB", _flood(bench), target=Target(150)),
        *asyncio.run(_downloads(bench)),
    ]


def _flux(runner: asyncio.Runner, system: LocalSystem, sandbox: Sandbox | None) -> Sample:
    since = time.perf_counter()
    exit = runner.run(system.run(Command(ARGV, sandbox=sandbox, session="bench")))
    return _sample(since, exit.stdout.head)


def _bare() -> Sample:
    since = time.perf_counter()
    done = subprocess.run(ARGV, capture_output=True, env={"PATH": os.environ["PATH"]})
    return _sample(since, done.stdout)


def _sample(since: float, output: bytes) -> Sample:
    ms = (time.perf_counter() - since) * 1000
    expect("the output", output, b"ran\n")
    return {"ms": ms}


async def _downloads(bench: Bench) -> list[Row]:
    """Through the proxy, with every name and connection led to a server of the benchmark's."""
    server = socket.create_server(("127.0.0.1", 0))

    async def resolver(host: str, port: int) -> list[str]:
        return ["93.184.216.34"]

    async def connector(address: str, port: int) -> socket.socket:
        return await system_connector(*server.getsockname())

    async def download(megabytes: int, *flags: str) -> float:
        threading.Thread(target=_send, args=(server, megabytes), daemon=True).start()
        argv = ("curl", "-so", "/dev/null", "-w", "%{size_download}", *flags, "files.example")
        since = time.perf_counter()
        exit = await system.run(Command(argv, sandbox=sandbox, session="bench"))
        expect("the size", int(exit.stdout.head), megabytes * 1_000_000)
        return megabytes / (time.perf_counter() - since)

    sandbox = Sandbox(hosts=("files.example",))
    system = LocalSystem(
        bench.workspace, [bench.home], network=Network(resolver, connector=connector)
    )
    with server:
        await download(1)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        plain, tunnel = await download(DOWNLOADED_MB), await download(DOWNLOADED_MB, "-p")
        grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1000
    await system.aclose()
    fast = Target(100, at_least=True)
    return [
        Row("A download through the sandbox's proxy, plain HTTP", "MB/s", plain, target=fast),
        Row("The same, through a tunnel", "MB/s", tunnel, target=fast),
        Row("What 2 GB of those add to peak memory", "MB", grown, target=Target(20)),
    ]


def _send(server: socket.socket, megabytes: int) -> None:
    with server.accept()[0] as client:
        client.recv(65536)
        client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d000000\r\n\r\n" % megabytes)
        megabyte = bytes(1_000_000)
        for _ in range(megabytes):
            client.sendall(megabyte)


def _flood(bench: Bench) -> float:
    bench.home.mkdir(exist_ok=True)
    (bench.home / "config.toml").write_text('[permissions]\nallow = ["proc.run"]\n')
    run = bench.run_flow(FLOW)
    marker = f"[{PRINTED_BYTES - 2 * KEPT_BYTES:,} bytes cut]"
    expect("the marker of the cut", marker in run.result["stdout"], True)
    return run.process.peak_mb
