"""Rules about where a statement stands and how it is written. None depends on a symbol's value."""

from collections.abc import Iterable

import msgspec

from flux.lang import tree
from flux.lang.analysis.findings import Findings
from flux.lang.effects import EFFECTS
from flux.lang.limits import MAX_ROUNDS
from flux.lang.semantics import is_number
from flux.values import excerpt


def check_structure(flow: tree.Flow, findings: Findings) -> None:
    _StructureChecker(flow, findings).block(flow.body, None)
    checkpoints = (each for each in flow.body if isinstance(each, tree.Checkpoint))
    findings.repeats(((f"checkpoint '{each.label}'", each.at) for each in checkpoints), "used")


class _StructureChecker(msgspec.Struct):
    """Each method says whether the code never runs on past its end.

    `within` names the concurrent construct around it, if there is one.
    """

    _flow: tree.Flow
    _findings: Findings

    def block(self, block: tree.Block | None, within: str | None) -> bool:
        leaving, warned = None, False
        for node in block or ():
            if leaving and not warned:
                cause = f"the statement on line {leaving.at.line} always returns"
                self._findings.warn(node.at, f"unreachable code: {cause}")
                warned = True
            if isinstance(node, tree.Checkpoint):
                if block is not self._flow.body or self._flow.kind == "op":
                    message = "'checkpoint' may stand only at the top level of a flow"
                    self._findings.error(node.at, message)
            elif self._statement(node, within):
                leaving = leaving or node
        return leaving is not None

    def _all(self, blocks: Iterable[tree.Block | None], within: str | None) -> bool:
        leaves = [self.block(block, within) for block in blocks]
        return bool(leaves) and all(leaves)

    def _statement(self, node: tree.Statement, within: str | None) -> bool:
        error = self._findings.error
        match node:
            case tree.Bind() | tree.Memo():
                for tag in node.effects:
                    if tag not in EFFECTS:
                        at = self._findings.word_before(node.at, tag)
                        self._findings.unknown(at, "effect", tag, EFFECTS)
            case tree.Evaluate():
                pass
            case tree.Return():
                if within:
                    advice = "its last statement gives its result"
                    error(node.at, f"'return' cannot leave {within}; {advice}")
                return within is None
            case tree.When():
                return self._all([node.body, node.otherwise], within)
            case tree.Match() | tree.Route():
                self._distinct_cases(node.cases)
                default = [] if node.default is None else [node.default]
                return self._all([*(case.body for case in node.cases), *default], within)
            case tree.Each():
                self._count(node.parallel, "'parallel'", 1)
                self.block(node.body, "an item of a parallel 'each'" if node.parallel else within)
            case tree.Repeat():
                self._count(node.count, "the count of 'repeat'", 0)
                if (_literal_number(node.count) or 0) > MAX_ROUNDS:
                    error(node.count.at, f"'repeat' may run at most {MAX_ROUNDS:,} rounds")
                self.block(node.body, within)
            case tree.Loop():
                if node.every == 0:
                    message = "with 'every' of 0 this loop has no bound; wait at least 1ms"
                    error(self._findings.word_after(node.at, "every"), message)
                self.block(node.body, within)
            case tree.Retry():
                if node.attempts == 0:
                    error(node.at, "'retry' counts the first attempt too, so it needs at least 1")
                return self.block(node.body, within)
            case tree.Parallel() | tree.Race():
                keyword = "race" if isinstance(node, tree.Race) else "parallel"
                self._arms(node.arms, f"a branch of '{keyword}'")
            case tree.Fallback():
                self._arms(node.arms, within)
            case tree.Try():
                return self._all([node.body, node.handler], within)
            case tree.Scope():
                return any([self.block(node.body, within), self.block(node.cleanup, within)])
            case tree.Saga():
                self._all((step.undo for step in node.steps), within)
                return True in [self.block(step.body, within) for step in node.steps]
            case tree.Seq() | tree.Timeout() | tree.Budget() | tree.WithTools():
                return self.block(node.body, within)
            case tree.Confirm() | tree.Throttle():
                return self.block(node.body, within)
            case tree.Once() | tree.Debounce():  # Either may skip its body.
                self.block(node.body, within)
        return False

    def _arms(self, arms: tuple[tree.Arm, ...], within: str | None) -> None:
        self._findings.repeats(((f"branch '{a.name}'", a.at) for a in arms if a.name), "used")
        self._all((arm.body for arm in arms), within)

    def _distinct_cases(self, cases: tuple[tree.Case, ...]) -> None:
        lines: dict[bytes, int] = {}
        for case in cases:
            line = lines.setdefault(msgspec.json.encode(case.value, order="sorted"), case.at.line)
            if line != case.at.line:
                message = f"case {excerpt(case.value)} is already handled on line {line}"
                self._findings.error(case.at, message)

    def _count(self, node: tree.Expression | None, what: str, least: int) -> None:
        number = _literal_number(node)
        if node and number is not None and (number < least or isinstance(number, float)):
            message = f"{what} must be a whole Number of at least {least}, not {excerpt(number)}"
            self._findings.error(node.at, message)


def _literal_number(node: tree.Expression | None) -> float | None:
    return node.value if isinstance(node, tree.Constant) and is_number(node.value) else None
