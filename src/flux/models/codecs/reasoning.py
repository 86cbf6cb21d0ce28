"""Stores reasoning blocks so that each is sent back unchanged and in position, or not at all.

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


class Position(NamedTuple):
    """A block's position: how much of the reply came before it."""

    characters: int = 0
    calls: int = 0


def seal(provider: str, block: Object, position: Position) -> Reasoning:
    return Reasoning(provider, block | {_SEAL: [_checksum(block), *position]})


def for_host(message: Message, host: str) -> Message:
    """The message without reasoning that came from another host, as after a change of base URL."""
    if message.reasoning and any(block.host not in ("", host) for block in message.reasoning):
        return replace(message, reasoning=None)
    return message


def reply_parts(message: Message, *owners: str) -> Iterator[Object | str | ToolCall]:
    """A message's text and calls, with these owners' blocks among them as they were written."""
    text, calls = message.content or "", message.tool_calls or []
    written = called = 0
    for block, position in _intact(message, owners):
        # No wire takes a blank text.
        if (piece := text[written : position.characters]).strip():
            yield piece
            written = position.characters
        yield from calls[called : position.calls]
        called = max(called, position.calls)
        yield block
    if text[written:].strip():
        yield text[written:]
    yield from calls[called:]


def _intact(message: Message, owners: tuple[str, ...]) -> list[tuple[Object, Position]]:
    """All of the blocks or none: a sequence with a gap is refused like an altered block."""
    found = []
    for reasoning in message.reasoning or ():
        if reasoning.provider in owners:
            block = dict(reasoning.block)
            checksum, *position = block.pop(_SEAL, [None])
            if checksum not in (None, _checksum(block)):
                return []
            found.append((block, Position(*position)))
    return found


def _checksum(block: Object) -> int:
    return crc32(msgspec.json.encode(block, order="sorted"))
