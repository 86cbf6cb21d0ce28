"""Where a call is made from. Authority travels in this value, and only ever narrows."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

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
    """At most `most` dispatches under a name: in the run, or the session's last `window` ms."""

    name: str
    most: int
    refusal: str
    window: int | None = None


class Stopwatch:
    """Measures a deadline in milliseconds, and stands still while a person is being asked."""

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
    """Marks work that was cancelled. A loop with no record of where is given `patience_ms`."""

    patience_ms: float


class CallSite(Struct, frozen=True):
    """`step` is the structural path, and `scope` the only operations allowed here, if any.

    Those that are `denied` never are, even if they are registered later.
    `program` is the one whose flow is running, and `operations` all that it can call. A
    `model` or an `effort` is a sub-agent's, in place of the run's. An app's agent also has
    `instructions`, and may show its model only some `tools` and search only some `datasources`.
    """

    step: str = ""
    scope: frozenset[str] | None = None
    containers: int = 0
    use: ToolUse | None = None
    meters: tuple[Meter, ...] = ()
    watches: tuple[Stopwatch, ...] = ()
    cancellation: Cancellation | None = None
    program: Program | None = None
    operations: Mapping[str, Operation] = {}
    model: str | None = None
    effort: str | None = None
    denied: frozenset[str] = frozenset()
    tools: frozenset[str] | None = None
    datasources: frozenset[str] | None = None
    instructions: str | None = None

    def admits(self, name: str) -> bool:
        names, scope = (name, dotted(name)), self.scope
        return self.denied.isdisjoint(names) and (scope is None or not scope.isdisjoint(names))

    def permits(self, operation: Operation) -> bool:
        """A denial holds it under the name that it `renames` too."""
        if operation.internal:
            return True
        former = operation.alias_of
        is_denied = former is not None and not self.denied.isdisjoint((former, dotted(former)))
        return self.admits(operation.name) and not is_denied

    def shows(self, operation: Operation) -> bool:
        """Whether a model may name it here."""
        return bool(operation.group) and (self.tools is None or operation.name in self.tools)

    def at(self, name: str, use: ToolUse | None = None) -> CallSite:
        """The site of the child called `name`."""
        return replace(self, step=f"{self.step}/{name}" if self.step else name, use=use)

    def narrowed(self, operations: Iterable[str]) -> CallSite:
        scope = frozenset(operations)
        return replace(self, scope=scope if self.scope is None else scope & self.scope)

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
        """The site from which to wind up what was cancelled after running for so long."""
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
