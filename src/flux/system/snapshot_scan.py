"""Brings the index of a pack up to date with the workspace. No link is followed.

A folder is listed again only once its change time has moved, and a file is read again only once its
own has. So a scan that finds nothing new costs one `stat` for each path.
"""

import os
import stat
import threading
import time
from collections import defaultdict
from collections.abc import Container
from contextlib import ExitStack, suppress
from operator import attrgetter

from msgspec import Struct

from flux.exceptions import LimitReached, RunError
from flux.system.generated_folders import GeneratedFolders
from flux.system.locked_folders import FOLDER, opened
from flux.system.snapshot_pack import Entries, Node, Pack
from flux.system.workspace import Workspace
from flux.values import MAX_VALUE_BYTES

MAX_PATHS = 500_000
MAX_DEPTH = 100
MAX_BYTES = 1024**3
"""Once the copies come to this, only small files are added, up to as much again."""
SMALL_BYTES = 256 * 1024

_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_PLACEHOLDER_MODE = stat.S_ISVTX | 0o755
"""That of the empty folders which the sandbox makes to mount on, while a command runs."""
_SECOND_NS = 10**9
_TICK_NS = 50_000_000
_stamp_of = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino")


class _Listing(Struct, gc=False):
    """A folder as it was last seen. A stamp is None where it cannot be trusted."""

    stamp: int | None = None
    files: list[str] = []
    """Links too."""
    stamps: list[int | None] = []
    folders: list[str] = []


class Scanner:
    def __init__(
        self, workspace: Workspace, pack: Pack, index: dict[str, Node], sources: Container[str]
    ) -> None:
        self._sources, self._has_scanned = sources, bool(index)
        self._workspace, self._pack = workspace, pack
        self.index = index
        self.kept_bytes = sum(map(_size, index.values()))
        self.replaced: Entries = {}
        """What the index held before, for each path that has changed. The caller empties it."""
        self._listings: defaultdict[str, _Listing] = defaultdict(_Listing)
        for path, node in index.items():
            folder, slash, name = path.rpartition("/")
            listing = self._listings[folder + slash]
            if stat.S_ISDIR(node.mode):
                listing.folders.append(name)
            else:
                listing.files.append(name)
                listing.stamps.append(None)

    def scan(self, stop: threading.Event) -> None:
        self._stop, self._began = stop, time.time_ns()
        self._generated = GeneratedFolders(self._workspace)
        root = os.open(self._workspace.root, FOLDER)
        try:
            self._scan_folder(root, "", os.fstat(root))
            self._has_scanned = True
        finally:
            os.close(root)

    def _scan_folder(self, folder: int, prefix: str, status: os.stat_result) -> None:
        if self._stop.is_set():
            raise RunError("the scan was cancelled")
        listing = self._listings[prefix]
        if listing.stamp != hash(_stamp_of(status)):
            self._list(folder, prefix, listing)
            listing.stamp = self._trusted_stamp(status)
        stamps, lstat = listing.stamps, os.lstat
        for position, name in enumerate(listing.files):
            try:
                found = lstat(name, dir_fd=folder)
            except FileNotFoundError:
                self._set(prefix + name, None)
                continue
            if stamps[position] != hash(_stamp_of(found)):
                self._set(prefix + name, self._node_of(folder, name, prefix + name, found))
                stamps[position] = self._trusted_stamp(found)
        for name in listing.folders:
            self._enter(folder, name, prefix + name)

    def _list(self, folder: int, prefix: str, listing: _Listing) -> None:
        files, folders = [], []
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name != ".git" and not self._workspace.hides(prefix + entry.name):
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.name)
                    else:
                        files.append(entry.name)
        if len(self.index) + len(files) - len(listing.files) > MAX_PATHS:
            raise LimitReached(f"the workspace has over {MAX_PATHS:,} files")
        for name in {*listing.files}.difference(files) | {*listing.folders}.difference(folders):
            self._forget(prefix + name)
        stamps = dict(zip(listing.files, listing.stamps, strict=True))
        listing.files, listing.folders = files, folders
        listing.stamps = [stamps.get(name) for name in files]

    def _enter(self, parent: int, name: str, path: str) -> None:
        known = self.index.get(path)
        # A folder that was unreadable from the start stays shut. One that became so does not.
        unlocking = not known.left_out if known else self._has_scanned
        with ExitStack() as held:
            try:
                folder, status = held.enter_context(opened(parent, name, unlocking=unlocking))
            except PermissionError:
                self._leave_out(path, os.lstat(name, dir_fd=parent))
                return
            except OSError:  # It has just gone, or been replaced.
                self._forget(path)
                return
            if stat.S_IMODE(status.st_mode) == _PLACEHOLDER_MODE and not os.listdir(folder):
                self._forget(path)
                return
            listing = self._listings.get(f"{path}/")
            # A folder that has recorded files stays recorded, whatever appears in it.
            is_recorded = path in self._sources or (listing and (listing.files or listing.folders))
            if not is_recorded and self._is_left_out(folder, path, status, known):
                self._leave_out(path, status)
                return
            if known is None or known.mode != status.st_mode or known.left_out:
                self._set(path, Node(status.st_mode))
            try:
                self._scan_folder(folder, f"{path}/", status)
            except PermissionError:  # It can be listed, but not entered.
                self._leave_out(path, status)

    def _is_left_out(
        self, folder: int, path: str, status: os.stat_result, known: Node | None
    ) -> bool:
        if known and known == _left_out(status):
            return True
        return path.count("/") >= MAX_DEPTH or self._generated.includes(folder, path)

    def _leave_out(self, path: str, status: os.stat_result) -> None:
        self._set(path, _left_out(status))

    def _node_of(self, folder: int, name: str, path: str, status: os.stat_result) -> Node | None:
        """None for a pipe, a socket or a device."""
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            return None
        known = self.index.get(path)
        room = MAX_BYTES * (2 if status.st_size <= SMALL_BYTES else 1) - self.kept_bytes
        if status.st_size <= min(MAX_VALUE_BYTES, room + _size(known)):
            with suppress(OSError):
                data = _read(folder, name, status)
                if known and _size(known) == len(data) and self._pack.read(known.blob) == data:
                    return Node(status.st_mode, known.blob)
                if not (known and known.version == version_of(status)):
                    return Node(status.st_mode, self._pack.add(data))
        return Node(status.st_mode, version=version_of(status))

    def _forget(self, path: str) -> None:
        self._set(path, None)
        if listing := self._listings.pop(f"{path}/", None):
            for name in (*listing.files, *listing.folders):
                self._forget(f"{path}/{name}")

    def _set(self, path: str, node: Node | None) -> None:
        if (known := self.index.get(path)) == node:
            return
        self.replaced.setdefault(path, known)
        self.kept_bytes += _size(node) - _size(known)
        if node:
            self.index[path] = node
        else:
            del self.index[path]

    def _trusted_stamp(self, status: os.stat_result) -> int | None:
        """None if another change could follow within the same tick of the file system's clock."""
        tick = _TICK_NS if status.st_ctime_ns % _SECOND_NS else 2 * _SECOND_NS
        return hash(_stamp_of(status)) if status.st_ctime_ns + tick < self._began else None


def _read(folder: int, name: str, status: os.stat_result) -> bytes:
    if stat.S_ISLNK(status.st_mode):
        return os.fsencode(os.readlink(name, dir_fd=folder))
    descriptor = os.open(name, _FILE, dir_fd=folder)
    try:
        data = os.read(descriptor, status.st_size)
        while len(data) < status.st_size and (more := os.read(descriptor, status.st_size)):
            data += more
        return data
    finally:
        os.close(descriptor)


def _left_out(status: os.stat_result) -> Node:
    return Node(status.st_mode, version=version_of(status), left_out=True)


def version_of(status: os.stat_result) -> int:
    return hash((status.st_mtime_ns, status.st_size, status.st_ino))


def _size(node: Node | None) -> int:
    return node.blob.size if node and node.blob else 0
