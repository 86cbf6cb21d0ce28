"""Applies an approved file action, and checks after a crash whether it happened.

An action runs only if it takes its files from the state that was approved to the state that was
approved. The check is made on the open file, under a lock that other Flux processes respect, and
nothing yields between it and the act.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO

from flux.changes import AppendChange, FileChange, Rewrite, kind_of_hash
from flux.exceptions import Denied, RunError
from flux.system import atomic_write, restoring
from flux.system.base import (
    Append,
    Delete,
    FileAction,
    Move,
    Patch,
    Restore,
    Settlement,
    Truncate,
    Write,
)
from flux.system.drafts import remove_abandoned
from flux.system.dry_run import paths_of
from flux.system.edits import patched
from flux.system.encodings import with_crlf
from flux.system.files import (
    Entry,
    HardLinked,
    Missing,
    NotAFile,
    NotAFolder,
    ReadOnly,
    TooLarge,
    hash_rest,
    hash_span,
    read_whole,
    size_of,
)
from flux.system.locks import locked
from flux.system.workspace import Workspace
from flux.values import hash_bytes


class Stale(Denied):
    def __init__(self, path: str) -> None:
        super().__init__(
            f"'{path}' has changed since the action was proposed, so it was left alone"
        )


class Unapproved(Denied):
    def __init__(self, path: str) -> None:
        super().__init__(f"this change to '{path}' is not the one that was approved")


def apply(
    workspace: Workspace, action: FileAction, changes: Sequence[FileChange], wait: float
) -> None:
    """Perform the action. Raises `Busy`, with nothing changed, if a lock takes over `wait` s."""
    paths = paths_of(action)
    for path in paths:
        workspace.check_writable(path)
    if paths != tuple(change.path for change in changes):
        raise Unapproved(paths[0])
    match action, changes:
        case Write(content=content, mode=mode), [Rewrite() as change]:
            with _locked_entry(workspace, change, wait) as entry:
                _replace(entry, _verify(entry, change.before), content, change, mode)
        case Patch() as patch, [Rewrite(before=str()) as change]:
            with _locked_entry(workspace, change, wait) as entry:
                _patch(entry, patch, change)
        case Append(content=content), [change]:
            with _locked_entry(workspace, change, wait) as entry:
                _append(entry, content, change)
        case Truncate(length=length), [Rewrite(before=str()) as change]:
            with _locked_entry(workspace, change, wait) as entry:
                _truncate(entry, length, change)
        case Delete(), [Rewrite(before=str(), after=None) as change]:
            with _locked_entry(workspace, change, wait) as entry:
                _verify(entry, change.before)
                atomic_write.delete(entry)
        case Move(), [Rewrite(before=str(), after=None) as gone, Rewrite(before=None) as made]:
            _move(workspace, gone, made, wait)
        case Restore() as restore, [Rewrite() as change]:
            if restoring.hash_after(restore) != change.after:
                raise Unapproved(change.path)
            with _locked_entry(workspace, change, wait) as entry:
                if restoring.hash_at(entry) != change.before:
                    raise Stale(change.path)
                restoring.restore(entry, restore)
        case _:
            raise Unapproved(paths[0])


@contextmanager
def _locked_entry(workspace: Workspace, change: FileChange, wait: float) -> Iterator[Entry]:
    """The locked entry of the file to change."""
    with _entry_of(workspace, change) as entry, locked(entry, wait=wait):
        if (folder := os.path.dirname(entry.path)) not in workspace.cleaned_folders:
            remove_abandoned(entry.folder)
            workspace.cleaned_folders.add(folder)
        yield entry


@contextmanager
def _entry_of(workspace: Workspace, change: FileChange) -> Iterator[Entry]:
    """The entry of the file to change. An error that the dry run did not get means `Stale`."""
    try:
        with workspace.entry(change.path, make_folders=_creates(change)) as entry:
            yield entry
    except (Missing, NotAFile, NotAFolder, TooLarge):
        raise Stale(change.path) from None


def _creates(change: FileChange) -> bool:
    return (change.before if isinstance(change, Rewrite) else change.offset) is None


def _verify(entry: Entry, expected: str | None) -> os.stat_result | None:
    """The status of the file, which must have the expected hash, or be absent as expected."""
    if expected is None:
        if entry.status():
            raise Stale(entry.path)
        return None
    with entry.open() as file:
        status = os.fstat(file.fileno())
        if hash_rest(file) != expected:
            raise Stale(entry.path)
        return status


def _patch(entry: Entry, patch: Patch, change: Rewrite) -> None:
    with entry.open() as file:
        status = os.fstat(file.fileno())
        data = read_whole(file, entry.path)
    if hash_bytes(data) != change.before:
        raise Stale(entry.path)
    _replace(entry, status, patched(data, patch), change)


def _replace(
    entry: Entry,
    status: os.stat_result | None,
    content: bytes,
    change: Rewrite,
    mode: int | None = None,
) -> None:
    if hash_bytes(content) != change.after:
        raise Unapproved(entry.path)
    if status and not entry.writable(status):
        raise ReadOnly(entry.path)
    if status and status.st_nlink > 1:
        raise HardLinked(entry.path)
    with atomic_write.replacing(entry, content, status, mode):
        # Syncing takes long enough for an editor to have saved meanwhile.
        if _version(entry.status()) != _version(status):
            raise Stale(entry.path)


def _version(status: os.stat_result | None) -> tuple[int, ...] | None:
    return status and (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _append(entry: Entry, content: bytes, change: FileChange) -> None:
    """The approved change says whether the lines go in as given, or with CRLF ends."""
    if isinstance(change, AppendChange):
        if len(content) != change.length:
            content = with_crlf(content)
        if (len(content), hash_bytes(content)) != (change.length, change.added):
            raise Unapproved(entry.path)
        whole = Rewrite(entry.path, None, change.added)
    else:
        whole = change
    if _creates(change):
        _replace(entry, _verify(entry, None), content, whole)
        return
    with _in_place(entry) as file:
        if isinstance(change, Rewrite):
            content = _approved_addition(file, content, change)
        elif size_of(file) != change.offset:
            raise Stale(change.path)
        atomic_write.append(file.fileno(), content)


def _truncate(entry: Entry, length: int, change: Rewrite) -> None:
    with _in_place(entry) as file:
        if hash_rest(file) != change.before:
            raise Stale(entry.path)
        if not 0 <= length <= size_of(file) or hash_span(file, 0, length) != change.after:
            raise Unapproved(entry.path)
        atomic_write.truncate(file.fileno(), length)


@contextmanager
def _in_place(entry: Entry) -> Iterator[BinaryIO]:
    """The file, open for a change that every hard link to it would see."""
    if (status := entry.file_status()) and not entry.writable(status):
        raise ReadOnly(entry.path)
    with entry.open(os.O_RDWR | os.O_APPEND) as file:
        if os.fstat(file.fileno()).st_nlink > 1:
            raise HardLinked(entry.path)
        yield file


def _approved_addition(file: BinaryIO, content: bytes, change: Rewrite) -> bytes:
    if hash_rest(file) != change.before:
        raise Stale(change.path)
    for addition in (content, with_crlf(content)):
        file.seek(0)
        if hash_rest(file, followed_by=addition) == change.after:
            return addition
    raise Unapproved(change.path)


def _move(workspace: Workspace, gone: Rewrite, made: Rewrite, wait: float) -> None:
    if made.after != gone.before:
        raise Unapproved(made.path)
    with _entry_of(workspace, gone) as source:
        _verify(source, gone.before)  # Before the target's folders are made.
        with _entry_of(workspace, made) as target, locked(source, target, wait=wait):
            try:
                _verify(source, gone.before)
            except FileNotFoundError:
                raise Stale(gone.path) from None
            _verify(target, None)
            atomic_write.move(source, target)


def remove_drafts(workspace: Workspace, path: str, wait: float) -> None:
    """Remove what an interrupted action left beside the file."""
    with workspace.entry(path) as entry, locked(entry, wait=wait):
        remove_abandoned(entry.folder)


def settle(workspace: Workspace, changes: Sequence[FileChange]) -> Settlement:
    """Whether an interrupted action happened."""
    verdicts = {_settle(workspace, change) for change in changes} or {"untouched"}
    return verdicts.pop() if len(verdicts) == 1 else "unknown"


def _settle(workspace: Workspace, change: FileChange) -> Settlement:
    try:
        if isinstance(change, Rewrite) and not _is_of_files(change):
            with workspace.entry(change.path) as entry:
                return _settle_rewrite(restoring.hash_at(entry), change)
        with workspace.open(change.path) as file:
            if isinstance(change, AppendChange):
                return _settle_append(file, change)
            return _settle_rewrite(hash_rest(file), change)
    except Missing:
        if isinstance(change, AppendChange):
            return "untouched" if change.offset is None else "unknown"
        return _settle_rewrite(None, change)
    except Denied:
        raise
    except RunError:
        return "unknown"


def _is_of_files(change: Rewrite) -> bool:
    return kind_of_hash(change.before) == kind_of_hash(change.after) == "file"


def _settle_rewrite(found: str | None, change: Rewrite) -> Settlement:
    if found == change.after:
        return "applied"
    return "untouched" if found == change.before else "unknown"


def _settle_append(file: BinaryIO, change: AppendChange) -> Settlement:
    size, start = size_of(file), change.offset or 0
    file.seek(start)
    if size == start + change.length and hash_rest(file) == change.added:
        return "applied"
    return "untouched" if size == change.offset else "unknown"
