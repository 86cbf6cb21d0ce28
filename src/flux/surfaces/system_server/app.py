"""The system server's ASGI application, and its listener.

No body is read before the token is checked. Only loopback goes without TLS, and no process outlives
an orderly stop.
"""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec import DecodeError, msgpack
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message, Receive, Scope, Send

from flux.exceptions import ConfigurationError, RunError
from flux.http.bodies import RequestBody
from flux.http.listener import Listener
from flux.http.sockets import host_and_port
from flux.http.tokens import is_same_secret
from flux.net.urls import is_loopback
from flux.surfaces.system_server.service import Service
from flux.system.remote import wire

_HEADERS = [
    (wire.VERSION_HEADER.encode(), wire.VERSION.encode()),
    (b"content-type", b"application/vnd.msgpack"),
]
_SWEEP_SECONDS = 30


class _Refused(RunError):
    def __init__(self, status: int, why: str) -> None:
        super().__init__(f"the remote system refused the request: {why}")
        self.status = status


class App:
    """The application. It sends a heartbeat every `pulse` seconds until a request is answered."""

    def __init__(self, service: Service, token: str, pulse: float = 5) -> None:
        self.service, self._pulse = service, pulse
        self._credential = f"Bearer {token}".encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._admit(scope["method"], dict(scope["headers"]))
            message = await _message(RequestBody(Request(scope).headers, receive))
        except _Refused as refusal:
            await send(_head(refusal.status, (b"connection", b"close")))
            await send(_body(wire.failure(refusal)))
            return
        answer = asyncio.create_task(self.service.answer(message))
        await asyncio.wait([answer], timeout=self._pulse)
        await send(_head(200))
        while not answer.done():
            await send(_body(wire.HEARTBEAT, more=True))
            await asyncio.wait([answer], timeout=self._pulse)
        await send(_body(answer.result()))

    def _admit(self, method: str, headers: dict[bytes, bytes]) -> None:
        if not is_same_secret(headers.get(b"authorization", b""), self._credential):
            raise _Refused(401, "the token is wrong")
        if headers.get(wire.VERSION_HEADER.encode()) != wire.VERSION.encode():
            raise _Refused(400, f"it speaks only protocol version {wire.VERSION}")
        if method != "POST":
            raise _Refused(405, "it takes only POST")


async def _message(incoming: RequestBody) -> wire.Message:
    try:
        if (body := await incoming.read(wire.MAX_REQUEST_BYTES)) is None:
            raise _Refused(413, f"it is larger than {wire.MAX_REQUEST_BYTES:,} bytes")
        return msgpack.decode(body, type=wire.Message)
    except ClientDisconnect:
        raise _Refused(400, "it was cut short") from None
    except (DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise _Refused(400, f"it is malformed: {error}") from None


def _head(status: int, *headers: tuple[bytes, bytes]) -> Message:
    return {"type": "http.response.start", "status": status, "headers": [*_HEADERS, *headers]}


def _body(data: bytes, *, more: bool = False) -> Message:
    return {"type": "http.response.body", "body": data, "more_body": more}


@asynccontextmanager
async def serving(app: App, bind: str, tls: ssl.SSLContext | None) -> AsyncIterator[str]:
    """Gives its URL. Processes end before connections do, so that their clients are told."""
    host, _ = host_and_port(bind)
    if tls is None and not is_loopback(host):
        raise ConfigurationError(
            f"{host} is not on loopback, so it needs TLS: give --cert and --key"
        )
    async with Listener(app, bind, tls) as listener, asyncio.TaskGroup() as tasks:
        sweeping = tasks.create_task(_sweep(app.service))
        try:
            yield listener.url
        finally:
            await app.service.stop()
        sweeping.cancel()


async def _sweep(service: Service) -> None:
    while True:
        await asyncio.shield(service.sweep(time.time()))
        await asyncio.sleep(_SWEEP_SECONDS)
