"""Finds a program's mistakes in names and arguments, all in one pass and before anything runs."""

from collections.abc import Iterable, Iterator, Mapping

from flux.lang.analysis.expressions import Callees, Expressions
from flux.lang.analysis.statements import Statements
from flux.lang.analysis.symbols import Symbols
from flux.lang.analysis.types import ANY
from flux.lang.arguments import signature_of
from flux.lang.diagnostics import Diagnostic
from flux.lang.functions import FUNCTIONS
from flux.lang.signature import Signature
from flux.lang.spelling import Speller
from flux.lang.tree import Flow, Program, Span


def analyze(program: Program, operations: Mapping[str, Signature]) -> list[Diagnostic]:
    flows = [each for each in program.declarations if isinstance(each, Flow)]
    callees, speller = _callees(flows, operations), Speller()
    problems = [*_repeated_declarations(program), *_shadowing(flows, operations)]
    lines = program.source.split("\n")
    for flow in flows:
        problems += _repeated((f"parameter '{p.name}'", p.at) for p in flow.parameters)
        expressions = Expressions(callees, _symbols_at_start(flow), speller, problems)
        Statements(flow, lines, expressions).block(flow.body)
    return in_order(problems)


def in_order(problems: Iterable[Diagnostic]) -> list[Diagnostic]:
    return sorted(problems, key=lambda problem: (problem.at.line, problem.at.column))


def _callees(flows: list[Flow], operations: Mapping[str, Signature]) -> Callees:
    functions = {name: function.signature for name, function in FUNCTIONS.items()}
    composites = {flow.name: signature_of(flow) for flow in reversed(flows) if flow.kind == "op"}
    return Callees(
        {**operations, **functions, **composites},
        frozenset(flow.name for flow in flows if flow.kind == "flow"),
    )


def _symbols_at_start(flow: Flow) -> Symbols:
    given = {"input": ANY} if flow.kind == "agent_loop" else {}
    parameters = {slot.name: slot.types for slot in signature_of(flow).slots}
    return Symbols(given | parameters, complete=flow.kind != "journey")


def _shadowing(flows: list[Flow], operations: Mapping[str, Signature]) -> Iterator[Diagnostic]:
    for flow in flows:
        if flow.kind == "op" and (flow.name in FUNCTIONS or flow.name in operations):
            owner = "a pure function" if flow.name in FUNCTIONS else "an operation"
            yield Diagnostic(
                flow.at, f"'{flow.name}' is already {owner}; give this op another name"
            )


def _repeated_declarations(program: Program) -> Iterator[Diagnostic]:
    return _repeated(
        (f"{each.kind} '{each.name}'" if each.name else f"'{each.kind}'", each.at)
        for each in program.declarations
        if each.name or each.kind == "permissions"
    )


def _repeated(declared: Iterable[tuple[str, Span]]) -> Iterator[Diagnostic]:
    lines: dict[str, int] = {}
    for what, at in declared:
        if what in lines:
            yield Diagnostic(at, f"{what} is already declared on line {lines[what]}")
        lines.setdefault(what, at.line)
