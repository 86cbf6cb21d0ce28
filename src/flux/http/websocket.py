"""A connection that has become a WebSocket. A client that stops reading is cut off.

uvicorn only closes one, and closing waits for the last unsent byte.
"""

import asyncio
from contextlib import suppress

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.exceptions import InvalidState

from flux.http.limits import Limits


def upgraded(limits: Limits) -> type[asyncio.Protocol]:
    class Upgraded(WebSocketsSansIOProtocol):
        _writing: asyncio.TimerHandle | None = None

        def pause_writing(self) -> None:
            super().pause_writing()
            self._writing = self.loop.call_later(limits.write_seconds, self.transport.abort)

        def resume_writing(self) -> None:
            if self._writing:
                self._writing.cancel()
            super().resume_writing()

        def shutdown(self) -> None:
            with suppress(InvalidState):  # One that is already closing would stop the shutdown.
                super().shutdown()

    return Upgraded
