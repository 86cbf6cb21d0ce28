"""Decides which destinations one confined command may reach, and remembers what it tried."""

import asyncio
import os
from concurrent.futures import Future
from contextlib import suppress

from flux.exceptions import Denied
from flux.net.destinations import AskHost, Contact, Destination, is_covered, is_named
from flux.system.commands import Sandbox
from flux.system.process_tree import ProcessTree

MAX_DESTINATIONS = 256

_UNASKED = "a background process gets only the hosts that were allowed when it started"


class HostAccess:
    """One command's access. `check` runs in the proxy's thread, and `ask` on the caller's loop."""

    def __init__(self, sandbox: Sandbox, ask: AskHost | None) -> None:
        self.password = os.urandom(16).hex()
        """What tells the proxy that a connection is this command's."""
        self.tree: ProcessTree | None = None
        self._sandbox, self._ask, self._loop = sandbox, ask, asyncio.get_running_loop()
        self._answers: dict[str, Future[str | None]] = {}
        self._asking: list[asyncio.Task[object]] = []
        self._contacts: dict[str, Contact] = {}

    @property
    def contacts(self) -> tuple[Contact, ...]:
        return tuple(self._contacts.values())

    async def check(self, destination: Destination) -> None:
        """Raises `Denied` unless the command may connect there."""
        name = str(destination)
        if name not in self._contacts and len(self._contacts) >= MAX_DESTINATIONS:
            raise Denied(f"a command may try {MAX_DESTINATIONS} destinations at most")
        self._contacts.setdefault(name, Contact(name, "the command ended before anyone answered"))
        refusal = await self._refusal(destination)
        self._contacts[name] = Contact(name, refusal)
        if refusal:
            raise Denied(f"{name} was refused: {refusal}")

    async def stop_asking(self) -> None:
        """Withdraw the open questions, and ask no more."""
        self._ask = None
        for task in self._asking:
            task.cancel()
        with suppress(asyncio.CancelledError):  # The command has ended, and its outcome stands.
            await asyncio.gather(*self._asking, return_exceptions=True)

    async def _refusal(self, destination: Destination) -> str | None:
        sandbox, name = self._sandbox, str(destination)
        if not _is_within(destination, sandbox.private_hosts):
            return "it is private, and `hosts` under [sandbox] on the remote system must list it"
        is_withheld = is_covered(destination, sandbox.withheld_hosts)
        if is_named(destination, sandbox.hosts) and not is_withheld:
            return None
        if self._ask is None:
            remedy = f'add "{name}" to `hosts` under [sandbox] in config.toml'
            return "a rule denies it or asks about it" if is_withheld else f"{_UNASKED}; {remedy}"
        if name not in self._answers:
            question = self._answer(destination)
            self._answers[name] = asyncio.run_coroutine_threadsafe(question, self._loop)
        return await asyncio.shield(asyncio.wrap_future(self._answers[name]))

    async def _answer(self, destination: Destination) -> str | None:
        if not (self._ask and self.tree and (task := asyncio.current_task())):
            return "the command has ended"
        self._asking.append(task)
        with self.tree.timeout_paused():
            return await self._ask(destination)


def _is_within(destination: Destination, bound: tuple[str, ...] | None) -> bool:
    if bound is None or not destination.private or is_named(destination, bound):
        return True
    name = destination.name
    return name is not None and is_named(Destination(name, destination.port), bound)
