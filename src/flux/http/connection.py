"""One HTTP connection. Whenever it waits for its client, a deadline is running.

uvicorn bounds only the idle time between requests, and `AuthMiddleware` only a body.
"""

import asyncio
from email.utils import formatdate

from uvicorn import Config
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol
from uvicorn.server import ServerState

from flux.http.limits import Limits
from flux.values import to_json

_LARGEST_HEAD = 64 * 1024
_MOST_PIPELINED = 32
_LEAST_PROGRESS = 64 * 1024


class Connection(HttpToolsProtocol):
    def __init__(self, config: Config, state: ServerState, limits: Limits) -> None:
        super().__init__(config, state, {})
        self._limits = limits
        self._head_bytes = 0
        self._reading: asyncio.TimerHandle | None = None
        self._writing: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # Closing waits for the last unsent byte, so even one must start the clock.
        # A TLS transport pauses at its limit, and a plain one past it.
        transport.set_write_buffer_limits(high=int(self.scheme == "https"))
        self._expect_head()

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_deadlines()
        super().connection_lost(exc)

    def handle_websocket_upgrade(self) -> None:
        self._cancel_deadlines()
        if self.cycle is None or self.cycle.response_complete:
            super().handle_websocket_upgrade()
        else:  # The reply to an earlier request would land among the frames.
            self.transport.abort()

    def data_received(self, data: bytes) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self._expect_head()
        while data and not self.transport.is_closing() and self in self.connections:
            room = _LARGEST_HEAD - self._head_bytes
            piece, data = data[:room], data[room:]
            self._head_bytes += len(piece)
            super().data_received(piece)
            if self._head_bytes >= _LARGEST_HEAD:
                self._refuse(431, f"the URL and headers are larger than {_LARGEST_HEAD:,} bytes")
            elif len(self.pipeline) > _MOST_PIPELINED:
                self.transport.abort()

    def on_headers_complete(self) -> None:
        if self._reading:
            self._reading.cancel()
        self._reading, self._head_bytes = None, 0
        self.server_state.default_headers = [(b"date", formatdate(usegmt=True).encode())]
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def send_400_response(self, msg: str) -> None:
        self._refuse(400, "the request is not valid HTTP")

    def pause_writing(self) -> None:
        super().pause_writing()
        self._expect_progress()

    def resume_writing(self) -> None:
        if self._writing:
            self._writing.cancel()
        super().resume_writing()

    def _cancel_deadlines(self) -> None:
        for deadline in filter(None, [self._reading, self._writing]):
            deadline.cancel()

    def _expect_head(self) -> None:
        if self._reading is None:
            self._reading = self.loop.call_later(self._limits.read_seconds, self.transport.close)

    def _expect_progress(self) -> None:
        unsent = self.transport.get_write_buffer_size()

        def check() -> None:
            if unsent - self.transport.get_write_buffer_size() < _LEAST_PROGRESS:
                self.transport.abort()
            else:
                self._expect_progress()

        self._writing = self.loop.call_later(self._limits.write_seconds, check)

    def _refuse(self, status: int, problem: str) -> None:
        if not self.transport.is_closing():
            body = to_json({"error": problem})
            head = f"content-type: application/json\r\ncontent-length: {len(body)}\r\n"
            self.transport.write(
                STATUS_LINE[status] + f"{head}connection: close\r\n\r\n{body}".encode()
            )
            self.transport.close()
