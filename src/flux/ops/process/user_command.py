"""A command line that the user wrote, for `!command` or `--check`, as a call of `proc.run`."""

import shlex

from msgspec.structs import replace

from flux.journal.records import Subject
from flux.ops.process import shell
from flux.ops.process.ops import OPERATIONS
from flux.values import Object

_PROC_RUN = next(operation for operation in OPERATIONS if operation.name == "proc.run")


def arguments_for(line: str) -> Object:
    """Plain words run as they are, so allow rules can cover them. Bash reads any other line."""
    first = shell.subjects(line)[0]
    program, *args = shlex.split(first.name) if first.plain else ("bash", "-c", line)
    return {"program": program, "args": args}


def _subjects(arguments: Object) -> list[Subject]:
    assert _PROC_RUN.subjects
    whole = list(_PROC_RUN.subjects(arguments))
    match arguments:
        case {"program": "bash", "args": ["-c", line]}:
            return [*whole, *shell.subjects(line)]
    return whole


RUN_LINE = replace(_PROC_RUN, subjects=_subjects)
"""`proc.run`, with each command of a shell line as a subject, for deny rules to match."""
