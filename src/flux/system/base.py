"""The seam between operations and the world.

Only `resolve` takes a path as someone spelt it. Every other method takes what `resolve` returned,
which is what policy judged, and raises `SymlinkInPath` if any part of it has since become a
link. A path that a guard refuses raises `Denied`, and any other failure `RunError`. An effect
whose outcome cannot be told raises `InDoubt`.
"""

from asyncio import CancelledError
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Literal, Protocol, TypeAlias, runtime_checkable

from msgspec import Struct

from flux.changes import FileChange
from flux.exceptions import Denied
from flux.net.messages import Fetch, Fetched


class SymlinkInPath(Denied):
    """A path that was taken for a real one has a symbolic link in it, which was not followed."""


def missing_message(path: str) -> str:
    """What every system says of a path with nothing at it."""
    return f"'{path}' does not exist"


class Write(Struct, frozen=True, tag=True):
    """Without a `mode`, a file keeps the one that it has."""

    path: str
    content: bytes
    mode: int | None = None


class Append(Struct, frozen=True, tag=True):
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
    """Never replaces a file that is already at `target`."""

    source: str
    target: str


FileAction: TypeAlias = Write | Append | Truncate | Patch | Delete | Move


class Contents(Struct, frozen=True):
    """A file's bytes on either side of an action. None stands for no file."""

    path: str
    before: bytes | None
    after: bytes | None


class DryRun(Struct, frozen=True):
    """What an action would do, or why it would fail or be `denied`.

    Each `Rewrite` has its `Contents`, unless the file is too large to hold.
    """

    changes: tuple[FileChange, ...] = ()
    contents: tuple[Contents, ...] = ()
    problem: str | None = None
    denied: bool = False


class Copy(Struct, frozen=True):
    """A file as it is now. One that is too large to hold has no `content`."""

    size: int
    mode: int
    content: bytes | None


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
    """Why, for each file that may have matches which are not among `lines`."""


class SecretFile(Struct, frozen=True):
    name: str
    """Without its folder."""
    content: bytes
    digest: bytes
    """Of its place and its content."""
    outside: bool
    """Whether it lies where operations cannot read: above the workspace, or behind a link."""


class SecretFiles(Struct, frozen=True):
    files: tuple[SecretFile, ...]
    complete: bool
    """Whether the whole repository was searched."""


class Machine(Struct, frozen=True):
    """One that `confines` runs every command in its sandbox, whether or not that is asked."""

    workspace: str
    os: str
    arch: str
    hostname: str
    cpus: int
    confines: bool = False
    in_repository: bool = False


class Sandbox(Struct, frozen=True):
    """`writable` lists folders besides the workspace and a private temporary one; `~` is home."""

    network: bool = False
    writable: tuple[str, ...] = ()


class Command(Struct, frozen=True):
    """An argument vector. Its environment is a clean one, the variables in `inherit`, and `env`.

    With `git`, it is Flux's own call of git, which reads, writes or pushes the repository.
    """

    argv: tuple[str, ...]
    cwd: str = "."
    env: dict[str, str] = {}
    inherit: tuple[str, ...] = ()
    stdin: bytes = b""
    timeout: float | None = None
    sandbox: Sandbox | None = None
    git: Literal["read", "write", "push"] | None = None


class Output(Struct, frozen=True):
    """Both ends of a stream, and how many bytes between them were dropped."""

    head: bytes = b""
    omitted: int = 0
    tail: bytes = b""


class Exit(Struct, frozen=True):
    """`code` is 128 plus the signal for a process that one ended, and None while it runs."""

    code: int | None
    stdout: Output = Output()
    stderr: Output = Output()
    timed_out: bool = False


Watch: TypeAlias = Callable[[Exit], Awaitable[None]]


class Killed(CancelledError):
    """How `run` is cancelled: the whole process tree has ended, and this is what it had printed."""

    def __init__(self, exit: Exit) -> None:
        self.exit = exit


Settlement: TypeAlias = Literal["applied", "untouched", "unknown"]


@runtime_checkable
class System(Protocol):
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

    async def copy(self, path: str) -> Copy | None:
        """None if there is no regular file there."""

    async def hash(self, path: str, start: int, end: int) -> str:
        """The SHA-256 of those bytes of a file, however large it is."""

    async def stat(self, path: str) -> FileStat: ...

    async def exists(self, path: str) -> bool: ...

    async def glob(self, path: str, pattern: str | None, *, ignored: bool = False) -> list[str]:
        """The files at or under `path` that match, sorted; with `ignored`, also those git skips."""

    async def grep(
        self, paths: Sequence[str], pattern: str, *, literal: bool, limit: int | None
    ) -> Matches:
        """The first `limit` matching lines of text in those files, in order."""

    async def secret_files(
        self, patterns: Sequence[str], known: Collection[bytes], *, quick: bool
    ) -> SecretFiles:
        """The repository's usual secret files and those that match, but for `known` digests.

        They are only for registering. A `quick` search may stop before it has seen every folder.
        """

    async def dry_run(self, actions: Sequence[FileAction], *, whole: bool) -> list[DryRun]:
        """Play the actions in order, each on what the earlier ones left, and change nothing.

        An append is a `Growth`, unless `whole` asks for a `Rewrite`.
        """

    async def apply(self, action: FileAction, changes: Sequence[FileChange]) -> None:
        """Do it durably, or raise `Denied` if its files are not as its rehearsal found them."""

    async def settle(self, changes: Sequence[FileChange]) -> Settlement:
        """Whether an action that was started has happened, by the look of its files."""

    async def sandbox_problem(self) -> str | None:
        """Why a command cannot be confined here and how to mend that, or None if it can."""

    async def run(self, command: Command, watch: Watch | None = None) -> Exit:
        """Run it to its end or its timeout. No process of its tree is left, however it ends.

        A system may call `watch` now and then with what has been printed so far, or never.
        """

    async def start(self, command: Command) -> str:
        """Start it in the background, and give its id. It ends when this system is closed."""

    async def poll(self, id: str, *, stop: bool) -> Exit | None:
        """All that it has printed so far, or None for an id that this system never gave."""

    async def fetch(self, request: Fetch) -> Fetched:
        """Follows no redirect. Time and size are bounded."""

    async def aclose(self) -> None: ...
