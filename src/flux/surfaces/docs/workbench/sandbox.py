"""The workbench's sandbox: a run has the scratch folder and the mock model, and nothing else.

Policy denies what would reach further. Were it to let a call through, the system refuses it too.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from msgspec.structs import replace

from flux.built_in import WITH_SHELL
from flux.changes import FileChange
from flux.envelope.operation import Operation
from flux.envelope.rules import parse_rule
from flux.envelope.services import Event
from flux.exceptions import Denied
from flux.host.host import Host
from flux.interpreter.registered import REGISTER
from flux.models.base import Model
from flux.settings.config import default_config
from flux.surfaces.docs.workbench.limits import MIB, Limits
from flux.system.base import Append, Delete, FileAction, Machine, Move, Write
from flux.system.local import LocalSystem

CALLER, FILE = "you", "workbench.flux"
_MODEL = "mock"
_LONGEST_PATH = 200
_HARMLESS = {"read", "write_file", "delete", "model"}


def _lack(operation: Operation) -> str | None:
    """What the workbench would need for it."""
    if operation.name.startswith("git_"):
        return "git"
    if operation.name == REGISTER:
        return "Flux home"
    if "network" in operation.effects:
        return "network"
    if operation.name.startswith("proc.") or operation.effects - _HARMLESS:
        return "processes"
    return None


UNAVAILABLE = {name: lack for name, operation in WITH_SHELL.items() if (lack := _lack(operation))}
POLICY = default_config().policy.adding(
    parse_rule(name, "deny", f"the workbench, which has no {lack}")
    for name, lack in UNAVAILABLE.items()
)


class ScratchSystem(LocalSystem):
    def __init__(self, folder: Path, limits: Limits) -> None:
        super().__init__(folder, environ={})
        self._folder, self._limits = folder, limits

    async def describe(self) -> Machine:
        return replace(await super().describe(), hostname="workbench", in_repository=False)

    async def apply(self, action: FileAction, changes: Sequence[FileChange]) -> None:
        if not isinstance(action, Delete):
            self._check_room(action)
        await super().apply(action, changes)

    def _check_room(self, action: FileAction) -> None:
        """What an edit adds is not known here, so the next action meets that."""
        path = action.target if isinstance(action, Move) else action.path
        if len(path) > _LONGEST_PATH:
            raise Denied(f"a path in the workbench has at most {_LONGEST_PATH} characters")
        there, limits = set(self._folder.rglob("*")), self._limits
        entries = there | {self._folder / part for part in (Path(path), *Path(path).parents[:-1])}
        size = sum(entry.stat().st_size for entry in there if entry.is_file())
        size += len(action.content) if isinstance(action, Write | Append) else 0
        if size > limits.scratch_mib * MIB or len(entries) > limits.scratch_entries:
            raise Denied(limits.reached("scratch"))

    async def sandbox_problem(self) -> str | None:
        raise Denied("the workbench has no processes")

    async def run(self, *_: object, **__: object) -> NoReturn:
        raise Denied("the workbench has no processes")

    start = poll = run

    async def fetch(self, request: object) -> NoReturn:
        raise Denied("the workbench has no network")


class ScratchHost(Host):
    """A host with no config or environment, and so no plugin, Exchange, key or secret."""

    def __init__(self, folder: Path, limits: Limits, listener: Callable[[Event], None]) -> None:
        config = replace(default_config(), policy=POLICY, enable_shell=True, model=_MODEL)
        system = ScratchSystem(folder, limits)
        super().__init__(
            folder, config=config, caller=CALLER, system=system, environ={}, listener=listener
        )

    def model(self, name: str | None) -> Model:
        if name != _MODEL:  # A role's file can name one.
            raise Denied(f"the workbench has no model but {_MODEL}")
        return super().model(name)
