"""What the server allows, whatever a client asks. A client can only narrow it."""

from msgspec.structs import replace

from flux.envelope.settings import Settings
from flux.exceptions import Denied
from flux.net.destinations import AskHost
from flux.net.messages import Fetch, Fetched
from flux.net.urls import is_listed
from flux.surfaces.system_server import git_calls
from flux.system.base import Machine, System
from flux.system.commands import Command, Exit


class Bounds:
    """The server's limits. With `no_sandbox`, a command is confined only as its client asks."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def describe(self, system: System) -> Machine:
        return replace(await system.describe(), confines=not self._settings.no_sandbox)

    def narrowed(self, command: Command) -> Command:
        command = replace(command, inherit=_shared(command.inherit, self._settings.inherit))
        if self._settings.no_sandbox:
            return command
        own = self._settings.sandbox
        asked = command.sandbox or replace(own, hosts=())  # The client judges each host.
        if not asked.narrows:
            asked = replace(asked, network=own.network, writable=own.writable)
        sandbox = replace(
            asked,
            narrows=True,
            network=own.network and asked.network,
            writable=_shared(asked.writable, own.writable),
            private_hosts=(*own.hosts, *self._settings.private_web),
        )
        return replace(command, sandbox=sandbox)

    async def run(self, command: Command, system: System, ask: AskHost | None = None) -> Exit:
        narrowed = self.narrowed(command)
        if command.git is None or self._settings.no_sandbox:
            return await system.run(narrowed, ask=ask)
        await git_calls.check(command, system)
        runs_nothing_else = command.git == "read" or git_calls.asks_for_a_setting(command)
        if runs_nothing_else and await system.sandbox_problem():
            narrowed = replace(narrowed, sandbox=command.sandbox)
        return await system.run(narrowed)

    async def start(self, command: Command, system: System) -> str:
        if command.git:
            raise Denied("the git operations run nothing in the background")
        return await system.start(self.narrowed(command))

    async def fetch(self, request: Fetch, system: System) -> Fetched:
        ours, theirs = self._settings.private_web, request.grants
        grants = (*_covered(theirs, ours), *_covered(ours, theirs))
        return await system.fetch(replace(request, grants=grants))


def _shared(asked: tuple[str, ...], own: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(item for item in asked if item in own)


def _covered(grants: tuple[str, ...], others: tuple[str, ...]) -> list[str]:
    """The grants that the other end has too, or whose one host falls under one of its own."""
    return [g for g in grants if g in others or ("/" not in g and is_listed(g, others))]
