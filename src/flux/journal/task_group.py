"""The tasks of one run. They share its state, so all stand still while one waits for the store."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flux.journal.suspending import Wait


class Group:
    def __init__(self) -> None:
        self.has_deadline = False
        """Whether it gives up on a stalled store. Giving up would leave an effect in doubt."""
        self.suspended: list[Wait] | None = None
        """While one task waits for the store: what wakes each of the others that could go on."""

    @contextmanager
    def entered(self) -> Iterator[None]:
        """The calling task belongs to the group, and so do the tasks that it starts."""
        former = current_group.get()
        current_group.set(self)
        try:
            yield
        finally:
            current_group.set(former)

    @asynccontextmanager
    async def joined(self) -> AsyncIterator[None]:
        """As `entered`, for a task that comes from outside: it waits until no other is mid-step."""
        with self.entered():
            await asyncio.sleep(0)
            yield

    def resume(self) -> None:
        others, self.suspended = self.suspended, None
        for other in others or ():
            other.wake()


current_group: ContextVar[Group | None] = ContextVar("current_group", default=None)
