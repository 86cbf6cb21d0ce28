"""A memory's entries with their embedder. Vectors of two embedders are never compared.

A function's name does not tell which model it calls. So an embedder is recognized by what it does:
it must give a stored text the vector that was stored with it.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from inspect import isawaitable, iscoroutinefunction
from typing import Any, TypeAlias, TypeVar
from uuid import uuid4

from flux.exceptions import ConfigurationError, UserError
from flux.memory.entries import Entries, Entry, Match, OtherEmbedder, Sample
from flux.memory.vectors import length_of, nearly_equal, unit_vector

T = TypeVar("T")
Embed: TypeAlias = Callable[[str], Iterable[float] | Awaitable[Iterable[float]]]


class Index:
    def __init__(self, path: str, embed: Embed | None) -> None:
        self._path, self._embed, self._entries = path, embed, Entries(path)
        self._name = "no embedder" if embed is None else _name_of(embed)
        self._mark = self._new_mark()
        """What entries bear whose vectors this embedder is known to match."""
        self._length: int | None = None
        """Of the embedder's vectors, once it has given one."""

    async def add(self, namespace: str, entries: Sequence[tuple[str, bytes]]) -> None:
        rows = [Entry(text, metadata, await self._vector(text)) for text, metadata in entries]
        await self._with_mark(self._entries.add, namespace, rows)

    async def search(self, namespaces: Sequence[str], query: str, limit: int) -> list[Match]:
        if self._embed is None:
            return await asyncio.to_thread(self._entries.matching, namespaces, query, limit)
        if not await asyncio.to_thread(self._entries.sample):
            return []
        vector = await self._vector(query)
        return await self._with_mark(self._entries.nearest, namespaces, vector, limit)

    async def clear(self, namespaces: Sequence[str]) -> None:
        await asyncio.to_thread(self._entries.clear, namespaces)

    async def reindex(self) -> None:
        mark, self._length = self._new_mark(), None
        vectors: dict[str, bytes] = {}
        while missing := await asyncio.to_thread(self._entries.replace_vectors, mark, vectors):
            vectors |= {text: await self._vector(text) for text in missing}
        self._mark = mark

    async def _with_mark(self, work: Callable[..., T], *arguments: Any) -> T:
        while True:
            try:
                return await asyncio.to_thread(work, self._mark, *arguments)
            except OtherEmbedder as other:
                sample = other.sample
            await self._recognize(sample)

    async def _recognize(self, sample: Sample) -> None:
        if not nearly_equal(await self._vector(sample.content), sample.vector):
            raise ConfigurationError(
                f"the memory in {self._path} was stored with {sample.mark.rpartition('#')[0]},"
                f" and is now opened with {self._name}, whose vectors differ; pass the same"
                " embed=, or call `await memory.reindex()` once"
            )
        self._mark = sample.mark

    async def _vector(self, text: str) -> bytes:
        if (embed := self._embed) is None:
            return b""
        given = embed(text) if iscoroutinefunction(embed) else await asyncio.to_thread(embed, text)
        vector = unit_vector(await given if isawaitable(given) else given)
        length = length_of(vector)
        self._length = self._length or length
        if length != self._length:
            raise UserError(f"embed gave a vector of length {length}, after ones of {self._length}")
        return vector

    def _new_mark(self) -> str:
        return f"{self._name}#{uuid4().hex[:12]}"


def _name_of(embed: Embed) -> str:
    """For messages only."""
    return str(getattr(embed, "name", None) or getattr(embed, "__name__", type(embed).__name__))
