"""What a client and a system server say to each other. Any change to it takes a new `VERSION`.

A request is one MessagePack value in an HTTP POST. Its answer is any number of heartbeats, which
show that the link is alive while the work goes on, and then one `Reply`.
"""

from functools import cache
from typing import Any, Literal, TypeAlias, get_type_hints

from msgspec import Raw, Struct, defstruct, msgpack

from flux.changes import FileChange
from flux.exceptions import InDoubt, RunError, error_of
from flux.net.destinations import Destination
from flux.net.messages import Fetch
from flux.system.base import FileAction, SymlinkInPath, System
from flux.system.commands import Command
from flux.system.remote import TOKEN_VARIABLE
from flux.values import MAX_VALUE_BYTES

VERSION = "8"
VERSION_HEADER = "flux-protocol"
MAX_REQUEST_BYTES = 2 * MAX_VALUE_BYTES
NIL = HEARTBEAT = msgpack.encode(None)

Method: TypeAlias = Literal[
    "resolve",
    "read",
    "copy",
    "snapshot",
    "changes_since",
    "hash",
    "stat",
    "exists",
    "glob",
    "grep",
    "dry_run",
    "settle",
    "check_program",
    "trusted_path",
    "sandbox_problem",
    "serves",
]
"""The methods of `System` that the server calls just as it is asked to."""


class Query(Struct, frozen=True, tag=True):
    """A request that does no harm when it is repeated."""


class Effect(Struct, frozen=True, tag=True):
    """A request that runs once, however often its `delivery` is sent. Those ids sort by time."""

    delivery: str


class Describe(Query, frozen=True):
    pass


class Call(Query, frozen=True):
    """A call of a method, whose arguments have the types that `System` declares."""

    method: Method
    arguments: Any


class FindSecretFiles(Query, frozen=True):
    """A search for the workspace's secret files. The server itself masks those outside it."""

    patterns: tuple[str, ...]
    known: frozenset[bytes]
    quick: bool


class Poll(Query, frozen=True):
    id: str


class Answer(Query, frozen=True):
    """The answer to a question that the `Run` of this delivery has asked."""

    delivery: str
    number: int
    refusal: str | None


class Close(Query, frozen=True):
    """Ends the client's background processes, and its sessions' sandboxes."""


class Apply(Effect, frozen=True):
    action: FileAction
    changes: tuple[FileChange, ...]


class Run(Effect, frozen=True):
    """Its reply comes early if the command has questions. It is then sent again, to wait on."""

    command: Command
    seen: int | None = None
    """How many questions the client has had, or None if it takes none."""


class Kill(Effect, frozen=True):
    """A request to kill the `Run` of the same delivery. If it comes first, that never starts."""


class Start(Effect, frozen=True):
    command: Command


class Stop(Effect, frozen=True):
    id: str


class Send(Effect, frozen=True):
    fetch: Fetch


Request: TypeAlias = (
    Describe
    | Call
    | FindSecretFiles
    | Poll
    | Answer
    | Close
    | Apply
    | Run
    | Kill
    | Start
    | Stop
    | Send
)


class Message(Struct, frozen=True):
    client: str
    """A random name, under which the server keeps the client's background processes."""
    request: Request


class Problem(Struct, frozen=True):
    kind: str
    message: str

    def error(self) -> RunError | InDoubt:
        if self.kind == "unknown":
            return InDoubt(self.message)
        return (
            SymlinkInPath(self.message)
            if self.kind == "linked"
            else error_of(self.kind, self.message)
        )


class Reply(Struct, frozen=True):
    value: Raw = Raw(NIL)
    problem: Problem | None = None
    questions: tuple[Destination, ...] = ()
    """All that a command has asked about, if it is still running."""


@cache
def signature(method: str) -> tuple[type[Struct], Any]:
    """A struct of the method's parameters, and the type of its result."""
    hints = get_type_hints(getattr(System, method))
    result = hints.pop("return")
    return defstruct(method, list(hints.items())), result


def success(value: object) -> bytes:
    return msgpack.encode({"value": value})


def failure(error: RunError | InDoubt) -> bytes:
    if isinstance(error, InDoubt):
        kind = "unknown"
    else:
        kind = "linked" if isinstance(error, SymlinkInPath) else error.kind
    message = str(error).encode(errors="backslashreplace").decode()
    return msgpack.encode(Reply(problem=Problem(kind, message)))


def token_problem(token: str) -> str | None:
    if not token:
        return f"a remote system needs a token; set {TOKEN_VARIABLE}"
    if not all("!" <= character <= "~" for character in token):
        return f"{TOKEN_VARIABLE} must be printable ASCII, with no spaces or line breaks"
    return None
