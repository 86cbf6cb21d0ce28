"""Middleware that answers a repeated request from a cache. In any doubt, the model is called."""

import io
import pickle
import threading
import time
from collections import OrderedDict
from contextlib import suppress
from copy import deepcopy

from flux.exceptions import UserError
from flux.middleware.base import NextFn, RequestContext, Response
from flux.values import hash_bytes

__all__ = ["CacheMiddleware"]


class CacheMiddleware:
    def __init__(self, ttl_seconds: float = 300.0, *, max_entries: int = 1024) -> None:
        if not (ttl_seconds >= 0 and max_entries >= 0):
            raise UserError("a cache's ttl_seconds and max_entries must be 0 or more")
        self.ttl_seconds = ttl_seconds
        self.max_entries = max_entries
        self._entries: OrderedDict[str, tuple[float, Response]] = OrderedDict()
        self._lock = threading.Lock()

    async def process(self, ctx: RequestContext, next: NextFn) -> Response:
        key = _key(ctx)
        if key is None:
            return await next(ctx)
        if (kept := self._find(key)) is not None:
            return deepcopy(kept)
        response = await next(ctx)
        with suppress(Exception):  # What cannot be copied is not kept.
            if response.content or response.tool_calls:
                self._keep(key, deepcopy(response))
        return response

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()

    def _find(self, key: str) -> Response | None:
        with self._lock:
            entry = self._entries.pop(key, None)
            if entry is None or time.monotonic() >= entry[0]:
                return None
            self._entries[key] = entry
            return entry[1]

    def _keep(self, key: str, response: Response) -> None:
        with self._lock:
            self._entries[key] = (time.monotonic() + self.ttl_seconds, response)
            while len(self._entries) > self.max_entries:
                self._entries.popitem(last=False)


class _Fingerprinter(pickle.Pickler):
    """Pickle sees any value's type and whole state, as `repr` and JSON do not. Nothing loads it."""

    def persistent_id(self, obj: object) -> str | None:
        # A class that was defined in a function has no name that pickle accepts.
        return f"{obj.__qualname__}@{id(obj)}" if isinstance(obj, type) else None


def _key(ctx: RequestContext) -> str | None:
    """None if the request holds something whose state cannot be read, such as a lock."""
    buffer = io.BytesIO()
    pickler = _Fingerprinter(buffer)
    pickler.fast = True  # Otherwise the bytes depend on which equal values are one object.
    try:
        pickler.dump((ctx.agent_name, ctx.messages, ctx.metadata))
    except Exception:
        return None
    return hash_bytes(buffer.getvalue())
