"""Limits on invocations. What is over one is turned away at once, and counts against none."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from flux_exchange.deployment import Deployment
from flux_exchange.principals import Principal
from flux_exchange.problems import Problem

_WINDOW_SECONDS = 60


class RateLimiter:
    def __init__(self, limits: Deployment, clock: Callable[[], float] = time.monotonic) -> None:
        self._limits, self._clock = limits, clock
        self._starts: defaultdict[Principal | None, deque[float]] = defaultdict(deque)
        """Within the last minute: each principal's, and everyone's under None."""
        self.at_once = 0

    @contextmanager
    def admitting(self, who: Principal) -> Iterator[None]:
        now, own, everyone = self._clock(), self._starts[who], self._starts[None]
        _check(own, now, self._limits.calls_per_minute, "for one principal")
        _check(everyone, now, self._limits.total_per_minute, "in all")
        if self.at_once >= self._limits.at_once:
            raise too_many(f"{self._limits.at_once} calls at once")
        own.append(now)
        everyone.append(now)
        self.at_once += 1
        try:
            yield
        finally:
            self.at_once -= 1


def _check(starts: deque[float], now: float, most: int, whose: str) -> None:
    while starts and starts[0] <= now - _WINDOW_SECONDS:
        starts.popleft()
    if len(starts) >= most:
        raise too_many(f"{most} calls a minute {whose}", starts[0] + _WINDOW_SECONDS - now)


def too_many(limit: str, seconds: float = 1) -> Problem:
    return Problem(429, {"retry-after": str(math.ceil(seconds))}, error=f"the limit is {limit}")
