"""What a footprint holds."""

from typing import Literal

from msgspec import Struct

from flux.lang.cost_analysis.bounds import Bound
from flux.values import Object


class Line(Struct, frozen=True):
    """`file` is None in the file that holds the flow itself."""

    number: int
    file: str | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.number}" if self.file else f"line {self.number}"


class Use(Struct, frozen=True):
    """A call that can be reached. Each argument it is given is in `literal` or in `computed`.

    A composite op has the file that it is `declared_in`.
    """

    op: str
    line: Line
    effects: frozenset[str]
    risk: str
    literal: Object
    computed: frozenset[str]
    declared_in: str | None = None


class Wait(Struct, frozen=True):
    """Where a run waits for a person. `text` is None when it is computed."""

    kind: Literal["await", "confirm"]
    line: Line
    text: str | None


class Opening(Struct, frozen=True):
    """A call whose own calls cannot be told: it may make any in `scope`, or any at all."""

    op: str
    line: Line
    reason: str
    scope: frozenset[str] | None

    def __str__(self) -> str:
        return f"{self.op} at {self.line} {self.reason}"


class Footprint(Struct, frozen=True):
    """`uses`, `effects` and `waits` are complete only when there are no `openings`."""

    uses: tuple[Use, ...]
    effects: frozenset[str]
    waits: tuple[Wait, ...]
    openings: tuple[Opening, ...]
    dispatches: Bound
    model_calls: Bound
