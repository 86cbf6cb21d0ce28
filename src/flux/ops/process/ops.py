"""Operations that run programs. Policy decides on exactly the argument vector that runs."""

import shlex
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeAlias

from msgspec.structs import replace

from flux.envelope.command_lines import runs_its_input
from flux.envelope.operation import (
    Call,
    Operation,
    ValueWithNote,
    optional,
    parameters,
    typed,
)
from flux.journal.records import Subject
from flux.ops.process import outputs, running
from flux.values import Json, Object

Perform: TypeAlias = Callable[[Call], Awaitable[Json | ValueWithNote]]

GROUP = "process"

ARGS = optional("array", "Its arguments, each passed as it is.", items={"type": "string"})
CWD = optional("string", "The folder to run in; the workspace by default.", minLength=1)
TIMEOUT = optional(
    "number", "Seconds after which it is killed.", exclusiveMinimum=0, maximum=7 * 24 * 3600
)
UNCONFINED = optional("string", "Why it must leave the sandbox. A person decides.")
_COMMAND = {
    "program": typed("string", "A name on the PATH, or a path. No shell reads it.", minLength=1),
    "args": ARGS,
    "cwd": CWD,
    "env": optional(
        "object", "More environment variables.", additionalProperties={"type": "string"}
    ),
    "stdin": optional("string", "Its input, which is otherwise closed."),
    "timeout_secs": TIMEOUT,
    "unconfined": UNCONFINED,
}
_ID = parameters(id=typed("string", "The id that starting it gave."))


async def check_command(call: Call, earlier: Sequence[Call], *, program: str | None = None) -> None:
    from flux.ops.process import checks

    await checks.check_command(call, earlier, program=program)


def with_search_path(perform: Perform) -> Perform:
    """Has a command in `[sandbox] outside` find no program that the workspace supplies."""

    def run(call: Call) -> Awaitable[Json | ValueWithNote]:
        if path := call.confinement.search_path:
            call = replace(call, arguments=call.arguments | {"env": {"PATH": path}})
        return perform(call)

    return run


def process_operation(*, perform: Perform, **fields: Json) -> Operation:
    fields.setdefault("check", check_command)
    return Operation(
        group=GROUP,
        effects=frozenset({"process"}),
        risk="high",
        idempotency="non_idempotent",
        runs_commands=True,
        perform=with_search_path(perform),
        **fields,
    )


def _argv(arguments: Object) -> list[str]:
    return [arguments["program"], *arguments.get("args", ())]


def _subjects(arguments: Object) -> list[Subject]:
    argv = _argv(arguments)
    does_more = arguments.get("env") or (arguments.get("stdin") and runs_its_input(argv))
    return [Subject("process", shlex.join(argv), plain=not does_more)]


async def _run(call: Call) -> Json | ValueWithNote:
    return await running.run_program(call, _argv(call.arguments))


async def _start(call: Call) -> str | ValueWithNote:
    from flux.ops.process import background

    return await background.start(call, _argv(call.arguments))


async def _output(call: Call, *, stop: bool) -> Json | ValueWithNote:
    from flux.ops.process import background

    return await background.output(call, stop=stop)


def _shell_subjects(arguments: Object) -> list[Subject]:
    from flux.ops.process.shell import subjects

    return subjects(arguments["command"])


def _background_operation(name: str, description: str, *, stop: bool) -> Operation:
    """An operation on a background process. Stopping is a read: it is safe to do twice."""
    return Operation(
        name=name,
        description=f"{description}, as {{running, exit_code, stdout, stderr}}.",
        schema=_ID,
        returns="object",
        group=GROUP,
        effects=frozenset({"read"}),
        perform=partial(_output, stop=stop),
        polls=not stop,
        view=outputs.view,
    )


OPERATIONS = (
    process_operation(
        name="proc.run",
        description="Run a program, with no shell, and give {exit_code, stdout, stderr}.",
        schema=parameters(**_COMMAND),
        returns="object",
        subjects=_subjects,
        perform=_run,
        view=outputs.view,
    ),
    process_operation(
        name="proc.start",
        description="Start a program in the background, such as a server, and give its id.",
        schema=parameters(
            **_COMMAND,
            wait_for_port=optional("integer", "Wait until it listens.", minimum=1, maximum=65535),
            wait_for_line=optional("string", "Wait until it prints this text.", minLength=1),
            wait_secs=optional("number", "For how long; 60 by default.", exclusiveMinimum=0),
        ),
        returns="string",
        subjects=_subjects,
        perform=_start,
    ),
    _background_operation(
        "proc.output",
        "What a background process has printed (for a model, what is new)",
        stop=False,
    ),
    _background_operation(
        "proc.stop", "End a background process, and give what it printed", stop=True
    ),
)

SHELL = (
    process_operation(
        name="bash",
        description="Run a shell command and give its output. A non-zero exit is an error.",
        schema=parameters(
            command=typed("string", "Read by bash.", minLength=1, maxLength=100_000),
            timeout_secs=TIMEOUT,
            unconfined=UNCONFINED,
        ),
        returns="string",
        subjects=_shell_subjects,
        check=partial(check_command, program="bash"),
        perform=running.run_shell,
        view=lambda text, arguments: outputs.shortened(text) or "[no output]",
    ),
)
