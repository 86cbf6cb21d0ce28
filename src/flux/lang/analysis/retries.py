"""Finds the non-idempotent effects that a `retry` may repeat.

Code is summed up as a `Course`, and courses compose as the code does. Each op is summed up once.
"""

from collections.abc import Iterable
from typing import TypeAlias

from msgspec import Struct

from flux.lang import tree
from flux.lang.analysis.callees import Callees
from flux.lang.analysis.findings import Findings
from flux.lang.effects import HARMLESS
from flux.lang.functions import FUNCTIONS

Effects: TypeAlias = dict[tuple[tree.Span, str], str]
"""For the place and name of a call, the non-idempotent op that it comes to."""


class Course(Struct):
    """The effects of some code, by what may follow them: a failure, its end, or a `return`."""

    can_fail: bool = False
    failed: Effects = {}
    ended: Effects = {}
    returned: Effects = {}

    def then(self, later: "Course") -> "Course":
        if later.can_fail:
            self.failed |= self.ended
            self.ended = {}
        return self.otherwise(later)

    def otherwise(self, other: "Course") -> "Course":
        self.can_fail |= other.can_fail
        self.failed |= other.failed
        self.ended |= other.ended
        self.returned |= other.returned
        return self

    def again(self) -> "Course":
        return self.then(Course(self.can_fail))

    def caught(self) -> "Course":
        return Course(ended=self.failed | self.ended, returned=self.returned)


class Retries:
    def __init__(self, ops: Iterable[str], callees: Callees, findings: Findings) -> None:
        """Each of `ops` comes after those that it calls."""
        self._signatures = callees.signatures
        self._findings = findings
        self._seen: set[int] = set()
        self._warned: set[tuple[tree.Span, str]] = set()
        self._ops: dict[str, Course] = {}
        for name in ops:
            body = self._sequence(callees.composites[name].body)
            self._ops[name] = Course(body.can_fail, body.failed, body.ended | body.returned)

    def check(self, retry: tree.Retry) -> None:
        """Checks those inside it too."""
        if id(retry) not in self._seen:
            self._course(retry)

    def _sequence(self, nodes: Iterable[tree.Node | None] | None) -> Course:
        course = Course()
        for node in nodes or ():
            if node is not None and not isinstance(node, tree.Symbol | tree.Constant | tree.Text):
                course.then(self._course(node))
            if isinstance(node, tree.Return):
                return Course(course.can_fail, course.failed, {}, course.returned | course.ended)
        return course

    def _one_of(self, blocks: Iterable[tree.Block | None]) -> Course:
        course = Course()
        for block in blocks:
            course.otherwise(self._sequence(block))
        return course

    def _course(self, node: tree.Node) -> Course:
        sequence = self._sequence
        match node:
            case tree.Call():
                return sequence(node.arguments).then(self._call(node))
            case tree.Access():
                return sequence([node.target, node.key]).then(Course(not node.optional))
            case tree.Binary():
                sides = node.left, node.right
                operands = sequence(map(_root, sides) if tree.compares_with_null(node) else sides)
                return operands.then(Course(node.operator == "/"))
            case tree.Assert() | tree.Verify():
                return sequence(tree.children(node)).then(Course(can_fail=True))
            case tree.Memo():
                return sequence(node.call.arguments).then(Course(self._call(node.call).can_fail))
            case tree.Once():
                return Course(sequence(node.body).can_fail)
            case tree.When():
                return sequence([node.condition]).then(self._one_of([node.body, node.otherwise]))
            case tree.Match() | tree.Route():
                choice = sequence([node.subject]).then(Course(node.default is None))
                return choice.then(self._one_of([*(c.body for c in node.cases), node.default]))
            case tree.Each():
                return sequence([node.items]).then(sequence(node.body).again())
            case tree.Repeat() | tree.Loop():
                return sequence([*node.body, node.until]).again()
            case tree.Throttle():
                return Course(can_fail=True).then(sequence(node.body))
            case tree.Try():
                return self._try(node)
            case tree.Parallel():
                return _together([sequence(arm.body) for arm in node.arms])
            case tree.Fallback() | tree.Race():
                return _first_success([sequence(arm.body) for arm in node.arms])
            case tree.SagaStep():
                step = sequence(node.body)
                return step if node.undo is None else Course(step.can_fail, step.failed)
            case tree.Retry():
                return self._retry(node)
            case _:
                return sequence(tree.children(node))

    def _call(self, call: tree.Call) -> Course:
        key = call.at, call.name
        if inner := self._ops.get(call.name):
            return Course(inner.can_fail, _at(key, inner.failed), _at(key, inner.ended))
        signature = self._signatures.get(call.name)
        if signature is None or call.name in FUNCTIONS:
            return Course()
        harmless = signature.effects and signature.effects <= HARMLESS
        repeats = signature.idempotency == "non_idempotent" and not harmless
        return Course(can_fail=True, ended={key: call.name} if repeats else {})

    def _try(self, node: tree.Try) -> Course:
        body, handler = self._sequence(node.body), self._sequence(node.handler)
        handled = Course(ended=body.failed).then(handler)
        return handled.otherwise(Course(ended=body.ended, returned=body.returned))

    def _retry(self, node: tree.Retry) -> Course:
        self._seen.add(id(node))
        course = self._sequence(node.body)
        for (at, name), effect in course.failed.items() if node.attempts > 1 else ():
            if (at, name) not in self._warned:
                self._warned.add((at, name))
                what = f"'{name}'" if name == effect else f"'{effect}', which '{name}' calls,"
                self._findings.warn(
                    at,
                    f"{what} is not idempotent, and the 'retry' on line {node.at.line} may repeat "
                    "it if a later statement fails; put it inside 'once'",
                )
        return course


def _at(call: tuple[tree.Span, str], effects: Effects) -> Effects:
    """An op's effects as its caller sees them: the first stands for them all."""
    return {call: next(iter(effects.values()))} if effects else {}


def _root(operand: tree.Expression) -> tree.Expression:
    """What its fields are read from. Only that can fail where a missing field is null."""
    while isinstance(operand, tree.Access):
        operand = operand.target
    return operand


def _together(arms: list[Course]) -> Course:
    failing = sum(arm.can_fail for arm in arms)
    course = Course()
    for arm in arms:
        course.otherwise(arm.then(Course(can_fail=failing > arm.can_fail)))
    return course


def _first_success(arms: list[Course]) -> Course:
    course = Course()
    for arm in arms:
        course.otherwise(arm)
    return course if all(arm.can_fail for arm in arms) else course.caught()
