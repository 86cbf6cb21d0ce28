"""TCP streams: connecting one to a vetted address or through the user's proxy, and joining two."""

import asyncio
import socket
import ssl
from base64 import b64encode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from urllib.parse import unquote

from msgspec import Struct

from flux.exceptions import RunError
from flux.net.network import Network, cause_of
from flux.net.proxies import trusted_certificates
from flux.net.urls import Url

CHUNK_BYTES = 256 * 1024


class Stream(Struct, frozen=True):
    """Both directions of a connection."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    @classmethod
    async def over(
        cls, connected: socket.socket, tls: ssl.SSLContext | None = None, name: str | None = None
    ) -> "Stream":
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        ends = asyncio.open_connection(
            sock=connected, limit=CHUNK_BYTES, ssl=tls, server_hostname=name if tls else None
        )
        stream = cls(*await ends)
        # Then nothing that was sent is still in a buffer of ours when the stream closes.
        stream.writer.transport.set_write_buffer_limits(None if tls else 0)
        return stream

    async def send(self, data: bytes) -> None:
        self.writer.write(data)
        await self.writer.drain()

    def close(self) -> None:
        self.writer.transport.abort()


class Route(Struct, frozen=True):
    """An open way to a server."""

    stream: Stream
    proxy_headers: list[tuple[bytes, bytes]] | None = None
    """Set if the stream ends at a proxy, which wants these and a whole URL in a request."""


async def connect(network: Network, addresses: Sequence[str], url: Url) -> socket.socket:
    """A connection to the first of the vetted addresses that answers."""
    causes = []
    for address in addresses:
        try:
            async with asyncio.timeout(network.connect_timeout):
                return await network.connector(address, url.port)
        except OSError as error:
            causes.append(cause_of(error))
    raise RunError(f"cannot connect to {url.authority}: {'; '.join(dict.fromkeys(causes))}")


async def through_proxy(
    network: Network, environ: Mapping[str, str], proxy: Url, url: Url, *, tunnel: bool
) -> Route:
    """A route by the user's own proxy, which is its own grant, and resolves the name."""
    tls = trusted_certificates(environ) if proxy.scheme == "https" else None
    credential = b"Basic " + b64encode(unquote(proxy.userinfo).encode())
    headers = [(b"Proxy-Authorization", credential)] if proxy.userinfo else []
    failed = f"cannot connect to {url.authority} through the proxy {proxy.authority}"
    connected = await connect(network, await network.resolve(proxy), proxy)
    try:
        stream = await Stream.over(connected, tls, proxy.host)
    except OSError as error:
        raise RunError(f"{failed}: {cause_of(error)}") from None
    if not tunnel:
        return Route(stream, headers)
    target = (f"[{url.host}]:{url.port}" if ":" in url.host else f"{url.host}:{url.port}").encode()
    lines = [b"CONNECT %b HTTP/1.1" % target, b"Host: " + target, *map(b": ".join, headers)]
    status = 0
    try:
        with suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError):
            await stream.send(b"\r\n".join([*lines, b"", b""]))
            async with asyncio.timeout(network.stall_timeout):
                status = int((await stream.reader.readuntil(b"\r\n\r\n"))[9:12])
    finally:
        if status != 200:
            stream.close()
    if status != 200:  # Its own words are left out, since they may quote its password.
        raise RunError(f"{failed}: " + (f"it answered HTTP {status}" if status else "no answer"))
    return Route(stream)


async def relay(one: Stream, other: Stream) -> None:
    """Copy both ways, until both have ended or either breaks."""
    await asyncio.gather(_copy(one, other), _copy(other, one))


async def _copy(source: Stream, target: Stream) -> None:
    try:
        while data := await source.reader.read(CHUNK_BYTES):
            await target.send(data)
        if target.writer.can_write_eof():
            target.writer.write_eof()
        else:
            target.writer.close()
    except OSError:
        source.close()
        target.close()
