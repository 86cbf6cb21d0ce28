"""Checks a flow's statements in the order that they run, tracking what may be bound."""

import re
from collections.abc import Iterable, Sequence
from typing import assert_never, cast

from flux.lang import tree
from flux.lang.analysis.expressions import ExpressionChecker
from flux.lang.analysis.symbols import Binders
from flux.lang.analysis.types import ANY, LIST, NUMBER, OBJECT, STRING, may_fit
from flux.lang.semantics import describe_types, json_types


class StatementChecker:
    def __init__(
        self, flow: tree.Flow, lines: Sequence[str], expressions: ExpressionChecker
    ) -> None:
        self._flow = flow
        self._lines = lines
        self._binders = Binders()
        self._expressions = expressions
        self._symbols = expressions.symbols
        self.calls = expressions.calls
        self.scopes: list[tuple[tree.WithTools, list[tree.Call]]] = []
        """Each with the calls inside it, an inner one before the one around it."""
        self.retries: list[tree.Retry] = []
        """An outer one before those inside it."""

    def block(self, block: tree.Block | None) -> None:
        for statement in block or ():
            self._statement(statement)

    def _statement(self, node: tree.Statement) -> None:
        expressions, bind = self._expressions, self._symbols.bind
        check = expressions.check
        match node:
            case tree.Bind(name, value, declared) | tree.Memo(name, value, declared):
                if declared:
                    expressions.check_type(declared)
                bind(name, expressions.check_as(value, declared, f"'{name}'"))
            case tree.Evaluate(tree.Invalid()):
                # A line that could not be read may have been meant to bind any of its words.
                for word in re.findall(r"\w+", self._lines[node.at.line - 1]):
                    bind(word)
            case tree.Evaluate() | tree.Assert() | tree.Verify():
                for child in tree.children(node):
                    check(cast(tree.Expression, child))
            case tree.Return():
                what = f"the result of '{self._flow.name}'"
                expressions.check_as(node.value, self._flow.returns, what)
            case tree.When():
                check(node.condition)
                self._one_of([node.body, node.otherwise])
            case tree.Match() | tree.Route():
                check(node.subject)
                self._one_of([*(case.body for case in node.cases), node.default])
            case tree.Each():
                self._each(node)
            case tree.Repeat():
                expressions.expect(node.count, NUMBER, "the count of 'repeat'")
                self._rounds(node.body, node.until)
                bind(node.into, LIST)
            case tree.Loop():
                self._rounds(node.body, node.until)
                bind(node.into)
            case tree.Retry():
                self.retries.append(node)
                self._rounds(node.body)
                bind(node.into)
            case tree.Seq() | tree.Timeout() | tree.Budget():
                self.block(node.body)
                bind(node.into)
            case tree.WithTools():
                start = len(self.calls)
                self.block(node.body)
                self.scopes.append((node, self.calls[start:]))
                bind(node.into)
            case tree.Pipe():
                result = ANY
                for index, call in enumerate(node.calls):
                    result = expressions.call(call, piped=index > 0)
                bind(node.into, result)
            case tree.Parallel():
                self._concurrently([arm.body for arm in node.arms], "a branch of 'parallel'")
                for arm in node.arms:
                    bind(arm.name)
            case tree.Race():
                self._one_of(arm.body for arm in node.arms)
                bind(node.into)
            case tree.Fallback():
                for arm in node.arms:
                    self._in_part(arm.body)
                bind(node.into)
            case tree.Try():
                self._in_part(node.body)
                with self._symbols.in_part():
                    bind(node.error, STRING)
                    self.block(node.handler)
            case tree.Scope():
                self.block((node.acquire,) if node.acquire else ())
                self._in_part(node.body)
                self.block(node.cleanup)
            case tree.Saga():
                for step in node.steps:
                    self._in_part(step.body)
                for step in reversed(node.steps):
                    self._in_part(step.undo)
            case tree.Confirm(label) | tree.Throttle(label) | tree.Debounce(label):
                check(label)
                self._in_part(node.body)
            case tree.Once():
                check(node.label)
                self._in_part(node.body)
                bind(node.into)
            case tree.Await():
                expressions.check_type(node.type)
                check(node.source)
                check(node.condition)
                bind(node.name, ANY if node.condition else json_types(node.type))
            case tree.Pack():
                for part in (node.purpose, *node.include):
                    check(part)
                bind(node.name)
            case tree.Extend():
                self._extend(node)
            case tree.Goal() | tree.Checkpoint():
                pass
            case _:
                assert_never(node)

    def _one_of(self, blocks: Iterable[tree.Block | None]) -> None:
        symbols, before = self._symbols, self._symbols.lost
        branches = []
        lost: dict[str, tuple[tree.Node, str]] = {}
        for block in blocks:
            symbols.lost = dict(before)
            with symbols.apart() as binds:
                self.block(block)
            branches.append(binds)
            if not (block and isinstance(block[-1], tree.Return)):
                lost |= symbols.lost
        symbols.join(branches)
        symbols.lost = lost

    def _concurrently(self, blocks: list[tree.Block], what: str, item: str | None = None) -> None:
        """Each block has a copy of the bindings, so a symbol that it rebinds keeps its value."""
        symbols, before = self._symbols, self._symbols.lost
        for block in blocks:
            symbols.lost = dict(before)
            with symbols.apart() as binds:
                symbols.bind(item)
                self.block(block)
            symbols.confined.update(dict.fromkeys(binds, what))
        symbols.lost = before
        for block in blocks:
            for name in self._binders.within(block) - {item}:
                if name and name in symbols.bound:
                    symbols.lost[name] = self._binder_of(name, block), what

    def _check_accumulating(self, node: tree.Each) -> None:
        """Every item starts from the same value, whether or not the total is read afterwards."""
        lost, binds = self._symbols.lost, self._binders.within(node.body)
        for name in [name for name in lost if name in binds]:
            bind = lost[name][0]
            reads = tree.walk(bind.value) if isinstance(bind, tree.Bind) else ()
            if any(isinstance(part, tree.Symbol) and part.name == name for part in reads):
                del lost[name]
                self._expressions.report(
                    bind.at,
                    f"each item of a parallel 'each' has its own copy of '{name}', so this adds"
                    " nothing up; collect the results with '-> r', and combine them afterwards",
                    only_new=True,
                )

    def _binder_of(self, name: str, nodes: Iterable[tree.Node]) -> tree.Node:
        """The first and innermost statement that binds it."""
        node = next(each for each in nodes if name in self._binders.within([each]))
        inside = [] if isinstance(node, tree.Parallel) else tree.children(node)
        return self._binder_of(name, inside) if name in self._binders.within(inside) else node

    def _in_part(self, block: tree.Block | None) -> None:
        with self._symbols.in_part():
            self.block(block)

    def _rounds(self, body: tree.Block, until: tree.Expression | None = None) -> None:
        """Any round may read what an earlier one bound."""
        with self._symbols.in_part():
            for name in self._binders.within(body):
                self._symbols.bind(name)
            self.block(body)
            self._expressions.check(until)

    def _extend(self, node: tree.Extend) -> None:
        name, expressions = node.name, self._expressions
        if not may_fit(found := expressions.read(name, node.at), OBJECT) and node.members:
            problem = f"'+=' adds to a context pack, and '{name}' is {describe_types(found)}"
            advice = f"write '{name} = {name} + {node.members[0].name}'"
            expressions.report(node.at, f"{problem}; {advice}")
        for member in node.members:
            expressions.check(member)
        self._symbols.bind(name)

    def _each(self, node: tree.Each) -> None:
        self._expressions.expect(node.items, LIST, "what 'each' goes through")
        if node.parallel is None:
            self._symbols.bind(node.name)
            self._rounds(node.body)
        else:
            self._expressions.expect(node.parallel, NUMBER, "'parallel'")
            self._concurrently([node.body], "the body of a parallel 'each'", node.name)
            self._check_accumulating(node)
        self._symbols.bind(node.into, LIST)
