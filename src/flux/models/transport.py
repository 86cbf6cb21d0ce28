"""What a provider needs of the network. `models` opens no connection: it is handed one of these."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Protocol, runtime_checkable

import msgspec

from flux.exceptions import FluxError


class TransportError(FluxError):
    """The server was out of bounds or out of reach, stalled, or broke the connection."""


class HttpRequest(msgspec.Struct, frozen=True):
    url: str
    headers: Mapping[str, str]
    body: bytes
    allow_private: bool = False
    """Whether the user chose this address, and so granted it even if it is not public."""

    def __repr__(self) -> str:
        # The headers hold a credential.
        return f"HttpRequest({self.url!r})"


class HttpResponse(msgspec.Struct, frozen=True):
    status: int
    headers: Mapping[str, str]
    """By lower-case name."""
    body: AsyncIterator[bytes]


@runtime_checkable
class Transport(Protocol):
    def post(self, request: HttpRequest) -> AbstractAsyncContextManager[HttpResponse]:
        """Send once and follow no redirect. Entering, or reading, may raise TransportError."""
        ...
