"""An HTTP request and its response, as an operation makes and gets them."""

from msgspec import Struct


class Fetch(Struct, frozen=True):
    """One HTTP exchange. `grants` are the hosts, addresses and networks that may be private."""

    method: str
    url: str
    headers: dict[str, str] = {}
    body: bytes = b""
    timeout: float = 30
    grants: tuple[str, ...] = ()


class Fetched(Struct, frozen=True):
    """Header names are in lower case, and the body is decompressed."""

    status: int
    headers: dict[str, str]
    body: bytes
