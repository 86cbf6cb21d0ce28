"""A small application behind the guard, on loopback."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace
from typing import Any

import httpx2
from msgspec import Struct
from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

from flux.http import ERROR_HANDLERS, AuthMiddleware, Limits, Listener, OpenOnLoopback, json_body

_OPEN = OpenOnLoopback("ada")


class Message(Struct):
    input: str
    extra: Any = None


@asynccontextmanager
async def served(authenticator=_OPEN, bind="127.0.0.1:0", **limits):
    """Gives `http`, a client; `listener`; `release`, which ends `/held`; and `flood_ended`."""
    site = SimpleNamespace(release=asyncio.Event(), flood_ended=asyncio.Event())

    async def who(request):
        principal = request.state.principal
        return JSONResponse(principal and [principal.name, principal.may_approve])

    async def echo(request):
        return JSONResponse((await json_body(request, Message)).input)

    async def crash(request):
        raise RuntimeError("a private detail")

    async def held():
        yield "begun "
        await site.release.wait()
        yield "ended"

    async def flood():
        try:
            while True:
                yield bytes(1 << 20)
                await asyncio.sleep(0)
        finally:
            site.flood_ended.set()

    routes = [
        Route("/who", who),
        Route("/health", who),
        Route("/echo", echo, methods=["POST"]),
        Route("/crash", crash),
        Route("/held", lambda request: StreamingResponse(held())),
        Route("/flood", lambda request: StreamingResponse(flood())),
    ]
    app = Starlette(routes=routes, exception_handlers=ERROR_HANDLERS)
    app = AuthMiddleware(app, authenticator, Limits(**limits), public=["/health"])
    pool = httpx2.Limits(max_connections=None)
    async with (
        asyncio.timeout(30),
        Listener(app, bind) as site.listener,
        httpx2.AsyncClient(
            base_url=site.listener.url, trust_env=False, verify=False, limits=pool, timeout=None
        ) as site.http,
    ):
        yield site


def bearer(token):
    return {"authorization": f"Bearer {token}"}
