"""Finds the paths that a command made against a rule, also in folders that are not recorded.

A folder is listed once, and again only after its change time has moved. No link is followed.
"""

import os
import posixpath
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias

from flux.changes import UNKNOWN, Rewrite, hash_of
from flux.exceptions import LimitReached, RunError
from flux.system.base import Difference
from flux.system.locked_folders import FOLDER, opened, unlock
from flux.system.path_patterns import PathPattern
from flux.system.restoring import hash_at
from flux.system.secret_search import Stamp, settled_stamp
from flux.system.workspace import Workspace, is_utf8

Covered: TypeAlias = dict[str, bytes | None]
"""The outermost paths that the patterns cover, each with its target if it is a link."""

_MAX_DEPTH = 200


class _Listing(NamedTuple):
    stamp: Stamp | None
    covered: Covered
    folders: list[str]


class ForbiddenPaths:
    """The search of one workspace for what some patterns cover."""

    def __init__(self, workspace: Workspace, patterns: Sequence[PathPattern]) -> None:
        self._workspace, self._patterns = workspace, patterns
        self._listings: dict[str, _Listing] = {}

    def find(self) -> Covered:
        listings: dict[str, _Listing] = {}
        root = os.open(self._workspace.root, FOLDER)
        try:
            self._search(root, "", listings)
        finally:
            os.close(root)
        self._listings = listings
        return {path: link for it in listings.values() for path, link in it.covered.items()}

    def changes_since(self, then: Covered) -> list[Difference]:
        """The new paths and the replaced links. Each is unlocked, so that it can be put back."""
        now = self.find()
        changed = [path for path in now if path not in then or now[path] != then[path]]
        changed += [path for path in then.keys() - now.keys() if then[path] is not None]
        return [
            difference
            for path in filter(is_utf8, changed)
            if path not in then or then[path] is not None
            for difference in self._differences(path, then.get(path))
        ]

    def _search(self, folder: int, prefix: str, listings: dict[str, _Listing]) -> None:
        if prefix.count("/") > _MAX_DEPTH:
            raise LimitReached(f"the workspace's folders nest over {_MAX_DEPTH} deep")
        stamp, listing = settled_stamp(os.fstat(folder)), self._listings.get(prefix)
        if not (listing and stamp and listing.stamp == stamp):
            listing = self._list(folder, prefix, stamp)
        listings[prefix] = listing
        for name in listing.folders:
            with (
                suppress(FileNotFoundError, NotADirectoryError, PermissionError),
                opened(folder, name, unlocking=True) as (inner, _),
            ):
                self._search(inner, f"{prefix}{name}/", listings)

    def _list(self, folder: int, prefix: str, stamp: Stamp | None) -> _Listing:
        listing = _Listing(stamp, {}, [])
        with os.scandir(folder) as entries:
            for entry in entries:
                path = prefix + entry.name
                if path in (".git", ".flux") or self._workspace.hides(path):
                    continue  # The sandbox keeps these read-only.
                if any(pattern.covers(path) for pattern in self._patterns):
                    target = os.readlink(entry.name, dir_fd=folder) if entry.is_symlink() else None
                    listing.covered[path] = os.fsencode(target) if target else None
                elif entry.is_dir(follow_symlinks=False):
                    listing.folders.append(entry.name)
        return listing

    def _differences(self, path: str, target: bytes | None) -> Iterator[Difference]:
        before, after, names = hash_of("link", target) if target else None, None, []
        with suppress(RunError, OSError):
            self._unlock(path)
            after = UNKNOWN
            with self._workspace.entry(path) as entry:
                is_folder = stat.S_ISDIR(os.lstat(entry.name, dir_fd=entry.folder).st_mode)
                after = hash_at(entry)
            if is_folder and path.count("/") < _MAX_DEPTH:
                with self._workspace.folder(path) as folder:
                    names = os.listdir(folder)
        if before != after:
            yield Difference(Rewrite(path, before, after), target)
        for name in filter(is_utf8, names):
            yield from self._differences(f"{path}/{name}", None)

    def _unlock(self, path: str) -> None:
        if parent := posixpath.dirname(path):
            self._unlock(parent)
        with self._workspace.entry(path) as entry:
            unlock(entry.folder, entry.name)
