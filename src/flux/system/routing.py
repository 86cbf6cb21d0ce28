"""Takes a confined command's connection to where it may go, and Flux's own into the sandbox.

A name is judged before it is resolved, since a look-up carries data out too. The connection then
goes to an address that was vetted, unless the user's own proxy makes it.
"""

import asyncio
import os
import tempfile
from collections.abc import Mapping
from contextlib import closing, suppress

import httpx2
from msgspec import Struct
from msgspec.structs import replace

from flux.net.destinations import Destination
from flux.net.fetching import fetch
from flux.net.messages import Fetch, Fetched
from flux.net.network import Network, is_local, is_public
from flux.net.proxies import proxy_address
from flux.net.tunnels import Route, Stream, connect, relay, through_proxy
from flux.net.urls import Url, as_address, parse_url
from flux.system.host_access import HostAccess
from flux.system.session_network import SessionNetwork


class Router(Struct, frozen=True):
    """Opens one command's connections."""

    access: HostAccess
    session: SessionNetwork
    network: Network
    environ: Mapping[str, str]

    async def open(self, url: Url, tunnel: bool) -> Route:
        if is_local(url.host):
            if address := self.session.served_at(url.port):
                return Route(await Stream.over(await self.session.connect(address, url.port)))
            address = url.host if as_address(url.host) else "127.0.0.1"
            return Route(await self.open_host_port(address, url.port))
        is_private = bool(as_address(url.host)) and not is_public(url.host)
        await self.access.check(Destination(url.host, url.port, is_private))
        if proxy := proxy_address(self.environ, url):
            return await through_proxy(self.network, self.environ, proxy, url, tunnel=tunnel)
        addresses = await self.network.resolve(url)
        vetted = addresses if is_private else list(filter(is_public, addresses))
        if not vetted:
            vetted = [str(as_address(addresses[0]))]
            await self.access.check(Destination(vetted[0], url.port, True, url.host))
        return Route(await Stream.over(await connect(self.network, vetted, url)))

    async def open_host_port(self, address: str, port: int) -> Stream:
        """A connection to the host's own loopback."""
        await self.access.check(Destination(address, port, private=True))
        url = Url("http", address, port, "/", "", "")
        return await Stream.over(await connect(self.network, [address], url))


async def fetch_inside(session: SessionNetwork, address: str, request: Fetch) -> Fetched:
    """Send a request to a server in the sandbox, by way of a Unix socket that leads there."""
    url = parse_url(request.url)

    async def bridge(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, asyncio.CancelledError):
            inside = await Stream.over(await session.connect(address, url.port))
            with closing(inside):
                await relay(Stream(reader, writer), inside)

    async def resolver(host: str, port: int) -> list[str]:
        return [address]

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # A socket's path must be short.
        path = os.path.join(folder, "socket")
        network = Network(
            resolver, lambda scheme: httpx2.AsyncHTTPTransport(uds=path, verify=scheme == "https")
        )
        with closing(await asyncio.start_unix_server(bridge, path)):
            try:
                return await fetch(network, replace(request, grants=(url.host,)))
            finally:
                await network.aclose()
