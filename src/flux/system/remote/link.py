"""One exchange with a system server, on a kept connection.

It fails with `Lost` if the server may have acted, and with another `RunError` only if it has not.
"""

import ssl

import httpx2
from msgspec import DecodeError, msgpack

from flux.exceptions import ConfigurationError, Denied, InvalidValue, RunError
from flux.system.network import Network, NetworkError, Progress, Response
from flux.system.remote import TOKEN_VARIABLE, wire


class Lost(RunError):
    """The request was sent, or some of it, and no whole reply came."""


class Link:
    """A link on which nothing arrives for `silence` seconds is lost."""

    def __init__(self, url: str, token: str, ca: str | None, silence: float) -> None:
        secure = _checked(url).scheme == "https"
        if problem := wire.token_problem(token):
            raise ConfigurationError(problem)
        self.name, self._url = f"the remote system at {url}", url
        self._may_need_tls = not secure
        self._headers = {"authorization": f"Bearer {token}", wire.VERSION_HEADER: wire.VERSION}
        # Loading the trusted certificates is slow, so plain HTTP gets a context that trusts none.
        verify = (
            _trusting(ca) if ca is not None else secure or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        )
        limits = httpx2.Limits(max_connections=None, keepalive_expiry=60)
        self._network = Network(
            new_pool=lambda scheme: httpx2.AsyncHTTPTransport(verify=verify, limits=limits),
            stall_timeout=silence,
        )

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

    def _check(self, response: Response) -> None:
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


async def _reply(response: Response) -> wire.Reply:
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


def _checked(url: str) -> httpx2.URL:
    try:
        parsed = httpx2.URL(url)
        host = parsed.host
    except (httpx2.InvalidURL, UnicodeError) as error:
        raise ConfigurationError(f"the remote system's URL is malformed: {error}") from None
    if parsed.scheme not in ("http", "https") or not host or not 0 < (parsed.port or 1) < 2**16:
        raise ConfigurationError("the remote system's URL is malformed: write https://HOST:PORT")
    if parsed.userinfo:
        raise ConfigurationError(f"the token goes in {TOKEN_VARIABLE}, not in the URL")
    if parsed.scheme == "http" and not wire.is_loopback(host):
        raise ConfigurationError(f"{host} is not on loopback, so its URL must start with https://")
    return parsed


def _trusting(ca: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(ca)
    except ssl.SSLError:
        raise ConfigurationError(f"the CA file {ca} holds no PEM certificate") from None
    except OSError as error:
        raise ConfigurationError(f"cannot read the CA file {ca}: {error.strerror}") from None
    return context
