"""Tasks that outlive their request, so that a caller who disconnects loses no outcome."""

import asyncio
from collections.abc import Coroutine, Hashable
from typing import Any, TypeVar

from flux_exchange.exchange import Exchange

T = TypeVar("T")
GRACE_SECONDS = 5


def detach(exchange: Exchange, name: Hashable, coro: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    task = exchange.tasks[name] = asyncio.create_task(coro)
    task.add_done_callback(lambda _: exchange.tasks.pop(name))
    return task


async def drain(exchange: Exchange) -> None:
    """Wait briefly for the tasks, and then cancel them."""
    if tasks := exchange.tasks:
        await asyncio.wait(tasks.values(), timeout=GRACE_SECONDS)
    while tasks:
        for task in tasks.values():
            task.cancel()
        await asyncio.wait(tasks.values())
