"""A rate limiter. Its counts take bounded memory, however many clients there are."""

import math
import time
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager

from msgspec import Struct
from starlette.exceptions import HTTPException

_MOST_REMEMBERED = 10_000


class TooManyRequests(HTTPException):
    def __init__(self, message: str, wait_seconds: float = 1) -> None:
        super().__init__(429, message, {"retry-after": str(math.ceil(wait_seconds))})


class Quota(Struct, frozen=True):
    most: int
    refusal: str
    """The message for a request that is over it."""
    seconds: float | None = None
    """The sliding window in which `most` requests may start. With None, `most` may be under way."""
    is_shared: bool = False
    """Whether it counts all clients together."""


class RateLimiter:
    def __init__(
        self, quotas: Sequence[Quota], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._quotas, self._clock = quotas, clock
        self.under_way = 0
        self._under_way_by_client: Counter[Hashable] = Counter()
        self._windows: OrderedDict[Hashable, deque[float]] = OrderedDict()
        """When each counted request leaves its window. The least recently used comes first."""

    @contextmanager
    def admit(self, client: Hashable) -> Iterator[None]:
        """Counts a request while it lasts, or raises `TooManyRequests` and counts it nowhere."""
        now, by_client = self._clock(), self._under_way_by_client
        for quota in self._quotas:
            if wait := self._wait(quota, client, now):
                raise TooManyRequests(quota.refusal, wait)
        self._record(client, now)
        self.under_way += 1
        by_client[client] += 1
        try:
            yield
        finally:
            self.under_way -= 1
            by_client[client] -= 1
            if not by_client[client]:
                del by_client[client]

    def _wait(self, quota: Quota, client: Hashable, now: float) -> float:
        if quota.seconds is None:
            count = self.under_way if quota.is_shared else self._under_way_by_client[client]
            return 1 if count >= quota.most else 0
        window = self._windows.get(_key(quota, client))
        while window and window[0] <= now:
            window.popleft()
        return window[0] - now if window and len(window) >= quota.most else 0

    def _record(self, client: Hashable, now: float) -> None:
        windows = self._windows
        for quota in self._quotas:
            if quota.seconds is not None:
                key = _key(quota, client)
                windows.setdefault(key, deque()).append(now + quota.seconds)
                windows.move_to_end(key)
        while windows:
            oldest = next(iter(windows.values()))
            if oldest and oldest[-1] > now and len(windows) <= _MOST_REMEMBERED:
                break
            windows.popitem(last=False)


def _key(quota: Quota, client: Hashable) -> Hashable:
    return quota if quota.is_shared else (quota, client)
