"""Reads and restores whatever is at a path: a file, a symbolic link or a folder.

A command can make any of them, with any mode, so its undo is not held to what an edit may do.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from flux.changes import hash_of
from flux.exceptions import RunError
from flux.system import atomic_write
from flux.system.base import Copy, Restore
from flux.system.drafts import draft_beside
from flux.system.files import Entry, Missing, NotAFolder, Symlink, copy_of, hash_rest
from flux.system.workspace import Workspace

NOT_EMPTY = "it holds files that the run is not known to have made"


class NotEmpty(RunError):
    def __init__(self, path: str) -> None:
        super().__init__(f"the folder '{path}' stays: {NOT_EMPTY}")


def copy_any(workspace: Workspace, path: str) -> Copy | None:
    """None also if a file or a link stands where one of its folders should be."""
    try:
        with workspace.entry(path) as entry:
            return copy_at(entry)
    except (Missing, NotAFolder, Symlink):
        return None


def copy_at(entry: Entry) -> Copy | None:
    if (status := _status(entry)) is None:
        return None
    if stat.S_ISDIR(status.st_mode):
        return Copy(0, stat.S_IMODE(status.st_mode), b"", "folder")
    if stat.S_ISLNK(status.st_mode):
        target = os.fsencode(os.readlink(entry.name, dir_fd=entry.folder))
        return Copy(len(target), stat.S_IMODE(status.st_mode), target, "link")
    with entry.open() as file:
        return copy_of(file)


def hash_at(entry: Entry) -> str | None:
    if (status := _status(entry)) and stat.S_ISREG(status.st_mode):
        with entry.open() as file:
            return hash_rest(file)
    copy = copy_at(entry)
    return hash_of(copy.kind, copy.content or b"") if copy else None


def hash_after(action: Restore) -> str | None:
    return hash_of(action.kind, action.content) if action.kind else None


def restore(entry: Entry, action: Restore) -> None:
    status = _status(entry)
    is_folder = status is not None and stat.S_ISDIR(status.st_mode)
    with _writable(entry.folder):
        if is_folder and action.kind != "folder":
            _remove_caches(entry)
            os.rmdir(entry.name, dir_fd=entry.folder)
        elif status and not is_folder and action.kind in (None, "folder"):
            os.unlink(entry.name, dir_fd=entry.folder)
        match action.kind:
            case "file":
                previous = status if status and stat.S_ISREG(status.st_mode) else None
                with atomic_write.replacing(entry, action.content, previous, action.mode):
                    pass
                return  # That has synced the folder.
            case "link":
                with draft_beside(entry) as draft:
                    os.symlink(action.content, draft.name, dir_fd=draft.folder)
                    os.rename(
                        draft.name, entry.name, src_dir_fd=draft.folder, dst_dir_fd=entry.folder
                    )
            case "folder":
                if not is_folder:
                    os.mkdir(entry.name, dir_fd=entry.folder)
                if action.mode is not None:
                    _set_folder_mode(entry, action.mode)
        os.fsync(entry.folder)


def names_besides_caches(folder: int) -> list[str]:
    """What keeps a folder from being removed. Caches such as `__pycache__` go with it."""
    from flux.system.generated_folders import is_cache

    with os.scandir(folder) as entries:
        return [
            it.name
            for it in entries
            if not (is_cache(it.name) and it.is_dir(follow_symlinks=False))
        ]


def _remove_caches(entry: Entry) -> None:
    from shutil import rmtree

    folder = os.open(entry.name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=entry.folder)
    try:
        for name in () if names_besides_caches(folder) else os.listdir(folder):
            rmtree(name, dir_fd=folder)
    finally:
        os.close(folder)


def _set_folder_mode(entry: Entry, mode: int) -> None:
    try:
        os.chmod(entry.name, mode, dir_fd=entry.folder, follow_symlinks=False)
    except (NotImplementedError, ValueError):  # A link was swapped in, or the C library is old.
        flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
        folder = os.open(entry.name, flags, dir_fd=entry.folder)
        try:
            os.fchmod(folder, mode)
        finally:
            os.close(folder)


@contextmanager
def _writable(folder: int) -> Iterator[None]:
    """Lift, for a moment, the write protection of a folder that is ours."""
    status = os.fstat(folder)
    if status.st_mode & stat.S_IWUSR or status.st_uid != os.geteuid():
        yield
        return
    os.fchmod(folder, stat.S_IMODE(status.st_mode) | stat.S_IWUSR)
    try:
        yield
    finally:
        os.fchmod(folder, stat.S_IMODE(status.st_mode))


def _status(entry: Entry) -> os.stat_result | None:
    try:
        return os.stat(entry.name, dir_fd=entry.folder, follow_symlinks=False)
    except FileNotFoundError:
        return None
