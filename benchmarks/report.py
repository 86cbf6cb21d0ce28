"""The table of results. Whether a target is met is worked out here, from unrounded figures."""

from collections.abc import Iterable
from dataclasses import dataclass

COLUMNS = ("Work", "Flux", "Peer or baseline", "Ratio", "Target", "Met")


@dataclass(frozen=True)
class Target:
    """The most that Flux's figure may be, or its ratio to the peer's."""

    limit: float
    of_peer: bool = False


@dataclass(frozen=True)
class Row:
    work: str
    unit: str
    ours: float
    peer: str
    theirs: float
    target: Target

    def cells(self) -> tuple[str, ...]:
        ratio, limit = self.ours / self.theirs, self.target.limit
        if self.target.of_peer:
            target, met = f"ratio ≤ {limit:g}", ratio <= limit
        else:
            target, met = f"≤ {self._amount(limit)}", self.ours <= limit
        return (
            self.work,
            self._amount(self.ours),
            f"{self.peer}: {self._amount(self.theirs)}",
            f"{ratio:.2f}",
            target,
            "yes" if met else "**no**",
        )

    def _amount(self, value: float) -> str:
        digits = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        return f"{digits} {self.unit}"


def table(rows: Iterable[Row]) -> str:
    lines = [COLUMNS, ("---",) * len(COLUMNS), *(row.cells() for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
