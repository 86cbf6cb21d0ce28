"""Who is calling, and where to. No message here shows a variable's value: it may be a secret."""

import re
from collections.abc import Mapping
from typing import Protocol
from urllib.parse import SplitResult, urlsplit

import msgspec

from flux.exceptions import ConfigurationError

_VISIBLE_ASCII = re.compile(r"[!-~]+")
_HOST = re.compile(r"[\w.:-]+")
_SHORTEST_SECRET = 8


class Credential(Protocol):
    async def headers(self, url: str, body: bytes) -> Mapping[str, str]:
        """The headers that authorize this request."""
        ...

    def conceal(self, text: str) -> str:
        """`text` without the secret, which a server may quote in an error."""
        ...


class ApiKey:
    def __init__(self, key: str, header: str, scheme: str) -> None:
        self._key = key
        self._headers = {header: scheme + key}

    async def headers(self, url: str, body: bytes) -> Mapping[str, str]:
        return self._headers

    def conceal(self, text: str) -> str:
        # Local servers take placeholders such as "x", which would match all over a message.
        return text.replace(self._key, "[redacted]") if len(self._key) >= _SHORTEST_SECRET else text


class Endpoint(msgspec.Struct, frozen=True):
    base: SplitResult
    configured: bool
    """An address that the user chose is its own grant. A vendor's default is not."""

    def url(self, path: str) -> str:
        return self.base._replace(path=self.base.path.rstrip("/") + path).geturl()


def read_key(environ: Mapping[str, str], variable: str, header: str, scheme: str) -> ApiKey:
    key = environ.get(variable)
    if not key:
        raise ConfigurationError(
            f"{variable} is not set; set it to your API key, or try Flux offline with -m mock"
        )
    if not _VISIBLE_ASCII.fullmatch(key):
        raise ConfigurationError(
            f"{variable} has a space, a line break or another character that cannot be sent "
            "in a header; set it to the key alone"
        )
    return ApiKey(key, header, scheme)


def read_endpoint(environ: Mapping[str, str], variable: str, default: str) -> Endpoint:
    url = environ.get(variable)
    if url and (problem := _problem_with(url)):
        raise ConfigurationError(f"{variable} {problem}; expected a URL such as {default}")
    return Endpoint(urlsplit(url or default), configured=bool(url))


def _problem_with(url: str) -> str | None:
    if not _VISIBLE_ASCII.fullmatch(url):
        return "has a space or another character that a URL cannot"
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return "has a malformed host or port"
    if parts.scheme not in ("http", "https"):
        return "does not start with http:// or https://"
    if not _HOST.fullmatch(parts.hostname or "") or port == 0:
        return "has a malformed host or port"
    if "@" in parts.netloc or parts.fragment:
        return "has a user name, a password or a #fragment"
    return None
