"""A response's body as text, Markdown or a value. One that is binary is an error."""

import codecs
from email.message import Message

from flux.exceptions import InvalidValue
from flux.lang.functions.costs import LONGEST_QUICK_HTML
from flux.lang.semantics import from_json
from flux.net.messages import Fetched
from flux.secrets.registry import Secrets
from flux.values import Json, Object, count

_HTML = ("text/html", "application/xhtml+xml")
# Python knows these as codecs, but they take quadratic time or give text that is not Unicode.
_NOT_CHARSETS = ("idna", "punycode", "raw-unicode-escape", "undefined", "unicode-escape", "utf-7")


def as_text(response: Fetched) -> str:
    media, charset = _content_type(response)
    if charset is None and media in _HTML:
        from bs4.dammit import EncodingDetector

        charset = EncodingDetector.find_declared_encoding(response.body, is_html=True)
    is_text = charset or media.startswith("text/") or media.endswith(("json", "xml"))
    text = _decoded(response.body, charset or "utf-8")
    if "\0" in text or (not is_text and "\N{REPLACEMENT CHARACTER}" in text):
        size = count(len(response.body), "byte")
        raise InvalidValue(
            f"the response is binary, not text (HTTP {response.status}, {media or 'no type'},"
            f" {size})"
        )
    return text.removeprefix("\ufeff")


async def as_page(response: Fetched, secrets: Secrets) -> str:
    text = as_text(response)
    if _content_type(response)[0] not in _HTML:
        return text
    from flux.lang.functions.markup import to_markdown
    from flux.offload import offload

    try:
        # Markdown's escapes would hide a secret from the redaction that comes after.
        html = secrets.redact(text)
        is_slow = len(html) > LONGEST_QUICK_HTML
        return await offload(to_markdown, html) if is_slow else to_markdown(html)
    except InvalidValue as error:
        raise InvalidValue(f"{error}; pass `raw: true` to get the page as it is") from None


def as_value(response: Fetched) -> Json:
    """Parsed if it is JSON, and text if it is not, whatever its type claims."""
    text = as_text(response)
    try:
        return from_json(text) if _content_type(response)[0].endswith("json") else text
    except InvalidValue:
        return text


def as_reply(response: Fetched) -> Object:
    """`{status, headers, body}`. A binary body is null, and a `note` says so."""
    reply: Object = {"status": response.status, "headers": response.headers}
    try:
        return reply | {"body": as_value(response)}
    except InvalidValue as error:
        return reply | {"body": None, "note": str(error)}


def _content_type(response: Fetched) -> tuple[str, str | None]:
    message = Message()
    message["content-type"] = declared = response.headers.get("content-type", "")
    return declared.partition(";")[0].strip().lower(), message.get_content_charset()


def _decoded(body: bytes, charset: str) -> str:
    try:
        is_charset = codecs.lookup(charset).name not in _NOT_CHARSETS
        return body.decode(charset if is_charset else "utf-8", "replace")
    except (LookupError, ValueError):
        return body.decode("utf-8", "replace")
