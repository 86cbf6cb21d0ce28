"""Gives providers the guarded network. The HTTP client is loaded by the first call, not before."""

from __future__ import annotations

from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from flux import __version__
from flux.exceptions import Denied, InvalidValue, RunError
from flux.models.transport import HttpRequest, HttpResponse, TransportError

if TYPE_CHECKING:
    from collections.abc import AsyncIterator

    from flux.system.network import Network


class HttpTransport:
    def __init__(self, network: Network | None = None) -> None:
        self._network = network

    @asynccontextmanager
    async def post(self, request: HttpRequest) -> AsyncIterator[HttpResponse]:
        from flux.system.network import Network, NetworkError

        self._network = self._network or Network()
        headers = {"user-agent": f"flux/{__version__}", **request.headers}
        try:
            async with self._network.request(
                "POST", request.url, headers, request.body, allow_private=request.allow_private
            ) as response:
                yield HttpResponse(response.status, response.headers, _Body(response.body))
        except Denied as error:
            raise TransportError(f"{error}; to grant it, set the provider's base URL") from error
        except (NetworkError, InvalidValue) as error:
            raise TransportError(str(error)) from error

    async def aclose(self) -> None:
        if self._network:
            await self._network.aclose()


class _Body:
    """The network's bytes, with its errors in the terms that `models` knows."""

    def __init__(self, source: AsyncIterator[bytes]) -> None:
        self._source = source

    def __aiter__(self) -> _Body:
        return self

    async def __anext__(self) -> bytes:
        try:
            return await anext(self._source)
        except RunError as error:
            raise TransportError(str(error)) from error
