"""Parses `Retry-After`, as seconds or a date, and the `retry-after-ms` of model vendors."""

import time
from collections.abc import Mapping
from contextlib import suppress
from math import isfinite


def retry_after(headers: Mapping[str, str], *, if_past: float | None = None) -> float | None:
    """The seconds that the server asks us to wait, or None if it does not say so legibly.

    A date that has passed gives `if_past`.
    """
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(ValueError):
            seconds = float(headers.get(name, "")) / per_second
            if isfinite(seconds) and seconds >= 0:
                return seconds
    if (until := _timestamp(headers.get("retry-after", ""))) is None:
        return None
    # The server's own clock, since ours may be wrong by more than the wait.
    now = _timestamp(headers.get("date", "")) or time.time()
    return until - now if until > now else if_past


def _timestamp(date: str) -> float | None:
    from email.utils import mktime_tz, parsedate_tz

    with suppress(ValueError, OverflowError):
        if parts := parsedate_tz(date):
            return mktime_tz(parts)
    return None
