"""A reply ends with one chunk that is `done`, or with a WireError, wherever its bytes are split.

An input's first byte picks the wire.
"""

from collections.abc import Iterator

import msgspec

from flux.models.base import Message, ModelRequest, StreamChunk
from flux.models.codecs.anthropic_messages import AnthropicMessages
from flux.models.codecs.base import Codec, WireError
from flux.models.codecs.bedrock import Bedrock
from flux.models.codecs.openai_chat import OpenAIChat
from flux.models.codecs.openai_responses import OpenAIResponses
from tests.support import bedrock, wires

_CODECS = (
    AnthropicMessages("anthropic", "fuzz"),
    OpenAIChat("fuzz"),
    OpenAIResponses("codex", "fuzz"),
    Bedrock("aws", "fuzz"),
)
_REQUEST = ModelRequest([Message("user", "Hello")])
_CALL = {"id": "call_1", "name": "read", "arguments": '{"path": "a"}'}
_REPLIES = (
    {"text": "Hello"},
    {"thought": "Hm", "text": "So", "calls": [_CALL, _CALL]},
    {"calls": [_CALL], "finish": "length"},
    {"text": "No", "finish": "refusal"},
    {"error": "busy", "transient": True},
)


class _Unframed(bedrock.Bedrock):
    """No changed frame would pass its checksum, so events are lines until `run` frames them."""

    def event(self, kind: str, **fields: object) -> bytes:
        return b":event-type %b %b\n" % (kind.encode(), msgspec.json.encode(fields))

    def exception(self, kind: str, message: str) -> bytes:
        return self.event(kind, message=message).replace(b":event", b":exception")


def seeds() -> Iterator[bytes]:
    for number, wire in enumerate((wires.Anthropic, wires.OpenAI, wires.Responses, _Unframed)):
        yield from (bytes([number]) + b"".join(wire().stream(reply)) for reply in _REPLIES)


def run(data: bytes) -> None:
    codec, body = _CODECS[sum(data[:1]) % len(_CODECS)], data[1:]
    if isinstance(codec, Bedrock):
        body = b"".join(map(_framed, body.splitlines()))
    half = len(body) // 2
    assert _decoded(codec, body) == _decoded(codec, body[:half], body[half:])


def _framed(line: bytes) -> bytes:
    match line.split(b" ", 2):
        case [header, kind, payload] if header.isascii() and kind.isascii() and len(header) < 256:
            return bedrock.frame(payload, {header.decode(): kind.decode()})
    return line


def _decoded(codec: Codec, *pieces: bytes) -> list[StreamChunk] | None:
    decoder = codec.encode(_REQUEST).decoder
    try:
        chunks = [chunk for piece in pieces for chunk in decoder.feed(piece)]
        chunks += decoder.close()
    except WireError:
        return None
    assert [chunk.done for chunk in chunks] == [False] * (len(chunks) - 1) + [True]
    msgspec.json.encode(chunks)  # The journal must be able to hold them.
    return chunks
