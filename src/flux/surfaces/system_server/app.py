"""The server's HTTP side, in ASGI. No body is read before the token is checked."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeAlias

from msgspec import DecodeError, msgpack

from flux.exceptions import RunError
from flux.http.tokens import is_same_secret
from flux.surfaces.system_server.service import Service
from flux.system.remote import wire

Event: TypeAlias = Mapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Event]]
Send: TypeAlias = Callable[[Event], Awaitable[None]]

_HEADERS = [
    (wire.VERSION_HEADER.encode(), wire.VERSION.encode()),
    (b"content-type", b"application/vnd.msgpack"),
]


class _Refused(RunError):
    def __init__(self, status: int, why: str) -> None:
        super().__init__(f"the remote system refused the request: {why}")
        self.status = status


class App:
    """While a request is being worked on, a heartbeat goes out every `pulse` seconds."""

    def __init__(self, service: Service, token: str, pulse: float = 5) -> None:
        self._service, self._pulse = service, pulse
        self._credential = f"Bearer {token}".encode()

    async def __call__(self, scope: Event, receive: Receive, send: Send) -> None:
        try:
            self._admit(scope["method"], dict(scope["headers"]))
            message = await _message(receive)
        except _Refused as refusal:
            await send(_head(refusal.status, (b"connection", b"close")))
            await send(_body(wire.failure(refusal)))
            return
        answer = asyncio.create_task(self._service.answer(message))
        await asyncio.wait([answer], timeout=self._pulse)
        await send(_head(200))
        while not answer.done():
            await send(_body(wire.HEARTBEAT, more=True))
            await asyncio.wait([answer], timeout=self._pulse)
        await send(_body(answer.result()))

    def _admit(self, method: str, headers: Mapping[bytes, bytes]) -> None:
        if not is_same_secret(headers.get(b"authorization", b""), self._credential):
            raise _Refused(401, "the token is wrong")
        if headers.get(wire.VERSION_HEADER.encode()) != wire.VERSION.encode():
            raise _Refused(400, f"it speaks only protocol version {wire.VERSION}")
        if method != "POST":
            raise _Refused(405, "it takes only POST")
        _check_size(int(headers.get(b"content-length", 0)))


async def _message(receive: Receive) -> wire.Message:
    body, more = bytearray(), True
    while more:
        event = await receive()
        if event["type"] == "http.disconnect":
            raise _Refused(400, "it was cut short")
        body += event["body"]
        more = event["more_body"]
        _check_size(len(body))
    try:
        return msgpack.decode(body, type=wire.Message)
    except (DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise _Refused(400, f"it is malformed: {error}") from None


def _check_size(size: int) -> None:
    if size > wire.MAX_REQUEST_BYTES:
        raise _Refused(413, f"it is larger than {wire.MAX_REQUEST_BYTES:,} bytes")


def _head(status: int, *headers: tuple[bytes, bytes]) -> Event:
    return {"type": "http.response.start", "status": status, "headers": [*_HEADERS, *headers]}


def _body(data: bytes, *, more: bool = False) -> Event:
    return {"type": "http.response.body", "body": data, "more_body": more}
