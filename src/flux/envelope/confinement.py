"""Decides whether a call's command runs in the sandbox. The gate asks once for each call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from flux.envelope.command_lines import words_of
from flux.envelope.rules import covers_command
from flux.exceptions import Denied
from flux.journal.records import Subject
from flux.values import Object

if TYPE_CHECKING:
    from flux.envelope.modes import Mode
    from flux.envelope.operation import Call, Operation
    from flux.envelope.services import RunServices
    from flux.system.commands import Sandbox

UNCONFINED = "unconfined"
"""The parameter with which a call asks to leave the sandbox. Its value is the reason."""


class Confinement(Struct, frozen=True):
    """Where a call's command runs. By default that is outside the sandbox, as in `ask` mode."""

    confined: bool = False
    why_not: str | None = None
    """Why it is not confined, though the mode or a setting confines other commands."""
    requested: bool = False
    """Whether the call itself asks to leave the sandbox."""
    unavailable: bool = False
    """Whether it is not confined because the sandbox does not work."""
    read_only: bool = False
    """Whether the workspace is, as the mode was `plan` when the call was judged."""
    search_path: str | None = None
    """For a command in `[sandbox] outside`, a PATH that no confined command can have changed."""


CONFINED = Confinement(confined=True)
NOT_CONFINED = Confinement()


def is_confined(call: Call) -> bool:
    return call.confinement.confined


def is_contained(sandbox: Sandbox) -> bool:
    """Whether it opens neither the whole network nor a folder outside the workspace."""
    return not (sandbox.network or sandbox.writable)


class Confiner:
    """Decides the confinement of one run's calls."""

    def __init__(self, run: RunServices) -> None:
        self._run = run
        self._problem: str | None = None
        self._has_probed = False

    async def decide(
        self, mode: Mode, operation: Operation, arguments: Object, subjects: Sequence[Subject]
    ) -> Confinement:
        if not operation.runs_commands:
            return NOT_CONFINED
        if arguments.get(UNCONFINED, "").strip():
            return Confinement(why_not="it asks to leave the sandbox", requested=True)
        settings = self._run.settings
        is_required = settings.confines(assume_yes=self._run.approvals.assume_yes)
        if not is_required and mode == "ask":
            return NOT_CONFINED
        if path := await self._outside_path(subjects):
            return Confinement(why_not="it is listed in [sandbox] outside", search_path=path)
        confined = Confinement(confined=True, read_only=mode == "plan")
        if is_required:
            return confined
        if settings.no_sandbox:
            return Confinement(why_not="--no-sandbox turns the sandbox off")
        if problem := await self._sandbox_problem():
            return Confinement(why_not=f"there is no sandbox: {problem}", unavailable=True)
        return confined

    async def check(self, call: Call) -> None:
        """Raises `Denied` if the system would not run the command where it was decided to run."""
        name = call.operation.name
        if call.confinement.requested and (await self._run.system.describe()).confines:
            raise Denied(f"{name} cannot leave the sandbox: the remote system confines everything")
        needs_sandbox = is_confined(call) and not call.operation.is_read
        if needs_sandbox and (problem := await self._sandbox_problem()):
            raise Denied(f"{name} must run in the sandbox, but {problem}")

    async def _sandbox_problem(self) -> str | None:
        if not self._has_probed:
            self._problem, self._has_probed = await self._run.system.sandbox_problem(), True
        return self._problem

    async def _outside_path(self, subjects: Sequence[Subject]) -> str | None:
        """The PATH to run a listed command with, if the workspace cannot supply its program."""
        settings, system = self._run.settings, self._run.system
        match subjects:
            case [Subject("process", command, plain=True)] if settings.outside:
                words = words_of(command)
                listed = map(words_of, settings.outside)
                if any(covers_command(entry, words, narrowly=True) for entry in listed):
                    if (await system.describe()).confines:
                        return None
                    return await system.trusted_path(words[0], settings.sandbox.writable)
        return None
