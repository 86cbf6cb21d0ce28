"""The formatter: source text to its canonical form.

What is returned has been parsed again, and has the meaning and the comments of what was given.
"""

from collections.abc import Mapping

from flux.exceptions import UserError
from flux.lang.check import load
from flux.lang.formatting.equivalence import CallNormalizer, same_meaning
from flux.lang.formatting.page import format_program
from flux.lang.parser import parse
from flux.lang.signature import Signature


def format_source(source: str, file: str, operations: Mapping[str, Signature]) -> str:
    """Raises `InvalidProgram` on a syntax error, and `UserError` rather than damage a program."""
    program = load(source, file, None)
    callees = CallNormalizer(program, operations)
    text = format_program(program, callees)
    if text == program.source:
        return text
    formatted, problems = parse(text, file)
    if problems:
        fault = f"would not parse: {problems[0].message}"
    elif not same_meaning(program, formatted, callees):
        fault = "would have another meaning"
    elif sorted(c.text for c in program.comments) != sorted(c.text for c in formatted.comments):
        fault = "would not keep every comment"
    else:
        return text
    raise UserError(f"cannot format {file}: its canonical form {fault}")
