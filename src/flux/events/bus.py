"""Events and the event bus. A handler's failure is logged, and reaches nobody else."""

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from inspect import isawaitable
from typing import Any, TypeAlias

__all__ = [
    "AGENT_END",
    "AGENT_START",
    "GUARDRAIL_CHECK",
    "GUARDRAIL_TRIGGERED",
    "HANDOFF",
    "LLM_END",
    "LLM_START",
    "RUN_END",
    "RUN_START",
    "STREAM_CHUNK",
    "TOOL_END",
    "TOOL_START",
    "Event",
    "EventBus",
    "get_event_bus",
    "set_event_bus",
]

RUN_START = "run.start"
RUN_END = "run.end"
AGENT_START = "agent.start"
AGENT_END = "agent.end"
LLM_START = "llm.start"
LLM_END = "llm.end"
TOOL_START = "tool.start"
TOOL_END = "tool.end"
HANDOFF = "handoff"
GUARDRAIL_CHECK = "guardrail.check"
GUARDRAIL_TRIGGERED = "guardrail.triggered"
STREAM_CHUNK = "stream.chunk"


@dataclass(frozen=True)
class Event:
    type: str
    data: dict[str, Any] = field(default_factory=dict)
    timestamp: float = field(default_factory=time.time)


_Handler: TypeAlias = Callable[[Event], object]

_log = logging.getLogger(__name__)
# A loop holds its tasks only weakly.
_running: set[asyncio.Task[None]] = set()


class EventBus:
    """Delivers events to handlers. One may subscribe or leave during a delivery."""

    def __init__(self) -> None:
        self._by_type: dict[str, tuple[_Handler, ...]] = {}
        self._for_all: tuple[_Handler, ...] = ()
        self._lock = threading.Lock()

    def on(self, event_type: str, handler: _Handler) -> None:
        with self._lock:
            self._by_type[event_type] = (*self._by_type.get(event_type, ()), handler)

    def off(self, event_type: str, handler: _Handler) -> None:
        with self._lock:
            handlers = self._by_type.get(event_type, ())
            self._by_type[event_type] = tuple(each for each in handlers if each != handler)

    def on_all(self, handler: _Handler) -> None:
        with self._lock:
            self._for_all += (handler,)

    def clear(self) -> None:
        with self._lock:
            self._by_type, self._for_all = {}, ()

    def _is_heard(self) -> bool:
        """A subclass may do more in `emit` than call the handlers."""
        return type(self) is not EventBus or bool(self._for_all or self._by_type)

    def emit(self, event: Event) -> None:
        """An async handler becomes a task, or runs to its end if no loop is running."""
        for handler in self._by_type.get(event.type, ()) + self._for_all:
            with _contained(event):
                if isawaitable(rest := handler(event)):
                    _start(rest, event)

    async def emit_async(self, event: Event) -> None:
        for handler in self._by_type.get(event.type, ()) + self._for_all:
            with _contained(event):
                if isawaitable(rest := handler(event)):
                    await rest


_bus = EventBus()


def get_event_bus() -> EventBus:
    return _bus


def set_event_bus(bus: EventBus) -> None:
    global _bus
    _bus = bus


async def finish_handlers() -> None:
    """Waits for the handlers that `emit` started in this loop, which closing it would cancel."""
    loop = asyncio.get_running_loop()
    while tasks := [task for task in _running.copy() if task.get_loop() is loop]:
        await asyncio.wait(tasks)


@contextmanager
def _contained(event: Event) -> Iterator[None]:
    try:
        yield
    except Exception:
        _log.exception("a handler of %r failed", event.type)


def _start(rest: Awaitable[object], event: Event) -> None:
    async def finish() -> None:
        with _contained(event):
            await rest

    if (loop := asyncio._get_running_loop()) is None:
        asyncio.run(finish())
    else:
        task = loop.create_task(finish())
        _running.add(task)
        task.add_done_callback(_running.discard)
