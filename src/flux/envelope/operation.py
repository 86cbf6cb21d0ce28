"""The contract of an operation. What it declares here, and never a prompt, decides how it runs."""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from flux.changes import FileChange
from flux.envelope.site import CallSite
from flux.journal.records import Grant, Subject
from flux.lang.effects import HARMLESS, Effect, Idempotency, Risk
from flux.lang.signature import Signature, Slot
from flux.system.base import FileAction
from flux.values import Json, Object

if TYPE_CHECKING:
    from flux.envelope.policy import Verdict
    from flux.envelope.services import RunServices

BY_POLICY = Grant("policy", "policy")


class FileEffect(Struct, frozen=True):
    """How an operation that changes files does it.

    `value` needs only the arguments, so that a step found done after a crash has it too. With
    `follow` false, a path that ends in a symbolic link means the link.
    """

    action: Callable[[Call], FileAction]
    value: Callable[[Object], Json]
    follow: bool = True

    async def __call__(self, call: Call) -> Json:
        await call.run.system.apply(self.action(call), call.changes)
        value = self.value(call.arguments)
        if name := call.run.secrets.masked_in(call.arguments.get("content", "")):
            return ValueWithNote(value, f"it holds the mask of {name}, and not the secret itself")
        return value


class ValueWithNote(Struct, frozen=True):
    """A value with a word on what it leaves out, so that nothing is cut silently."""

    value: Json
    note: str


class Aborted(CancelledError):
    """A cancellation, with what the operation had got so far, for the record."""

    def __init__(self, partial: str) -> None:
        self.partial = partial


class Operation(Struct, frozen=True, kw_only=True, eq=False):
    """`group` is the capability under which a model is offered it; without one it never is.

    With `markers`, it is offered only where the workspace has one of those files. One that
    `opens_paths` hands them to `System` alone, which refuses any with a link in it. `counts` are
    the fields of its value that are Flux's own numbers, which no numeric secret may mask.
    `default` is the verdict where no rule matches, in place of the one that its effects would give.
    One that `renames` another is held back by the rules that hold that one back.
    `preview` gives the diff that an approver sees, for a change that `System` cannot rehearse.
    `keyed` names a service that acts once for each `Call.key`, and tells a repeat the outcome.

    A `container` only makes other calls, each of which is judged, so it is entered again on resume
    and is never in doubt. An `internal` one belongs to the agent loop, and no scope applies to it.
    """

    name: str
    description: str
    schema: Object
    perform: Callable[[Call], Awaitable[Json | ValueWithNote]]
    returns: str | None = None
    group: str | None = None
    effects: frozenset[Effect]
    risk: Risk = "low"
    idempotency: Idempotency = "idempotent"
    subjects: Callable[[Object], Iterable[Subject]] | None = None
    view: Callable[[Json, Object], str] | None = None
    preview: Callable[[Call], str] | None = None
    model_calls: int | None = 0
    requires_files: tuple[str, ...] = ()
    opens_paths: bool = False
    unredacted_fields: tuple[str, ...] = ()
    container: bool = False
    internal: bool = False
    default: Literal["allow", "ask"] | None = None
    alias_of: str | None = None
    registered: bool = False
    from_exchange: bool = False
    idempotency_service: str | None = None
    polls: bool = False
    """Whether it is meant to be called again and again, as a clock is. That is no repeat."""

    @property
    def is_read(self) -> bool:
        """Whether running it again does no harm, so that it needs no start record."""
        return not self.container and self.effects <= HARMLESS and self.idempotency == "idempotent"

    @property
    def is_stage(self) -> bool:
        return self.container and self.internal

    @property
    def files(self) -> FileEffect | None:
        return self.perform if isinstance(self.perform, FileEffect) else None

    @property
    def usage(self) -> str:
        """Such as `read(path, [offset], [limit])`."""
        names = (slot.name if slot.required else f"[{slot.name}]" for slot in self.signature.slots)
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
    """A valid call, with its subjects resolved and its verdict.

    `paths` maps each path as written to the real one that was judged. One that `is_repeat` has
    the `key` of a call whose outcome was lost.
    """

    operation: Operation
    arguments: Object
    site: CallSite
    run: RunServices
    subjects: tuple[Subject, ...]
    paths: Mapping[str, str]
    verdict: Verdict
    changes: tuple[FileChange, ...] = ()
    grant: Grant = BY_POLICY
    key: str | None = None
    is_repeat: bool = False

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
