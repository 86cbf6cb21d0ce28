"""Finds what would keep a command from starting, before anybody is asked to approve it."""

import shlex
from collections.abc import Sequence
from posixpath import basename

from flux.envelope.operation import Call
from flux.exceptions import RunError
from flux.system.base import missing_message
from flux.system.commands import Command
from flux.system.environment import validate_command, within


async def check_command(call: Call, earlier: Sequence[Call], *, program: str | None = None) -> None:
    """`program` is the one that runs, if that is not the first word of the call's subject."""
    system, arguments = call.run.system, call.arguments
    argv = [program] if program else shlex.split(call.subjects[0].name)
    *_, cwd = await system.resolve(arguments.get("cwd", "."))
    command = Command(tuple(argv), cwd=cwd, env=arguments.get("env", {}))
    validate_command(command)
    if any(not (each.operation.is_read or each.operation.files) for each in earlier):
        return  # An earlier command may make the folder, or install the program.
    written = [each.name for other in earlier for each in other.subjects if each.kind == "write"]
    if not (cwd == "." or any(within(path, cwd) for path in written) or await system.exists(cwd)):
        raise RunError(missing_message(cwd))
    if basename(argv[0]) not in map(basename, written):
        await system.check_program(command)
