"""The retry policy for model calls. Both the attempts and the waiting are bounded."""

import random
import re
from collections.abc import Mapping
from math import ceil

import msgspec

MOST_WAITING = 120
"""In seconds, over all the retries of one call."""

_FIRST_BACKOFF = 0.5
_LONGEST_BACKOFF = 16
_LASTING_SERVER_ERRORS = frozenset({501, 505, 506, 508, 510, 511, 525, 526})
# Vendors send these as 429, though no short wait cures them.
_EXHAUSTED = re.compile(
    rb'"(insufficient_quota|credit_balance_exhausted|billing_\w+|usage_not_included'
    rb'|\w*(usage|spend)_limit_(reached|exceeded))"'
)


class Failure(msgspec.Struct, frozen=True):
    message: str
    status: int | None = None
    transient: bool = False
    retry_after: float | None = None
    unreachable: bool = False
    code: str | None = None


class RetryBudget:
    """The attempts and the waiting time that one call has left."""

    def __init__(self, retries: int) -> None:
        self.attempt = 1
        self.attempts = retries + 1
        self._seconds = float(MOST_WAITING)
        self._backoff = _FIRST_BACKOFF

    def wait_after(self, failure: Failure) -> float | None:
        """The seconds until the next attempt, which this spends, or None if there is to be none."""
        if not failure.transient or self.attempt >= self.attempts:
            return None
        wait = failure.retry_after
        if wait is None:
            # The jitter keeps calls that failed together from coming back together.
            wait = self._backoff * random.uniform(0.75, 1)
        if wait > self._seconds:
            return None
        self.attempt += 1
        self._seconds -= wait
        self._backoff = min(2 * self._backoff, _LONGEST_BACKOFF)
        return wait


def is_exhausted(error: bytes) -> bool:
    """Whether an error, as JSON, names a quota or a spending limit that has run out."""
    return bool(_EXHAUSTED.search(error))


def is_transient(status: int, headers: Mapping[str, str], body: bytes) -> bool:
    if status < 400 or (status == 429 and is_exhausted(body)):
        return False
    if (verdict := headers.get("x-should-retry")) in ("true", "false"):
        return verdict == "true"
    return status in (408, 409, 429) or (status >= 500 and status not in _LASTING_SERVER_ERRORS)


def duration(seconds: float) -> str:
    if seconds < MOST_WAITING:
        return f"{round(seconds, 1):g} s"
    minutes = ceil(seconds / 60)
    return f"{minutes} min" if minutes < 120 else f"{ceil(minutes / 60):g} h"
