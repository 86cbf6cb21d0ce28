"""A memory that is searched by meaning or by words, with a namespace for each user.

Within a run it is the caller's: it stores for that user alone, and finds that user's entries and
the shared ones. So what is stored for one user never reaches another's prompt.
"""

import json
import logging
import os
import pickle
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

from flux.envelope.current_caller import current_caller
from flux.exceptions import UserError
from flux.memory.base import MemoryEntry
from flux.memory.index import Embed, Index
from flux.sessions.items import check_limit
from flux.settings.config import os_user
from flux.values import well_formed

__all__ = ["VectorMemory"]

_MIN_SCORE = 0.23
"""Chosen for `OnnxEmbedder`'s default model, on the first set of benchmarks/memory_sets.py."""
_SHARED = "shared"
_WORDS_ONLY = (
    "VectorMemory has no embedder, so it matches words and not meaning;"
    " for meaning, pass embed=flux.OnnxEmbedder()"
)
_WHOSE = (
    "this memory serves several users, and outside a run it cannot tell whose entry this is;"
    " store it with memory.for_user(name), or with memory.shared for everyone"
)

_log = logging.getLogger("flux.memory")


@dataclass
class _Seen:
    """What has happened to a memory, through any of its views."""

    search: bool = False
    other_caller: bool = False
    """A run has used it for someone other than the user of this process."""


class VectorMemory:
    """Entries in the SQLite file `path`, or else in this process.

    `embed` turns a text into a vector, and a search gives the entries whose cosine similarity is
    `min_score` or more. Without `embed`, a search gives the entries that share a word with it.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        embed: Embed | None = None,
        min_score: float | None = None,
    ) -> None:
        if embed is not None and not callable(embed):
            raise UserError(f"embed must be a function, such as OnnxEmbedder(), not {embed!r}")
        if min_score is not None and embed is None:
            raise UserError("min_score is a cosine similarity, so it needs embed=")
        if min_score is not None and not -1 <= min_score <= 1:
            raise UserError(f"min_score must be from -1 to 1, not {min_score!r}")
        self._min_score = _MIN_SCORE if min_score is None else min_score
        self._has_embedder, self._has_file = embed is not None, path is not None
        self._index = Index(":memory:" if path is None else os.path.expanduser(path), embed)
        self._seen = _Seen()
        self._namespace: str | None = None
        """Set in a view. Otherwise it is that of the current run's caller."""

    def for_user(self, name: str) -> Self:
        """This memory as a run for the caller `name` sees it, whoever is calling now."""
        if not isinstance(name, str) or not name:
            raise UserError(f"for_user needs a user's name, not {name!r}")
        return self._view(_namespace_of(name))

    @property
    def shared(self) -> Self:
        """The entries that every user recalls, and no others."""
        return self._view(_SHARED)

    async def search(self, query: str, limit: int = 5) -> list[MemoryEntry]:
        """The entries that are near, best first. Of two as near, the newer comes first."""
        check_limit(limit)
        namespaces = list({_SHARED, self._own_namespace() or _namespace_of(os_user())})
        if not self._has_embedder and not self._seen.search:
            _log.warning(_WORDS_ONLY)
        self._seen.search = True
        if not limit or not query.strip():
            return []
        decode = json.loads if self._has_file else pickle.loads
        return [
            MemoryEntry(content, decode(metadata), score)
            for content, metadata, score in await self._index.search(
                namespaces, well_formed(query), limit
            )
            if score >= self._min_score or not self._has_embedder
        ]

    async def store(self, content: str, metadata: dict[str, Any] | None = None) -> None:
        """Add an entry, unless it is there already. Outside a run it is a shared one."""
        await self.store_many([MemoryEntry(content, metadata or {})])

    async def store_many(self, entries: Iterable[str | MemoryEntry]) -> None:
        """As `store`, for all of them or none."""
        if isinstance(entries, str):
            raise UserError("store_many takes a list of texts; for one text, use store")
        namespace = self._own_namespace()
        if namespace is None and self._seen.other_caller:
            raise UserError(_WHOSE)
        await self._index.add(namespace or _SHARED, [self._encode(each) for each in entries])

    async def clear(self) -> None:
        """Remove the user's own entries. Outside a run, remove the shared ones too."""
        own = self._own_namespace()
        await self._index.clear([own] if own else [_SHARED, _namespace_of(os_user())])

    async def reindex(self) -> None:
        """Embed every user's entries again, after a change of embedder: all of them or none."""
        await self._index.reindex()

    def _view(self, namespace: str) -> Self:
        view = copy(self)
        view._namespace = namespace
        return view

    def _own_namespace(self) -> str | None:
        """None outside a run, unless this is a view."""
        if self._namespace or (caller := current_caller()) is None:
            return self._namespace
        if caller != os_user():
            self._seen.other_caller = True
        return _namespace_of(caller)

    def _encode(self, entry: str | MemoryEntry) -> tuple[str, bytes]:
        entry = entry if isinstance(entry, MemoryEntry) else MemoryEntry(entry)
        if not isinstance(entry.content, str):
            raise UserError(f"a memory stores text, not {type(entry.content).__name__}")
        try:
            # Pickle keeps any value, and is only read back by the object that wrote it.
            given = entry.metadata
            metadata = json.dumps(given).encode() if self._has_file else pickle.dumps(given)
        except (TypeError, ValueError, AttributeError, pickle.PicklingError) as error:
            raise UserError(f"an entry's metadata cannot be stored: {error}") from None
        return well_formed(entry.content), metadata


def _namespace_of(user: str) -> str:
    return f"user {json.dumps(user)}"
