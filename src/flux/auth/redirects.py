"""The loopback listener that receives a browser's redirect at the end of a sign-in."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from http import HTTPStatus
from urllib.parse import parse_qsl

from flux.exceptions import UserError

PASTED_PORT = 8765
"""For --no-browser. Nothing listens for an address that is pasted, but it still needs a port."""
_WAIT_MINUTES = 10


async def receive_redirect(
    port: int, on_listening: Callable[[int], Awaitable[None]], is_expected: Callable[[str], bool]
) -> str:
    """The first expected address that is requested. Port 0 takes any free port."""
    arrived: asyncio.Queue[str] = asyncio.Queue()

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # Browsers open spare connections, and leave them silent until we stop.
        ignored = (OSError, EOFError, ValueError, asyncio.LimitOverrunError)
        with closing(writer), suppress(*ignored, asyncio.CancelledError):
            _, target, _ = (await reader.readuntil(b"\r\n\r\n")).decode().split(" ", 2)
            if is_expected(target):
                writer.write(_page(HTTPStatus.OK, "You can go back to Flux."))
                arrived.put_nowait(target)
            else:
                writer.write(_page(HTTPStatus.BAD_REQUEST, "Flux did not start this login."))

    try:
        server = await asyncio.start_server(answer, "127.0.0.1", port)
    except OSError:
        raise UserError(f"cannot listen on port {port}; free it, or use --no-browser") from None
    with closing(server):
        await on_listening(server.sockets[0].getsockname()[1])
        try:
            return await asyncio.wait_for(arrived.get(), _WAIT_MINUTES * 60)
        except TimeoutError:
            raise UserError(f"nobody logged in within {_WAIT_MINUTES} minutes") from None


def query_of(address: str) -> dict[str, str]:
    return dict(parse_qsl(address.strip().partition("#")[0].partition("?")[2]))


def _page(status: HTTPStatus, text: str) -> bytes:
    head = f"content-type: text/plain\r\ncontent-length: {len(text)}\r\nconnection: close"
    return f"HTTP/1.1 {status.value} {status.phrase}\r\n{head}\r\n\r\n{text}".encode()
