"""The methods and headers that a request may have."""

import re
from collections.abc import Mapping

from flux.exceptions import InvalidValue
from flux.values import excerpt

_TOKEN = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_VALUE = re.compile(r"[\t -~]*")
_RESERVED_HEADERS = frozenset(
    {"host", "content-length", "transfer-encoding", "trailer", "te", "expect"}
    | {"connection", "keep-alive", "proxy-connection", "upgrade"}
)


def checked_method(method: str) -> str:
    # CONNECT opens a tunnel past the guard, and TRACE echoes credentials.
    if not _TOKEN.fullmatch(method) or method.upper() in ("CONNECT", "TRACE"):
        raise InvalidValue(f"{excerpt(method)} is not a method that can be sent")
    return method.upper()


def checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """An error never quotes a value, which may be a secret."""
    for name, value in headers.items():
        if not _TOKEN.fullmatch(name):
            raise InvalidValue(f"{excerpt(name)} is not a valid header name")
        if name.lower() in _RESERVED_HEADERS:
            raise InvalidValue(f"the header {name} cannot be set: it follows from the request")
        if not _HEADER_VALUE.fullmatch(value):
            raise InvalidValue(f"the header {name} must be one line of printable ASCII")
    return {name.lower(): value.strip() for name, value in headers.items()}
