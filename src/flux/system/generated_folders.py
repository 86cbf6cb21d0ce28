"""Tells the folders of dependencies, caches and build output, whose contents are not recorded.

A name that people also give to their own folders is not enough, and a folder in which git tracks a
file is never one of these, unless it is a cache. Git is not run.
"""

import os
import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from flux.exceptions import RunError
from flux.system.files import Entry
from flux.system.ignores import RULE_FILES, Ignores
from flux.system.workspace import Workspace, work_tree_of
from flux.values import hash_bytes

_CACHES = frozenset({"__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".hypothesis"})
_DEPENDENCIES = frozenset(
    {"node_modules", "bower_components", "site-packages", "__pypackages__", ".pnpm-store"}
    | {".tox", ".nox", ".gradle", ".next", ".nuxt", ".svelte-kit", ".turbo", ".parcel-cache"}
)
_MARKERS = frozenset({"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"})
_IF_IGNORED = frozenset({"build", "_build", "dist", "target", "obj", "vendor", "deps", "Pods"})


def is_cache(path: str) -> bool:
    """Whether it is a folder that tools make and use without anyone caring."""
    return posixpath.basename(path) in _CACHES


class SourceFolders:
    """Recorded folders in which a command put a marker such as `CACHEDIR.TAG`.

    They are noted in `home`, so that they stay recorded in later processes too.
    """

    def __init__(self, root: str, home: Path | None) -> None:
        self._file = home and home / "source_folders" / hash_bytes(os.fsencode(root))
        noted = self._file.read_bytes() if self._file and self._file.exists() else b""
        self._folders = set(os.fsdecode(noted).split("\0"))

    def __contains__(self, path: object) -> bool:
        return path in self._folders

    def note(self, created: Iterable[str]) -> None:
        """`created` are the new paths that a command was recorded to make."""
        marked = {folder for folder, name in map(posixpath.split, created) if name in _MARKERS}
        new = marked - self._folders
        self._folders |= new
        if new and self._file:
            self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
            with self._file.open("ab") as file:
                file.write(b"".join(os.fsencode(folder) + b"\0" for folder in new))


class GeneratedFolders:
    """Judges folders during one scan."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def includes(self, folder: int, path: str) -> bool:
        """`folder` is the descriptor of `path`."""
        if (name := posixpath.basename(path)) in _CACHES:
            return True
        is_likely = (
            name in _DEPENDENCIES
            or not _MARKERS.isdisjoint(os.listdir(folder))
            or (name in _IF_IGNORED and self._is_ignored(path))
        )
        return is_likely and not self._is_tracked(path)

    @cached_property
    def _top(self) -> str:
        return work_tree_of(self._workspace.root) or self._workspace.root

    def _from_top(self, path: str) -> str:
        return posixpath.relpath(posixpath.join(self._workspace.root, path), self._top)

    def _is_ignored(self, path: str) -> bool:
        repository, ignores, prefix = Workspace(Path(self._top), ()), Ignores(), ""
        for name in self._from_top(path).split("/"):
            ignores = ignores.entering(repository, prefix, RULE_FILES)
            if ignores.cover(prefix + name, is_folder=True):
                return True
            prefix += f"{name}/"
        return False

    def _is_tracked(self, path: str) -> bool:
        """Whether git's index has a name under it. Two bytes before each name give its length."""
        index, prefix = self._index, os.fsencode(f"{self._from_top(path)}/")
        if index.startswith(b"DIRC\0\0\0\4"):  # This version shortens each name.
            return os.fsencode(f"{posixpath.basename(path)}/") in index
        return any(
            int.from_bytes(index[found.start() - 2 : found.start()]) & 0xFFF == len(found[0])
            for found in re.finditer(re.escape(prefix) + b"[^\0]*", index)
        )

    @cached_property
    def _index(self) -> bytes:
        git = f"{self._top}/.git"
        with suppress(OSError, RunError, ValueError):
            if os.path.isfile(git):
                pointer = _read(git).removeprefix(b"gitdir: ").rstrip()
                git = posixpath.join(self._top, os.fsdecode(pointer))
            return _read(f"{git}/index")
        return b""


def _read(path: str) -> bytes:
    """A regular file's bytes. A pipe would block the scan."""
    folder = os.open(posixpath.dirname(path), os.O_RDONLY | os.O_DIRECTORY)
    try:
        with Entry(folder, posixpath.basename(path), path).open() as file:
            return file.read()
    finally:
        os.close(folder)
