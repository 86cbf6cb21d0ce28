"""Tells UTF-16 and UTF-32 text, which is full of NULs, from other files that hold some."""

import json

_SAMPLE_BYTES = 4096


def encoding_of(content: bytes) -> str:
    """The codec for a file that starts so: "utf-8", unless its BOM or its NULs name another."""
    sample = content[:_SAMPLE_BYTES]
    encoding = json.detect_encoding(sample)
    if encoding.startswith("utf-8") or "\0" in sample.decode(encoding, errors="replace"):
        return "utf-8"
    has_bom = encoding in ("utf-16", "utf-32")
    return encoding if has_bom or sample.count(0) * 4 > len(sample) else "utf-8"
