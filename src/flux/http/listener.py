"""Serves an ASGI application on the running loop. It handles no signal, and logs no request."""

import asyncio
import ssl
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal, Self

from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn import Config
from uvicorn.server import ServerState

from flux.exceptions import ConfigurationError
from flux.http.auth_middleware import AuthMiddleware
from flux.http.connection import Connection
from flux.http.limits import Limits
from flux.http.sockets import host_and_port, listening_socket

# Longer than clients and proxies keep one, so that we never close one that is about to be used.
_KEEP_ALIVE_SECONDS = 75
_SHUTDOWN_SECONDS = 2
_BACKLOG = 1024


class Listener:
    """An HTTP server. Entering binds `HOST:PORT` and sets `url`.

    Leaving gives replies two seconds to end.
    """

    url: str

    def __init__(self, app: ASGIApp, bind: str, tls: ssl.SSLContext | None = None) -> None:
        self._app, self._tls, self._state = app, tls, ServerState()
        self._host, self._port = host_and_port(bind)

    async def __aenter__(self) -> Self:
        limits = Limits()
        if isinstance(self._app, AuthMiddleware):
            await self._app.prepare(self._host)
            limits = self._app.limits
        config = Config(
            self._answer,
            http=Connection,
            ws=_socket_protocol(limits),
            ws_max_size=limits.message_bytes,
            ws_per_message_deflate=False,
            lifespan="off",
            interface="asgi3",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        config.load()
        socket = listening_socket(self._host, self._port)
        host = f"[{self._host}]" if ":" in self._host else self._host
        self.url = f"{'https' if self._tls else 'http'}://{host}:{socket.getsockname()[1]}"
        new_connection = partial(Connection, config, self._state, limits)
        self._server = await asyncio.get_running_loop().create_server(
            new_connection, sock=socket, backlog=_BACKLOG, ssl=self._tls
        )
        return self

    def stop_accepting(self) -> None:
        """Take no more requests, and go on with those under way."""
        self._server.close()
        for connection in list(self._state.connections):
            # A TLS transport that is closed twice can no longer be aborted.
            if not connection.transport.is_closing():
                connection.shutdown()

    async def __aexit__(self, *error: object) -> None:
        self.stop_accepting()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_SHUTDOWN_SECONDS):
                    while self._state.connections:
                        await asyncio.sleep(0.005)
        finally:
            for connection in list(self._state.connections):
                connection.transport.abort()
            await asyncio.sleep(0)  # Requests learn that their clients are gone.
            for task in self._state.tasks:
                task.cancel()
            await asyncio.gather(*self._state.tasks, return_exceptions=True)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        # uvicorn would log a request that is cut off by our leaving as a crash.
        with suppress(asyncio.CancelledError):
            await self._app(scope, receive, send)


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


def _socket_protocol(limits: Limits) -> type[asyncio.Protocol] | Literal["none"]:
    if not limits.message_bytes:
        return "none"
    from flux.http.websocket import upgraded

    return upgraded(limits)
