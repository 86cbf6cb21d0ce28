"""A vector memory. Vectors are stored at unit length, so similarity is a dot product."""

import asyncio
import math
import re
from array import array
from collections.abc import Awaitable, Callable, Iterable, Sequence
from copy import deepcopy
from inspect import isawaitable, iscoroutinefunction
from operator import mul
from typing import Any, TypeAlias
from zlib import crc32

from flux.exceptions import UserError
from flux.memory.base import MemoryEntry
from flux.sessions.items import check_limit

__all__ = ["VectorMemory"]

_Embed: TypeAlias = Callable[[str], Iterable[float] | Awaitable[Iterable[float]]]
_BUCKETS = 1024


class VectorMemory:
    """A memory searched by similarity. The default `embed` knows spelling, not meaning."""

    def __init__(self, *, embed: _Embed | None = None) -> None:
        self._embed = _trigrams if embed is None else embed
        self._entries: list[tuple[Sequence[float], MemoryEntry]] = []

    async def search(self, query: str, limit: int = 5) -> list[MemoryEntry]:
        """The nearest entries, however far they are. Of two as near, the newer comes first."""
        check_limit(limit)
        if not self._entries:
            return []
        wanted = await self._vector(query)
        scored = [(sum(map(mul, wanted, vector)), entry) for vector, entry in self._entries[::-1]]
        scored.sort(key=lambda pair: pair[0], reverse=True)
        return [
            MemoryEntry(entry.content, deepcopy(entry.metadata), score)
            for score, entry in scored[:limit]
        ]

    async def store(self, content: str, metadata: dict[str, Any] | None = None) -> None:
        entry = MemoryEntry(content, deepcopy(metadata or {}))
        vector = await self._vector(content)
        self._entries.append((vector, entry))

    async def clear(self) -> None:
        self._entries.clear()

    async def _vector(self, text: str) -> Sequence[float]:
        embed = self._embed
        given = embed(text) if iscoroutinefunction(embed) else await asyncio.to_thread(embed, text)
        vector = _unit(await given if isawaitable(given) else given)
        if self._entries and len(vector) != (size := len(self._entries[0][0])):
            raise UserError(f"embed gave a vector of length {len(vector)}, after ones of {size}")
        return vector


def _unit(numbers: Iterable[float]) -> Sequence[float]:
    try:
        vector = array("d", numbers)
    except TypeError as error:
        raise UserError(f"embed must give one flat vector of numbers: {error}") from None
    length = math.hypot(*vector)
    if not vector or not math.isfinite(length):
        raise UserError("embed gave a vector that is empty, or has a number that is not finite")
    return array("d", (number / length for number in vector)) if length else vector


def _trigrams(text: str) -> list[float]:
    """By CRC, since `hash` differs from one process to the next."""
    words = " ".join(["", *re.findall(r"\w+", text.casefold()), ""])
    vector = [0.0] * _BUCKETS
    for trigram in {words[at : at + 3] for at in range(len(words) - 2)}:
        code = crc32(trigram.encode())
        # With a sign, collisions cancel out, and a long text is not near to everything.
        vector[code % _BUCKETS] += 1 if code >> 31 else -1
    return vector
