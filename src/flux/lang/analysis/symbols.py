"""The symbols that may be bound at a point of a flow, and the types that they may have.

One table serves a whole flow. A branch is undone from a trail of its binds, never by copying, so
it costs only what it binds.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from flux.lang import tree
from flux.lang.analysis.types import ANY, Types, either

Bindings: TypeAlias = dict[str, Types]


class Symbols:
    def __init__(self, bound: Bindings, *, complete: bool = True) -> None:
        self.bound = bound
        self.complete = complete
        """Whether a symbol that is not listed is certainly unbound."""
        self.confined: dict[str, str] = {}
        """For each symbol that concurrent code bound in its own copy, what that code is."""
        self.lost: dict[str, tuple[tree.Node, str]] = {}
        """For each symbol whose last bind was to a copy: that statement, and the code it is in."""
        self._trail: list[tuple[str, Types | None]] = []

    def bind(self, name: str | None, types: Types = ANY) -> None:
        if self.lost and name:
            self.lost.pop(name, None)
        if name is not None and self.bound.get(name) != types:
            self._trail.append((name, self.bound.get(name)))
            self.bound[name] = types

    @contextmanager
    def apart(self) -> Iterator[Bindings]:
        """Undoes the binds made inside. On leaving, they are in the table that was yielded."""
        start = len(self._trail)
        binds: Bindings = {}
        yield binds
        while len(self._trail) > start:
            name, before = self._trail.pop()
            binds.setdefault(name, self.bound[name])
            if before is None:
                del self.bound[name]
            else:
                self.bound[name] = before

    @contextmanager
    def in_part(self) -> Iterator[None]:
        """For code that may stop anywhere, or not run: what it binds may have any type after."""
        with self.apart() as binds:
            yield
        lost, self.lost = self.lost, {}
        for name in binds:
            self.bind(name)
        self.lost = lost

    def join(self, branches: Sequence[Bindings]) -> None:
        """Takes in the binds of branches, exactly one of which has run."""
        joined: Bindings = {}
        for branch in branches:
            for name, types in branch.items():
                joined[name] = either(joined.get(name, types), types)
        binders = Counter(name for branch in branches for name in branch)
        for name, types in joined.items():
            before = self.bound.get(name, types if self.complete else ANY)
            self.bind(name, types if binders[name] == len(branches) else either(before, types))


class Binders:
    """The symbols that a statement may bind for the code after it, worked out once for each."""

    def __init__(self) -> None:
        self._known: dict[int, set[str | None]] = {}

    def within(self, nodes: Iterable[tree.Node]) -> set[str | None]:
        names: set[str | None] = set()
        for node in nodes:
            match node:
                case tree.Bind() | tree.Memo() | tree.Await() | tree.Pack():
                    names.add(node.name)
                case tree.Parallel():
                    names.update(arm.name for arm in node.arms)
                case tree.Each() if node.parallel is not None:
                    names.add(node.into)
                case _ if not isinstance(node, tree.Expression):
                    names |= self._of_compound(node)
        return names

    def _of_compound(self, node: tree.Node) -> set[str | None]:
        if id(node) not in self._known:
            names = self._known[id(node)] = self.within(tree.children(node))
            names.add(getattr(node, "into", None))
            if isinstance(node, tree.Each):
                names.add(node.name)
            elif isinstance(node, tree.Try):
                names.add(node.error)
        return self._known[id(node)]
