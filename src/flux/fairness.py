"""Fair use of the event loop, so that many runs at once do not starve its sockets.

Work that may come in bulk calls `give_way` first. That costs no wait while the loop keeps up.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")
_SLICE_SECONDS = 0.005
_slice_ends: WeakKeyDictionary[asyncio.AbstractEventLoop, float] = WeakKeyDictionary()


async def give_way() -> None:
    """Go on in the first pass of the loop that has some of its slice left."""
    loop = asyncio.get_running_loop()
    while (end := _slice_ends.get(loop)) is not None:
        if time.monotonic() < end:
            return
        await asyncio.sleep(0)
    _slice_ends[loop] = time.monotonic() + _SLICE_SECONDS
    loop.call_soon(_slice_ends.pop, loop)


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """For a long reading of the store, which a request has to itself until it awaits."""
    since = time.monotonic()
    for item in items:
        yield item
        if time.monotonic() - since > _SLICE_SECONDS:
            await asyncio.sleep(0)
            since = time.monotonic()
        await give_way()
