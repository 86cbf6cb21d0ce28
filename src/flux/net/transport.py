"""The transport protocol of providers. `models` opens no connection: it is handed a transport."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Protocol, runtime_checkable

import msgspec

from flux.exceptions import FluxError


class TransportError(FluxError):
    """The server was out of bounds or out of reach, stalled, or broke the connection."""

    def __init__(self, message: str, *, transient: bool = False, unreachable: bool = False) -> None:
        super().__init__(message)
        self.transient = transient
        """Whether the same request may well succeed later."""
        self.unreachable = unreachable
        """Whether nothing answered at the server's address."""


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


@runtime_checkable
class Fetching(Transport, Protocol):
    """A transport over which a server can also be asked about itself."""

    def get(self, request: HttpRequest) -> AbstractAsyncContextManager[HttpResponse]: ...


@runtime_checkable
class Retrying(Protocol):
    """A transport over which a failed call may be sent again. Over any other it is sent once."""

    @property
    def max_retries(self) -> int: ...
