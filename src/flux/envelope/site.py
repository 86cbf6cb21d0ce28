"""The call site: where in a run a call is made, in what scope, and for which agent.

Authority travels in this value, and only ever narrows.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from flux.exceptions import LimitReached
from flux.journal.records import ToolUse
from flux.lang.limits import MAX_CONTAINERS
from flux.lang.tree import Program

if TYPE_CHECKING:
    from flux.envelope.operation import Operation


def dotted(name: str) -> str:
    """The other way to write a name such as `kiln-firing-start`."""
    return name if "." in name else name.replace("-", ".")


class Meter(Struct, frozen=True):
    """A limit on the number of dispatches under a name."""

    name: str
    most: int
    refusal: str
    window: int | None = None
    """Count the session's last so many milliseconds, in place of the run."""


class Stopwatch:
    """A clock for a deadline, in milliseconds. It stands still while a person is being asked."""

    def __init__(self, spent: float = 0) -> None:
        self._spent, self._since, self._holds = spent, time.monotonic(), 0

    def elapsed(self) -> float:
        return self._spent + (0 if self._holds else (time.monotonic() - self._since) * 1000)

    def set(self, spent: float) -> None:
        self._spent, self._since = spent, time.monotonic()

    def hold(self, change: int) -> None:
        self.set(self.elapsed())
        self._holds += change


class Cancellation(Struct, frozen=True):
    """A mark on a cancelled branch, while it is replayed to run its `finally` blocks."""

    patience_ms: float
    """How long a loop may run if the round at which it stopped was not recorded."""


class Scope(Struct, frozen=True):
    """The operations that can be named at a site, and which of them may be called."""

    operations: Mapping[str, Operation] = {}
    allowed: frozenset[str] | None = None
    """None stands for all."""
    denied: frozenset[str] = frozenset()
    """Never allowed, even if they are registered later."""

    def admits(self, name: str) -> bool:
        names, allowed = (name, dotted(name)), self.allowed
        return self.denied.isdisjoint(names) and (allowed is None or not allowed.isdisjoint(names))

    def narrowed(self, names: Iterable[str]) -> Scope:
        allowed = frozenset(names)
        return replace(self, allowed=allowed if self.allowed is None else allowed & self.allowed)


class AgentProfile(Struct, frozen=True):
    """What differs between a turn's agent, a sub-agent, a segment, an app's agent and the SDK's.

    It grants nothing. The first five fields also hold for whatever the agent calls.
    """

    model: str | None = None
    """In place of the run's, as is `effort`."""
    effort: str | None = None
    instructions: str | None = None
    """Those of an app's agent."""
    tools: frozenset[str] | None = None
    """The only ones that the model is shown. None stands for all, as for `datasources`."""
    datasources: frozenset[str] | None = None
    stage: str = ""
    """The operation whose rounds these are."""
    system_prompt: str | None = None
    max_rounds: int | None = None
    call_order: Literal["reads first", "until one asks"] = "reads first"
    """Which of a reply's calls run at once. The rest are frozen into a batch."""
    stop_on_failure: bool = True
    """Whether an action that fails skips the rest of its batch."""
    reviews_answer: bool = False
    handoffs: frozenset[str] = frozenset()
    """The tools that pass the conversation to another agent."""


class CallSite(Struct, frozen=True):
    """The position of a call in a run, with all that the call inherits from what encloses it."""

    step: str = ""
    """The structural path, which is the key of the call's records."""
    use: ToolUse | None = None
    """The model's tool call that this call answers."""
    scope: Scope = Scope()
    profile: AgentProfile = AgentProfile()
    program: Program | None = None
    """The one whose flow is running."""
    containers: int = 0
    """How many enclose the call."""
    meters: tuple[Meter, ...] = ()
    watches: tuple[Stopwatch, ...] = ()
    cancellation: Cancellation | None = None

    @property
    def operations(self) -> Mapping[str, Operation]:
        return self.scope.operations

    def permits(self, operation: Operation) -> bool:
        """Whether the scope allows it. A denial of an operation holds for its aliases too."""
        if operation.internal:
            return True
        scope, original = self.scope, operation.alias_of
        is_denied = original and not scope.denied.isdisjoint((original, dotted(original)))
        return scope.admits(operation.name) and not is_denied

    def shows(self, operation: Operation) -> bool:
        """Whether a model may name it here."""
        tools = self.profile.tools
        return bool(operation.group) and (tools is None or operation.name in tools)

    def step_of(self, name: str) -> str:
        """The step of the child called `name`."""
        return f"{self.step}/{name}" if self.step else name

    def at(self, name: str, use: ToolUse | None = None) -> CallSite:
        """The site of the child called `name`."""
        return replace(self, step=f"{self.step}/{name}" if self.step else name, use=use)

    def narrowed(self, names: Iterable[str]) -> CallSite:
        return replace(self, scope=self.scope.narrowed(names))

    def with_operations(self, operations: Mapping[str, Operation]) -> CallSite:
        return replace(self, scope=replace(self.scope, operations=operations))

    def with_profile(self, **changes: Any) -> CallSite:
        return replace(self, profile=replace(self.profile, **changes))

    def entered(self) -> CallSite:
        """The site from which a container makes its own calls."""
        if self.containers >= MAX_CONTAINERS:
            raise LimitReached(f"operations and flows nest {MAX_CONTAINERS} deep at most")
        return replace(self, containers=self.containers + 1)

    def metered(self, meter: Meter) -> CallSite:
        return replace(self, meters=(*self.meters, meter))

    def watched(self, watch: Stopwatch) -> CallSite:
        return replace(self, watches=(*self.watches, watch))

    def cancelled_after(self, elapsed_ms: float) -> CallSite:
        """The site from which to replay a branch that was cancelled after so long."""
        return replace(self, cancellation=Cancellation(3 * elapsed_ms + 200))

    def for_clean_up(self) -> CallSite:
        """The site of a clean-up, which runs to its end whatever was cancelled."""
        return replace(self, cancellation=None)

    @contextmanager
    def waiting_for_a_person(self) -> Iterator[None]:
        for watch in self.watches:
            watch.hold(+1)
        try:
            yield
        finally:
            for watch in self.watches:
                watch.hold(-1)
