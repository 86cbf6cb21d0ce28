"""From source text to a checked program. A program with any error is never handed out to run."""

import gc
from collections.abc import Mapping, Sequence

from flux.lang.analysis.apps import AppChecker
from flux.lang.analysis.callees import Callees
from flux.lang.analysis.composites import CallGraph
from flux.lang.analysis.declarations import DeclarationChecker
from flux.lang.analysis.expressions import ExpressionChecker
from flux.lang.analysis.findings import Findings
from flux.lang.analysis.retries import RetryChecker
from flux.lang.analysis.statements import StatementChecker
from flux.lang.analysis.structure import check_structure
from flux.lang.analysis.symbols import Symbols
from flux.lang.analysis.types import ANY
from flux.lang.arguments import signature_of
from flux.lang.diagnostics import Diagnostic, InvalidProgram, in_order, render
from flux.lang.parser import parse
from flux.lang.signature import Signature
from flux.lang.tree import Call, Flow, Program, Retry, WithTools


def check(
    source: str, file: str, operations: Mapping[str, Signature] | None
) -> tuple[Program, list[Diagnostic]]:
    """The program and all its problems, in order. Without `operations`, only those of syntax."""
    # A growing tree holds no garbage, yet the collector would walk all of it again and again.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        program, problems = parse(source, file)
        if operations is not None:
            problems = [*problems, *analyze(program, operations, problems)]
    finally:
        if was_collecting:
            gc.enable()
    return program, in_order(problems)


def load(
    source: str, file: str, operations: Mapping[str, Signature] | None, *, stored: bool = False
) -> Program:
    """Source that is `stored` was accepted once, and is not refused by checks added since."""
    program, problems = check(source, file, operations)
    if errors := [p for p in problems if p.severity == "error" and not (stored and p.only_new)]:
        raise InvalidProgram(render(errors, file, program.source))
    return program


def analyze(
    program: Program, operations: Mapping[str, Signature], syntax_errors: Sequence[Diagnostic]
) -> list[Diagnostic]:
    """All errors and warnings, in order, without those that only follow from `syntax_errors`."""
    callees, findings = Callees(program, operations), Findings(program, syntax_errors)
    DeclarationChecker(program, callees, findings).check()
    calls: dict[str, list[Call]] = {}
    scopes: list[tuple[WithTools, list[Call]]] = []
    retries: list[Retry] = []
    all_calls: list[Call] = []
    for flow in (each for each in program.declarations if isinstance(each, Flow)):
        check_structure(flow, findings)
        statements = _follow(flow, callees, findings)
        all_calls += statements.calls
        scopes += statements.scopes
        retries += statements.retries
        if callees.composites.get(flow.name) is flow:
            calls[flow.name] = statements.calls
    graph = CallGraph(calls, callees, findings)
    graph.check_nesting()
    for scope, inside in scopes:
        graph.check_scope(scope, inside)
    if retries:
        repeats = RetryChecker(graph.depths, callees, findings)
        for retry in retries:
            repeats.check(retry)
    # A file with neither is only run by another, and a line that is not read may hold any name.
    if (
        any(each.kind in ("trigger", "channel") for each in program.declarations)
        and not syntax_errors
    ):
        AppChecker(program, all_calls, findings).check()
    return in_order(findings.problems)


def _follow(flow: Flow, callees: Callees, findings: Findings) -> StatementChecker:
    is_journey = flow.kind == "journey"
    given = {"input": ANY} if flow.kind == "agent_loop" else {}
    parameters = {slot.name: slot.types for slot in signature_of(flow).slots}
    expressions = ExpressionChecker(
        callees.signatures,
        callees.flows,
        Symbols(given | parameters, complete=not is_journey),
        findings.suggester,
        findings.problems,
    )
    for declared in (*(each.type for each in flow.parameters), flow.returns):
        expressions.check_type(declared)
    statements = StatementChecker(flow, findings.lines, expressions)
    statements.block(flow.body)
    return statements
