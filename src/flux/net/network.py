"""The guarded HTTP client. It connects only to a vetted address, and a private one needs a grant.

A name is resolved once for a request, and the connection goes to that very address, so a second
answer from DNS cannot redirect it. TLS and the Host header still use the name. The one exception
is a proxy that the user configured: it is its own grant, and it resolves the name.
"""

import asyncio
import socket
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import KW_ONLY, dataclass, field
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import TypeAlias

import httpx2
import msgspec

from flux.exceptions import Denied, InvalidValue, RunError
from flux.net.transport import HttpResponse
from flux.net.urls import Url, as_address, is_listed, parse_url

Resolver: TypeAlias = Callable[[str, int], Awaitable[Sequence[str]]]
Connector: TypeAlias = Callable[[str, int], Awaitable[socket.socket]]
PoolFactory: TypeAlias = Callable[[str], httpx2.AsyncBaseTransport]
"""From a URL's scheme to a transport that does no more than send a request where it points."""

LIMITS = httpx2.Limits(max_connections=None, keepalive_expiry=60)

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Not on the public internet, though `is_global` says so in some versions of Python.
_SPECIAL = [
    ip_network(network)
    for network in (
        "168.63.129.16/32",  # Azure's host agent
        "192.0.0.0/24",  # protocol assignments
        "192.88.99.0/24",  # 6to4 relays
        "2001::/23",  # protocol assignments, with Teredo
        "3fff::/20",  # documentation
    )
]


class NetworkError(RunError):
    """The server could not be reached, stalled, or broke the connection."""

    def __init__(self, message: str, *, transient: bool = True) -> None:
        super().__init__(message)
        self.transient = transient
        """Whether the same request may well succeed later."""


class Unreachable(NetworkError):
    """Nothing answered at the server's address."""


class Stalled(NetworkError):
    """The server took too long."""


class Progress(msgspec.Struct):
    """Whether any of a request may have left, for a caller whose request failed or was cut off."""

    sent: bool = False

    async def trace(self, event: str, details: object) -> None:
        if event.endswith("connect_tcp.started"):
            self.sent = False
        elif event.endswith("send_request_headers.started"):
            self.sent = True


class Proxy(msgspec.Struct, frozen=True):
    name: str
    """For messages, and so without its password."""
    host: str
    new_pool: PoolFactory


def is_local(host: str) -> bool:
    if address := as_address(host):
        return address.is_loopback or address.is_unspecified
    return host.rpartition(".")[2] == "localhost"


def is_public(address: str) -> bool:
    """An IPv6 spelling of an IPv4 address is judged by the address that it reaches."""
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        translated = IPv4Address(ip.packed[-4:]) if ip in _NAT64 else None
        if embedded := ip.ipv4_mapped or ip.sixtofour or translated:
            return is_public(str(embedded))
        if ip not in _GLOBAL_UNICAST:
            return False
    return ip.is_global and not ip.is_multicast and not any(ip in net for net in _SPECIAL)


async def system_resolver(host: str, port: int) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return [str(address[0]) for *_, address in found]


async def system_connector(address: str, port: int) -> socket.socket:
    connection = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    try:
        connection.setblocking(False)
        await asyncio.get_running_loop().sock_connect(connection, (address, port))
    except BaseException:
        connection.close()
        raise
    return connection


def connection_pool(scheme: str) -> httpx2.AsyncBaseTransport:
    # Loading the trusted certificates is slow, so plain HTTP gets a context that trusts none.
    verify = True if scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return httpx2.AsyncHTTPTransport(verify=verify, limits=LIMITS)


class _Site(msgspec.Struct):
    """One origin's pool, so that a connection verified for one name never serves another."""

    pool: httpx2.AsyncBaseTransport
    last_address: str | None = None


@dataclass(eq=False, repr=False)  # `proxy_for` may hold the environment.
class Network:
    """An HTTP client behind the guard. It keeps connections, and follows no redirect."""

    resolver: Resolver = system_resolver
    new_pool: PoolFactory = connection_pool
    _: KW_ONLY
    proxy_for: Callable[[Url], Proxy | None] = lambda url: None
    connector: Connector = system_connector
    """Opens the connections that a confined command makes through Flux."""
    connect_timeout: float = 10
    stall_timeout: float = 300
    _sites: dict[str, _Site] = field(init=False, default_factory=dict)
    _loop: asyncio.AbstractEventLoop | None = field(init=False, default=None)

    @asynccontextmanager
    async def request(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes = b"",
        *,
        allow_private: bool = False,
        grants: Sequence[str] = (),
        progress: Progress | None = None,
    ) -> AsyncIterator[HttpResponse]:
        """Raises Denied before anything is sent, or NetworkError, while reading the body too.

        `grants` lists what may be private. A malformed URL or body raises InvalidValue.
        """
        target = parse_url(url)
        proxy = self.proxy_for(target)
        addresses = [target.host] if proxy else await self.resolve(target)
        # Behind a proxy, only a host that is written as an address can be judged.
        if not allow_private and (not proxy or as_address(target.host)):
            _vet(target, addresses, grants)
        response = await self._send(method, target, proxy, addresses, headers, body, progress)
        async with aclosing(response), aclosing(self._read(target, response)) as content:
            yield HttpResponse(response.status_code, response.headers, content)

    async def vetted(self, url: Url, grants: Sequence[str] = ()) -> list[str]:
        """The addresses that another client may connect to. Raises Denied or Unreachable."""
        addresses = await self.resolve(url)
        _vet(url, addresses, grants)
        return addresses

    async def aclose(self) -> None:
        sites = self._live_sites()
        while sites:
            await sites.popitem()[1].pool.aclose()

    async def resolve(self, url: Url) -> list[str]:
        """The addresses of its host, not yet vetted."""
        host = url.host
        if as_address(host):
            return [host]
        try:
            async with asyncio.timeout(self.connect_timeout):
                found = await self.resolver(host, url.port)
        except (OSError, UnicodeError) as error:
            transient = isinstance(error, TimeoutError) or socket.EAI_AGAIN in error.args
            message = f"cannot resolve {host}: {cause_of(error)}"
            raise Unreachable(message, transient=transient) from error
        if not found:
            raise Unreachable(f"cannot resolve {host}: it has no address", transient=False)
        return list(dict.fromkeys(found))

    async def _send(
        self,
        method: str,
        url: Url,
        proxy: Proxy | None,
        addresses: Sequence[str],
        headers: Mapping[str, str],
        body: bytes,
        progress: Progress | None,
    ) -> httpx2.Response:
        named = httpx2.Headers(headers)
        # A request that will close its connection must not be given one that another has kept.
        key = f"{url.origin} {named.get('connection', '')}"
        site = self._site(key, url, proxy.new_pool if proxy else self.new_pool)
        named["host"] = url.authority
        timeout = httpx2.Timeout(self.stall_timeout, connect=self.connect_timeout)
        extensions: dict[str, object] = {"sni_hostname": url.host, "timeout": timeout.as_dict()}
        if progress:  # A trace is called twice for every stage, so only who asks pays for one.
            extensions["trace"] = progress.trace
        progress = progress or Progress()
        failures: dict[str, BaseException] = {}
        for address in sorted(addresses, key=lambda address: address != site.last_address):
            pinned = httpx2.URL(
                scheme=url.scheme, host=address, port=url.port, raw_path=url.target.encode()
            )
            request = httpx2.Request(
                method, pinned, headers=named, content=body, extensions=extensions
            )
            progress.sent = True  # Unless the transport says that it is still connecting.
            try:
                response = await site.pool.handle_async_request(request)
            except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
                # Nothing was sent, so another address cannot repeat the request.
                progress.sent = False
                failures[address] = _root(error)
            except httpx2.ProxyError as error:
                raise _turned_away(url, proxy, int(str(error).partition(" ")[0])) from None
            except (httpx2.RequestError, OSError) as error:
                raise self._broken(url, error) from error
            else:
                if proxy and response.status_code == 407:
                    await response.aclose()
                    raise _turned_away(url, proxy, response.status_code)
                site.last_address = address
                return response
        raise _not_connected(url, proxy, failures)

    async def _read(self, url: Url, response: httpx2.Response) -> AsyncGenerator[bytes]:
        try:
            async for data in response.aiter_bytes():
                yield data
        except httpx2.DecodingError as error:
            raise InvalidValue(
                f"the response from {url.authority} cannot be decompressed: {error}"
            ) from error
        except (httpx2.RequestError, OSError) as error:
            raise self._broken(url, error) from error

    def _broken(self, url: Url, error: Exception) -> NetworkError:
        if isinstance(error, httpx2.TimeoutException):
            return Stalled(f"{url.authority} stalled for {self.stall_timeout:g} s")
        message = f"the connection to {url.authority} broke: {cause_of(error)}"
        return NetworkError(message, transient=not isinstance(error, httpx2.LocalProtocolError))

    def _site(self, key: str, url: Url, new_pool: PoolFactory) -> _Site:
        sites = self._live_sites()
        if key not in sites:
            try:
                sites[key] = _Site(new_pool(url.scheme))
            except OSError as error:
                raise NetworkError(
                    f"cannot load the trusted certificates: {cause_of(error)}; "
                    "check SSL_CERT_FILE and SSL_CERT_DIR",
                    transient=False,
                ) from error
        return sites[key]

    def _live_sites(self) -> dict[str, _Site]:
        """Connections die with their event loop, and a program may run one loop after another."""
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            self._loop, self._sites = loop, {}
        return self._sites


def _vet(url: Url, addresses: Sequence[str], grants: Sequence[str]) -> None:
    for address in addresses:
        if not (is_public(address) or is_listed(url.host, grants) or is_listed(address, grants)):
            subject = address if address == url.host else f"{url.host} is at {address}, which"
            raise Denied(f"{subject} is not a public address, and private addresses need a grant")


def _route(url: Url, proxy: Proxy | None) -> str:
    return f"{url.authority} through {proxy.name}" if proxy else url.authority


def _not_connected(
    url: Url, proxy: Proxy | None, failures: Mapping[str, BaseException]
) -> NetworkError:
    causes = "; ".join(dict.fromkeys(map(cause_of, failures.values())))
    message = f"cannot connect to {_route(url, proxy)}: {causes}"
    # Other subclasses of SSLError mean that the connection broke during the handshake.
    if {ssl.SSLError, ssl.SSLCertVerificationError} & set(map(type, failures.values())):
        return NetworkError(message, transient=False)
    # A server on this machine that is not running will not start because we wait.
    transient = any(
        isinstance(error, TimeoutError | httpx2.TimeoutException | ConnectionResetError)
        or not is_local(proxy.host if proxy else address)
        for address, error in failures.items()
    )
    return (NetworkError if proxy else Unreachable)(message, transient=transient)


def _turned_away(url: Url, proxy: Proxy | None, status: int) -> NetworkError:
    """The proxy's own words are left out, since they may quote its password."""
    advice = "; check the user name and password in its URL" if status == 407 else ""
    return NetworkError(
        f"cannot connect to {_route(url, proxy)}: the proxy answered HTTP {status}{advice}",
        transient=status in (408, 429, 502, 503, 504),
    )


def _root(error: BaseException) -> BaseException:
    """The innermost reason, since the outer ones say only that all attempts failed."""
    telling = isinstance(error, TimeoutError | httpx2.TimeoutException | ConnectionRefusedError)
    inner = error.__cause__ or error.__context__
    if telling or inner is None or (isinstance(error, OSError) and error.strerror):
        return error
    return _root(inner)


def cause_of(error: BaseException) -> str:
    match root := _root(error):
        case TimeoutError() | httpx2.TimeoutException():
            return "timed out"
        case ConnectionRefusedError():
            return "connection refused; is the server running?"
        case ssl.SSLCertVerificationError(verify_message=reason):
            return (
                f"certificate verify failed: {reason.rstrip('.')}; "
                "to trust a private authority, set SSL_CERT_FILE"
            )
        case OSError(strerror=str(reason)):
            return reason
    return str(root) or "the server closed it"
