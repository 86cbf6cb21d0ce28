"""`glob`: lists files. It follows no link to a folder, and lists nothing that is hidden."""

import os
import posixpath
import stat
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Literal, TypeAlias

from flux.exceptions import RunError
from flux.system.files import Missing
from flux.system.globs import compile_search
from flux.system.ignores import RULE_FILES, Ignores
from flux.system.protected_paths import fold
from flux.system.workspace import Workspace, is_utf8, work_tree_of

Kind: TypeAlias = Literal["file", "folder", "link", "other"]


def glob(
    workspace: Workspace, path: str, pattern: str | None, ignored: bool, environ: Mapping[str, str]
) -> list[str]:
    select = compile_search("**" if pattern is None else pattern)
    with workspace.entry(path) as entry:
        status = entry.status()
        if status is None:
            raise Missing(path)
        if not stat.S_ISDIR(status.st_mode):
            return [path] if entry.file_status() and select([posixpath.basename(path)]) else []
    skipped: list[str] = []
    files = list(_walk(workspace, path, ignored, skipped))
    files += _tracked(workspace, skipped, environ)
    prefix = _prefix(path)
    return sorted(prefix + file for file in select([file[len(prefix) :] for file in files]))


def _walk(workspace: Workspace, top: str, ignored: bool, skipped: list[str]) -> Iterator[str]:
    """The files under `top`. What an ignore rule covers is added to `skipped`."""
    pending = [(top, None if ignored else _inherited(workspace, top))]
    while pending:
        folder, ignores = pending.pop()
        try:
            entries = _entries(workspace, folder)
        except RunError:
            if folder == top:
                raise
            continue
        prefix = _prefix(folder)
        if ignores is not None:
            ignores = ignores.entering(workspace, prefix, entries)
            if folder == top != "." and ignores.cover_all(prefix):
                ignores = None
        for name, kind in entries.items():
            path = prefix + name
            if not is_utf8(name) or fold(name) == ".git" or workspace.hides(path):
                continue
            if ignores is not None and ignores.cover(path, is_folder=kind == "folder"):
                skipped.append(path)
            elif kind == "folder":
                pending.append((path, ignores))
            elif kind == "file" or (kind == "link" and _leads_to_file(workspace, path)):
                yield path


def _tracked(workspace: Workspace, ignored: list[str], environ: Mapping[str, str]) -> Iterator[str]:
    """The files at or under those paths that git tracks, to which no ignore rule applies."""
    if not ignored:
        return
    from flux.system.git import tracked_files

    root = workspace.root.rstrip("/") + "/"
    top_of = cache(work_tree_of)
    listing_of = cache(lambda top: tracked_files(workspace.root, top, environ))
    for path in ignored:
        if (top := top_of(posixpath.dirname(root + path))) is None:
            continue
        listing, name = listing_of(top), (root + path).removeprefix(top).lstrip("/")
        # "0" is the character after "/".
        for tracked in listing[bisect_left(listing, name) : bisect_left(listing, f"{name}0")]:
            file = path + tracked.removeprefix(name)
            if f"{tracked}/".startswith(f"{name}/") and _is_listed(workspace, file):
                yield file


def _is_listed(workspace: Workspace, path: str) -> bool:
    """Whether a walk that ignored nothing would give it."""
    try:
        folder = posixpath.dirname(path) or "."
        return workspace.resolve(folder) == (folder,) and _leads_to_file(workspace, path)
    except RunError:
        return False


def _inherited(workspace: Workspace, folder: str) -> Ignores | None:
    """The rules from above. None if they ignore the folder: whoever names it wants all of it."""
    ignores, prefix = Ignores(), ""
    for name in _prefix(folder).split("/")[:-1]:
        ignores = ignores.entering(workspace, prefix, RULE_FILES)
        if ignores.cover(prefix + name, is_folder=True):
            return None
        prefix += f"{name}/"
    return ignores


def _entries(workspace: Workspace, folder: str) -> dict[str, Kind]:
    with workspace.folder(folder) as descriptor, os.scandir(descriptor) as entries:
        return {entry.name: _kind(entry) for entry in entries}


def _kind(entry: os.DirEntry[str]) -> Kind:
    if entry.is_symlink():
        return "link"
    if entry.is_file(follow_symlinks=False):
        return "file"
    return "folder" if entry.is_dir(follow_symlinks=False) else "other"


def _leads_to_file(workspace: Workspace, link: str) -> bool:
    try:
        with workspace.entry(workspace.resolve(link)[-1]) as entry:
            return entry.file_status() is not None
    except RunError:
        return False


def _prefix(folder: str) -> str:
    return "" if folder == "." else f"{folder}/"
