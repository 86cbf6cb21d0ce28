"""Finds the non-idempotent effects that a `retry` may repeat.

Code is reduced to an `EffectSummary`, and summaries compose as the code does.
"""

from collections.abc import Iterable
from functools import reduce
from typing import TypeAlias

from msgspec import Struct

from flux.lang import tree
from flux.lang.analysis.callees import Callees
from flux.lang.analysis.findings import Findings
from flux.lang.effects import HARMLESS
from flux.lang.functions import FUNCTIONS

Effects: TypeAlias = dict[tuple[tree.Span, str], str]
"""For the position and name of a call, the non-idempotent op that it leads to."""


class EffectSummary(Struct):
    """The effects of some code, by what may follow them: a failure, its end, or a `return`."""

    can_fail: bool = False
    failed: Effects = {}
    ended: Effects = {}
    returned: Effects = {}

    def then(self, later: "EffectSummary") -> "EffectSummary":
        if later.can_fail:
            self.failed |= self.ended
            self.ended = {}
        return self.otherwise(later)

    def otherwise(self, other: "EffectSummary") -> "EffectSummary":
        self.can_fail |= other.can_fail
        self.failed |= other.failed
        self.ended |= other.ended
        self.returned |= other.returned
        return self

    def again(self) -> "EffectSummary":
        return self.then(EffectSummary(self.can_fail))

    def caught(self) -> "EffectSummary":
        return EffectSummary(ended=self.failed | self.ended, returned=self.returned)


class RetryChecker:
    def __init__(self, ops: Iterable[str], callees: Callees, findings: Findings) -> None:
        """Each of `ops` comes after those that it calls."""
        self._signatures = callees.signatures
        self._findings = findings
        self._seen: set[int] = set()
        self._warned: set[tuple[tree.Span, str]] = set()
        self._ops: dict[str, EffectSummary] = {}
        for name in ops:
            body = self._sequence(callees.composites[name].body)
            self._ops[name] = EffectSummary(body.can_fail, body.failed, body.ended | body.returned)

    def check(self, retry: tree.Retry) -> None:
        """Checks those inside it too."""
        if id(retry) not in self._seen:
            self._summarize(retry)

    def _sequence(self, nodes: Iterable[tree.Node | None] | None) -> EffectSummary:
        summary = EffectSummary()
        for node in nodes or ():
            if node is not None and not isinstance(node, tree.Symbol | tree.Constant | tree.Text):
                summary.then(self._summarize(node))
            if isinstance(node, tree.Return):
                return EffectSummary(
                    summary.can_fail, summary.failed, {}, summary.returned | summary.ended
                )
        return summary

    def _summarize(self, node: tree.Node) -> EffectSummary:
        sequence = self._sequence
        match node:
            case tree.Call():
                return sequence(node.arguments).then(self._call(node))
            case tree.Access():
                return sequence([node.target, node.key]).then(EffectSummary(not node.optional))
            case tree.Binary():
                sides = node.left, node.right
                operands = sequence(map(_root, sides) if tree.compares_with_null(node) else sides)
                return operands.then(EffectSummary(node.operator == "/"))
            case tree.Assert() | tree.Verify():
                return sequence(tree.children(node)).then(EffectSummary(can_fail=True))
            case tree.Memo():
                return sequence(node.call.arguments).then(
                    EffectSummary(self._call(node.call).can_fail)
                )
            case tree.Once():
                return EffectSummary(sequence(node.body).can_fail)
            case tree.When():
                arms = map(sequence, [node.body, node.otherwise])
                return sequence([node.condition]).then(_one_of(arms))
            case tree.Match() | tree.Route():
                choice = sequence([node.subject]).then(EffectSummary(node.default is None))
                arms = map(sequence, [*(case.body for case in node.cases), node.default])
                return choice.then(_one_of(arms))
            case tree.Each():
                return sequence([node.items]).then(sequence(node.body).again())
            case tree.Repeat() | tree.Loop():
                return sequence([*node.body, node.until]).again()
            case tree.Throttle():
                return EffectSummary(can_fail=True).then(sequence(node.body))
            case tree.Try():
                return self._try(node)
            case tree.Parallel():
                return _concurrent([sequence(arm.body) for arm in node.arms])
            case tree.Fallback() | tree.Race():
                return _first_success([sequence(arm.body) for arm in node.arms])
            case tree.SagaStep():
                step = sequence(node.body)
                return step if node.undo is None else EffectSummary(step.can_fail, step.failed)
            case tree.Retry():
                return self._retry(node)
            case _:
                return sequence(tree.children(node))

    def _call(self, call: tree.Call) -> EffectSummary:
        key = call.at, call.name
        if inner := self._ops.get(call.name):
            return EffectSummary(inner.can_fail, _at(key, inner.failed), _at(key, inner.ended))
        signature = self._signatures.get(call.name)
        if signature is None or call.name in FUNCTIONS:
            return EffectSummary()
        harmless = signature.effects and signature.effects <= HARMLESS
        repeats = signature.idempotency == "non_idempotent" and not harmless
        return EffectSummary(can_fail=True, ended={key: call.name} if repeats else {})

    def _try(self, node: tree.Try) -> EffectSummary:
        body, handler = self._sequence(node.body), self._sequence(node.handler)
        handled = EffectSummary(ended=body.failed).then(handler)
        return handled.otherwise(EffectSummary(ended=body.ended, returned=body.returned))

    def _retry(self, node: tree.Retry) -> EffectSummary:
        self._seen.add(id(node))
        summary = self._sequence(node.body)
        for (at, name), effect in summary.failed.items() if node.attempts > 1 else ():
            if (at, name) not in self._warned:
                self._warned.add((at, name))
                what = f"'{name}'" if name == effect else f"'{effect}', which '{name}' calls,"
                self._findings.warn(
                    at,
                    f"{what} is not idempotent, and the 'retry' on line {node.at.line} may repeat "
                    "it if a later statement fails; put it inside 'once'",
                )
        return summary


def _at(call: tuple[tree.Span, str], effects: Effects) -> Effects:
    """An op's effects as its caller sees them: the first stands for them all."""
    return {call: next(iter(effects.values()))} if effects else {}


def _root(operand: tree.Expression) -> tree.Expression:
    """What its fields are read from. Only that can fail where a missing field is null."""
    while isinstance(operand, tree.Access):
        operand = operand.target
    return operand


def _one_of(arms: Iterable[EffectSummary]) -> EffectSummary:
    return reduce(EffectSummary.otherwise, arms, EffectSummary())


def _concurrent(arms: list[EffectSummary]) -> EffectSummary:
    failing = sum(arm.can_fail for arm in arms)
    return _one_of(arm.then(EffectSummary(can_fail=failing > arm.can_fail)) for arm in arms)


def _first_success(arms: list[EffectSummary]) -> EffectSummary:
    summary = _one_of(arms)
    return summary if all(arm.can_fail for arm in arms) else summary.caught()
