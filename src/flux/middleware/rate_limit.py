"""Middleware that spaces the starts of model calls, across event loops and threads."""

import threading
from asyncio import AbstractEventLoop, Lock, get_running_loop, sleep
from time import monotonic
from weakref import WeakValueDictionary

from flux.exceptions import UserError
from flux.middleware.base import NextFn, RequestContext, Response

__all__ = ["RateLimitMiddleware"]


class RateLimitMiddleware:
    def __init__(self, max_per_second: float = 10.0) -> None:
        if not max_per_second > 0:
            raise UserError(f"max_per_second must be more than 0, not {max_per_second!r}")
        self.max_per_second = max_per_second
        self._opens = monotonic()
        self._lock = threading.Lock()
        self._queues: WeakValueDictionary[AbstractEventLoop, Lock] = WeakValueDictionary()

    async def process(self, ctx: RequestContext, next: NextFn) -> Response:
        # An asyncio lock serves one loop. It keeps the order, and only its holder has a timer.
        with self._lock:
            queue = self._queues.setdefault(get_running_loop(), Lock())
        async with queue:
            while (wait := self._admit()) > 0:
                await sleep(wait)
        return await next(ctx)

    def _admit(self) -> float:
        """Takes the slot if it is open, or else gives the seconds until it is."""
        with self._lock:
            now = monotonic()
            wait = self._opens - now
            if wait <= 0:
                self._opens = now + 1 / self.max_per_second
            return wait
