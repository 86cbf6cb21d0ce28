"""The WebSocket client. It connects straight to a vetted address, with no redirect or proxy.

No message here quotes the URL, a header or the server's words, which may hold a credential.
"""

import logging
import re
import ssl
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial

from websockets import ConnectionClosed, InvalidHandshake, InvalidStatus, Subprotocol
from websockets.asyncio.client import ClientConnection, connect

from flux.exceptions import InvalidValue
from flux.net.network import Network, NetworkError, Unreachable, cause_of
from flux.net.urls import Url, parse_url

LARGEST_MESSAGE = 1024 * 1024

_CLOSING_SECONDS = 1
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+:[\t -~]*", re.ASCII)
# The library logs every header and frame at the debug level.
_SILENT = logging.Logger(__name__, logging.CRITICAL + 1)


class Rejected(NetworkError):
    """The server answered the handshake with an ordinary HTTP status."""

    def __init__(self, authority: str, status: int) -> None:
        message = f"{authority} answered HTTP {status}, and opened no socket"
        super().__init__(message, transient=status in (408, 429) or status >= 500)
        self.status = status


class Socket:
    """A WebSocket. Both methods raise NetworkError once it is closed, for whatever reason."""

    def __init__(self, connection: ClientConnection, authority: str) -> None:
        self._connection, self._authority = connection, authority

    async def send(self, text: str) -> None:
        try:
            await self._connection.send(text)
        except ConnectionClosed as closed:
            raise self._ended(closed) from None

    async def receive(self) -> bytes:
        try:
            return await self._connection.recv(decode=False)
        except ConnectionClosed as closed:
            raise self._ended(closed) from None

    def _ended(self, closed: ConnectionClosed) -> NetworkError:
        frame = closed.rcvd if closed.rcvd_then_sent else closed.sent
        how = f"closed with code {int(frame.code)}" if frame else "broke"
        why = ": a message was too large" if frame and frame.code == 1009 else ""
        return NetworkError(f"the socket to {self._authority} {how}{why}")


class _Direct(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        return exc


@asynccontextmanager
async def open_socket(
    network: Network,
    url: str,
    headers: Mapping[str, str],
    subprotocols: Sequence[str] = (),
    *,
    grants: Sequence[str] = (),
    largest: int = LARGEST_MESSAGE,
) -> AsyncIterator[Socket]:
    """`url` is ws, wss, http or https. Raises InvalidValue, Denied or NetworkError."""
    target = parse_url(re.sub("^ws", "http", url))
    if not all(_HEADER.fullmatch(f"{name}:{value}") for name, value in headers.items()):
        raise InvalidValue("a socket's headers must be printable ASCII")
    addresses = await network.vetted(target, grants)
    handshake = partial(
        _Direct,
        "ws" + str(target).removeprefix("http"),
        proxy=None,
        additional_headers=headers,
        subprotocols=[Subprotocol(each) for each in subprotocols] or None,
        max_size=largest,
        close_timeout=_CLOSING_SECONDS,
        logger=_SILENT,
    )
    async with await _connect(target, addresses, handshake) as connection:
        yield Socket(connection, target.authority)


async def _connect(
    url: Url, addresses: Sequence[str], handshake: Callable[..., connect]
) -> ClientConnection:
    for address in addresses:
        try:
            return await handshake(host=address, port=url.port)
        except InvalidStatus as error:
            raise Rejected(url.authority, error.response.status_code) from None
        except InvalidHandshake:
            raise NetworkError(f"{url.authority} did not answer as a WebSocket") from None
        except OSError as error:
            failure = error
    message = f"cannot connect to {url.authority}: {cause_of(failure)}"
    raise Unreachable(message, transient=not isinstance(failure, ssl.SSLCertVerificationError))
