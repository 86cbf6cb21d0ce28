"""Snapshots of the workspace, and what has changed since one of them.

All of a system's snapshots share one pack, so the workspace is copied once and then topped up.
The work is done in a thread, one scan at a time.
"""

import asyncio
import os
import stat
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TypeVar

from flux.changes import UNKNOWN, Kind, Rewrite, hash_of
from flux.exceptions import RunError
from flux.system.base import Difference, Differences
from flux.system.files import hash_rest
from flux.system.forbidden_paths import Covered, ForbiddenPaths
from flux.system.generated_folders import SourceFolders, is_cache
from flux.system.path_patterns import PathPattern
from flux.system.snapshot_pack import Blob, Entries, Node, Pack
from flux.system.snapshot_scan import Scanner, version_of
from flux.system.workspace import Workspace, is_utf8
from flux.values import MAX_VALUE_BYTES

T = TypeVar("T")

MAX_OLD_BYTES = 2 * MAX_VALUE_BYTES
"""How much old content one comparison gives, the smallest files first."""
MAX_NEW_BYTES = 16 * 1024 * 1024
"""How much new content it gives, for diffs."""
_LARGEST_DIFFED = 1024 * 1024
_SPARE_BYTES = 256 * 1024 * 1024
_KINDS: dict[int, Kind] = {stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}


class _Copy:
    """A pack with its index, and the snapshots that are open on it."""

    def __init__(
        self, workspace: Workspace, pack: Pack, index: dict[str, Node], sources: SourceFolders
    ) -> None:
        self._workspace, self.pack = workspace, pack
        self._scanner = Scanner(workspace, pack, index, sources)
        self.open: dict[str, Entries] = {}
        """For each snapshot, what it had at the paths that have changed since."""
        self.close = weakref.finalize(self, _close, pack, self.open)

    @property
    def is_wasteful(self) -> bool:
        """Whether most of the pack is old versions that no snapshot needs."""
        return not self.open and self.pack.size > 2 * self._scanner.kept_bytes + _SPARE_BYTES

    def take(self, stop: threading.Event) -> str:
        frame = self._scan(stop)
        id = f"{self.pack.name}-{frame.offset}-{frame.size}-{frame.checksum}-{os.urandom(4).hex()}"
        self.open[id] = {}
        return id

    def changes_since(self, id: str, stop: threading.Event) -> Differences:
        try:
            self._scan(stop)
        finally:
            then = self.open.pop(id)
        paths, unrecorded = [], {}
        old_room, new_room = MAX_OLD_BYTES, MAX_NEW_BYTES
        unseen = tuple(self._once_left_out(then))
        for path, old in sorted(then.items(), key=lambda entry: _size(entry[1])):
            new = self._scanner.index.get(path)
            if old is None and f"{path}/".startswith(unseen):
                continue
            if not is_utf8(path):
                shown = os.fsencode(path).decode(errors="backslashreplace")
                unrecorded[shown] = "its name is not valid UTF-8"
                continue
            if old != new and any(node and node.left_out for node in (old, new)):
                if is_cache(path):
                    continue
                unrecorded[path] = "what this folder holds is not recorded"
                if not (old and new):
                    continue
            if old != new and (found := self._difference(path, old, new, old_room, new_room)):
                old_room -= len(found.before or b"")
                new_room -= len(found.after or b"")
                paths.append(found)
        return Differences(tuple(sorted(paths, key=lambda each: each.change.path)), unrecorded)

    def _once_left_out(self, then: Entries) -> Iterator[str]:
        """The folders that were left out, also under a new name. What they hold may not be new."""
        versions = {old.version for old in then.values() if old and old.left_out}
        for path, old in then.items() if versions else ():
            with suppress(OSError):
                status = os.lstat(f"{self._workspace.root}/{path}")
                if (old and old.left_out) or version_of(status) in versions:
                    yield f"{path}/"

    def _scan(self, stop: threading.Event) -> Blob:
        scanner = self._scanner
        scanner.scan(stop)
        frame = self.pack.add_frame({path: scanner.index.get(path) for path in scanner.replaced})
        for then in self.open.values():
            then |= scanner.replaced | then
        scanner.replaced = {}
        return frame

    def _difference(
        self, path: str, old: Node | None, new: Node | None, old_room: int, new_room: int
    ) -> Difference | None:
        before, after = self._content(old), self._content(new)
        change = Rewrite(path, _hash(old, before), _hash(new, after))
        old_mode, new_mode = (stat.S_IMODE(node.mode) if node else None for node in (old, new))
        if change.before == change.after != UNKNOWN and old_mode == new_mode:
            return None
        if change.after == UNKNOWN:
            change = Rewrite(path, change.before, self._hash_on_disk(path))
        if before and len(before) > old_room:
            before = None
        if after and (len(after) > min(new_room, _LARGEST_DIFFED) or b"\0" in after):
            after = None
        return Difference(change, before, after, old_mode, new_mode)

    def _content(self, node: Node | None) -> bytes | None:
        if node is None:
            return None
        return b"" if stat.S_ISDIR(node.mode) else self.pack.read(node.blob)

    def _hash_on_disk(self, path: str) -> str:
        try:
            with self._workspace.open(path) as file:
                return hash_rest(file)
        except RunError:
            return UNKNOWN


class Snapshots:
    """The snapshots of one workspace. Durable ones are kept in `folder`."""

    def __init__(self, workspace: Workspace, folder: Path | None) -> None:
        self._workspace, self._folder = workspace, folder
        self._copy: _Copy | None = None
        self._last: tuple[str, Differences] | None = None
        """The latest comparison, for a remote client whose reply was lost."""
        self._lock = threading.Lock()
        self._search = lru_cache(maxsize=8)(partial(ForbiddenPaths, workspace))
        self._watched: dict[str, tuple[ForbiddenPaths, Covered]] = {}

    @cached_property
    def _sources(self) -> SourceFolders:
        return SourceFolders(self._workspace.root, self._folder and self._folder.parent)

    async def take(self, *, durable: bool, watched: Sequence[PathPattern] = ()) -> str:
        return await self._in_thread(partial(self._take, durable, tuple(watched)))

    async def changes_since(self, id: str) -> Differences:
        return await self._in_thread(partial(self._changes_since, id))

    async def aclose(self) -> None:
        await self._in_thread(lambda stop: self._discard())

    def _take(self, durable: bool, watched: tuple[PathPattern, ...], stop: threading.Event) -> str:
        self._last = None
        covered = self._search(watched).find() if watched else {}
        if self._copy is None or self._copy.is_wasteful:
            self._discard()
            pack = Pack.create(self._folder if durable else None)
            self._copy = _Copy(self._workspace, pack, {}, self._sources)
        id = self._copy.take(stop)
        if stop.is_set():
            del self._copy.open[id]
        elif watched:
            self._watched[id] = self._search(watched), covered
        return id

    def _changes_since(self, id: str, stop: threading.Event) -> Differences:
        if self._last is None or self._last[0] != id:
            if self._copy and id in self._copy.open:
                self._last = id, self._compare(self._copy, id, stop)
            else:
                self._last = id, self._changes_since_crash(id, stop)
            changes = (each.change for each in self._last[1].paths)
            self._sources.note(change.path for change in changes if change.before is None)
        return self._last[1]

    def _compare(self, copy: _Copy, id: str, stop: threading.Event) -> Differences:
        if id not in self._watched:
            return copy.changes_since(id, stop)
        search, covered = self._watched.pop(id)
        try:
            paths = {each.change.path: each for each in search.changes_since(covered)}
        except BaseException:
            del copy.open[id]
            raise
        try:
            found = copy.changes_since(id, stop)
        except (RunError, OSError) as error:
            if not paths:
                raise
            found = Differences(unrecorded={".": str(error)})  # They are still to be put back.
        unrecorded = {path: why for path, why in found.unrecorded.items() if path not in paths}
        paths |= {each.change.path: each for each in found.paths}
        return Differences(tuple(paths[path] for path in sorted(paths)), unrecorded)

    def _changes_since_crash(self, id: str, stop: threading.Event) -> Differences:
        """The pack stays until it is swept, as the crash may have cut other commands short."""
        try:
            name, *numbers, _ = id.split("-")
            frame, pack = Blob(*map(int, numbers)), Pack.reopen(self._folder, name)
        except (OSError, ValueError, TypeError):
            raise RunError("the workspace's snapshot is no longer kept") from None
        try:
            copy = _Copy(self._workspace, pack, pack.index_at(frame), self._sources)
            copy.close.detach()
            copy.open[id] = {}
            return copy.changes_since(id, stop)
        finally:
            pack.close(keep=True)

    def _discard(self) -> None:
        if self._copy:
            self._copy.close()
        self._copy = None

    async def _in_thread(self, work: Callable[[threading.Event], T]) -> T:
        stop = threading.Event()

        def alone() -> T:
            with self._lock:
                return work(stop)

        try:
            return await asyncio.to_thread(alone)
        except OSError as error:
            raise RunError(f"the workspace cannot be copied: {error.strerror or error}") from None
        finally:
            stop.set()  # A thread cannot be cancelled, and the process would wait for it to exit.


def _close(pack: Pack, open: dict[str, Entries]) -> None:
    """A snapshot that is still open belongs to a command that will be in doubt."""
    pack.close(keep=bool(open))


def _hash(node: Node | None, content: bytes | None) -> str | None:
    if node is None:
        return None
    if content is None:
        return UNKNOWN
    return hash_of(_KINDS.get(stat.S_IFMT(node.mode), "file"), content)


def _size(node: Node | None) -> int:
    return node.blob.size if node and node.blob else 0
