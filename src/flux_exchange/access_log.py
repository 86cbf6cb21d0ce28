"""The access log. It gets no query, header, body or message of an error."""

import asyncio
import logging
import time
import traceback
from urllib.parse import quote

from starlette.types import ASGIApp, Message, Receive, Scope, Send

_log = logging.getLogger("flux")
request_log = logging.getLogger("flux.requests")


class AccessLogMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app, self._under_way = app, 0
        self.idle = asyncio.Event()
        """Set while no request is under way. A WebSocket does not count."""
        self.idle.set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        name = f"{scope.get('method', 'GET')} {quote(scope['path'])}"
        began, weight = time.monotonic(), int(scope["type"] == "http")

        async def send_and_log(message: Message) -> None:
            if message["type"] == "http.response.start":
                took = (time.monotonic() - began) * 1000
                request_log.info("%s %d %.0f ms", name, message["status"], took)
            await send(message)

        self._count(weight)
        try:
            await self._app(scope, receive, send_and_log)
        except Exception as error:  # It has been answered with a 500 by now.
            where = "".join(traceback.format_tb(error.__traceback__)).rstrip()
            _log.error("%s failed with %s:\n%s", name, type(error).__name__, where)
        finally:
            self._count(-weight)

    def _count(self, change: int) -> None:
        self._under_way += change
        if self._under_way:
            self.idle.clear()
        else:
            self.idle.set()
