"""The forms of a secret: its bytes as base64, hex, percent, JSON and HTML encodings.

A form has no line breaks, because the matcher looks past them, and none is so short that ordinary
text would hold it by chance, other than the secret as it was registered.
"""

import json
from base64 import b64encode
from collections.abc import Iterator
from urllib.parse import quote

from flux.regexes import lazy_regex

SHORTEST_ENCODED = 6
SHORTEST_LINE = 8

_URL_SAFE = bytes.maketrans(b"+/", b"-_")
# What Python, with and without `/`, JavaScript's two functions and HTML forms leave as it is.
_UNQUOTED = ("", "/", "!'()*", "!#$&'()*+,/:;=?@", "*")
_PERCENT_ESCAPE = lazy_regex("%[0-9A-F]{2}")
_UNICODE_ESCAPE = lazy_regex(r"(?<=\\u)[0-9a-f]{4}")
_HTML_SAFE = {ord(character): f"\\u{ord(character):04x}" for character in "<>&"}
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;"}
_HTML_ESCAPES = [
    str.maketrans(_ENTITIES | own)
    for own in (
        {"'": "&#x27;"},  # Python
        {"'": "&#39;"},  # Ruby, Java
        {"'": "&#039;"},  # PHP
        {"'": "&apos;"},  # XML
        {"'": "&#39;", '"': "&#34;"},  # Jinja
        {"'": "&#39;", '"': "&#34;", "+": "&#43;"},  # Go
        {"'": "&#x27;", "+": "&#x2B;"},  # .NET
        {"'": "&#x27;", "=": "&#x3D;"},  # Handlebars
        {"'": "&#39;", "=": "&#x3D;", "/": "&#x2F;"},  # Mustache
    )
]


def to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def to_str(data: bytes) -> str:
    return data.decode(errors="surrogatepass")


def unbroken(data: bytes) -> bytes:
    return data.replace(b"\n", b"").replace(b"\r", b"")


def forms_of(secret: str) -> set[bytes]:
    unix = secret.replace("\r\n", "\n")
    forms = {to_bytes(line) for line in _distinctive_lines(unix)}
    for text in {secret, unix, unix.replace("\n", "\r\n")}:
        data = to_bytes(text)
        forms |= {data, b64encode(data), *map(to_bytes, {*_percent(data), *_json(text)})}
        forms |= {to_bytes(text.translate(escapes)) for escapes in _HTML_ESCAPES}
        if len(data) >= SHORTEST_ENCODED:
            forms |= {*_base64(data), data.hex().encode(), data.hex().upper().encode()}
            # ASCII as UTF-16 and UTF-32 have it, in either byte order.
            forms |= {to_bytes(padding.join(text)) for padding in ("\0", "\0\0\0")}
    return set(map(unbroken, forms))


def _distinctive_lines(secret: str) -> list[str]:
    """The lines to mask on their own, as a diff may show only some. Not PEM's markers."""
    stripped = (line.strip() for line in secret.split("\n"))
    return [
        line
        for line in stripped
        if len(line) >= SHORTEST_LINE and not (line.startswith("-----") and line.endswith("-----"))
    ]


def _base64(data: bytes) -> Iterator[bytes]:
    """At each alignment, the digits that the secret alone decides, and those that end a text."""
    for before in range(3):
        encoded = b64encode(bytes(before) + data)
        first, last = (before * 8 + 5) // 6, (before + len(data)) * 8 // 6
        for form in (encoded[first:last], encoded[first:], encoded[first:].rstrip(b"=")):
            yield from (form, form.translate(_URL_SAFE))


def _percent(data: bytes) -> Iterator[str]:
    quoted = {quote(data, safe) for safe in _UNQUOTED}
    quoted |= {text.replace("%20", "+") for text in quoted}
    quoted |= {text.replace("~", "%7E") for text in quoted}
    for text in quoted:
        yield from (text, _PERCENT_ESCAPE.sub(lambda escape: escape[0].lower(), text))


def _json(secret: str) -> Iterator[str]:
    escaped = {json.dumps(secret, ensure_ascii=only)[1:-1] for only in (True, False)}
    escaped |= {text.translate(_HTML_SAFE) for text in escaped}
    escaped |= {text.replace("/", "\\/") for text in escaped}
    for text in escaped:
        yield from (text, _UNICODE_ESCAPE.sub(lambda digits: digits[0].upper(), text))
