"""Small images and PDFs, and what each vendor requires of one in a request."""

import re
import struct
import zlib
from base64 import b64decode

from tests.support.refusals import require

PDF = (
    b"%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n"
    b"2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
    b"3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 72 72]>>endobj\ntrailer<</Root 1 0 R>>\n%%EOF\n"
)
_STARTS = {"png": b"\x89PNG", "jpeg": b"\xff\xd8", "gif": b"GIF8", "webp": b"RIFF", "pdf": b"%PDF"}


def png(side=32):
    """A square of about `3 * side**2` bytes."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + zlib.crc32(kind + data).to_bytes(4)

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    pixels = zlib.compress((b"\0" + b"\xc0\x40\x20" * side) * side, 0)
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


def _check(kind, encoded, most=20 << 20):
    data = b64decode(encoded, validate=True)
    require(kind in _STARTS and data.startswith(_STARTS[kind]), "media type does not match")
    require(kind != "png" or b"IEND" in data[-12:], "Could not process image")
    require(len(data) <= most, "image exceeds the maximum size")


def _check_url(url, family):
    found = re.fullmatch(rf"data:{family}/(\w+);base64,(.*)", url)
    require(found, "Invalid data URL")
    _check(*found.groups())


def anthropic_block(block):
    source = block["source"]
    family, _, kind = source["media_type"].partition("/")
    require(source["type"] == "base64", "unknown source")
    require((family == "image") == (block["type"] == "image"), "media type does not match")
    _check(kind, source["data"])


def bedrock_blocks(blocks, names):
    """Those of one message or result. `names` holds the request's documents so far."""
    for block in blocks:
        if image := block.get("image"):
            _check(image["format"], image["source"]["bytes"], 3.75 * 2**20)
        if document := block.get("document"):
            _check(document["format"], document["source"]["bytes"], 4.5 * 2**20)
            require(re.fullmatch(r"[A-Za-z0-9()\[\] -]+", document["name"]), "bad document name")
            require(document["name"] not in names, "duplicate document names")
            require(any("text" in each for each in blocks), "a document needs a text block")
            names.append(document["name"])
            require(len(names) <= 5, "too many documents")
        bedrock_blocks(block.get("toolResult", {}).get("content", ()), names)


def chat_parts(message):
    require(message["role"] == "user", "Image URLs are only allowed for messages with role 'user'")
    for part in message["content"]:
        if part["type"] == "image_url":
            _check_url(part["image_url"]["url"], "image")
        elif part["type"] == "file":
            require(part["file"].get("filename"), "Missing required parameter: filename")
            _check_url(part["file"]["file_data"], "application")
        else:
            require(part["type"] == "text" and part["text"], "Invalid content part")


def responses_parts(parts):
    for part in parts:
        if part["type"] == "input_image":
            _check_url(part["image_url"], "image")
        elif part["type"] == "input_file":
            require(part.get("filename"), "Missing required parameter: filename")
            _check_url(part["file_data"], "application")
        else:
            require(part["type"] == "input_text" and part["text"], "Invalid content part")
