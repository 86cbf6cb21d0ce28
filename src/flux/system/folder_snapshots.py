"""Snapshots of the workspace together with its added folders, each of which has its own."""

import posixpath
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from flux.exceptions import RunError
from flux.system.base import Differences
from flux.system.path_patterns import PathPattern
from flux.system.snapshots import Snapshots
from flux.system.workspace import Workspace

_SEPARATOR = "+"


class FolderSnapshots:
    """An id joins those of the folders, with the workspace's first."""

    def __init__(self, workspace: Workspace, folder: Path | None) -> None:
        self._workspace = workspace
        self._parts = {part.root: Snapshots(part, folder) for part in workspace.writable_parts()}

    async def take(self, *, durable: bool, watched: Sequence[PathPattern] = ()) -> str:
        ids = []
        for root, part in self._parts.items():
            start = "" if root == self._workspace.root else root
            patterns = [replace(pattern, start=start) for pattern in watched]
            ids.append(await part.take(durable=durable, watched=patterns))
        return _SEPARATOR.join(ids)

    async def changes_since(self, id: str) -> Differences:
        ids = id.split(_SEPARATOR)
        if len(ids) > len(self._parts):
            raise RunError("the snapshot covers a folder that is no longer added")
        paths = []
        unrecorded: dict[str, str] = {}
        for (root, part), own in zip(self._parts.items(), ids, strict=False):
            found = await part.changes_since(own)
            if len(ids) == 1:
                return found
            for each in found.paths:
                change = replace(each.change, path=self._name(root, each.change.path))
                paths.append(replace(each, change=change))
            unrecorded |= {self._name(root, path): why for path, why in found.unrecorded.items()}
        return Differences(tuple(paths), unrecorded)

    async def aclose(self) -> None:
        for part in self._parts.values():
            await part.aclose()

    def _name(self, root: str, path: str) -> str:
        return posixpath.relpath(posixpath.join(root, path), self._workspace.root)
