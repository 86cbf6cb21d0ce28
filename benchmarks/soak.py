"""`python -m benchmarks.soak MINUTES [postgres]`: a badly treated server does not grow.

Each turn's input is a script for the stand-in provider, with a word for each call that it gets.
The store is paused twice, and PostgreSQL is also restarted.
"""

import asyncio
import json
import os
import random
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from aiohttp import web

from benchmarks.measuring import Bench, Sample, expect, scratch_bench
from benchmarks.server import TOKEN, Provider, Server, _chunk, _served
from benchmarks.server_store import postgres, write_lock
from flux.journal.stores.open_store import open_store
from tests.support.postgres import Postgres

TURNS_A_SECOND, MOST_AT_ONCE, SAMPLES = 8, 32, 20
WARM_UP = 6
"""In samples."""
SLACK = {"MB": 3, "descriptors": 8, "processes": 0, "threads": 2}
STALL_SECONDS = 300
"""After which the server itself gives up on a silent provider."""
COMMANDS = {"echo": "echo Hello", "sleep": "sleep 900 & sleep 900"}
FAULTS = ("429", "500", "drop", "garbage")
Outage = Callable[[], AbstractContextManager[None]]


class Scripted(Provider):
    def __init__(self) -> None:
        super().__init__(3, 0.02)
        self.scripts: dict[str, list[str]] = {}
        self.calls: Counter[str] = Counter()

    async def reply(self, request: web.Request) -> web.StreamResponse:
        body = await request.text()
        script = self.scripts.get(re.findall(r"turn-\d+", body)[-1])
        word = script.pop(0) if script else "text"
        self.calls[word] += 1
        with suppress(ConnectionError):
            if word == "text":
                return await super().reply(request)
            if word.isdigit():
                error = {"error": {"message": "Not now"}}
                return web.json_response(error, status=int(word), headers={"retry-after-ms": "20"})
            response = web.StreamResponse(headers={"content-type": "text/event-stream"})
            await response.prepare(request)
            await response.write(_chunk({"content": TOKEN}, None))
            match word:
                case "drop":
                    request.transport.abort()
                case "stall":
                    while request.transport:
                        await asyncio.sleep(0.2)
                case "garbage":
                    await response.write(b'data: {"choices": [\xff\x00<html>\n\n')
                case "intent":
                    intent = {"summary": "Run it", "capabilities": ["process"]}
                    await response.write(_call("declare_intent", intent))
                case _:
                    tool = re.search(r'"name": ?"(proc\w+run)"', body)[1]
                    await response.write(
                        _call(tool, {"program": "sh", "args": ["-c", COMMANDS[word]]})
                    )
            return response
        return web.Response()


def _call(name: str, arguments: dict) -> bytes:
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"index": 0, "id": f"call_{name}", "type": "function", "function": function}
    return _chunk({"tool_calls": [call]}, "tool_calls") + b"data: [DONE]\n\n"


class Clients:
    """Each public method is one way to use the server, and checks how its turn ends."""

    def __init__(self, server: Server, provider: Scripted) -> None:
        self._server, self._provider = server, provider

    async def plain(self, *script: str, status: str = "done") -> dict:
        result = await self._server.post("/webhook", input=self._input(*script))
        expect(f"a turn of {script}, with the error {result['error']}", result["status"], status)
        return result

    async def streamed(self) -> None:
        path, turn = await self._session(), self._input(random.choice(("text", "drop", "429")))
        async with self._server.http.get(f"{path}/stream?input={turn}") as response:
            expect("a stream's end", '"status":"done"' in await response.text(), True)

    async def faulty(self) -> None:
        result = await self._server.post("/webhook", input=self._input(random.choice(FAULTS)))
        expect("a turn with a fault has ended", result["status"] in ("done", "failed"), True)

    async def hopeless(self) -> None:
        await self.plain(*["500"] * 5, status="failed")

    async def parked(self, program: str = "echo") -> dict:
        return (await self.plain("intent", program, status="awaiting_approval"))["pending"][0]

    async def decided(self) -> None:
        decision = random.choice(("allow", "allow", "deny"))
        await self._ended(path := await self._decide("echo", decision))
        async with self._server.http.get(f"{path}/records") as response:
            expect("the process ran", "Hello\\n" in await response.text(), decision == "allow")

    async def cancelled_process(self) -> None:
        await self._cancel(await self._decide("sleep", "allow"))

    async def cancelled_stall(self) -> None:
        await self._cancel(await self._leave("stall"))

    async def vanished(self) -> None:
        await self._ended(await self._leave("text"))

    async def outage(self, outage: Outage) -> None:
        """Turns are under way as the store goes away, and more arrive. Each that began ends."""

        async def refused() -> None:
            async with self._server.http.post("/webhook", json={"input": self._input()}) as reply:
                expect("a request during an outage", reply.status, 503)

        begun = await asyncio.gather(*(self._leave("text") for _ in range(8)))
        with outage():
            await asyncio.gather(self._health(503), *(refused() for _ in range(8)))
        await self._health(200)
        await asyncio.gather(*map(self._ended, begun))

    async def _health(self, status: int) -> None:
        while True:
            async with self._server.http.get("/health") as response:
                if response.status == status:
                    return
            await asyncio.sleep(0.1)

    def _input(self, *script: str) -> str:
        name = f"turn-{len(self._provider.scripts)}"
        self._provider.scripts[name] = list(script)
        return name

    async def _session(self) -> str:
        return f"/sessions/{(await self._server.post('/sessions'))['id']}"

    async def _decide(self, program: str, decision: str) -> str:
        asked = await self.parked(program)
        path, fingerprint = f"/approvals/{asked['id']}", asked["fingerprint"]
        await self._server.post(path, fingerprint=fingerprint, decision=decision)
        return f"/sessions/{asked['session_id']}"

    async def _leave(self, word: str) -> str:
        path = await self._session()
        response = await self._server.http.get(f"{path}/stream?input={self._input(word)}")
        await response.content.readline()
        response.close()
        return path

    async def _cancel(self, path: str) -> None:
        await asyncio.sleep(random.random() / 2)
        expect(
            "a cancelled run", (await self._server.post(f"{path}/cancel"))["status"], "cancelled"
        )

    async def _ended(self, path: str) -> None:
        status = "running"
        while status == "running":
            await asyncio.sleep(0.3)
            async with self._server.http.get(path) as response:
                status = (await response.json())["status"]
        expect("a run that nobody waited for", status, "done")


def _sample(server: Server, workspace: Path) -> Sample:
    """An orphan is no longer a child, so processes are found by their folder too."""
    home, processes = Path(f"/proc/{server._pid}"), 0
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            parent = (process / "stat").read_text().rpartition(")")[2].split()[1]
            is_ours = parent == home.name or (process / "cwd").readlink() == workspace
            processes += is_ours and process != home
    return {
        "MB": round(server.megabytes("VmRSS"), 1),
        "descriptors": len(os.listdir(home / "fd")),
        "processes": processes,
        "threads": len(os.listdir(home / "task")),
    }


async def _load(clients: Clients, seconds: float) -> int:
    ways = [clients.plain, clients.streamed, clients.faulty, clients.decided] * 2
    ways += [clients.hopeless, clients.parked, clients.vanished]
    ways += [clients.cancelled_process, clients.cancelled_stall]
    room, turns, end = asyncio.Semaphore(MOST_AT_ONCE), 0, time.monotonic() + seconds
    async with asyncio.timeout(seconds + 120), asyncio.TaskGroup() as group:
        while time.monotonic() < end:
            await room.acquire()
            group.create_task(random.choice(ways)()).add_done_callback(lambda _: room.release())
            turns += 1
            await asyncio.sleep(1 / TURNS_A_SECOND)
    return turns


async def _soak(bench: Bench, seconds: float, store: str, outages: list[Outage]) -> list[Sample]:
    """A sample is taken when the turns before it are over, so that it shows what they left."""
    provider, samples, turns = Scripted(), [], 0
    async with _served(bench, provider, store=store) as server:
        # Left unread, the pipe of the server's log would fill, and stop it.
        log = os.open(f"/proc/{server._pid}/fd/2", os.O_RDONLY | os.O_NONBLOCK)
        asyncio.get_running_loop().add_reader(log, lambda: os.write(2, os.read(log, 65536)))
        clients = Clients(server, provider)
        stalled = await clients._leave("stall" if seconds > STALL_SECONDS else "text")
        for number in range(SAMPLES):
            for outage in outages if number in (WARM_UP - 1, SAMPLES - WARM_UP) else ():
                await asyncio.wait_for(clients.outage(outage), 60)
            turns += await _load(clients, seconds / SAMPLES)
            samples.append(_sample(server, bench.workspace.resolve()))
            print(f"{turns:6} turns", samples[-1], flush=True)
        await asyncio.wait_for(clients._ended(stalled), 30)
        asyncio.get_running_loop().remove_reader(log)
    print("The provider's replies:", dict(provider.calls))
    return samples


@contextmanager
def _stopped(server: Postgres) -> Iterator[None]:
    server.stop()
    try:
        yield
    finally:
        server.start()


def main(minutes: float, on_postgres: bool) -> None:
    random.seed(0)
    with scratch_bench(sys.executable) as bench, ExitStack() as stack:
        url, outages = "", [partial(write_lock, bench.home)]
        if on_postgres:
            server = stack.enter_context(postgres())
            url, outages = server.new_database(), [server.paused, partial(_stopped, server)]
        samples = asyncio.run(_soak(bench, minutes * 60, url, outages))[WARM_UP:]
        os.environ["FLUX_HOME"] = str(bench.home)  # It holds the store's key.
        with closing(open_store(url or bench.home)) as store:
            unfinished = Counter(info.status for info in store.unfinished())
    print("Unfinished runs:", dict(unfinished))
    expect("the runs that have neither ended nor parked", unfinished["running"], 0)
    for figure, slack in SLACK.items():
        # Idle connections come and go with the load. What leaks raises the least that is seen.
        values, half = [sample[figure] for sample in samples], len(samples) // 2
        early, late = min(values[:half]), min(values[half:])
        print(f"{figure}: at least {early} after warming up, and {late} in the last half")
        expect(f"{figure} stayed flat", late <= early + slack, True)


if __name__ == "__main__":
    main(float(sys.argv[1]), sys.argv[2:] == ["postgres"])
