"""A command for a `System` to run, its sandbox, and its outcome."""

from asyncio import CancelledError
from collections.abc import Awaitable, Callable
from typing import Literal, TypeAlias

from msgspec import Struct

from flux.net.destinations import Contact
from flux.system.path_limits import PathLimits


class Sandbox(Struct, frozen=True):
    """What a sandboxed command may use."""

    network: bool = False
    writable: tuple[str, ...] = ()
    """Folders besides the workspace and a private temporary one. `~` is the home folder."""
    hosts: tuple[str, ...] = ()
    """Those that it may reach through the proxy without anyone being asked."""
    paths: PathLimits = PathLimits()
    narrows: bool = True
    """If false, a remote system keeps its own `network` and `writable`."""
    withheld_hosts: tuple[str, ...] = ()
    """Those that a rule denies or asks about, whatever `hosts` says."""
    private_hosts: tuple[str, ...] | None = None
    """If set, the only private ones that it may reach, whoever approves."""


class Command(Struct, frozen=True):
    """A program to run. Its environment is a clean one, plus `inherit` and `env`."""

    argv: tuple[str, ...]
    cwd: str = "."
    env: dict[str, str] = {}
    inherit: tuple[str, ...] = ()
    """The names of variables to pass on from Flux's own environment."""
    stdin: bytes = b""
    timeout: float | None = None
    sandbox: Sandbox | None = None
    git: Literal["read", "write", "push"] | None = None
    """Set when Flux itself calls git: what the call does to the repository."""
    session: str = ""
    """Confined commands of one session share a /tmp and a network. Without one, it has its own."""


class Output(Struct, frozen=True):
    """The start and end of an output stream, and how many bytes between them were dropped."""

    head: bytes = b""
    omitted: int = 0
    tail: bytes = b""


class Exit(Struct, frozen=True):
    """A process's exit status and its output so far."""

    code: int | None
    """None while it runs. 128 plus the signal's number if a signal ended it."""
    stdout: Output = Output()
    stderr: Output = Output()
    timed_out: bool = False
    contacts: tuple[Contact, ...] = ()
    """The hosts that it tried to reach from the sandbox."""


Watch: TypeAlias = Callable[[Exit], Awaitable[None]]


class Killed(CancelledError):
    """Raised when `run` is cancelled, once the process tree has ended. `exit` has its output."""

    def __init__(self, exit: Exit) -> None:
        self.exit = exit
