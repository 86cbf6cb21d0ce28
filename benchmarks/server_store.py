"""`flux serve` on a store that is far away, or stalled."""

import asyncio
import shutil
import sqlite3
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path
from statistics import quantiles

from benchmarks.measuring import Bench, WorkNotDone, expect
from benchmarks.report import Row, Target
from benchmarks.server import CLIENTS, TOKEN, Provider, _repeated, _served
from tests.support.postgres import Postgres

DELAY_SECONDS = 0.005


@contextmanager
def write_lock(home: Path) -> Iterator[None]:
    """Hold SQLite's write lock, as another process may."""
    with closing(sqlite3.connect(home / "journal.sqlite", timeout=60)) as db:
        db.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def postgres() -> Iterator[Postgres]:
    """The tests' server, which does not sync to disk."""
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    if not (initdb := next(filter(None, found), None)):
        raise WorkNotDone("PostgreSQL is not installed")
    server = Postgres(Path(initdb).resolve().parent)
    try:
        yield server
    finally:
        server.remove()


def measure_stalled(bench: Bench) -> list[Row]:
    async def load() -> float:
        async with _served(bench, Provider(1, 0)) as server:

            async def refused() -> None:
                async with server.http.post("/webhook", json={"input": "Hello"}) as response:
                    expect("a request's status", response.status, 503)

            await server.post("/webhook", input="Hello")
            with write_lock(bench.home):
                requests, waits = asyncio.gather(*(refused() for _ in range(CLIENTS))), []
                while not requests.done():
                    since = time.perf_counter()
                    async with server.http.get("/health") as response:
                        await response.read()
                    waits.append((time.perf_counter() - since) * 1000)
                    await asyncio.sleep(0.01)
                await requests
            expect("the last status of /health", response.status, 503)
            return quantiles(waits, n=100, method="inclusive")[98]

    title = "`/health` while the store is stalled, at p99"
    return [Row(title, "ms", asyncio.run(load()), target=Target(100))]


def measure_postgres(bench: Bench) -> list[Row]:
    async def rate(url: str, turns: int) -> float:
        async with _served(bench, Provider(1, 0), store=url) as server:

            async def turn() -> None:
                expect("an answer", (await server.post("/webhook", input="Hello"))["text"], TOKEN)

            await turn()
            since = time.perf_counter()
            await _repeated(turn, turns)
            return turns / (time.perf_counter() - since)

    async def delayed_rate(url: str, port: int) -> float:
        async with _delaying(port) as near:
            return await rate(url.replace(f":{port}/", f":{near}/"), 4 * CLIENTS)

    with postgres() as server:
        near = asyncio.run(rate(server.new_database(), 30 * CLIENTS))
        far = asyncio.run(delayed_rate(server.new_database(), server.port))
    return [
        Row("One-call turns on PostgreSQL", "a second", near),
        Row("The same, with 5 ms added to each round trip", "a second", far),
    ]


@asynccontextmanager
async def _delaying(port: int) -> AsyncIterator[int]:
    """The port of a proxy that holds back what is sent to this one."""

    async def copy(
        reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay: float
    ) -> None:
        with closing(writer):
            while data := await reader.read(1 << 20):
                await asyncio.sleep(delay)
                writer.write(data)

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        answers, questions = await asyncio.open_connection("127.0.0.1", port)
        both = copy(reader, questions, DELAY_SECONDS), copy(answers, writer, 0)
        with suppress(asyncio.CancelledError):
            await asyncio.gather(*both, return_exceptions=True)

    with closing(await asyncio.start_server(relay, "127.0.0.1", 0)) as proxy:
        yield proxy.sockets[0].getsockname()[1]
