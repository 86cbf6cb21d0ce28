"""Run benchmarks, and print their results as Markdown tables."""

import argparse
import shutil
import sys
import time
from collections.abc import Callable

from benchmarks import (
    cold_start,
    connectors,
    docs,
    durability,
    exchange,
    export,
    grep,
    growth,
    interfaces,
    language,
    lsp,
    memory,
    processes,
    prompt_cache,
    recording,
    redaction,
    remote,
    sdk,
    seals,
    secret_files,
    server,
    server_store,
    streams,
    tui,
)
from benchmarks.measuring import Bench, WorkNotDone, scratch_bench
from benchmarks.report import Row, table

Benchmarks = dict[str, Callable[[Bench], list[Row]]]

HEADLINE: Benchmarks = {
    "cold-start": cold_start.measure,
    "agent-start": sdk.measure_cold_start,
    "agent-turn": sdk.measure_turns,
    "steps": durability.measure_steps,
    "resume": durability.measure_resuming,
    "size": growth.measure_size,
}
"""The first table, which the name `table` stands for."""
OTHERS: Benchmarks = {
    "grep": grep.measure,
    "check": language.measure_checking,
    "compute": language.measure_computing,
    "fan-out": language.measure_fan_out,
    "file-effects": durability.measure_file_effects,
    "long-run": growth.measure_long_run,
    "sessions": growth.measure_sessions,
    "processes": processes.measure,
    "redaction": redaction.measure,
    "recording": recording.measure,
    "secret-files": secret_files.measure,
    "remote": remote.measure,
    "decoding": streams.measure_decoding,
    "streaming": streams.measure_streaming,
    "first-token": streams.measure_first_token,
    "prompt-cache": prompt_cache.measure,
    "agent-memory": sdk.measure_concurrent_runs,
    "memory-search": memory.measure_search,
    "memory-recall": memory.measure_recall,
    "repl": interfaces.measure,
    "tui": tui.measure,
    "serve-streams": server.measure_streams,
    "serve-slow-work": server.measure_slow_work,
    "serve-turns": server.measure_turns,
    "serve-agent": server.measure_agent_turns,
    "serve-postgres": server_store.measure_postgres,
    "serve-stalled": server_store.measure_stalled,
    "serve-parked": server.measure_parked,
    "serve-answers": server.measure_answers,
    "connectors": connectors.measure,
    "exchange": exchange.measure,
    "docs": docs.measure,
    "lsp": lsp.measure,
    "export": export.measure,
    "verify": seals.measure,
}
BENCHMARKS = HEADLINE | OTHERS


def main() -> None:
    known = ", ".join(["table", *BENCHMARKS])
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--peers", required=True, metavar="PYTHON", help="a Python with peers.txt installed"
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{known}; all by default")
    options = parser.parse_args()
    for name in options.names:
        if name not in ("table", *BENCHMARKS):
            parser.error(f"no benchmark '{name}'; there are {known}")
    peers = shutil.which(options.peers)
    if peers is None:
        parser.error(f"--peers: {options.peers} is not a program")

    chosen = {*(options.names or BENCHMARKS), *(HEADLINE if "table" in options.names else ())}
    for group in (HEADLINE, OTHERS):
        if rows := [row for name in group if name in chosen for row in _measured(name, peers)]:
            print(table(rows), end="\n\n", flush=True)


def _measured(name: str, peers: str) -> list[Row]:
    print(f"Measuring {name}…", end=" ", file=sys.stderr, flush=True)
    since = time.monotonic()
    try:
        with scratch_bench(peers) as bench:
            rows = BENCHMARKS[name](bench)
    except WorkNotDone as error:
        sys.exit(f"error: {name}: {error}")
    print(f"{time.monotonic() - since:.0f} s", file=sys.stderr)
    return rows


if __name__ == "__main__":
    main()
