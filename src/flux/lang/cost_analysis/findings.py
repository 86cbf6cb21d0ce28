"""The result of cost analysis: a flow's `Footprint`, and its parts."""

from typing import Literal

from msgspec import Struct

from flux.lang.cost_analysis.bounds import Bound
from flux.values import Object


class Line(Struct, frozen=True):
    """A source line. `file` is None in the file that holds the analyzed flow."""

    number: int
    file: str | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.number}" if self.file else f"line {self.number}"


class Use(Struct, frozen=True):
    """A reachable call of an operation."""

    op: str
    line: Line
    effects: frozenset[str]
    risk: str
    literal: Object
    """The arguments whose values are written in the source."""
    computed: frozenset[str]
    declared_in: str | None = None
    """The file that declares it, if it is a composite op."""


class Wait(Struct, frozen=True):
    """Where a run waits for a person. `text` is None when it is computed."""

    kind: Literal["await", "confirm"]
    line: Line
    text: str | None


class Opening(Struct, frozen=True):
    """A call that the analysis cannot see into. It may call anything in `scope`, or at all."""

    op: str
    line: Line
    reason: str
    scope: frozenset[str] | None

    def __str__(self) -> str:
        return f"{self.op} at {self.line} {self.reason}"


class Footprint(Struct, frozen=True):
    """All that a flow can do. The lists are complete only when there are no `openings`."""

    uses: tuple[Use, ...]
    effects: frozenset[str]
    waits: tuple[Wait, ...]
    openings: tuple[Opening, ...]
    dispatches: Bound
    model_calls: Bound
