"""Providers' credentials and endpoints. No error here shows a value, which may be a secret."""

from collections.abc import Mapping
from typing import Protocol
from urllib.parse import SplitResult, urlsplit

import msgspec

from flux.exceptions import ConfigurationError
from flux.regexes import lazy_regex

_VISIBLE_ASCII = lazy_regex(r"[!-~]+")
_HOST = lazy_regex(r"[\w.:-]+")
SHORTEST_SECRET = 8
"""Local servers take placeholders such as "x", which would match all over a message."""


class Credential(Protocol):
    async def headers(self, url: str, body: bytes) -> Mapping[str, str]:
        """The headers that authorize this request."""

    def conceal(self, text: str) -> str:
        """`text` without the secret, which a server may quote in an error."""

    async def renew(self, status: int, sent: Mapping[str, str]) -> bool:
        """The server refused the headers `sent`. Whether there are now others to try."""


class ApiKey:
    """A fixed key, sent in one header. With no key, nothing is sent."""

    def __init__(self, key: str = "", header: str = "", scheme: str = "") -> None:
        self._key = key
        self._headers = {header: scheme + key} if key else {}

    async def headers(self, url: str, body: bytes) -> Mapping[str, str]:
        return self._headers

    def conceal(self, text: str) -> str:
        return without(text, self._key)

    async def renew(self, status: int, sent: Mapping[str, str]) -> bool:
        return False


class Endpoint(msgspec.Struct, frozen=True):
    base: SplitResult
    configured: bool
    """Whether the user chose it, which allows a private address. A vendor's default does not."""

    def url(self, path: str) -> str:
        return self.base._replace(path=self.base.path.rstrip("/") + path).geturl()


def check_key(key: str, source: str) -> None:
    if not _VISIBLE_ASCII.fullmatch(key):
        raise ConfigurationError(
            f"{source} has a space, a line break or another character that cannot be sent "
            "in a header; give the key alone"
        )


def without(text: str, *secrets: str) -> str:
    for secret in secrets:
        text = text.replace(secret, "[redacted]") if len(secret) >= SHORTEST_SECRET else text
    return text


def read_endpoint(environ: Mapping[str, str], variable: str | None, default: str) -> Endpoint:
    """Where no variable can override it, `default` is itself the user's choice."""
    url = environ.get(variable) if variable else default
    if url and (problem := url_problem(url)):
        raise ConfigurationError(f"{variable} {problem}; expected a URL such as {default}")
    return Endpoint(urlsplit(url or default), configured=bool(url))


def url_problem(url: str) -> str | None:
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
