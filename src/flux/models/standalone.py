"""A built-in model that a program holds as an object, with no host around it.

It needs no key and no network until its first call. Its connections belong to the event loop that
made them, and close when that loop shuts down, so the object has nothing to close.
"""

import asyncio
import os
from collections import ChainMap
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from flux.exceptions import ConfigurationError
from flux.models.base import Model, ModelRequest, ModelResponse, StreamChunk
from flux.models.catalog import KEY_VARIABLES, VENDORS, Vendor, resolve_model, split_name
from flux.models.credentials import SHORTEST_SECRET, check_key, url_problem
from flux.net.http_transport import HttpTransport

if TYPE_CHECKING:
    from flux.models.servers import ModelServer
    from flux.net.network import Network

_pools: dict[asyncio.AbstractEventLoop, tuple[HttpTransport, AsyncGenerator[None]]] = {}


class StandaloneModel:
    """A built-in model, by its model string. `api_key` and `base_url` override the environment."""

    def __init__(
        self, name: str, *, api_key: str | None = None, base_url: str | None = None
    ) -> None:
        prefix, self.model = split_name(name)
        self.name = f"{prefix}/{self.model}" if self.model else prefix
        self._vendor = vendor = VENDORS.get(prefix, Vendor("openai"))
        self._given: dict[str, str] = {}
        if api_key and vendor.key_variable:
            check_key(api_key, "api_key")
            self._given[vendor.key_variable] = api_key
        if base_url and vendor.url_variable:
            if problem := url_problem(base_url):
                raise ConfigurationError(f"base_url {problem}; expected a URL such as {vendor.url}")
            self._given[vendor.url_variable] = base_url

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    @property
    def secrets(self) -> dict[str, str]:
        """The keys that a run must redact, by the name of their variable."""
        keys = {name: self._environ.get(name, "") for name in KEY_VARIABLES}
        return {name: key for name, key in keys.items() if len(key) >= SHORTEST_SECRET}

    @property
    def _model_server(self) -> "ModelServer | None":
        return getattr(self._provider, "_model_server", None)

    async def complete(self, request: ModelRequest) -> ModelResponse:
        return await self._provider.complete(request)

    async def stream(self, request: ModelRequest) -> AsyncIterator[StreamChunk]:
        # A task does the reading. If the caller walks away, a loop that shuts down unwinds a task
        # in order, whereas it closes nested generators all at once, and they trip over each other.
        chunks = asyncio.Queue[StreamChunk | None]()

        async def read() -> None:
            async for chunk in self._provider.stream(request):
                chunks.put_nowait(chunk)

        reader = asyncio.create_task(read())
        reader.add_done_callback(lambda _: chunks.put_nowait(None))
        try:
            while chunk := await chunks.get():
                yield chunk
            await reader
        finally:
            if not reader.cancelling():
                reader.cancel()

    @property
    def _environ(self) -> Mapping[str, str]:
        return ChainMap(self._given, os.environ)

    @cached_property
    def _provider(self) -> Model:
        variable = self._vendor.key_variable
        if variable and not self._environ.get(variable):
            raise ConfigurationError(f"{self.name} has no key; set {variable}, or pass api_key=")
        sources = dict.fromkeys(self._given, "the key passed as api_key=")
        return resolve_model(self.name, self._environ, _LoopTransport(), key_sources=sources)


class _LoopTransport(HttpTransport):
    """Sends over the connections of whichever event loop is running."""

    async def network(self) -> "Network":
        loop = asyncio.get_running_loop()
        if loop not in _pools:
            for closed in [other for other in list(_pools) if other.is_closed()]:
                _pools.pop(closed, None)  # It was closed without being shut down.
            _pools[loop] = HttpTransport(), _closer(loop)
            await anext(_pools[loop][1])
        return await _pools[loop][0].network()


async def _closer(loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None]:
    """A loop's only hook for its shutdown is that it closes the generators that are suspended."""
    try:
        yield
    finally:
        await _pools.pop(loop)[0].aclose()
