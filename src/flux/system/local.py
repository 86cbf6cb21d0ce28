"""The `System` of this machine.

Searches run in a thread. All else runs inline and never yields, so no other task comes between
a check and the act that it allows.
"""

import asyncio
import os
from collections.abc import Sequence
from pathlib import Path

from flux.changes import FileChange
from flux.system import searching, walking
from flux.system.actions import apply, settle
from flux.system.base import FileAction, FileStat, Machine, Match, Rehearsal, Settlement
from flux.system.files import Missing, NotAFolder, count_lines
from flux.system.rehearsal import Stage
from flux.system.workspace import Workspace


class LocalSystem:
    """The files under `root`, except those in the `hidden` folders, which hold Flux's own state."""

    def __init__(self, root: Path, hidden: Sequence[Path] = ()) -> None:
        self._workspace = Workspace(root, hidden)

    async def describe(self) -> Machine:
        system = os.uname()
        return Machine(
            workspace=self._workspace.root,
            os=system.sysname.lower(),
            arch=system.machine,
            hostname=system.nodename,
            cpus=os.cpu_count() or 1,
        )

    async def resolve(self, path: str, *, follow: bool = True) -> tuple[str, ...]:
        return self._workspace.resolve(path, follow=follow)

    async def read(self, path: str) -> bytes:
        return self._workspace.read(path)

    async def stat(self, path: str) -> FileStat:
        with self._workspace.open(path) as file:
            status = os.fstat(file.fileno())
            return FileStat(status.st_size, count_lines(file), int(status.st_mtime))

    async def exists(self, path: str) -> bool:
        try:
            with self._workspace.entry(path) as entry:
                return entry.status() is not None
        except (Missing, NotAFolder):
            return False

    async def glob(self, path: str, pattern: str | None) -> list[str]:
        return await asyncio.to_thread(walking.glob, self._workspace, path, pattern)

    async def grep(
        self, paths: Sequence[str], pattern: str, *, literal: bool, limit: int | None
    ) -> list[Match]:
        return await asyncio.to_thread(
            searching.grep, self._workspace, paths, pattern, literal=literal, limit=limit
        )

    async def rehearse(self, actions: Sequence[FileAction], *, whole: bool) -> list[Rehearsal]:
        stage = Stage(self._workspace, whole=whole)
        return [stage.play(action) for action in actions]

    async def apply(self, action: FileAction, changes: Sequence[FileChange]) -> None:
        apply(self._workspace, action, changes)

    async def settle(self, changes: Sequence[FileChange]) -> Settlement:
        return settle(self._workspace, changes)
