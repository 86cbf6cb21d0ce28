"""An HTTP request and its response, as an operation makes and gets them."""

from msgspec import Struct


class Fetch(Struct, frozen=True):
    """An HTTP request."""

    method: str
    url: str
    headers: dict[str, str] = {}
    body: bytes = b""
    timeout: float = 30
    grants: tuple[str, ...] = ()
    """The hosts, addresses and networks that may be private."""
    session: str = ""
    """The session whose sandbox gets the request, if it serves that loopback port."""


class Fetched(Struct, frozen=True):
    """An HTTP response. Header names are in lower case, and the body is decompressed."""

    status: int
    headers: dict[str, str]
    body: bytes
