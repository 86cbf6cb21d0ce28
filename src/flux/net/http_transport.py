"""The providers' transport over the guarded network. Its first call loads the HTTP client."""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from typing import TYPE_CHECKING

from flux import __version__
from flux.exceptions import ConfigurationError, Denied, FluxError, InvalidValue, RunError
from flux.fairness import give_way
from flux.net.transport import HttpRequest, HttpResponse, TransportError

if TYPE_CHECKING:
    from flux.net.network import Network

DEFAULT_RETRIES = 4
_MOST_RETRIES = 20


class HttpTransport:
    """A `Transport`. `environ` sets its retries, and the default network's proxies and CAs."""

    def __init__(
        self, network: Network | None = None, environ: Mapping[str, str] = os.environ
    ) -> None:
        self._network = network
        self._environ = environ

    @property
    def max_retries(self) -> int:
        text = self._environ.get("FLUX_MAX_RETRIES", "").strip() or str(DEFAULT_RETRIES)
        if text not in map(str, range(_MOST_RETRIES + 1)):
            raise ConfigurationError(
                f"FLUX_MAX_RETRIES must be a whole number from 0 to {_MOST_RETRIES}"
            )
        return int(text)

    def get(self, request: HttpRequest) -> AbstractAsyncContextManager[HttpResponse]:
        return self._send("GET", request)

    def post(self, request: HttpRequest) -> AbstractAsyncContextManager[HttpResponse]:
        return self._send("POST", request)

    async def network(self) -> Network:
        from flux.net.proxies import configured_network

        self._network = self._network or configured_network(self._environ)
        return self._network

    @asynccontextmanager
    async def _send(self, method: str, request: HttpRequest) -> AsyncIterator[HttpResponse]:
        from flux.net.network import NetworkError

        network = await self.network()
        headers = {"user-agent": f"flux/{__version__}", **request.headers}
        exchange = network.request(
            method, request.url, headers, request.body, allow_private=request.allow_private
        )
        try:
            async with exchange as response, aclosing(_read(response.body)) as body:
                yield HttpResponse(response.status, response.headers, body)
        except Denied as error:
            raise TransportError(f"{error}; to grant it, set the provider's base URL") from error
        except (NetworkError, InvalidValue) as error:
            raise _translated(error) from error

    async def aclose(self) -> None:
        if self._network:
            await self._network.aclose()


async def _read(body: AsyncIterator[bytes]) -> AsyncGenerator[bytes]:
    """The network's bytes, with its errors in the terms that `models` knows."""
    try:
        async for data in body:
            await give_way()
            yield data
    except RunError as error:
        raise _translated(error) from error


def _translated(error: FluxError) -> TransportError:
    from flux.net.network import NetworkError, Unreachable

    transient = isinstance(error, NetworkError) and error.transient
    return TransportError(
        str(error), transient=transient, unreachable=isinstance(error, Unreachable)
    )
