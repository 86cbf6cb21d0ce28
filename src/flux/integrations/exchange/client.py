"""The HTTP client for Exchange. The token goes to the configured origin, and nowhere else.

That origin is its own grant, so it may be private. It is resolved once, and no redirect is
followed.
"""

import asyncio
import re
from collections.abc import Mapping, Sequence

from msgspec import Struct

from flux import __version__
from flux.exceptions import ConfigurationError, InvalidValue
from flux.net.bodies import read_bounded
from flux.net.network import Network, Progress, Resolver, Stalled, system_resolver
from flux.net.retry_after import retry_after
from flux.net.urls import Url, is_loopback, parse_url
from flux.system.environment import EXCHANGE_TOKEN, EXCHANGE_URL
from flux.values import digest

_TIMEOUT_SECONDS = 30
_MOST_WAITING_SECONDS = 120
"""The longest that one request waits for Exchange's rate limit, in all."""


class Answer(Struct, frozen=True):
    status: int
    body: bytes | None
    """None if it is larger than was allowed."""


class Link:
    def __init__(self, url: Url, token: str | None, resolver: Resolver = system_resolver) -> None:
        self.origin, self.host = url.origin, url.host
        self.headers = {"user-agent": f"flux/{__version__}"}
        self.headers |= {"authorization": f"Bearer {token}"} if token else {}
        self.account = digest([url.origin, token])[-16:]
        """Tells this origin and token from any other, and gives neither away."""
        self.network = Network(self._pinned)
        self._resolver, self._is_plain = resolver, url.scheme == "http"
        self._addresses: Sequence[str] = ()

    async def ask(
        self,
        path: str,
        most_bytes: int,
        body: bytes = b"",
        key: str | None = None,
        progress: Progress | None = None,
    ) -> Answer:
        """GET, or POST a `body`, and wait out a 429. Raises `RunError` if no answer comes."""
        # Uncompressed, so that the count of bytes is the whole truth.
        headers = self.headers | {"accept-encoding": "identity"}
        headers |= {"content-type": "application/json"} if body else {}
        headers |= {"idempotency-key": key} if key else {}
        method, url = "POST" if body else "GET", self.origin + path
        progress, waited = progress or Progress(), 0.0
        while True:
            progress.sent = False
            request = self.network.request(
                method, url, headers, body, allow_private=True, progress=progress
            )
            try:
                async with asyncio.timeout(_TIMEOUT_SECONDS), request as response:
                    if response.headers.get("content-encoding", "identity") != "identity":
                        raise InvalidValue(f"{self.origin} compressed its answer, unasked")
                    answer = Answer(response.status, await read_bounded(response.body, most_bytes))
            except TimeoutError:
                raise Stalled(f"{self.origin} timed out after {_TIMEOUT_SECONDS} s") from None
            wait = 1 if (asked := retry_after(response.headers)) is None else asked
            waited += max(wait, 1)
            if answer.status != 429 or waited > _MOST_WAITING_SECONDS:
                return answer
            await asyncio.sleep(wait)

    async def _pinned(self, host: str, port: int) -> Sequence[str]:
        if not self._addresses:
            found = await self._resolver(host, port)
            self._addresses = [each for each in found if not self._is_plain or is_loopback(each)]
        return self._addresses


def link_from(environ: Mapping[str, str]) -> Link | None:
    """None if no Exchange is configured. Raises `ConfigurationError` if one is, wrongly."""
    if not (text := environ.get(EXCHANGE_URL, "").strip()):
        return None
    url, token = checked_origin(text), environ.get(EXCHANGE_TOKEN, "").strip()
    if not re.fullmatch(r"[!-~]{8,}", token):
        raise ConfigurationError(f"{EXCHANGE_TOKEN} must hold a service account's token")
    return Link(url, token)


def checked_origin(text: str) -> Url:
    try:
        url = parse_url(text)
    except InvalidValue as error:
        raise ConfigurationError(f"{EXCHANGE_URL} is a {error}") from None
    if url.userinfo or url.target != "/" or "#" in text:
        raise ConfigurationError(
            f"{EXCHANGE_URL} must be a bare origin, such as https://exchange.example.com"
        )
    if url.scheme == "http" and not is_loopback(url.host):
        raise ConfigurationError(f"{EXCHANGE_URL} must use https://, unless it is on loopback")
    return url
