"""`flux exchange serve` on SQLite. The clients and a stand-in vendor share this process."""

import asyncio
import json
import os
import subprocess
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count
from statistics import median

import aiohttp
from aiohttp import web

from benchmarks.measuring import FLUX, Bench, expect
from benchmarks.report import Row, Target
from benchmarks.server import Server, bearer

PAIRS, CALLS, CLIENTS = 200, 1200, 16
KEY = "benchmark-key-0123456789"
ITEM = {"id": "a", "notes": ["Some twenty letters."] * 50}
DEFINITION = """
id = "shop"
authority = "example.shop.api"
base_url = "URL"
default_auth = [{ credentials = ["shop.key"] }]
auth = [{ name = "shop.key", scheme = "bearer", env = ["SHOP_KEY"] }]

[[operations]]
id = "shop-item-put"
method = "POST"
path = "/items/{item}"
direction = "write"
risk = "medium"
idempotency = "non_idempotent"
params.path = [{ name = "item", required = true, schema = { type = "string" } }]
params.body = [{ name = "price", required = true, schema = { type = "integer" } }]
"""


def measure(bench: Bench) -> list[Row]:
    return asyncio.run(_load(bench))


async def _load(bench: Bench) -> list[Row]:
    """Each call is a service account's write with an idempotency key, which is the most work."""
    async with _vendor() as url, _exchange(bench, url) as server, aiohttp.ClientSession() as http:
        token, keys = await _set_up(server.http), count()

        async def direct() -> float:
            since, headers = time.perf_counter(), {"authorization": f"Bearer {KEY}"}
            async with http.post(f"{url}/items/a", json={"price": 1}, headers=headers) as reply:
                expect("the vendor's answer", await reply.json(), ITEM)
            return (time.perf_counter() - since) * 1000

        async def through() -> float:
            headers = {"authorization": f"Bearer {token}", "idempotency-key": str(next(keys))}
            since, path = time.perf_counter(), "/api/operations/shop-item-put/invoke"
            asked = {"item": "a", "price": 1}
            async with server.http.post(path, json=asked, headers=headers) as reply:
                expect("a refusal", None if reply.ok else await reply.text(), None)
                expect("its body", json.loads((await reply.json())["content"])["body"], ITEM)
            return (time.perf_counter() - since) * 1000

        async def client() -> None:
            for _ in range(CALLS // CLIENTS):
                await through()

        alone, proxied = zip(
            *[(await direct(), await through()) for _ in range(PAIRS)], strict=True
        )
        since, used = time.perf_counter(), server.cpu_ms()
        await asyncio.gather(*(client() for _ in range(CLIENTS)))
        rate, cpu = CALLS / (time.perf_counter() - since), (server.cpu_ms() - used) / CALLS
        added, peak = median(proxied) - median(alone), server.megabytes("VmHWM")
    return [
        Row("What Exchange adds to a call, at the median", "ms", added, target=Target(20)),
        Row("Calls through Exchange", "a second", rate, target=Target(100, at_least=True)),
        Row("Exchange's CPU time for each", "ms", cpu),
        Row("Exchange's peak memory", "MB", peak, target=Target(250)),
    ]


async def _set_up(operator: aiohttp.ClientSession) -> str:
    """Gives a service account's token."""
    for method, path, body in (
        ("POST", "connections/shop", {"credentials": {"shop.key": KEY}}),
        ("PUT", "grants/shop", {}),
        ("POST", "service-accounts", {"id": "agent", "expires_at": int(time.time()) + 3600}),
    ):
        async with operator.request(method, f"/api/{path}", json=body) as reply:
            expect(f"whether {path} was taken", reply.ok, True)
            answer = await reply.json()
    return answer["token"]


@asynccontextmanager
async def _vendor() -> AsyncIterator[str]:
    async def answer(request: web.Request) -> web.Response:
        expect("the credential", request.headers["authorization"], f"Bearer {KEY}")
        expect("the request's body", await request.json(), {"price": 1})
        return web.json_response(ITEM)

    site = web.Application()
    site.router.add_post("/items/a", answer)
    runner = web.AppRunner(site)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


@asynccontextmanager
async def _exchange(bench: Bench, vendor: str) -> AsyncIterator[Server]:
    (definition := bench.workspace / "shop.toml").write_text(DEFINITION.replace("URL", vendor))
    command = [
        *(FLUX, "exchange", "serve", "--dev", "--bind", "127.0.0.1:0"),
        *("--providers", definition, "--private-host", "127.0.0.1"),
        *("--calls-per-minute", "999999", "--total-per-minute", "999999", "--at-once", "64"),
    ]
    environment = {"PATH": os.environ["PATH"], "FLUX_HOME": str(bench.home)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            said, _, url = process.stderr.readline().strip().rpartition(" ")
            expect("its first line", said, "Exchange is serving on")
            headers = bearer(bench.home / "exchange/dev.token")
            async with aiohttp.ClientSession(url, headers=headers) as http:
                yield Server(process.pid, http)
        finally:
            process.kill()
