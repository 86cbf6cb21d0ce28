"""Dry runs: file actions simulated in memory. The real workspace is only read."""

from collections.abc import Iterator
from typing import assert_never

from msgspec import Struct
from msgspec.structs import replace

from flux.changes import AppendChange, Rewrite, kind_of_hash
from flux.exceptions import Denied, RunError
from flux.system import restoring
from flux.system.base import (
    Append,
    Contents,
    Delete,
    DryRun,
    FileAction,
    Move,
    Patch,
    Restore,
    Truncate,
    Write,
)
from flux.system.edits import patched
from flux.system.encodings import (
    SAMPLE_BYTES,
    check_addition,
    check_replacement,
    uses_crlf,
    with_crlf,
)
from flux.system.files import (
    CHUNK_BYTES,
    HardLinked,
    Missing,
    NotAFile,
    NotAFolder,
    ReadOnly,
    TooLarge,
    hash_span,
)
from flux.system.workspace import Workspace
from flux.values import MAX_VALUE_BYTES, hash_bytes


class VirtualFile(Struct, frozen=True):
    """A simulated file: `source_size` bytes of the file `source` on disk, followed by `tail`."""

    tail: bytes = b""
    source: str | None = None
    source_size: int = 0
    read_only: bool = False
    hard_linked: bool = False

    @property
    def size(self) -> int:
        return self.source_size + len(self.tail)


class Snapshot(Struct, frozen=True):
    """A simulated file's hash and, unless it is too large, its bytes. Neither means no file."""

    hash: str | None = None
    data: bytes | None = None

    @property
    def too_large(self) -> bool:
        return self.hash is not None and self.data is None


_NO_FILE = Snapshot()
_NOT_ASCII = bytes(range(0x80, 0x100))


def paths_of(action: FileAction) -> tuple[str, ...]:
    return (action.source, action.target) if isinstance(action, Move) else (action.path,)


class Simulation:
    """The workspace as the actions so far would leave it. A failed action changes nothing."""

    def __init__(self, workspace: Workspace, *, whole: bool) -> None:
        self._workspace = workspace
        self._whole = whole
        self._files: dict[str, VirtualFile | None] = {}
        self._folders: set[str] = set()
        self._restored: dict[str, str | None] = {}
        """The hash that each `Restore` so far has left at its path."""

    def simulate(self, action: FileAction) -> DryRun:
        try:
            for path in paths_of(action):
                self._workspace.check_writable(path)
            return self._simulate(action)
        except RunError as error:
            return DryRun(problem=str(error), denied=isinstance(error, Denied))

    def _simulate(self, action: FileAction) -> DryRun:
        match action:
            case Write(path, content):
                return self._write(path, content)
            case Append(path, content):
                return self._append(path, content)
            case Truncate(path, length):
                return self._truncate(path, length)
            case Patch():
                return self._patch(action)
            case Delete(path):
                return self._rewrite(path, self._existing(path), None)
            case Move(source, target):
                return self._move(source, target)
            case Restore():
                return self._restore(action)
            case _:
                assert_never(action)

    def _write(self, path: str, content: bytes) -> DryRun:
        if before := self._writable(path):
            check_replacement(path, self._chunks(before), content)
        return self._rewrite(path, before, VirtualFile(content))

    def _append(self, path: str, content: bytes) -> DryRun:
        before = self._writable(path)
        if before and content:
            start = self._span(before, 0, SAMPLE_BYTES)
            check_addition(path, start, self._chunks(before), content)
            # A first line may be longer than the sample.
            ending = max(before.size - SAMPLE_BYTES, 0)
            if uses_crlf(start if b"\n" in start else self._span(before, ending, before.size)):
                content = with_crlf(content)
        after = replace(before, tail=before.tail + content) if before else VirtualFile(content)
        if self._whole:
            return self._rewrite(path, before, after)
        self._store(path, after)
        offset = before.size if before else None
        return DryRun((AppendChange(path, offset, len(content), hash_bytes(content)),))

    def _truncate(self, path: str, length: int) -> DryRun:
        before = self._existing(path, writable=True)
        if not 0 <= length <= before.size:
            raise RunError(f"cannot cut '{path}' to {length:,} bytes: it has {before.size:,}")
        on_disk = min(length, before.source_size)
        after = replace(before, source_size=on_disk, tail=before.tail[: length - on_disk])
        return self._rewrite(path, before, after)

    def _patch(self, patch: Patch) -> DryRun:
        before = self._existing(patch.path, writable=True)
        if before.size > MAX_VALUE_BYTES:
            raise TooLarge(patch.path, before.size)
        data = self._span(before, 0, before.size)
        added = "".join(replacement.new for replacement in patch.replacements)
        check_addition(patch.path, data, [data], added.encode())
        return self._rewrite(patch.path, VirtualFile(data), VirtualFile(patched(data, patch)))

    def _move(self, source: str, target: str) -> DryRun:
        virtual = self._existing(source)
        if self._find(target):
            raise RunError(f"cannot move '{source}': '{target}' already exists")
        moved = self._snapshot(virtual)
        self._store(source, None)
        self._store(target, virtual)
        return _result_of((source, moved, _NO_FILE), (target, _NO_FILE, moved))

    def _restore(self, action: Restore) -> DryRun:
        path, before = action.path, _NO_FILE
        # What is in a folder that has only just been restored is not on disk yet.
        if not any(parent in self._restored for parent in _parents(path)) or self._is_on_disk(path):
            before = self._any_kind(path)
        if kind_of_hash(before.hash) == "folder" and action.kind != "folder":
            with self._workspace.folder(path) as folder:
                held = [f"{path}/{name}" for name in restoring.names_besides_caches(folder)]
            if any(self._restored.get(each, self._files.get(each, True)) for each in held):
                raise restoring.NotEmpty(path)
        hash = self._restored[path] = restoring.hash_after(action)
        return _result_of((path, before, Snapshot(hash, action.content) if hash else _NO_FILE))

    def _is_on_disk(self, path: str) -> bool:
        return restoring.copy_any(self._workspace, path) is not None

    def _any_kind(self, path: str) -> Snapshot:
        try:
            with self._workspace.entry(path) as entry:
                copy = restoring.copy_at(entry)
                return Snapshot(restoring.hash_at(entry), copy.content) if copy else _NO_FILE
        except Missing:
            return _NO_FILE

    def _rewrite(self, path: str, before: VirtualFile | None, after: VirtualFile | None) -> DryRun:
        result = _result_of((path, self._snapshot(before), self._snapshot(after)))
        self._store(path, after)
        return result

    def _store(self, path: str, virtual: VirtualFile | None) -> None:
        self._files[path] = virtual
        self._folders.update(_parents(path))

    def _existing(self, path: str, *, writable: bool = False) -> VirtualFile:
        virtual = self._writable(path) if writable else self._find(path)
        if virtual is None:
            raise Missing(path)
        return virtual

    def _writable(self, path: str) -> VirtualFile | None:
        virtual = self._find(path)
        if virtual and virtual.read_only:
            raise ReadOnly(path)
        if virtual and virtual.hard_linked:
            raise HardLinked(path)
        return virtual

    def _find(self, path: str) -> VirtualFile | None:
        if path in self._folders:
            raise NotAFile(path, "a folder")
        if path in self._files:
            return self._files[path]
        replaced = [parent for parent in _parents(path) if parent in self._files]
        for parent in replaced:
            if self._files[parent]:
                raise NotAFolder(path, parent)
        return None if replaced else self._find_on_disk(path)

    def _find_on_disk(self, path: str) -> VirtualFile | None:
        try:
            with self._workspace.entry(path) as entry:
                status = entry.file_status()
                if status is None:
                    return None
                return VirtualFile(
                    source=path,
                    source_size=status.st_size,
                    read_only=not entry.writable(status),
                    hard_linked=status.st_nlink > 1,
                )
        except Missing:
            return None

    def _chunks(self, virtual: VirtualFile) -> Iterator[bytes]:
        """Its bytes, a piece at a time. Of a huge file, the whole characters up to the limit."""
        for start in range(0, min(virtual.size, MAX_VALUE_BYTES), CHUNK_BYTES):
            chunk = self._span(virtual, start, start + CHUNK_BYTES)
            is_cut = MAX_VALUE_BYTES <= start + CHUNK_BYTES < virtual.size
            yield chunk.rstrip(_NOT_ASCII) if is_cut else chunk

    def _span(self, virtual: VirtualFile, start: int, end: int) -> bytes:
        on_disk = virtual.source_size
        tail = virtual.tail[max(start - on_disk, 0) : max(end - on_disk, 0)]
        if virtual.source is None or start > on_disk:
            return tail
        with self._workspace.open(virtual.source) as file:
            file.seek(start)
            return file.read(min(end, on_disk) - start) + tail

    def _snapshot(self, virtual: VirtualFile | None) -> Snapshot:
        if virtual is None:
            return _NO_FILE
        if virtual.source and virtual.size > MAX_VALUE_BYTES:
            with self._workspace.open(virtual.source) as file:
                return Snapshot(hash_span(file, 0, virtual.source_size, followed_by=virtual.tail))
        data = self._span(virtual, 0, virtual.size)
        return Snapshot(hash_bytes(data), data)


def _result_of(*steps: tuple[str, Snapshot, Snapshot]) -> DryRun:
    return DryRun(
        changes=tuple(Rewrite(path, before.hash, after.hash) for path, before, after in steps),
        contents=tuple(
            Contents(path, before.data, after.data)
            for path, before, after in steps
            if not (before.too_large or after.too_large)
        ),
    )


def _parents(path: str) -> list[str]:
    return [path[:index] for index, character in enumerate(path) if character == "/"]
