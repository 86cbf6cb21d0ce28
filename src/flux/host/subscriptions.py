"""Subscriptions to a host's events. No subscriber can fail a run, or slow it by reading slowly."""

import asyncio
import logging
import threading
from collections import deque
from collections.abc import Callable
from inspect import iscoroutinefunction
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from flux.envelope.services import Event
from flux.exceptions import UserError

BACKLOG = 10_000


class RunEvent(Struct, frozen=True):
    """An event, with the run that it came from."""

    session: str
    run: int
    event: Event
    missed: int = 0
    """How many events just before this one a slow reader has lost."""


def observer_for(callback: Callable[[RunEvent], object]) -> Callable[[str, int, Event], None]:
    if not callable(callback) or iscoroutinefunction(callback):
        raise UserError("subscribe takes a plain function; in a coroutine, read events()")

    def observe(session: str, run: int, event: Event) -> None:
        try:
            callback(RunEvent(session, run, event))
        except Exception:
            logging.getLogger("flux").exception("a subscriber raised; the run goes on")

    return observe


class Backlog:
    """The latest events that one reader has yet to take. Any thread may put one in."""

    def __init__(self) -> None:
        self._events: deque[RunEvent] = deque(maxlen=BACKLOG)
        self._missed, self._is_closed = 0, False
        self._lock = threading.Lock()
        self._loop, self._ready = asyncio.get_running_loop(), asyncio.Event()

    def put(self, event: RunEvent) -> None:
        with self._lock:
            self._missed += len(self._events) == BACKLOG
            self._events.append(event)
            if len(self._events) == 1:  # Only now: a reader woken sooner would go back to sleep.
                self._loop.call_soon_threadsafe(self._ready.set)

    def close(self) -> None:
        self._is_closed = True
        self._ready.set()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> RunEvent:
        while not self._events:
            if self._is_closed:
                raise StopAsyncIteration
            self._ready.clear()
            await self._ready.wait()
        with self._lock:
            missed, self._missed = self._missed, 0
            return replace(self._events.popleft(), missed=missed)
