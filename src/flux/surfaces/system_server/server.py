"""The system server. Only loopback goes without TLS, and no process outlives an orderly stop."""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from flux.exceptions import ConfigurationError
from flux.http.listener import Listener
from flux.http.sockets import host_and_port
from flux.net.urls import is_loopback
from flux.surfaces.system_server.app import App
from flux.surfaces.system_server.service import Service

_SWEEP_SECONDS = 30


@asynccontextmanager
async def serving(app: App, bind: str, tls: ssl.SSLContext | None) -> AsyncIterator[str]:
    """Gives its URL. Processes end before connections do, so that their clients are told."""
    host, _ = host_and_port(bind)
    if tls is None and not is_loopback(host):
        raise ConfigurationError(
            f"{host} is not on loopback, so it needs TLS: give --cert and --key"
        )
    async with Listener(app, bind, tls) as listener, asyncio.TaskGroup() as tasks:
        sweeping = tasks.create_task(_sweep(app.service))
        try:
            yield listener.url
        finally:
            await app.service.stop()
        sweeping.cancel()


async def _sweep(service: Service) -> None:
    while True:
        await asyncio.shield(service.sweep(time.time()))
        await asyncio.sleep(_SWEEP_SECONDS)
