"""One exchange with a system server, on a kept connection.

It fails with `Lost` if the server may have acted, and with another `RunError` only if it has not.
"""

import ssl

import httpx2
from msgspec import DecodeError, msgpack

from flux.exceptions import ConfigurationError, Denied, InvalidValue, RunError
from flux.net.network import LIMITS, Network, NetworkError, PoolFactory, Progress, connection_pool
from flux.net.transport import HttpResponse
from flux.net.urls import Url, is_loopback, parse_url
from flux.system.remote import TOKEN_VARIABLE, wire


class Lost(RunError):
    """The request was sent, or some of it, and no whole reply came."""


class Link:
    """The HTTP link to a system server. It is lost if nothing arrives for `silence` seconds."""

    def __init__(self, url: str, token: str, ca: str | None, silence: float) -> None:
        secure = _checked(url).scheme == "https"
        if problem := wire.token_problem(token):
            raise ConfigurationError(problem)
        self.name, self._url = f"the remote system at {url}", url
        self._may_need_tls = not secure
        self._headers = {"authorization": f"Bearer {token}", wire.VERSION_HEADER: wire.VERSION}
        new_pool = connection_pool if ca is None else _pool_trusting(ca)
        self._network = Network(new_pool=new_pool, stall_timeout=silence)

    async def exchange(self, message: wire.Message) -> wire.Reply:
        body, progress = _encoded(message), Progress()
        request = self._network.request(
            "POST", self._url, self._headers, body, allow_private=True, progress=progress
        )
        try:
            async with request as response:
                self._may_need_tls = False
                self._check(response)
                return await _reply(response)
        except NetworkError as error:
            if progress.sent:
                hint = "; if it has TLS, write https://" if self._may_need_tls else ""
                raise Lost(str(error).rstrip(".") + hint) from error
            hint = "; --remote-ca names the CA to trust" if "certificate" in str(error) else ""
            raise RunError(f"{self.name} cannot be reached: {error}{hint}") from error

    async def aclose(self) -> None:
        await self._network.aclose()

    def _check(self, response: HttpResponse) -> None:
        version = response.headers.get(wire.VERSION_HEADER)
        if version is None and response.status >= 500:  # A proxy says so when its own link breaks.
            raise Lost(f"the answer was HTTP {response.status}")
        if version is None:
            raise RunError(f"{self._url} is not a Flux system server (HTTP {response.status})")
        if version != wire.VERSION:
            raise RunError(
                f"{self.name} speaks protocol version {version}, and this Flux speaks "
                f"{wire.VERSION}; install the same release on both"
            )
        if response.status == 401:
            raise RunError(f"{self.name} refused the token; check {TOKEN_VARIABLE}")


async def _reply(response: HttpResponse) -> wire.Reply:
    try:
        body = b"".join([data async for data in response.body])
        return msgpack.decode(body.lstrip(wire.HEARTBEAT), type=wire.Reply)
    except (DecodeError, InvalidValue) as error:
        raise Lost(f"its reply is malformed: {error}") from error


def _encoded(message: wire.Message) -> bytes:
    try:
        body = msgpack.encode(message)
    except UnicodeEncodeError as error:
        raise Denied(f"{error.object[:80]!r} cannot be sent: it is not valid UTF-8") from None
    if len(body) > wire.MAX_REQUEST_BYTES:
        raise InvalidValue(
            f"this is too large for a remote system: it takes {len(body):,} bytes, "
            f"and the limit is {wire.MAX_REQUEST_BYTES:,}"
        )
    return body


def _checked(url: str) -> Url:
    try:
        parsed = parse_url(url)
    except InvalidValue as error:
        raise ConfigurationError(f"the remote system has a {error}") from None
    if parsed.userinfo:
        raise ConfigurationError(f"the token goes in {TOKEN_VARIABLE}, not in the URL")
    if parsed.scheme == "http" and not is_loopback(parsed.host):
        raise ConfigurationError(
            f"{parsed.host} is not on loopback, so its URL must start with https://"
        )
    return parsed


def _pool_trusting(ca: str) -> PoolFactory:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(ca)
    except ssl.SSLError:
        raise ConfigurationError(f"the CA file {ca} holds no PEM certificate") from None
    except OSError as error:
        raise ConfigurationError(f"cannot read the CA file {ca}: {error.strerror}") from None
    return lambda scheme: httpx2.AsyncHTTPTransport(verify=context, limits=LIMITS)
