"""From source text to a checked program. A program with any error is never handed out to run."""

from collections.abc import Mapping

from flux.lang.analyzer import analyze, in_order
from flux.lang.diagnostics import Diagnostic, InvalidProgram, render
from flux.lang.parser import parse
from flux.lang.signature import Signature
from flux.lang.tree import Program


def check(
    source: str, file: str, operations: Mapping[str, Signature] | None
) -> tuple[Program, list[Diagnostic]]:
    """The program and all its problems, in order. Without `operations`, only those of syntax."""
    program, problems = parse(source, file)
    if operations is not None:
        problems = [*problems, *analyze(program, operations)]
    return program, in_order(problems)


def load(source: str, file: str, operations: Mapping[str, Signature] | None) -> Program:
    program, problems = check(source, file, operations)
    if errors := [problem for problem in problems if problem.severity == "error"]:
        raise InvalidProgram(render(errors, file, program.source))
    return program
