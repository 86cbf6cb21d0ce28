"""How much a client may ask. The counts take bounded memory, however many clients there are."""

import time
from collections import Counter, OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct

_MOST_REMEMBERED = 10_000
_BURST_SECONDS = 2


class Limits(Struct, frozen=True, kw_only=True):
    body_bytes: int = 1024 * 1024
    per_second: float = 500
    """Requests of one principal, who may send two seconds' worth in a burst."""
    at_once: int = 512
    """Requests of one principal."""
    total_at_once: int = 1024
    read_seconds: float = 10
    """For a request's head, and again for its body."""
    write_seconds: float = 30
    """For a client to take more of a reply that is waiting for it."""
    message_bytes: int = 0
    """Of a client's message on a WebSocket. With 0, no WebSocket is opened."""


class TooMany(Exception):
    def __init__(self, message: str, wait_seconds: float = 1) -> None:
        super().__init__(message)
        self.wait_seconds = wait_seconds


class RateLimiter:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._under_way: Counter[str] = Counter()
        self._total = 0
        self._paid_until: OrderedDict[str, float] = OrderedDict()
        """When each client's requests so far would have ended, had they come at just the rate."""

    @contextmanager
    def admit(self, client: str) -> Iterator[None]:
        """Holds one of the client's places, or raises `TooMany`. A refusal costs it nothing."""
        limits = self._limits
        if self._under_way[client] >= limits.at_once:
            raise TooMany(f"too many requests: the limit is {limits.at_once} at once")
        if self._total >= limits.total_at_once:
            raise TooMany(f"too many requests: the server takes {limits.total_at_once} at once")
        self._charge(client)
        self._under_way[client] += 1
        self._total += 1
        try:
            yield
        finally:
            self._total -= 1
            self._under_way[client] -= 1
            if not self._under_way[client]:
                del self._under_way[client]

    def _charge(self, client: str) -> None:
        now, rate = time.monotonic(), self._limits.per_second
        ahead = max(self._paid_until.get(client, now) - now, 0)
        if (wait := ahead - max(_BURST_SECONDS - 1 / rate, 0)) > 0:
            raise TooMany(f"too many requests: the limit is {rate:g} a second", wait)
        self._paid_until[client] = now + ahead + 1 / rate
        self._paid_until.move_to_end(client)
        if len(self._paid_until) > _MOST_REMEMBERED:
            self._paid_until.popitem(last=False)
