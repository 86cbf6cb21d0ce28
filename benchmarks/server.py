"""`flux serve` under load, on SQLite. The clients and a stand-in provider share this process."""

import asyncio
import json
import os
import re
import subprocess
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from pathlib import Path
from statistics import median, quantiles

import aiohttp
from aiohttp import web

from benchmarks.measuring import FLUX, MEGABYTE, Bench, expect
from benchmarks.report import Row, Target
from flux.journal.stores.sqlite import SQLiteStore

STREAMS, TOKENS, SECONDS_A_TOKEN = 200, 100, 0.05
TURNS, CLIENTS = 1200, 16
PARKED = 10_000
ANSWERS = (50, 250, 500)
TOKEN = "Word "
_ITEMS = 'items = split(repeat("x", 1500000), "")'
SLOW_WORK = {
    "a quadratic `regex_extract`": (
        'timeout 1s\n    regex_extract(s: repeat("a", 400000), pattern: "a*b|a", all: true)'
    ),
    "`html_to_markdown` of 1.75 MB": (
        'timeout 1s\n    html_to_markdown(repeat("<p>Some <b>bold</b> text, and more.</p>", 45000))'
    ),
    "a `map` that times out": f'{_ITEMS}\n  timeout 1s\n    map(items, expr: "upper(it) + it")',
    "a whole `map` of 1,500,000 items": f'{_ITEMS}\n  len(map(items, expr: "it + 1"))',
}
AGENT = """\
from flux import Agent, tool

@tool(needs_approval=True)
def refund(order: int) -> str:
    "Pay an order back."
    return "paid"

def context_for(principal):
    return {"customer": principal.name}

agent = Agent("support", "Help with orders.", tools=[refund])
"""


class Provider:
    """Speaks OpenAI Chat. With a `gathering`, no reply starts until all of them can."""

    def __init__(self, tokens: int, pause: float, gathering: asyncio.Barrier | None = None) -> None:
        self._tokens, self._pause, self._gathering = tokens, pause, gathering

    async def reply(self, request: web.Request) -> web.StreamResponse:
        await request.read()
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        if self._gathering:
            await self._gathering.wait()
        token = _chunk({"content": TOKEN}, None)
        for _ in range(self._tokens):
            await response.write(token)
            await asyncio.sleep(self._pause)
        await response.write(_chunk({}, "stop") + b"data: [DONE]\n\n")
        return response


class Server:
    def __init__(self, pid: int, http: aiohttp.ClientSession) -> None:
        self._pid, self.http = pid, http

    def megabytes(self, figure: str) -> float:
        status = Path(f"/proc/{self._pid}/status").read_text()
        return int(re.search(rf"{figure}:\s+(\d+)", status)[1]) * 1024 / MEGABYTE

    def cpu_ms(self) -> float:
        user, system = Path(f"/proc/{self._pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) * 1000 / os.sysconf("SC_CLK_TCK")

    async def post(self, path: str, **body: str) -> dict:
        async with self.http.post(path, json=body) as response:
            expect(f"the status of {path}", response.status, 200)
            return await response.json()


def measure_streams(bench: Bench) -> list[Row]:
    async def stream(server: Server) -> None:
        session = (await server.post("/sessions"))["id"]
        async with server.http.get(f"/sessions/{session}/stream?input=Hello") as response:
            events = await response.text()
        expect("a stream's text", "".join(re.findall("text\ndata: (.*)", events)), TOKEN * TOKENS)
        expect("a stream's end", '"status":"done"' in events.rpartition("event: done")[2], True)

    async def load() -> list[Row]:
        provider = Provider(TOKENS, SECONDS_A_TOKEN, asyncio.Barrier(STREAMS))
        async with _served(bench, provider) as server:
            streams, waits = asyncio.gather(*(stream(server) for _ in range(STREAMS))), []
            while not streams.done():
                since = time.perf_counter()
                async with server.http.get("/health") as response:
                    expect("/health", await response.json(), {"status": "ok"})
                waits.append((time.perf_counter() - since) * 1000)
                await asyncio.sleep(0.01)
            await streams
            peak, slow = server.megabytes("VmHWM"), quantiles(waits, n=100, method="inclusive")[98]
        return [
            Row(
                f"Peak memory of {STREAMS} streaming turns at once", "MB", peak, target=Target(250)
            ),
            Row("`/health` meanwhile, at p99", "ms", slow, target=Target(100)),
            Row("`/health` meanwhile, at worst", "ms", max(waits)),
        ]

    return asyncio.run(load())


def measure_slow_work(bench: Bench) -> list[Row]:
    """Each flow runs for a second under its `timeout`, and the last one to its end."""

    async def load() -> list[Row]:
        rows = []
        async with _served(bench, Provider(1, 0)) as server:
            for index, (work, body) in enumerate(SLOW_WORK.items()):
                (flows / f"slow{index}.flux").write_text(f"flow slow{index}\n  {body}\n")
                run, waits = asyncio.create_task(server.http.post(f"/flows/slow{index}")), []
                while not run.done():
                    since = time.perf_counter()
                    async with server.http.get("/health") as response:
                        expect("/health", response.status, 200)
                    waits.append((time.perf_counter() - since) * 1000)
                    await asyncio.sleep(0.005)
                ending = "timed out" if "timeout" in body else "1500000"
                expect(f"the end of {work}", ending in await (await run).text(), True)
                slow = quantiles(waits, n=100, method="inclusive")[98]
                rows.append(Row(f"`/health` at p99 during {work}", "ms", slow, target=Target(100)))
        return rows

    (flows := bench.workspace / ".flux/flows").mkdir(parents=True, exist_ok=True)
    return asyncio.run(load())


def measure_turns(bench: Bench) -> list[Row]:
    return _turns(bench, 300, "One-call turns over HTTP", "The server's CPU time for each")


def measure_agent_turns(bench: Bench) -> list[Row]:
    (bench.workspace / "support.py").write_text(AGENT)
    titles = "One-call turns of a served Python agent", "Its server's CPU time for each"
    return _turns(bench, 100, *titles, "--agent", "support:agent")


def _turns(bench: Bench, least: int, rate_title: str, cpu_title: str, *flags: str) -> list[Row]:
    async def load() -> tuple[float, float]:
        async with _served(bench, Provider(1, 0), *flags) as server:

            async def turn() -> None:
                expect("an answer", (await server.post("/webhook", input="Hello"))["text"], TOKEN)

            await turn()
            since, used = time.perf_counter(), server.cpu_ms()
            await _repeated(turn, TURNS)
            return TURNS / (time.perf_counter() - since), (server.cpu_ms() - used) / TURNS

    rate, cpu = asyncio.run(load())
    return [
        Row(rate_title, "a second", rate, target=Target(least, at_least=True)),
        Row(cpu_title, "ms", cpu),
    ]


def measure_answers(bench: Bench) -> list[Row]:
    (flows := bench.workspace / ".flux/flows").mkdir(parents=True)
    calls = '    observe(kind: "answer", data: answer)\n' * 10
    (flows / "ask.flux").write_text(f'flow ask\n  repeat 1000\n    await answer = "Next?"\n{calls}')

    async def load() -> list[float]:
        async with _served(bench, Provider(1, 0)) as server:
            result, times = await server.post("/flows/ask"), []
            for _ in range(ANSWERS[-1] + 10):
                since = time.perf_counter()
                result = await server.post(f"/questions/{result['pending'][0]['id']}", value="Go")
                times.append((time.perf_counter() - since) * 1000)
        return times

    times = asyncio.run(load())
    return [
        Row(f"The {n}th answer to a flow that loops", "ms", median(times[n - 10 : n + 10]))
        for n in ANSWERS
    ]


def measure_parked(bench: Bench) -> list[Row]:
    (flows := bench.workspace / ".flux/flows").mkdir(parents=True)
    (flows / "wait.flux").write_text('flow wait\n  await "Go on?"\n')

    async def load() -> tuple[float, float]:
        async with _served(bench, Provider(1, 0)) as server:

            async def park() -> None:
                expect("a run", (await server.post("/flows/wait"))["status"], "awaiting")

            await _repeated(park, PARKED // 5)
            few = server.megabytes("VmRSS")
            await _repeated(park, PARKED)
            return few, server.megabytes("VmRSS")

    few, many = asyncio.run(load())
    with closing(SQLiteStore(bench.home)) as store:
        expect("the parked runs", len(store.unfinished()), PARKED * 6 // 5)
    work, target = f"Memory after {PARKED:,} more runs park", Target(1.05, of_peer=True)
    return [Row(work, "MB", many, "Before", few, target)]


async def _repeated(work: Callable[[], Awaitable[None]], times: int) -> None:
    async def client() -> None:
        for _ in range(times // CLIENTS):
            await work()

    await asyncio.gather(*(client() for _ in range(CLIENTS)))


def _chunk(delta: dict[str, str], finish_reason: str | None) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return f"data: {json.dumps({'choices': [choice]})}\n\n".encode()


def bearer(file: Path) -> dict[str, str]:
    return {"authorization": f"Bearer {file.read_text().strip()}"}


@asynccontextmanager
async def _served(
    bench: Bench, provider: Provider, *flags: str, store: str = ""
) -> AsyncIterator[Server]:
    site = web.Application()
    site.router.add_post("/chat/completions", provider.reply)
    runner = web.AppRunner(site)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    environment = {
        "PATH": os.environ["PATH"],
        "FLUX_HOME": str(bench.home),
        "FLUX_STORE": store,
        "OPENAI_API_KEY": "benchmark-key-0123456789",
        "OPENAI_BASE_URL": f"http://127.0.0.1:{runner.addresses[0][1]}",
    }
    command = [FLUX, "serve", "--bind", "127.0.0.1:0", "-m", "openai/m", "--max-per-second", "9999"]
    with subprocess.Popen(
        [*command, *flags], cwd=bench.workspace, env=environment, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            url = re.search(r"http://[\d.:]+", await asyncio.to_thread(process.stderr.readline))[0]
            unlimited = aiohttp.TCPConnector(limit=0)
            headers = bearer(bench.home / "server.token")
            async with aiohttp.ClientSession(url, connector=unlimited, headers=headers) as http:
                yield Server(process.pid, http)
        finally:
            process.kill()
            await runner.cleanup()
