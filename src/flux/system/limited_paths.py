"""Finds the files and folders that a command's `PathLimits` cover, for the sandbox to mount.

A folder is listed once, and again only after its change time has moved.
"""

import os
import posixpath
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple, TypeAlias

from flux.system.environment import within
from flux.system.path_limits import PathLimits
from flux.system.secret_names import NOT_SEARCHED
from flux.system.secret_search import Stamp, settled_stamp

Limit: TypeAlias = Literal["hidden", "read"]

_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")


class _Listing(NamedTuple):
    stamp: Stamp | None
    limited: dict[str, Limit]
    """The entries that have a stricter limit than the folder."""
    folders: list[str]
    """Those to enter, with the links that a pattern leads through."""
    inodes: dict[Limit | None, Sequence[int]]
    """Those of the files, by their limit. They show which files have another name."""


class LimitedPaths:
    """The search for what `limits` cover, in and around the workspace at `root`."""

    def __init__(self, root: str, limits: PathLimits) -> None:
        self._root, self._limits = root, limits
        self._patterns = limits.patterns()
        self._listings: dict[str, _Listing] = {}

    def find(self, tops: Sequence[str]) -> dict[str, Limit]:
        """The limited paths at or under `tops`. All are absolute, and may pass through links."""
        found: dict[str, Limit] = {}
        for top in tops:
            if limit := self._limit(top, is_folder=os.path.isdir(top)):
                found[top] = limit
        listings: dict[str, _Listing] = {}
        pending = list(tops)
        while pending:
            folder = pending.pop()
            try:
                listing = listings[folder] = self._listing(folder)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError:
                found[folder] = "hidden"  # Or a command could unlock it, and read what it holds.
                continue
            found |= listing.limited
            pending += listing.folders
        self._listings = listings
        return found | dict(_hard_links(listings))

    def _limit(self, path: str, *, is_folder: bool) -> Limit | None:
        if within(self._root, path):
            return None
        name = self._relative(path)
        if self._limits.hides(name, is_folder=is_folder):
            return "hidden"
        return "read" if self._limits.forbids(name, is_folder=is_folder) else None

    def _relative(self, path: str) -> str:
        inside = path.removeprefix(f"{self._root}/")
        return inside if inside != path else posixpath.relpath(path, self._root)

    def _listing(self, folder: str) -> _Listing:
        status, known = os.stat(folder), self._listings.get(folder)
        if known and known.stamp == (status.st_ino, status.st_size, status.st_ctime_ns):
            return known
        with os.scandir(folder) as scan:
            entries = list(scan)
        os.stat(f"{folder}/.")  # It may be readable, and yet not searchable.
        own = self._limit(folder, is_folder=True)
        listing = _Listing(settled_stamp(status), {}, [], {})
        inodes: dict[Limit | None, array[int]] = {}
        for entry in entries:
            is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
            limit = self._limit(entry.path, is_folder=is_folder)
            if limit and (limit != own or entry.is_symlink()):
                listing.limited[entry.path] = limit
            if entry.is_file(follow_symlinks=False):
                inodes.setdefault(limit, array("Q")).append(entry.inode())
            elif self._enters(entry):
                listing.folders.append(entry.path)
        listing.inodes.update(inodes)
        return listing

    def _enters(self, entry: os.DirEntry[str]) -> bool:
        is_folder = entry.is_dir(follow_symlinks=False)
        if entry.path in _KERNEL_FOLDERS or not (is_folder or entry.is_symlink()):
            return False
        if is_folder and entry.name not in NOT_SEARCHED:
            return True
        name, is_package = self._relative(entry.path), is_folder and entry.name != ".git"
        return any(
            pattern.leads_through(name) or (is_package and pattern.matches_at_any_depth)
            for pattern in self._patterns
        )


def _hard_links(listings: dict[str, _Listing]) -> Iterator[tuple[str, Limit]]:
    """The other names of limited files."""
    weaker: dict[Limit, tuple[Limit | None, ...]] = {"read": (None,), "hidden": (None, "read")}
    for limit, others in weaker.items():
        limited = {inode for it in listings.values() for inode in it.inodes.get(limit, ())}
        for folder, listing in listings.items() if limited else ():
            inodes = (listing.inodes.get(other, ()) for other in others)
            if shared := set().union(*map(limited.intersection, inodes)):
                with suppress(OSError), os.scandir(folder) as scan:
                    for entry in scan:
                        if entry.inode() in shared and entry.stat().st_nlink > 1:
                            yield entry.path, limit
