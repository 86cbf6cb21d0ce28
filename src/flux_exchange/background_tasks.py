"""Work that outlives the request that began it, so that a caller who leaves loses no outcome."""

import asyncio
from collections.abc import Coroutine, Hashable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from flux_exchange.exchange import Exchange
from flux_exchange.storage.database import Database

T = TypeVar("T")
GRACE_SECONDS = 5
_tasks: WeakKeyDictionary[Database, dict[Hashable, asyncio.Task[Any]]] = WeakKeyDictionary()


def under_way(exchange: Exchange) -> dict[Hashable, asyncio.Task[Any]]:
    return _tasks.setdefault(exchange.database, {})


def detach(exchange: Exchange, name: Hashable, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    tasks = under_way(exchange)
    task = tasks[name] = asyncio.create_task(work)
    task.add_done_callback(lambda _: tasks.pop(name))
    return task


async def drain(exchange: Exchange) -> None:
    """Give it a little time to end, and then cut it."""
    if tasks := under_way(exchange):
        await asyncio.wait(tasks.values(), timeout=GRACE_SECONDS)
    while tasks:
        for task in tasks.values():
            task.cancel()
        await asyncio.wait(tasks.values())
