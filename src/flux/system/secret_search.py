"""Finds the secret files in the repository around a workspace, whether or not git ignores them.

A folder is listed once, and again only after its change time has moved, as it does whenever a name
in it comes or goes. So every search but the first costs one `stat` for each folder.
"""

import hashlib
import os
import posixpath
import stat
import threading
import time
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import NamedTuple, TypeAlias

from flux.exceptions import RunError
from flux.system.base import SecretFile, SecretFiles
from flux.system.files import Entry
from flux.system.globs import compile_glob
from flux.system.secret_contents import may_hold_credentials
from flux.system.secret_names import NOT_SEARCHED, is_test_key, is_usual_secret_file
from flux.system.workspace import Workspace, work_tree_of

QUICK_ENTRIES = 2000
"""A quick search enters no more folders once it has passed this many names."""
MOST_TEST_KEYS = 25
"""Masking a private key costs about 8 ms and half a megabyte."""
MAX_BYTES = 16 * 1024 * 1024

_CLOCK_STEP_NS = 2_000_000_000
_INHERITED = (".env", ".env.local", ".envrc")
"""What programs load from any folder above theirs. With no repository, only these count there."""
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")

Stamp: TypeAlias = tuple[int, int, int]


class _Listing(NamedTuple):
    stamp: Stamp | None
    entries: int
    folders: list[str]
    secret_files: list[str]
    test_keys: list[str]


class SecretSearch:
    """The search for the usual secret files and those that match `patterns`. Threads share it."""

    def __init__(self, workspace: Workspace, patterns: Sequence[str]) -> None:
        self._workspace = workspace
        self._prefix = workspace.root.rstrip("/") + "/"
        self._matchers = [compile_glob(pattern, ignore_case=True) for pattern in patterns]
        # A pattern may be a plain path, and lead where the search does not go.
        self._named = [
            self._prefix + pattern.lstrip("/")
            for pattern in patterns
            if ".." not in pattern.split("/") and "\0" not in pattern
        ]
        if work_tree_of(workspace.root) is None:
            above = PurePosixPath(workspace.root).parents
            self._named += [str(folder / name) for folder in above for name in _INHERITED]
        self._listings: dict[str, _Listing] = {}
        self._digests: dict[str, tuple[Stamp | None, bytes]] = {}
        self._lock = threading.Lock()

    def search(
        self, known: Collection[bytes], stop: threading.Event, *, quick: bool
    ) -> SecretFiles:
        """Find the secret files whose digests are not `known`. Setting `stop` ends it early."""
        with self._lock:
            paths, complete = self._paths(quick, stop)
            files = (self._unless_known(path, known) for path in dict.fromkeys(paths))
            return SecretFiles(tuple(filter(None, files)), complete)

    def _paths(self, quick: bool, stop: threading.Event) -> tuple[list[str], bool]:
        """Absolute paths, the nearest first, and whether they are all."""
        starts = list(dict.fromkeys([*self._root_and_above(), *self._workspace.outer.added]))
        pending, paths, test_keys, entries = deque(starts), [], [], 0
        visited: dict[str, _Listing] = {}
        while pending and not stop.is_set():
            if quick and entries > QUICK_ENTRIES and len(visited) >= len(starts):
                break
            folder = pending.popleft()
            if folder not in visited and (listing := self._listing(folder)):
                visited[folder] = listing
                pending += listing.folders
                paths += listing.secret_files
                test_keys += listing.test_keys
                entries += listing.entries
        if pending:
            self._listings.update(visited)
        else:
            self._listings = visited
        return paths + test_keys[:MOST_TEST_KEYS] + self._named, not pending

    def _root_and_above(self) -> Iterator[str]:
        folder = self._workspace.root
        top = work_tree_of(folder) or folder
        yield folder
        while folder != top:
            yield (folder := posixpath.dirname(folder))

    def _listing(self, folder: str) -> _Listing | None:
        try:
            status, listing = os.lstat(folder), self._listings.get(folder)
            if listing and listing.stamp == (status.st_ino, status.st_size, status.st_ctime_ns):
                return listing
            return (
                self._list(folder, settled_stamp(status)) if stat.S_ISDIR(status.st_mode) else None
            )
        except OSError:
            return None

    def _list(self, folder: str, stamp: Stamp | None) -> _Listing:
        relative = posixpath.relpath(folder, self._workspace.root)
        prefix = "" if relative == "." else f"{relative}/"
        with os.scandir(folder) as scan:
            entries = sorted(scan, key=lambda entry: entry.name)
        listing = _Listing(stamp, len(entries), [], [], [])
        for entry in entries:
            path = prefix + entry.name
            if not entry.is_dir(follow_symlinks=False):
                if self._matchers and self._is_listed(path):
                    listing.secret_files.append(entry.path)
                elif is_usual_secret_file(path):
                    kind = listing.test_keys if is_test_key(path) else listing.secret_files
                    kind.append(entry.path)
            elif not (
                entry.name in NOT_SEARCHED
                or entry.path in _KERNEL_FOLDERS
                or self._workspace.hides(path)
            ):
                listing.folders.append(entry.path)
        return listing

    def _is_listed(self, path: str) -> bool:
        """Whether a pattern matches the file, or a folder that it is in."""
        while path and not any(matches(path) for matches in self._matchers):
            path = path.rpartition("/")[0]
        return bool(path)

    def _unless_known(self, path: str, known: Collection[bytes]) -> SecretFile | None:
        with suppress(OSError, RunError):
            stamp = settled_stamp(os.stat(path))
            last_stamp, digest = self._digests.get(path, (None, b""))
            if stamp and stamp == last_stamp and digest in known:
                return None
            real = os.path.realpath(path)
            content = _read(real)
            digest = hashlib.sha256(os.fsencode(path) + b"\0" + content).digest()[:16]
            self._digests[path] = stamp, digest
            if digest not in known:
                name = os.fsencode(posixpath.basename(path)).decode(errors="replace")
                return SecretFile(name, content, digest, outside=not self._is_inside(real))
        return None

    def _is_inside(self, real: str) -> bool:
        path = real.removeprefix(self._prefix)
        return path != real and not self._workspace.hides(path)


def settled_stamp(status: os.stat_result) -> Stamp | None:
    """A value that any change alters. None if the file changed too recently to be sure of that."""
    if time.time_ns() - status.st_ctime_ns < _CLOCK_STEP_NS:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def is_free_of_credentials(path: str) -> bool:
    """Whether the secret file at this absolute path can be read, and holds none."""
    try:
        return not may_hold_credentials(path, _read(path))
    except (OSError, RunError):
        return False


def _read(real: str) -> bytes:
    """A regular file's first bytes. No link is followed, so `real` is where they came from."""
    *folders, name = real.split("/")[1:]
    flags = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
    folder = os.open("/", flags)
    try:
        for step in folders:
            parent, folder = folder, os.open(step, flags, dir_fd=folder)
            os.close(parent)
        with Entry(folder, name, real).open() as file:
            return file.read(min(MAX_BYTES, os.fstat(file.fileno()).st_size))
    finally:
        os.close(folder)
