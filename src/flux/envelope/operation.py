"""`Operation` and `Call`. What an operation declares, and never a prompt, decides how it runs."""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from flux.changes import FileChange
from flux.envelope.confinement import NOT_CONFINED, Confinement
from flux.envelope.site import CallSite
from flux.journal.records import Grant, Subject, ToolUse
from flux.lang.effects import HARMLESS, Effect, Idempotency, Risk
from flux.lang.signature import Signature, Slot
from flux.system.base import FileAction
from flux.values import Json, Object

if TYPE_CHECKING:
    from flux.envelope.policy import Verdict
    from flux.envelope.services import RunServices

BY_POLICY = Grant("policy", "policy")


class FileEffect(Struct, frozen=True):
    """The `perform` of an operation that changes files."""

    action: Callable[[Call], FileAction]
    value: Callable[[Object], Json]
    """The result, from the arguments alone, so that it can be rebuilt after a crash."""
    follow: bool = True
    """If false, a path that ends in a symbolic link means the link itself."""

    async def __call__(self, call: Call) -> Json:
        await call.run.system.apply(self.action(call), call.changes)
        value = self.value(call.arguments)
        if name := call.run.secrets.masked_in(call.arguments.get("content", "")):
            return ValueWithNote(value, f"it holds the mask of {name}, and not the secret itself")
        return value


class ValueWithNote(Struct, frozen=True):
    """An operation's result, with a note on what it leaves out, so nothing is cut silently."""

    value: Json
    note: str
    parts: list[Object] | None = None
    """Images and PDFs for the model that made the call, as `flux.media.to_recorded` gives them."""


class Aborted(CancelledError):
    """A cancellation that carries the operation's output so far, to be recorded."""

    def __init__(self, partial: str) -> None:
        self.partial = partial


class Operation(Struct, frozen=True, kw_only=True, eq=False):
    """Something that a flow or a model can call: its schema, its effects and its code."""

    name: str
    description: str
    schema: Object
    perform: Callable[[Call], Awaitable[Json | ValueWithNote]]
    returns: str | None = None
    group: str | None = None
    """The capability under which a model is offered it. Without one, it never is."""
    effects: frozenset[Effect]
    risk: Risk = "low"
    idempotency: Idempotency = "idempotent"
    subjects: Callable[[Object], Iterable[Subject]] | None = None
    """The paths, commands or hosts that these arguments touch. Rules match on them."""
    view: Callable[[Json, Object], str] | None = None
    """Renders the result and the arguments as the text that a model sees."""
    preview: Callable[[Call], str] | None = None
    """The diff that an approver sees, for a change that `System` cannot dry-run."""
    check: Callable[[Call, Sequence[Call]], Awaitable[None]] | None = None
    """Raises the error that a guard would, so that nobody is asked in vain. It has no effects.

    It also gets the calls that come earlier in the batch, and have not run yet.
    """
    refine: Callable[[RunServices, Object, Verdict], Awaitable[Verdict]] | None = None
    """Amends a verdict that is no denial, by what the rules cannot see in the subjects."""
    runs_commands: bool = False
    """Whether it runs commands through `System`, so that the sandbox can confine it."""
    model_calls: int | None = 0
    """The most model calls that it makes, or None if that is unknown."""
    requires_files: tuple[str, ...] = ()
    """It is offered only where the workspace has one of these files."""
    opens_paths: bool = False
    """Whether it hands its paths only to `System`, which refuses any with a symlink in it."""
    unredacted_fields: tuple[str, ...] = ()
    """Fields of the result that are Flux's own numbers, which no numeric secret may mask."""
    container: bool = False
    """Whether it only makes other calls. It is entered again on resume, and is never in doubt."""
    internal: bool = False
    """Whether it belongs to the agent loop, so that no scope applies to it."""
    default: Literal["allow", "ask"] | None = None
    """The decision where no rule matches, in place of the one that its effects would give."""
    needs_approval: Callable[[RunServices, ToolUse, Object], Awaitable[bool]] | None = None
    """Whether a `default` of "ask" holds for a model's call with these arguments."""
    alias_of: str | None = None
    """The operation that this is an alias of. Its ask and deny rules apply to this one too."""
    registered: bool = False
    from_exchange: bool = False
    idempotency_service: str | None = None
    """A service that acts once for each `Call.key`, and answers a repeat with the outcome."""
    polls: bool = False
    """Whether identical calls are expected, as to a clock, and do not count as repeats."""

    @property
    def is_read(self) -> bool:
        """Whether running it again does no harm, so that it needs no start record."""
        return not self.container and self.effects <= HARMLESS and self.idempotency == "idempotent"

    @property
    def is_stage(self) -> bool:
        """Whether it is a stage of the agent loop. Only the calls inside a stage are recorded."""
        return self.container and self.internal

    @property
    def files(self) -> FileEffect | None:
        return self.perform if isinstance(self.perform, FileEffect) else None

    @property
    def usage(self) -> str:
        """Such as `read(path, [offset], [limit])`."""
        required, properties = self.schema.get("required", ()), self.schema.get("properties", {})
        names = [name if name in required else f"[{name}]" for name in properties]
        return f"{self.name}({', '.join(names)})"

    @property
    def signature(self) -> Signature:
        required = self.schema.get("required", ())
        slots = tuple(
            Slot(name, _types(schema), name in required)
            for name, schema in self.schema.get("properties", {}).items()
        )
        is_open = self.schema.get("additionalProperties") is not False
        return Signature(
            self.name,
            slots,
            _types({"type": self.returns}),
            is_open,
            self.effects,
            self.risk,
            self.idempotency,
            None if self.is_stage and "model" in self.effects else self.model_calls,
            self.internal,
            self.registered,
            self.from_exchange,
        )


class Call(Struct, frozen=True):
    """A validated and authorized call: what an operation's `perform` receives."""

    operation: Operation
    arguments: Object
    site: CallSite
    run: RunServices
    subjects: tuple[Subject, ...]
    paths: Mapping[str, str]
    """The real path that was authorized, for each path as written."""
    verdict: Verdict
    changes: tuple[FileChange, ...] = ()
    """The file changes that it may make, with the hashes before and after."""
    grant: Grant = BY_POLICY
    key: str | None = None
    """The idempotency key, if the operation has an `idempotency_service`."""
    is_repeat: bool = False
    """Whether `key` is that of an earlier attempt whose outcome was lost."""
    confinement: Confinement = NOT_CONFINED

    def path(self, parameter: str = "path") -> str:
        return self.paths[self.arguments.get(parameter, ".")]


def parameters(**schemas: Object) -> Object:
    """The schema of an operation's input. A parameter is required unless `optional` made it."""
    return {
        "type": "object",
        "properties": {name: schema.get("?", schema) for name, schema in schemas.items()},
        "required": [name for name, schema in schemas.items() if "?" not in schema],
        "additionalProperties": False,
    }


def typed(kind: str | None, description: str, **constraints: Json) -> Object:
    """The schema of one parameter. With no `kind` it takes any value."""
    return ({"type": kind} if kind else {}) | {"description": description} | constraints


def optional(kind: str | None, description: str, **constraints: Json) -> Object:
    return {"?": typed(kind, description, **constraints)}


def _types(schema: Json) -> frozenset[str]:
    names = schema.get("type") if isinstance(schema, dict) else None
    return frozenset([names] if isinstance(names, str) else names or ())
