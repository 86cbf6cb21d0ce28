"""Listens and serves. Only loopback goes without TLS, and no process outlives an orderly stop."""

import asyncio
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from flux.exceptions import ConfigurationError
from flux.http.sockets import listening_socket
from flux.net.urls import is_loopback
from flux.surfaces.system_server.app import App
from flux.surfaces.system_server.service import Service

_SWEEP_SECONDS = 30
# Longer than a client keeps one, so that we never close a connection that it is about to use.
_KEEP_ALIVE_SECONDS = 75
_HEAD_SECONDS = 10


class _Connection(H11Protocol):
    """uvicorn would wait for ever for the first request's head.

    A refusal closes its connection, so only a holder of the token gets to send a second one.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.loop.call_later(_HEAD_SECONDS, self._close_if_unused)

    def _close_if_unused(self) -> None:
        if self.cycle is None:
            self.transport.close()


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are left to our caller, since processes must end before connections do."""
        yield


def tls_context(cert: Path, key: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(cert, key, password="")
    except ssl.SSLError:
        raise ConfigurationError(
            f"{cert} and {key} are not a PEM certificate and its unencrypted key"
        ) from None
    except OSError as error:
        raise ConfigurationError(f"cannot read {cert} or {key}: {error.strerror}") from None
    return context


def listen(host: str, port: int, *, secure: bool) -> socket.socket:
    if not secure and not is_loopback(host):
        raise ConfigurationError(
            f"{host} is not on loopback, so it needs TLS: give --cert and --key"
        )
    return listening_socket(host, port)


async def serve(
    app: App,
    service: Service,
    listener: socket.socket,
    tls: ssl.SSLContext | None,
    stop: asyncio.Event,
) -> None:
    config = uvicorn.Config(
        app,
        http=_Connection,
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=2,
        ssl_context_factory=(lambda config, default: tls) if tls else None,
    )
    server = _Uvicorn(config)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(server.serve([listener]))
        sweeping = tasks.create_task(_sweep(service))
        try:
            await stop.wait()
        finally:
            await service.stop()
        sweeping.cancel()
        server.should_exit = True


async def _sweep(service: Service) -> None:
    while True:
        await asyncio.shield(service.sweep(time.time()))
        await asyncio.sleep(_SWEEP_SECONDS)
