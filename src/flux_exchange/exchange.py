"""The parts that one Exchange process shares among its requests."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Callable, Coroutine, Hashable, Mapping
from functools import cached_property
from typing import Any, TypeVar

from msgspec import Struct, field

from flux.auth.tickets import Tickets
from flux.net.network import Network
from flux_connectors.definition import Operation, Provider
from flux_exchange.deployment import Deployment
from flux_exchange.grants import Facts
from flux_exchange.principals import NAME, Principal
from flux_exchange.problems import Problem
from flux_exchange.storage.database import Database
from flux_exchange.storage.vault import Vault

T = TypeVar("T")
GRACE_SECONDS = 5
_WORKFLOW = re.compile(rf"workflow\.{NAME.pattern}")


class Target(Struct, frozen=True):
    provider: Provider
    operation: Operation

    @property
    def facts(self) -> Facts:
        return Facts(self.operation.id, self.operation.risk, self.operation.idempotency)


class Exchange(Struct, frozen=True, dict=True):
    deployment: Deployment
    providers: Mapping[str, Provider]
    database: Database
    vault: Vault
    network: Network
    tasks: dict[Hashable, asyncio.Task[Any]] = {}
    """The background tasks that are running, by name."""
    sessions: Tickets[Principal] = field(default_factory=Tickets)
    listeners: dict[str, set[Callable[[], None]]] = field(default_factory=lambda: defaultdict(set))
    """By channel. They are called when it gets an event, or changes."""

    @cached_property
    def targets(self) -> dict[str, Target]:
        """Every connector's operations, by id."""
        return {it.id: Target(p, it) for p in self.providers.values() for it in p.operations}

    def provider(self, connector: str) -> Provider:
        if connector not in self.providers:
            raise Problem(404, error="there is no such connector", connector=connector)
        return self.providers[connector]

    def defines(self, connector: str) -> bool:
        """A workflow may be granted before it is published."""
        return connector in self.providers or bool(_WORKFLOW.fullmatch(connector))

    def announce(self, channel: str) -> None:
        for listener in self.listeners.get(channel, ()):
            listener()

    def detach(self, name: Hashable, coro: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Starts a task that outlives its request, so a caller who disconnects loses no outcome."""
        task = self.tasks[name] = asyncio.create_task(coro)
        task.add_done_callback(lambda _: self.tasks.pop(name))
        return task

    async def drain(self) -> None:
        """Wait briefly for the background tasks, and then cancel them."""
        if self.tasks:
            await asyncio.wait(self.tasks.values(), timeout=GRACE_SECONDS)
        while self.tasks:
            for task in self.tasks.values():
                task.cancel()
            await asyncio.wait(self.tasks.values())
