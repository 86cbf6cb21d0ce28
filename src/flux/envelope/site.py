"""Where a call is made from. Authority travels in this value, and only ever narrows."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from flux.exceptions import LimitReached
from flux.journal.records import ToolUse

MAX_CONTAINERS = 16


class Site(Struct, frozen=True):
    """`step` is the structural path, and `scope` the only operations allowed here, if any."""

    step: str = ""
    scope: frozenset[str] | None = None
    containers: int = 0
    use: ToolUse | None = None

    def at(self, name: str, use: ToolUse | None = None) -> "Site":
        """The site of the child called `name`."""
        return replace(self, step=f"{self.step}/{name}" if self.step else name, use=use)

    def narrowed(self, operations: Iterable[str]) -> "Site":
        scope = frozenset(operations)
        return replace(self, scope=scope if self.scope is None else scope & self.scope)

    def entered(self) -> "Site":
        """The site from which a container makes its own calls."""
        if self.containers >= MAX_CONTAINERS:
            raise LimitReached(f"operations and flows nest {MAX_CONTAINERS} deep at most")
        return replace(self, containers=self.containers + 1)
