"""Tells a file's encoding and line ends, and checks that new text, always UTF-8, suits them."""

import codecs
import json
import re
from collections.abc import Iterable

from flux.exceptions import RunError

SAMPLE_BYTES = 4096

_WIDE_MARKS = (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# Without a byte-order mark, these show in a run of ASCII characters padded with NULs.
_WIDE_RUNS = {
    re.compile(rb"(?:[\t\n\r -~]\0\0\0){3}"): "UTF-32",
    re.compile(rb"(?:[\t\n\r -~]\0){4}|\A(?:[\t\n\r -~]\0){2,}\Z|\A(?:\0[\t\n\r -~]){2,}\Z"): (
        "UTF-16"
    ),
}
_REPLACEMENT_CHARACTER = "\ufffd".encode()


def encoding_of(content: bytes) -> str:
    """The codec for a file that starts so: "utf-8", unless its BOM or its NULs name another."""
    sample = content[:SAMPLE_BYTES]
    encoding = json.detect_encoding(sample)
    if encoding.startswith("utf-8") or "\0" in sample.decode(encoding, errors="replace"):
        return "utf-8"
    has_bom = encoding in ("utf-16", "utf-32")
    return encoding if has_bom or sample.count(0) * 4 > len(sample) else "utf-8"


def check_addition(path: str, start: bytes, content: Iterable[bytes], added: bytes) -> None:
    """Refuse to mix encodings. The file's `content` is read only if its `start` cannot decide."""
    if start.startswith(codecs.BOM_UTF8):
        return
    if encoding := _wide_encoding(start[:SAMPLE_BYTES]):
        raise RunError(
            f"'{path}' is {encoding}, and UTF-8 text would corrupt it; convert it to UTF-8 first"
        )
    if not added.isascii() and not _is_utf8(content):
        raise RunError(
            f"'{path}' is not UTF-8, so text outside ASCII would mix two encodings in it; "
            "add only ASCII, or convert it to UTF-8 first"
        )


def check_replacement(path: str, content: Iterable[bytes], new: bytes) -> None:
    """Refuse to write back text that lost characters when it was decoded as UTF-8."""
    if _REPLACEMENT_CHARACTER in new and _is_utf8([new]) and not _is_utf8(content):
        raise RunError(
            f"'{path}' is not UTF-8, and the new text has U+FFFD in place of characters "
            "that would be lost; convert it to UTF-8 first"
        )


def uses_crlf(sample: bytes) -> bool:
    """Whether most of its lines end in CRLF."""
    return 2 * sample.count(b"\r\n") > sample.count(b"\n")


def with_crlf(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")


def _wide_encoding(start: bytes) -> str | None:
    """Suspects more than `encoding_of` does, since a miss here would corrupt the file."""
    if start.startswith(_WIDE_MARKS):
        return json.detect_encoding(start).upper()
    if b"\0" not in start:
        return None
    return next((name for run, name in _WIDE_RUNS.items() if run.search(start)), None)


def _is_utf8(content: Iterable[bytes]) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for chunk in content:
            decoder.decode(chunk)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return False
    return True
