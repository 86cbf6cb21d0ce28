"""The seam between operations and the world.

Only `resolve` takes a path as someone spelt it. Every other method takes what `resolve` returned,
which is what policy judged, and raises `Denied` if any part of it has since become a symbolic
link. A path that a guard refuses raises `Denied`, and any other failure `RunError`.
"""

from collections.abc import Sequence
from typing import Literal, Protocol, TypeAlias, runtime_checkable

from msgspec import Struct

from flux.changes import FileChange


class Write(Struct, frozen=True, tag=True):
    path: str
    content: bytes


class Append(Struct, frozen=True, tag=True):
    path: str
    content: bytes


class Replacement(Struct, frozen=True):
    old: str
    new: str
    everywhere: bool = False


class Patch(Struct, frozen=True, tag=True):
    """Replacements made one after the other: all of them, or none."""

    path: str
    replacements: tuple[Replacement, ...]


class Delete(Struct, frozen=True, tag=True):
    path: str


class Move(Struct, frozen=True, tag=True):
    """Never replaces a file that is already at `target`."""

    source: str
    target: str


FileAction: TypeAlias = Write | Append | Patch | Delete | Move


class Contents(Struct, frozen=True):
    """A file's bytes on either side of an action. None stands for no file."""

    path: str
    before: bytes | None
    after: bytes | None


class Rehearsal(Struct, frozen=True):
    """What an action would do, or why it would fail or be `denied`.

    Each `Rewrite` has its `Contents`, unless the file is too large to hold.
    """

    changes: tuple[FileChange, ...] = ()
    contents: tuple[Contents, ...] = ()
    problem: str | None = None
    denied: bool = False


class FileStat(Struct, frozen=True):
    size_bytes: int
    line_count: int
    mtime_unix: int


class Match(Struct, frozen=True):
    path: str
    line: int
    text: str


class Machine(Struct, frozen=True):
    workspace: str
    os: str
    arch: str
    hostname: str
    cpus: int


Settlement: TypeAlias = Literal["applied", "untouched", "unknown"]


@runtime_checkable
class System(Protocol):
    async def describe(self) -> Machine: ...

    async def resolve(self, path: str, *, follow: bool = True) -> tuple[str, ...]:
        """The workspace-relative names that `path` goes by, its real one last ("." is the root).

        A path that goes through symbolic links has the name as written first, then the name after
        each link, so that a rule on any of them holds. The file need not exist. With `follow`
        false, a link in the last place is not followed.
        """

    async def read(self, path: str) -> bytes: ...

    async def stat(self, path: str) -> FileStat: ...

    async def exists(self, path: str) -> bool: ...

    async def glob(self, path: str, pattern: str | None) -> list[str]:
        """The files at or under `path` that match and that git does not ignore, sorted."""

    async def grep(
        self, paths: Sequence[str], pattern: str, *, literal: bool, limit: int | None
    ) -> list[Match]:
        """The first `limit` matching lines of those files that are text, in order."""

    async def rehearse(self, actions: Sequence[FileAction], *, whole: bool) -> list[Rehearsal]:
        """Play the actions in order, each on what the earlier ones left, and change nothing.

        An append is a `Growth`, unless `whole` asks for a `Rewrite`.
        """

    async def apply(self, action: FileAction, changes: Sequence[FileChange]) -> None:
        """Do it durably, or raise `Denied` if its files are not as its rehearsal found them."""

    async def settle(self, changes: Sequence[FileChange]) -> Settlement:
        """Whether an action that was started has happened, by the look of its files."""
