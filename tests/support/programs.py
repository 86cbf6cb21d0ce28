"""Seeded programs that run, and whose result and effects do not depend on timing.

Every effect is an `append`. Arms that run at once write files of their own, a race has one arm
that can win, and nothing concurrent shares a `budget` or a `once`.
"""

from itertools import count
from random import Random

from msgspec import Struct
from msgspec.structs import replace

INPUTS = {"xs": ["a", "b"], "n": 2}
LONGEST_LIST = 3


class Place(Struct, frozen=True):
    """`file` is the template of the path that statements here append to."""

    depth: int
    file: str = "log"
    budgeted: bool = False
    shared: bool = False


def generate(seed, depth=3):
    """The source of a program whose flow `main` takes `INPUTS`."""
    return _Writer(Random(seed)).program(depth)


def _under(header, lines):
    return [header, *(f"  {line}" for line in lines)]


class _Writer:
    def __init__(self, random):
        self.random, self.numbers, self.ops = random, count(), []

    def program(self, depth):
        body = []
        for name in ("first", "second"):
            caught = [*_under("try", self.block(Place(depth))), *_under("catch error", ["error"])]
            body += _under(f"seq -> {name}", caught)
        body += [*self.statement(Place(1)), "return [first, second]"]
        main = _under("flow main(xs: List<String>, n: Number)", body)
        return "\n".join([*main, *self.ops, ""])

    def name(self, stem):
        return f"{stem}{next(self.numbers)}"

    def block(self, place):
        inner = replace(place, depth=place.depth - 1)
        return [line for _ in range(self.random.randint(1, 2)) for line in self.statement(inner)]

    def statement(self, place):
        kinds = [self.effect] * 4 + [self.failure, self.memo, self.pipe]
        if place.depth > 0:
            kinds = [self.effect, self.each, self.repeat, self.when, self.match, self.try_]
            kinds += [self.retry, self.timeout, self.budget, self.saga, self.scope]
            kinds += [self.fallback, self.composite]
            kinds += [] if place.shared else [self.once]
            kinds += [] if place.budgeted else [self.parallel, self.each_parallel, self.race]
        return self.random.choice(kinds)(place)

    def effect(self, place):
        return [f'append(path: "{place.file}", content: "{self.name("e")};")']

    def failure(self, place):
        return [self.random.choice(['assert false, "no"', 'read("missing")'])]

    def memo(self, place):
        return [f'memo {self.name("m")} = append(path: "{place.file}", content: "memo;")']

    def pipe(self, place):
        return _under("pipe", [*self.effect(place), f'append(path: "{place.file}")'])

    def condition(self, place):
        return self.random.choice(["n > 1", "n > 2", f'path_exists("{place.file}")'])

    def each(self, place):
        items = self.name("items")
        before, source = self.random.choice(
            [
                ([], "xs"),
                ([], "[1, 2]"),
                ([f"{items} = [1, 2]"], items),
                ([f"{items} = [1]", f"{items} = merge([{items}, xs])"], items),
            ]
        )
        return [*before, *_under(f"each {self.name('x')} in {source}", self.block(place))]

    def repeat(self, place):
        rounds = self.random.choice(["2", "n", "len(xs)", f"2, until: {self.condition(place)}"])
        return _under(f"repeat {rounds}", self.block(place))

    def when(self, place):
        return self.clauses(place, f"when {self.condition(place)}", "else")

    def match(self, place):
        case = f"case {self.random.randint(1, 2)}"
        return _under("match n", self.clauses(place, case, "default"))

    def try_(self, place):
        return self.clauses(place, "try", "catch")

    def retry(self, place):
        return self.clauses(place, "retry 2, delay: 0ms")

    def timeout(self, place):
        return self.clauses(place, "timeout 1h")

    def budget(self, place):
        return self.clauses(replace(place, budgeted=True), f"budget {self.random.randint(1, 3)}")

    def saga(self, place):
        last = _under("step", self.random.choice([self.failure, self.effect])(place))
        return _under("saga", [*self.clauses(place, "step", "undo"), *last])

    def scope(self, place):
        return self.clauses(
            place, f"scope {self.name('held')} = {self.effect(place)[0]}", "finally"
        )

    def once(self, place):
        return self.clauses(place, f'once "{self.name("label")}"')

    def fallback(self, place):
        return _under("fallback", self.clauses(place, "branch", "branch"))

    def clauses(self, place, *headers):
        return [line for header in headers for line in _under(header, self.block(place))]

    def composite(self, place):
        name = self.name("helper")
        limited = self.random.random() < 0.3
        body = self.block(replace(place, file="{file}", budgeted=place.budgeted or limited))
        header = f"op {name}(file: String, xs: List<String>, n: Number)"
        self.ops += _under(header, ["limits { dispatches: 2 }"] * limited + body)
        return [f'{name}(file: "{place.file}", xs, n)']

    def parallel(self, place):
        arms = []
        for name in self.name("arm"), self.name("arm"):
            arms += self.clauses(replace(place, file=f"{place.file}-{name}"), f"branch {name}")
        return _under("parallel", arms)

    def each_parallel(self, place):
        item = self.name("x")
        inner = replace(place, file=f"{place.file}-{item}{{{item}}}", shared=True)
        # Which items start after one has failed is a matter of timing.
        return _under(f"each {item} in xs, parallel: 2", self.clauses(inner, "try"))

    def race(self, place):
        arms = [
            _under(f"branch {self.name('arm')}", self.failure(place)),
            self.clauses(place, f"branch {self.name('arm')}"),
        ]
        self.random.shuffle(arms)
        return _under("race 1h", [line for arm in arms for line in arm])
