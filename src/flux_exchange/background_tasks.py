"""Tasks that outlive their request, so that a caller who disconnects loses no outcome."""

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


def detach(
    exchange: Exchange, name: Hashable, coroutine: Coroutine[Any, Any, T]
) -> asyncio.Task[T]:
    tasks = under_way(exchange)
    task = tasks[name] = asyncio.create_task(coroutine)
    task.add_done_callback(lambda _: tasks.pop(name))
    return task


async def drain(exchange: Exchange) -> None:
    """Wait briefly for the tasks, and then cancel them."""
    if tasks := under_way(exchange):
        await asyncio.wait(tasks.values(), timeout=GRACE_SECONDS)
    while tasks:
        for task in tasks.values():
            task.cancel()
        await asyncio.wait(tasks.values())
