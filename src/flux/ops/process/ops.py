"""Operations that run programs. Policy decides on exactly the argument vector that runs."""

import shlex
from collections.abc import Sequence
from functools import partial

from flux.envelope.operation import (
    Aborted,
    Call,
    Operation,
    ValueWithNote,
    optional,
    parameters,
    typed,
)
from flux.envelope.secret_files import register_changed, register_remaining
from flux.envelope.services import OutputTail
from flux.exceptions import Interrupted, RunError
from flux.journal.records import Subject
from flux.ops.process import outputs
from flux.system.base import Command, Exit, Killed, Sandbox
from flux.values import Json, Object, excerpt

GROUP = "process"
DEFAULT_TIMEOUT_SECONDS = 600
_LONGEST_TAIL = 2000

_UNREACHABLE = (
    "it runs in the sandbox with a loopback of its own, so no other process can connect to it;"
    " --sandbox-network shares the host's network"
)

ARGS = optional("array", "Its arguments, each passed as it is.", items={"type": "string"})
CWD = optional("string", "The folder to run in; the workspace by default.", minLength=1)
TIMEOUT = optional(
    "number", "Seconds after which it is killed.", exclusiveMinimum=0, maximum=7 * 24 * 3600
)
_COMMAND = parameters(
    program=typed("string", "A name on the PATH, or a path. No shell reads it.", minLength=1),
    args=ARGS,
    cwd=CWD,
    env=optional("object", "More environment variables.", additionalProperties={"type": "string"}),
    stdin=optional("string", "Its input, which is otherwise closed."),
    timeout_secs=TIMEOUT,
)
_ID = parameters(id=typed("string", "The id that starting it gave."))

process_operation = partial(
    Operation,
    group=GROUP,
    effects=frozenset({"process"}),
    risk="high",
    idempotency="non_idempotent",
)


async def run_program(call: Call, argv: Sequence[str]) -> Json | ValueWithNote:
    """Run a program until it exits. A non-zero exit code is a result, not an error."""
    exit = await _run_to_exit(call, argv)
    value = {"exit_code": exit.code, **outputs.streams(exit, call.run.secrets)}
    return outputs.noted(value, exit, _sandbox_hint(call) if exit.code else "")


def _sandbox(call: Call) -> Sandbox | None:
    return call.run.settings.confinement(unattended=call.grant.unattended)


def _sandbox_hint(call: Call) -> str:
    sandbox = _sandbox(call)
    if sandbox is None:
        return ""
    network = "" if sandbox.network else ", and has no network"
    return f"it ran in the sandbox, which hides the home folder, keeps .git read-only{network}"


async def _command(call: Call, argv: Sequence[str], timeout: float | None) -> Command:
    arguments = call.arguments
    # Beforehand too, since the process may print a secret file and then remove it.
    await register_remaining(call.run.system, call.run.gate.policy, call.run.secrets)
    *_, cwd = await call.run.system.resolve(arguments.get("cwd", "."))
    return Command(
        tuple(argv),
        cwd=cwd,
        env=arguments.get("env", {}),
        inherit=call.run.settings.inherit,
        stdin=arguments.get("stdin", "").encode(),
        timeout=arguments.get("timeout_secs", timeout),
        sandbox=_sandbox(call),
    )


async def _run_to_exit(call: Call, argv: Sequence[str]) -> Exit:
    command = await _command(call, argv, DEFAULT_TIMEOUT_SECONDS)
    try:
        exit = await call.run.system.run(command, partial(_show_tail, call))
    except Killed as killed:
        await _register_new_secrets(call)
        raise Aborted(outputs.printed(killed.exit, call.run.secrets)) from None
    await _register_new_secrets(call)
    if exit.timed_out:
        reason = f"{excerpt(argv[0])} timed out after {command.timeout:g} s"
        raise Interrupted(_failure(call, exit, reason))
    return exit


async def _show_tail(call: Call, so_far: Exit) -> None:
    await _register_new_secrets(call)
    stdout, stderr = outputs.streams(so_far, call.run.secrets).values()
    call.run.emit(OutputTail(call.site.step, stdout[-_LONGEST_TAIL:], stderr[-_LONGEST_TAIL:]))


async def _register_new_secrets(call: Call) -> None:
    """A process may have put a new secret in a file such as `.env`, and printed it."""
    await register_changed(call.run.system, call.run.gate.policy, call.run.secrets)


def _failure(call: Call, exit: Exit, reason: str) -> str:
    hint = _sandbox_hint(call)
    output = outputs.shortened(outputs.printed(exit, call.run.secrets))
    return reason + (f" ({hint})" if hint else "") + (f":\n{output}" if output else "")


def _argv(arguments: Object) -> list[str]:
    return [arguments["program"], *arguments.get("args", ())]


def _subjects(arguments: Object) -> list[Subject]:
    return [Subject("process", shlex.join(_argv(arguments)), plain=not arguments.get("env"))]


async def _run(call: Call) -> Json | ValueWithNote:
    return await run_program(call, _argv(call.arguments))


async def _start(call: Call) -> str | ValueWithNote:
    command = await _command(call, _argv(call.arguments), None)
    id = await call.run.system.start(command)
    return (
        ValueWithNote(id, _UNREACHABLE) if command.sandbox and not command.sandbox.network else id
    )


async def _poll(call: Call, *, stop: bool) -> Json | ValueWithNote:
    exit = await call.run.system.poll(call.arguments["id"], stop=stop)
    if exit is None:
        ended = {"running": False, "exit_code": None, "stdout": "", "stderr": ""}
        return ValueWithNote(
            ended, "it has ended with the Flux process that started it, or never ran"
        )
    await _register_new_secrets(call)
    status = {"running": exit.code is None, "exit_code": exit.code}
    value = status | outputs.streams(exit, call.run.secrets)
    return outputs.noted(value, exit, "it timed out" if exit.timed_out else "")


def _shell_subjects(arguments: Object) -> list[Subject]:
    from flux.ops.process.shell import subjects

    return subjects(arguments["command"])


async def _bash(call: Call) -> Json | ValueWithNote:
    exit = await _run_to_exit(call, ("bash", "-c", "--", call.arguments["command"]))
    if exit.code:
        raise RunError(_failure(call, exit, f"the command ended with exit code {exit.code}"))
    return outputs.noted(outputs.printed(exit, call.run.secrets), exit)


def _background_operation(name: str, description: str, *, stop: bool) -> Operation:
    """An operation on a background process. Stopping is a read: it is safe to do twice."""
    return Operation(
        name=name,
        description=f"{description}, as {{running, exit_code, stdout, stderr}}.",
        schema=_ID,
        returns="object",
        group=GROUP,
        effects=frozenset({"read"}),
        perform=lambda call: _poll(call, stop=stop),
        polls=not stop,
        view=outputs.view,
    )


OPERATIONS = (
    process_operation(
        name="proc.run",
        description="Run a program, with no shell, and give {exit_code, stdout, stderr}.",
        schema=_COMMAND,
        returns="object",
        subjects=_subjects,
        perform=_run,
        view=outputs.view,
    ),
    process_operation(
        name="proc.start",
        description="Start a program in the background, such as a server, and give its id.",
        schema=_COMMAND,
        returns="string",
        subjects=_subjects,
        perform=_start,
    ),
    _background_operation(
        "proc.output", "All that a background process has printed so far", stop=False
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
        ),
        returns="string",
        subjects=_shell_subjects,
        perform=_bash,
        view=lambda text, arguments: outputs.shortened(text) or "[no output]",
    ),
)
