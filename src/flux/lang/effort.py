"""Tells quick pure work from slow work, which must not run on the event loop.

An expression that is compiled as `quick` raises `TooSlow` in place of doing more than a few
milliseconds of work. The interpreter then evaluates it in another process, with the same result.
"""

import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from flux.lang.limits import known_size
from flux.values import Json

T = TypeVar("T")

MOST_ITEMS = 8_000
"""How many values, at any depth, quick work may visit."""
CHARACTERS_PER_ITEM = 8
LONG_TEXT = MOST_ITEMS * CHARACTERS_PER_ITEM
"""A longer text is slow to split, or to parse as JSON."""
QUICK_SECONDS = 0.005

_FEW = 8
_WORD = 2**30 - 1
_deadline: ContextVar[float | None] = ContextVar("deadline", default=None)


class TooSlow(Exception):
    """Quick code gave up. The expression that raised this has changed nothing."""

    rest: tuple[Any, ...] = ()
    """The statements still to run in the blocks that it has left, the interrupted one first."""


def is_large(value: Json) -> bool:
    """Whether visiting all of it is slow. Finding that out never is."""
    if type(value) is str:
        return len(value) > LONG_TEXT
    if not isinstance(value, (list, dict)):
        return False
    if len(value) > _FEW and known_size(value) <= 2 * MOST_ITEMS:
        return False
    left, containers = MOST_ITEMS, [value]
    for container in containers:
        if (left := left - len(container)) < 0:
            return True
        for item in container.values() if isinstance(container, dict) else container:
            if type(item) is str:
                left -= len(item) // CHARACTERS_PER_ITEM
            elif type(item) is int:
                if not -_WORD < item < _WORD:
                    left -= item.bit_length() >> 5
            elif isinstance(item, (list, dict)):
                containers.append(item)
    return left < 0


def is_large_container(value: Json) -> bool:
    return type(value) is not str and is_large(value)


def timed(function: Callable[[list[Json]], T], values: list[Json]) -> T:
    """Calls a function whose time its arguments do not tell, and which calls `check_time`."""
    token = _deadline.set(_deadline.get() or time.monotonic() + QUICK_SECONDS)
    try:
        return function(values)
    finally:
        _deadline.reset(token)


def check_time() -> None:
    if (deadline := _deadline.get()) and time.monotonic() > deadline:
        raise TooSlow
