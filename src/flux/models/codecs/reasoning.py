"""Reasoning goes back as it came and where it stood in its reply, or it does not go back.

A reply is redacted before it is stored, which may alter a signed block. So each block carries a
seal, which is never sent: its checksum and its place.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple
from zlib import crc32

import msgspec

from flux.models.base import Message, Reasoning, ToolCall
from flux.values import Object

_SEAL = "flux.seal"


class Place(NamedTuple):
    """How much of the reply came before a block."""

    characters: int = 0
    calls: int = 0


def seal(provider: str, block: Object, place: Place) -> Reasoning:
    return Reasoning(provider, block | {_SEAL: [_checksum(block), *place]})


def for_host(message: Message, host: str) -> Message:
    """A prefix's base URL can change between turns, and then it is another provider."""
    if message.reasoning and any(block.host not in ("", host) for block in message.reasoning):
        return replace(message, reasoning=None)
    return message


def reply_parts(message: Message, *owners: str) -> Iterator[Object | str | ToolCall]:
    """A message's text and calls, with these owners' blocks among them as they were written."""
    text, calls = message.content or "", message.tool_calls or []
    written = called = 0
    for block, place in _intact(message, owners):
        # No wire takes a blank text.
        if (piece := text[written : place.characters]).strip():
            yield piece
            written = place.characters
        yield from calls[called : place.calls]
        called = max(called, place.calls)
        yield block
    if text[written:].strip():
        yield text[written:]
    yield from calls[called:]


def _intact(message: Message, owners: tuple[str, ...]) -> list[tuple[Object, Place]]:
    """All of the blocks or none: a sequence with a gap is refused like an altered block."""
    found = []
    for reasoning in message.reasoning or ():
        if reasoning.provider in owners:
            block = dict(reasoning.block)
            checksum, *place = block.pop(_SEAL, [None])
            if checksum not in (None, _checksum(block)):
                return []
            found.append((block, Place(*place)))
    return found


def _checksum(block: Object) -> int:
    return crc32(msgspec.json.encode(block, order="sorted"))
