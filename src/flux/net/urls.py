"""One URL parser, for the policy that judges it and for the code that connects to it.

A host has one spelling here, so that no other spelling of it dodges a rule. An error never quotes
the URL, which may hold a credential.
"""

import re
import socket
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import quote, urljoin, urlsplit

from msgspec import Struct

from flux.exceptions import InvalidValue

SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS"})
"""Those that only read what a URL names."""

_LONGEST_URL = 32_768
_LONGEST_NAME = 253
_DEFAULT_PORTS = {"http": 80, "https": 443}
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_AUTHORITY = re.compile(r"(\[[^\]]*\]|[^:\[\]]*)(?::([0-9]{0,5}))?")
WITH_PORT = re.compile(r"(\[.*\]|[^:]*):([0-9]+)")
_NAME = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_UNESCAPED = "!$%&'()*+,/:;=?@[]"


class Url(Struct, frozen=True):
    """A parsed URL, with path and query percent-encoded. As text it has no userinfo or fragment."""

    scheme: str
    host: str
    port: int
    path: str
    query: str
    userinfo: str

    def __str__(self) -> str:
        return f"{self.origin}{self.target}"

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _DEFAULT_PORTS[self.scheme] else f"{host}:{self.port}"

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"

    @property
    def target(self) -> str:
        return f"{self.path}?{self.query}" if self.query else self.path


def parse_url(text: str, base: Url | None = None) -> Url:
    """With a `base`, it may be relative."""
    try:
        return _parse(text.strip(" "), base)
    except ValueError as error:
        raise InvalidValue(f"malformed URL: {error}") from None


def canonical_host(text: str) -> str:
    """A name in lower-case ASCII with no trailing dot, or an address. Raises ValueError."""
    if ":" in text:
        if "%" in text:
            raise ValueError("an address cannot have a zone")
        return str(_unmapped(IPv6Address(text.removeprefix("[").removesuffix("]"))))
    name = (text.lower() if text.isascii() else _punycode(text)).removesuffix(".")
    if len(name) > _LONGEST_NAME or not _NAME.fullmatch(name):
        raise ValueError("its host is not a valid name")
    if not _NUMBER.fullmatch(name.rpartition(".")[2]):
        return name
    try:
        # The resolver would read decimal, octal, hexadecimal and short forms in just this way.
        return socket.inet_ntoa(socket.inet_aton(name))
    except OSError:
        raise ValueError("its host is not a valid IPv4 address") from None


@lru_cache(maxsize=256)
def as_address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return _unmapped(ip_address(host.partition("%")[0]))
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_listed(host: str, entries: Iterable[str]) -> bool:
    """Whether an entry is this host, a wildcard such as `*.example.com` over it, or its network."""
    return any(_covers(entry, host) for entry in entries)


def covers_host(pattern: str, host: str) -> bool:
    """Either may end in a port. A pattern without one covers every port."""
    if found := WITH_PORT.fullmatch(host):
        host, pattern = found[1].strip("[]"), pattern.removesuffix(f":{found[2]}")
    return is_listed(host, [pattern]) or fnmatchcase(host, pattern.lower())


def check_entry(entry: str) -> None:
    """Refuse what `is_listed` could never match, rather than let it grant or deny nothing."""
    try:
        ip_network(entry, strict=False) if "/" in entry else canonical_host(
            entry.removeprefix("*.")
        )
    except ValueError:
        raise InvalidValue(
            "give a host, *.suffix, an address or a network, with no scheme, port or path"
        ) from None


def _covers(entry: str, host: str) -> bool:
    address = as_address(host)
    try:
        if "/" in entry:
            return address is not None and address in ip_network(entry, strict=False)
        if entry.startswith("*."):
            return address is None and host.endswith(f".{canonical_host(entry[2:])}")
        return canonical_host(entry) == str(address or host)
    except ValueError:
        return False


def _parse(text: str, base: Url | None) -> Url:
    if len(text) > _LONGEST_URL:
        raise ValueError(f"it is longer than {_LONGEST_URL:,} characters")
    if _CONTROL.search(text):
        raise ValueError("it has a control character")
    try:
        parts = urlsplit(urljoin(str(base), text) if base else text)
    except ValueError:
        raise ValueError("its host is not a valid name or address") from None
    if parts.scheme not in _DEFAULT_PORTS or not parts.netloc:
        raise ValueError("it must start with http:// or https://, and name a host")
    if "\\" in parts.netloc:  # A browser ends the host there, so a reader would be misled.
        raise ValueError("it has a backslash before its path")
    userinfo, _, authority = parts.netloc.rpartition("@")
    found = _AUTHORITY.fullmatch(authority)
    port = int(found[2] or _DEFAULT_PORTS[parts.scheme]) if found else 0
    if not (found and 0 < port < 65536):
        raise ValueError("its port must be a number from 1 to 65535")
    path, query = quote(parts.path or "/", _UNESCAPED), quote(parts.query, _UNESCAPED)
    return Url(parts.scheme, canonical_host(found[1]), port, path, query, userinfo)


def _punycode(name: str) -> str:
    import idna

    try:
        return idna.encode(name, uts46=True).decode()
    except idna.IDNAError:
        raise ValueError("its host is not a valid international name") from None


def _unmapped(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address
