"""The server side of an HTTP proxy: one CONNECT tunnel or one plain request for each connection.

It opens no connection itself. A plain request is parsed and framed again, so nothing that follows
it can pass for a second request to another host.
"""

import asyncio
import re
from base64 import b64decode
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import closing, suppress
from http import HTTPStatus
from typing import Any, TypeAlias

import h11

from flux.exceptions import Denied, InvalidValue, RunError
from flux.net.tunnels import CHUNK_BYTES, Route, Stream, relay
from flux.net.urls import Url, parse_url

Opener: TypeAlias = Callable[[Url, bool], Awaitable[Route]]
"""Connects to a URL's server, for a tunnel if the flag is set. Raises `Denied` or `RunError`."""

_HEAD_SECONDS = 60
_ORIGIN = re.compile(r"^[^/]*//[^/?]*/?")
_HOP_HEADERS = (b"host", b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization")


class _Peer:
    """One side of an HTTP/1.1 exchange."""

    def __init__(self, stream: Stream, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.stream, self.http = stream, h11.Connection(role)

    async def receive(self) -> Any:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.stream.reader.read(CHUNK_BYTES))
        return event

    async def send(self, event: h11.Event) -> None:
        await self.stream.send(self.http.send(event) or b"")


async def serve(stream: Stream, opener_for: Callable[[str], Opener | None]) -> None:
    """Serve one connection. `opener_for` takes the password that its client gave."""
    client = _Peer(stream, h11.SERVER)
    with suppress(OSError, h11.ProtocolError):
        try:
            async with asyncio.timeout(_HEAD_SECONDS):
                request = await client.receive()
            if not isinstance(request, h11.Request):
                return
            if opener := opener_for(_password(request)):
                await _forward(client, request, opener)
            else:
                await _refuse(client, 407, "use the proxy's URL as HTTPS_PROXY gives it")
        except Denied as error:
            await _refuse(client, 403, str(error))
        except (InvalidValue, h11.RemoteProtocolError) as error:
            await _refuse(client, 400, str(error))
        except RunError as error:
            await _refuse(client, 502, str(error))


def _password(request: h11.Request) -> str:
    credential = dict(request.headers).get(b"proxy-authorization", b"").rpartition(b" ")[2]
    try:
        return b64decode(credential).decode().partition(":")[2]
    except ValueError:
        return ""


async def _forward(client: _Peer, request: h11.Request, opener: Opener) -> None:
    target, is_tunnel = request.target.decode(), request.method == b"CONNECT"
    url = parse_url(f"https://{target}" if is_tunnel else target)
    if url.scheme == "https" and not is_tunnel:
        raise InvalidValue("an https URL needs CONNECT")
    route = await opener(url, is_tunnel)
    with closing(route.stream):
        if is_tunnel:
            await client.stream.send(b"HTTP/1.1 200 Connection established\r\n\r\n")
            await route.stream.send(client.http.trailing_data[0])
            await relay(client.stream, route.stream)
            return
        server = _Peer(route.stream, h11.CLIENT)
        path = "/" + _ORIGIN.sub("", target)
        headers = [(b"Host", url.authority.encode()), *_passed(request.headers.raw_items())]
        if route.proxy_headers is not None:
            path, headers = url.origin + path, [*headers, *route.proxy_headers]
        await server.send(h11.Request(method=request.method, target=path, headers=headers))
        await _exchange(_upload(client, server), _download(server, client, url))


async def _exchange(upload: Coroutine[None, None, None], download: Awaitable[None]) -> None:
    """Both at once, since a server may answer before it has the whole body."""
    uploading = asyncio.create_task(upload)
    try:
        await download
    finally:
        uploading.cancel()


async def _upload(client: _Peer, server: _Peer) -> None:
    with suppress(OSError, h11.ProtocolError):
        while client.http.their_state is h11.SEND_BODY:
            await server.send(await client.receive())


async def _download(server: _Peer, client: _Peer, url: Url) -> None:
    while client.http.our_state in (h11.SEND_RESPONSE, h11.SEND_BODY):
        try:
            event = await server.receive()
        except (OSError, h11.ProtocolError) as error:
            raise RunError(f"the connection to {url.authority} broke: {error}") from None
        if isinstance(event, h11.Response):
            headers = _passed(event.headers.raw_items())
            event = h11.Response(
                status_code=event.status_code, headers=headers, reason=event.reason
            )
        elif isinstance(event, h11.InformationalResponse):
            event = h11.InformationalResponse(status_code=event.status_code, headers=[])
        await client.send(event)


def _passed(headers: Sequence[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    named = {name.lower() for name, _ in headers}
    # With both, two parsers could disagree on where the body ends.
    doubled = (b"content-length",) if b"transfer-encoding" in named else ()
    dropped = (*_HOP_HEADERS, b"upgrade", *doubled)
    kept = [(name, value) for name, value in headers if name.lower() not in dropped]
    return [*kept, (b"Connection", b"close")]


async def _refuse(client: _Peer, status: int, why: str) -> None:
    body = f"Flux's sandbox: {why}\n".encode()
    headers = [("Content-Length", str(len(body))), ("Connection", "close")]
    headers += [("Proxy-Authenticate", 'Basic realm="flux"')] * (status == 407)
    reason = HTTPStatus(status).phrase
    await client.send(h11.Response(status_code=status, headers=headers, reason=reason))
    await client.send(h11.Data(body))
