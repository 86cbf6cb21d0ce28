"""From source text to a checked program. A program with any error is never handed out to run."""

import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from flux.lang.analyzer import analyze, in_order
from flux.lang.diagnostics import Diagnostic, InvalidProgram, render
from flux.lang.parser import parse
from flux.lang.signature import Signature
from flux.lang.tree import Program


def check(
    source: str, file: str, operations: Mapping[str, Signature] | None
) -> tuple[Program, list[Diagnostic]]:
    """The program and all its problems, in order. Without `operations`, only those of syntax."""
    with _collector_paused():
        program, problems = parse(source, file)
        if operations is not None:
            problems = [*problems, *analyze(program, operations, problems)]
    return program, in_order(problems)


def load(
    source: str, file: str, operations: Mapping[str, Signature] | None, *, stored: bool = False
) -> Program:
    """Source that is `stored` was accepted once, and is not refused by checks added since."""
    program, problems = check(source, file, operations)
    if errors := [p for p in problems if p.severity == "error" and not (stored and p.only_new)]:
        raise InvalidProgram(render(errors, file, program.source))
    return program


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A growing tree holds no garbage, yet the collector would walk all of it again and again."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()
