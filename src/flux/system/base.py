"""The `System` protocol, through which operations do all IO, and the values that it exchanges.

Only `resolve` takes a path as someone spelt it. Every other method takes what `resolve` returned,
which is what policy judged, and raises `SymlinkInPath` if any part of it has since become a
link. A path that a guard refuses raises `Denied`, and any other failure `RunError`. An effect
whose outcome cannot be told raises `InDoubt`.
"""

from collections.abc import Collection, Sequence
from typing import Literal, Protocol, TypeAlias, runtime_checkable

from msgspec import Struct

from flux.changes import FileChange, Kind, Rewrite
from flux.exceptions import Denied
from flux.net.destinations import AskHost
from flux.net.messages import Fetch, Fetched
from flux.system.commands import Command, Exit, Watch
from flux.system.path_patterns import PathPattern


class SymlinkInPath(Denied):
    """A path that was assumed to be real contains a symbolic link, which was not followed."""


def missing_message(path: str) -> str:
    """The error message that every system gives for a missing path."""
    return f"'{path}' does not exist"


class Write(Struct, frozen=True, tag=True):
    """Creates a file or replaces its content."""

    path: str
    content: bytes
    mode: int | None = None
    """None keeps the mode that the file has."""


class Append(Struct, frozen=True, tag=True):
    """Adds to the end of a file, which is created if it is missing."""

    path: str
    content: bytes


class Truncate(Struct, frozen=True, tag=True):
    """Keeps the first `length` bytes."""

    path: str
    length: int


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
    """Renames a file. It never replaces one that is already at `target`."""

    source: str
    target: str


class Restore(Struct, frozen=True, tag=True):
    """Makes a path what it once was, whether a file, a link or an empty folder is there now."""

    path: str
    kind: Kind | None
    """None removes what is there."""
    content: bytes = b""
    mode: int | None = None


FileAction: TypeAlias = Write | Append | Truncate | Patch | Delete | Move | Restore


class Contents(Struct, frozen=True):
    """A file's bytes before and after an action. None means that there is no file."""

    path: str
    before: bytes | None
    after: bytes | None


class DryRun(Struct, frozen=True):
    """The predicted result of one file action."""

    changes: tuple[FileChange, ...] = ()
    contents: tuple[Contents, ...] = ()
    """One for each `Rewrite`, unless the file is too large to hold."""
    problem: str | None = None
    """Why the action would fail."""
    denied: bool = False
    """Whether `problem` is a refusal by a guard."""


class Copy(Struct, frozen=True):
    """A snapshot of a file."""

    size: int
    mode: int
    content: bytes | None
    """None if the file is too large to hold."""
    kind: Kind = "file"


class Difference(Struct, frozen=True):
    """How one path differs from a snapshot."""

    change: Rewrite
    before: bytes | None = None
    """Its old content, unless there was none or it was not kept."""
    after: bytes | None = None
    """Its new content, if that is small enough for a diff."""
    old_mode: int | None = None
    new_mode: int | None = None


class Differences(Struct, frozen=True):
    """How the workspace differs from a snapshot."""

    paths: tuple[Difference, ...] = ()
    """Sorted, so a folder comes before what it holds."""
    unrecorded: dict[str, str] = {}
    """Other paths that are known to have changed, each with the reason why it is left out."""


class FileStat(Struct, frozen=True):
    size_bytes: int
    line_count: int
    mtime_unix: int


class Match(Struct, frozen=True):
    path: str
    line: int
    text: str


class Matches(Struct, frozen=True):
    lines: list[Match]
    skipped: dict[str, str] = {}
    """The files that may have more matches, each with the reason why it was skipped."""


class SecretFile(Struct, frozen=True):
    """A file whose values are to be registered as secrets."""

    name: str
    """Without its folder."""
    content: bytes
    digest: bytes
    """A hash of its path and its content."""
    outside: bool
    """Whether it lies where operations cannot read: above the workspace, or behind a link."""


class SecretFiles(Struct, frozen=True):
    files: tuple[SecretFile, ...]
    complete: bool
    """Whether the whole repository was searched."""


class Machine(Struct, frozen=True):
    """A description of the machine that a system runs on."""

    workspace: str
    os: str
    arch: str
    hostname: str
    cpus: int
    confines: bool = False
    """Whether it runs every command in its sandbox, even when that is not asked for."""
    in_repository: bool = False
    repository: str | None = None
    """The top of the repository above the workspace, if that may be read."""
    added: tuple[str, ...] = ()
    """The folders that may be read and written besides the workspace."""


Settlement: TypeAlias = Literal["applied", "untouched", "unknown"]


@runtime_checkable
class System(Protocol):
    """Guarded access to a workspace's files, to processes and to the network."""

    async def describe(self) -> Machine: ...

    async def resolve(
        self, path: str, *, follow: bool = True, assume: bool = False
    ) -> tuple[str, ...]:
        """The workspace-relative names that `path` goes by, its real one last ("." is the root).

        A path that goes through symbolic links has the name as written first, then the name after
        each link, so that a rule on any of them holds. The file need not exist. With `follow`
        false, a link in the last place is not followed.

        With `assume`, a system may take a plain path for its own real name.
        Using that name raises `SymlinkInPath` if it was not.
        """

    async def read(self, path: str) -> bytes: ...

    async def copy(self, path: str, *, any_kind: bool = False) -> Copy | None:
        """A copy of the regular file there or, with `any_kind`, of a link or folder. Else None."""

    async def snapshot(self, *, durable: bool, watched: Sequence[PathPattern] = ()) -> str:
        """Note the state of the whole workspace, and give an id for `changes_since`.

        Dependency and build folders are left out, but for new paths and links that `watched`
        covers. A `durable` snapshot outlives a crash.
        """

    async def changes_since(self, snapshot: str) -> Differences:
        """What has changed since then. This ends the snapshot, whose space may then be reused."""

    async def hash(self, path: str, start: int, end: int) -> str:
        """The SHA-256 of those bytes of a file, however large it is."""

    async def stat(self, path: str) -> FileStat: ...

    async def exists(self, path: str) -> bool: ...

    async def glob(self, path: str, pattern: str | None, *, ignored: bool = False) -> list[str]:
        """The files at or under `path` that match, sorted; with `ignored`, also those git skips."""

    async def grep(
        self,
        paths: Sequence[str],
        pattern: str,
        *,
        literal: bool,
        limit: int | None,
        first_only: bool = False,
    ) -> Matches:
        """The first `limit` matching lines in those files, in order; or only the first of each."""

    async def secret_files(
        self, patterns: Sequence[str], known: Collection[bytes], *, quick: bool
    ) -> SecretFiles:
        """The repository's usual secret files and those that match, but for `known` digests.

        They are only for registering. A `quick` search may stop before it has seen every folder.
        """

    async def dry_run(self, actions: Sequence[FileAction], *, whole: bool) -> list[DryRun]:
        """Simulate the actions in order, each on the result of the earlier ones.

        Nothing is changed. An append gives an `AppendChange`, or with `whole` a `Rewrite`.
        """

    async def apply(self, action: FileAction, changes: Sequence[FileChange]) -> None:
        """Perform the action durably. Raises `Denied` if its files changed since the dry run."""

    async def settle(self, changes: Sequence[FileChange]) -> Settlement:
        """Whether an interrupted action happened, judging by the state of its files."""

    async def check_program(self, command: Command) -> None:
        """Raises the `RunError` that running the command would, if its program is missing."""

    async def trusted_path(self, name: str, writable: Sequence[str]) -> str | None:
        """The PATH without the workspace and the `writable` folders, if the program is on it."""

    async def sandbox_problem(self) -> str | None:
        """Why the sandbox is unavailable and how to fix that, or None if it works."""

    async def run(
        self, command: Command, watch: Watch | None = None, ask: AskHost | None = None
    ) -> Exit:
        """Run it to its end or its timeout. No process of its tree is left, however it ends.

        A system may call `watch` now and then with what has been printed so far, or never. It
        calls `ask` once for each host that the command wants and its sandbox does not allow.
        """

    async def start(self, command: Command) -> str:
        """Start it in the background, and give its id. It ends when this system is closed."""

    async def poll(self, id: str, *, stop: bool) -> Exit | None:
        """A background process's status and output so far, or None for an unknown id."""

    async def serves(self, session: str, port: int, *, on_host: bool = False) -> bool:
        """Whether one of the session's confined commands listens on this loopback port.

        With `on_host`, whether any program outside the sandbox does.
        """

    async def fetch(self, request: Fetch) -> Fetched:
        """Make one HTTP request, bounded in time and size. No redirect is followed."""

    async def aclose(self) -> None: ...
