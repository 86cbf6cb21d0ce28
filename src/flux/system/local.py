"""The `System` of this machine.

Searches run in a thread. Other file operations run inline and never yield, so no other task comes
between a check and the act that it allows.
"""

from __future__ import annotations

import asyncio
import os
import posixpath
import threading
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from flux.changes import FileChange
from flux.exceptions import RunError
from flux.net.destinations import AskHost
from flux.net.messages import Fetch, Fetched
from flux.system.actions import apply, remove_drafts, settle
from flux.system.base import (
    Copy,
    Differences,
    DryRun,
    FileAction,
    FileStat,
    Machine,
    Matches,
    SecretFiles,
    Settlement,
)
from flux.system.commands import Command, Exit, Watch
from flux.system.dry_run import Simulation
from flux.system.files import Missing, NotAFile, NotAFolder, copy_of, count_lines, hash_span
from flux.system.locks import retry_while_busy
from flux.system.outer_folders import NO_OUTER_FOLDERS, OuterFolders
from flux.system.path_patterns import PathPattern
from flux.system.restoring import copy_any
from flux.system.secret_search import SecretSearch
from flux.system.workspace import Workspace, is_outer, work_tree_of

if TYPE_CHECKING:
    from flux.net.network import Network
    from flux.system.folder_snapshots import FolderSnapshots
    from flux.system.processes import Processes


class LocalSystem:
    """The files under `root`, except those in the `hidden` folders, which hold Flux's own state.

    Durable snapshots are kept in the first of those.
    """

    def __init__(
        self,
        root: Path,
        hidden: Sequence[Path] = (),
        environ: Mapping[str, str] = os.environ,
        network: Network | None = None,
        outer: OuterFolders = NO_OUTER_FOLDERS,
    ) -> None:
        self._workspace = Workspace(root, hidden, outer)
        self._hidden, self._environ, self._network = hidden, environ, network
        self._secret_search = lru_cache(maxsize=4)(partial(SecretSearch, self._workspace))

    @cached_property
    def _processes(self) -> Processes:
        from flux.system.processes import Processes

        return Processes(self._workspace, self._hidden, self._environ, self._network)

    @cached_property
    def _snapshots(self) -> FolderSnapshots:
        from flux.system.folder_snapshots import FolderSnapshots
        from flux.system.snapshot_pack import FOLDER

        folder = self._hidden[0] / FOLDER if self._hidden else None
        return FolderSnapshots(self._workspace, folder)

    async def describe(self) -> Machine:
        system = os.uname()
        return Machine(
            workspace=self._workspace.root,
            os=system.sysname.lower(),
            arch=system.machine,
            hostname=system.nodename,
            cpus=os.cpu_count() or 1,
            in_repository=work_tree_of(self._workspace.root) is not None,
            repository=self._workspace.outer.repository,
            added=self._workspace.outer.added,
        )

    async def resolve(
        self, path: str, *, follow: bool = True, assume: bool = False
    ) -> tuple[str, ...]:
        if assume and self._workspace.is_plain(path):
            return (path,)
        return self._workspace.resolve(path, follow=follow)

    async def read(self, path: str) -> bytes:
        return self._workspace.read(path)

    async def copy(self, path: str, *, any_kind: bool = False) -> Copy | None:
        if any_kind:
            return copy_any(self._workspace, path)
        try:
            with self._workspace.open(path) as file:
                return copy_of(file)
        except (Missing, NotAFile, NotAFolder):
            return None

    async def snapshot(self, *, durable: bool, watched: Sequence[PathPattern] = ()) -> str:
        return await self._snapshots.take(durable=durable, watched=watched)

    async def changes_since(self, snapshot: str) -> Differences:
        return await self._snapshots.changes_since(snapshot)

    async def hash(self, path: str, start: int, end: int) -> str:
        with self._workspace.open(path) as file:
            return hash_span(file, start, end)

    async def stat(self, path: str) -> FileStat:
        with self._workspace.open(path) as file:
            status = os.fstat(file.fileno())
            return FileStat(status.st_size, count_lines(file), int(status.st_mtime))

    async def exists(self, path: str) -> bool:
        if self._workspace.root_lacks(path):
            return False
        try:
            with self._workspace.entry(path) as entry:
                return entry.status() is not None
        except (Missing, NotAFolder):
            return False

    async def glob(self, path: str, pattern: str | None, *, ignored: bool = False) -> list[str]:
        from flux.system.environment import without_programs_of
        from flux.system.walking import glob

        workspace, root = self._workspace, self._workspace.root
        if not is_outer(path):
            return await asyncio.to_thread(glob, workspace, path, pattern, ignored, self._environ)
        outer, start = workspace.holding(path)
        environ = without_programs_of(root, self._environ)
        found = await asyncio.to_thread(glob, outer, start, pattern, ignored, environ)
        return sorted(posixpath.relpath(outer.absolute(file), root) for file in found)

    async def grep(
        self,
        paths: Sequence[str],
        pattern: str,
        *,
        literal: bool,
        limit: int | None,
        first_only: bool = False,
    ) -> Matches:
        from flux.system.searching import grep

        return await asyncio.to_thread(
            grep,
            self._workspace,
            paths,
            pattern,
            literal=literal,
            limit=limit,
            first_only=first_only,
        )

    async def secret_files(
        self, patterns: Sequence[str], known: Collection[bytes], *, quick: bool
    ) -> SecretFiles:
        search, stop = self._secret_search(tuple(patterns)).search, threading.Event()
        try:
            return await asyncio.to_thread(search, known, stop, quick=quick)
        finally:
            stop.set()  # A thread cannot be cancelled, and the process would wait for it to exit.

    async def dry_run(self, actions: Sequence[FileAction], *, whole: bool) -> list[DryRun]:
        simulation = Simulation(self._workspace, whole=whole)
        return [simulation.simulate(action) for action in actions]

    async def apply(self, action: FileAction, changes: Sequence[FileChange]) -> None:
        await retry_while_busy(partial(apply, self._workspace, action, changes))

    async def settle(self, changes: Sequence[FileChange]) -> Settlement:
        for change in changes:
            with suppress(RunError):
                await retry_while_busy(partial(remove_drafts, self._workspace, change.path))
        return settle(self._workspace, changes)

    async def check_program(self, command: Command) -> None:
        from flux.system.programs import check_program

        check_program(self._workspace.root, self._environ, command)

    async def trusted_path(self, name: str, writable: Sequence[str]) -> str | None:
        from flux.system.programs import trusted_path

        return trusted_path(self._workspace.root, self._environ, name, writable)

    async def sandbox_problem(self) -> str | None:
        return await self._processes.sandbox_problem()

    async def run(
        self, command: Command, watch: Watch | None = None, ask: AskHost | None = None
    ) -> Exit:
        return await self._processes.run(command, watch, ask)

    async def start(self, command: Command) -> str:
        return await self._processes.start(command)

    async def poll(self, id: str, *, stop: bool) -> Exit | None:
        return await self._processes.poll(id, stop=stop)

    async def serves(self, session: str, port: int, *, on_host: bool = False) -> bool:
        if on_host:
            from flux.system.tcp_table import is_taken_on_host

            return is_taken_on_host(port)
        network = self._processes.network_of(session)
        return bool(network and network.served_at(port))

    async def fetch(self, request: Fetch) -> Fetched:
        from flux.net.fetching import fetch
        from flux.net.network import Network
        from flux.net.urls import is_loopback, parse_url

        url = parse_url(request.url)
        inside = self._processes.network_of(request.session) if is_loopback(url.host) else None
        if inside and (address := inside.served_at(url.port)):
            from flux.system.routing import fetch_inside

            return await fetch_inside(inside, address, request)
        self._network = self._network or Network()
        return await fetch(self._network, request)

    async def aclose(self) -> None:
        if "_processes" in vars(self):
            await self._processes.aclose()
        if "_snapshots" in vars(self):
            await self._snapshots.aclose()
        if self._network:
            await self._network.aclose()
