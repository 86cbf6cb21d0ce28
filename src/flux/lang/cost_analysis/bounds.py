"""Upper bounds on counts and on costs: sums of products of quantities, none of them negative."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial, reduce
from math import prod
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from flux.lang.effects import RISKS

_MOST_TERMS = 100
_LARGEST_FACTOR = 10**18


class Quantity(Struct, frozen=True, order=True):
    """A number that only a run knows. Within one footprint, a name means one thing."""

    name: str
    meaning: str


Product: TypeAlias = tuple[Quantity, ...]


class Formula(Struct, frozen=True):
    """`terms` pairs each product with its positive factor, the simplest product first."""

    terms: tuple[tuple[Product, int], ...] = ()

    @property
    def quantities(self) -> list[Quantity]:
        return sorted({quantity for product, _ in self.terms for quantity in product})

    def evaluate(self, values: Mapping[str, int] | None = None) -> int:
        """The bound, given each quantity by its name, as in `{"len(files)": 3}`."""
        known = values or {}
        return sum(
            factor * prod(max(0, known[quantity.name]) for quantity in product)
            for product, factor in self.terms
        )

    def __str__(self) -> str:
        return " + ".join(_spelt(*term) for term in self.terms) or "0"


class Unknown(Struct, frozen=True):
    """`cause` names the first thing that has no bound, and its line."""

    cause: str

    def __str__(self) -> str:
        return "unknown"


Bound: TypeAlias = Formula | Unknown

ZERO = Formula()


def exactly(number: int) -> Formula:
    return Formula((((), number),)) if number > 0 else ZERO


def named(name: str, meaning: str) -> Formula:
    return Formula((((Quantity(name, meaning),), 1),))


def plus(a: Bound, b: Bound) -> Bound:
    if isinstance(a, Unknown) or isinstance(b, Unknown):
        return a if isinstance(a, Unknown) else b
    if not a.terms or not b.terms:
        return a if a.terms else b
    return _formula(Counter(dict(a.terms)) + Counter(dict(b.terms)))


def larger(a: Bound, b: Bound) -> Bound:
    """Term by term, so that it is at least both whatever the quantities are."""
    if isinstance(a, Unknown) or isinstance(b, Unknown):
        return a if isinstance(a, Unknown) else b
    return _formula(Counter(dict(a.terms)) | Counter(dict(b.terms)))


def times(a: Bound, b: Bound) -> Bound:
    if ZERO in (a, b):
        return ZERO
    if isinstance(a, Unknown) or isinstance(b, Unknown):
        return a if isinstance(a, Unknown) else b
    terms: Counter[Product] = Counter()
    for left, m in a.terms:
        for right, n in b.terms:
            terms[tuple(sorted(left + right))] += m * n
    return _formula(terms)


def capped(bound: Bound, most: int) -> Formula:
    if isinstance(bound, Formula) and not bound.quantities:
        return exactly(min(bound.evaluate(), most))
    return exactly(most)


def _formula(terms: Mapping[Product, int]) -> Bound:
    if len(terms) > _MOST_TERMS:
        return Unknown(f"the formula has more than {_MOST_TERMS} terms")
    if any(factor > _LARGEST_FACTOR for factor in terms.values()):
        return Unknown(f"the count is more than {_LARGEST_FACTOR:,}")
    return Formula(tuple(sorted(terms.items(), key=lambda term: (len(term[0]), term[0]))))


def _spelt(product: Product, factor: int) -> str:
    names = [quantity.name for quantity in product]
    return "·".join(names if names and factor == 1 else [str(factor), *names])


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


def _combined(join: Callable[[Bound, Bound], Bound], costs: Iterable[Cost]) -> Cost:
    def both(a: Cost, b: Cost) -> Cost:
        return Cost(
            join(a.dispatches, b.dispatches),
            join(a.model_calls, b.model_calls),
            a.effects | b.effects,
            max(a.risk, b.risk, key=list(RISKS).index),
        )

    return reduce(both, costs, Cost())


all_of = partial(_combined, plus)
one_of = partial(_combined, larger)
