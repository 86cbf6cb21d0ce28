"""Upper bounds on the cost of a piece of a flow, and how they combine."""

from collections.abc import Callable, Iterable
from functools import reduce

from msgspec import Struct
from msgspec.structs import replace

from flux.lang.cost_analysis.bounds import ZERO, Bound, capped, larger, plus, times
from flux.lang.effects import RISKS


class Cost(Struct, frozen=True):
    dispatches: Bound = ZERO
    model_calls: Bound = ZERO
    effects: frozenset[str] = frozenset()
    risk: str = "low"

    def repeated(self, rounds: Bound) -> "Cost":
        dispatches, model_calls = times(rounds, self.dispatches), times(rounds, self.model_calls)
        return Cost(dispatches, model_calls, self.effects, self.risk)

    def within(self, budget: int) -> "Cost":
        return replace(self, dispatches=capped(self.dispatches, budget))


def all_of(costs: Iterable[Cost]) -> Cost:
    return _combined(plus, costs)


def one_of(costs: Iterable[Cost]) -> Cost:
    return _combined(larger, costs)


def _combined(join: Callable[[Bound, Bound], Bound], costs: Iterable[Cost]) -> Cost:
    def both(a: Cost, b: Cost) -> Cost:
        return Cost(
            join(a.dispatches, b.dispatches),
            join(a.model_calls, b.model_calls),
            a.effects | b.effects,
            max(a.risk, b.risk, key=list(RISKS).index),
        )

    return reduce(both, costs, Cost())
