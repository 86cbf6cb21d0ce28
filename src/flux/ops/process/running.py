"""Runs the program of an approved call, and gives its outcome with the secrets masked."""

from collections.abc import Sequence
from functools import partial

from flux.envelope.operation import Aborted, Call, ValueWithNote
from flux.envelope.recording import recorded
from flux.envelope.secret_files import register_changed, register_remaining
from flux.envelope.services import OutputTail
from flux.exceptions import Interrupted, RunError
from flux.ops.process import outputs
from flux.ops.process.hosts import ask_about, record_hosts, refused_hosts, with_hosts
from flux.ops.process.sandboxing import failure_cause, sandbox_for
from flux.system.commands import Command, Exit, Killed
from flux.values import Json, excerpt

DEFAULT_TIMEOUT_SECONDS = 600
_LONGEST_TAIL = 2000


async def run_program(call: Call, argv: Sequence[str]) -> Json | ValueWithNote:
    """Run a program until it exits. A non-zero exit code is a result, not an error."""
    exit = await _run_to_exit(call, argv)
    value = {"exit_code": exit.code, **outputs.streams(exit, call.run.secrets)}
    return outputs.noted(value, exit, failure_cause(call, exit) if exit.code else "")


async def command_of(call: Call, argv: Sequence[str], timeout: float | None) -> Command:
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
        sandbox=with_hosts(call, await sandbox_for(call)),
        session=call.run.journal.session,
    )


async def _run_to_exit(call: Call, argv: Sequence[str]) -> Exit:
    command = await command_of(call, argv, DEFAULT_TIMEOUT_SECONDS)
    try:
        async with recorded(call, command):
            exit = await call.run.system.run(
                command, partial(_show_tail, call), partial(ask_about, call)
            )
    except Killed as killed:
        record_hosts(call, killed.exit)
        await register_new_secrets(call)
        raise Aborted(outputs.printed(killed.exit, call.run.secrets)) from None
    await register_new_secrets(call)
    record_hosts(call, exit)
    if exit.timed_out:
        reason = f"{excerpt(argv[0])} timed out after {command.timeout:g} s"
        raise Interrupted(failure_message(call, exit, reason))
    return exit


async def _show_tail(call: Call, so_far: Exit) -> None:
    await register_new_secrets(call)
    stdout, stderr = outputs.streams(so_far, call.run.secrets).values()
    call.run.emit(OutputTail(call.site.step, stdout[-_LONGEST_TAIL:], stderr[-_LONGEST_TAIL:]))


async def register_new_secrets(call: Call) -> None:
    """A process may have put a new secret in a file such as `.env`, and printed it."""
    await register_changed(call.run.system, call.run.gate.policy, call.run.secrets)


def failure_message(call: Call, exit: Exit, reason: str) -> str:
    hint = "; ".join(filter(None, [refused_hosts(exit), failure_cause(call, exit)]))
    output = outputs.for_error(call, outputs.printed(exit, call.run.secrets))
    return reason + (f" ({hint})" if hint else "") + (f":\n{output}" if output else "")


async def run_shell(call: Call) -> Json | ValueWithNote:
    exit = await _run_to_exit(call, ("bash", "-c", "--", call.arguments["command"]))
    if exit.code:
        raise RunError(failure_message(call, exit, f"the command ended with exit code {exit.code}"))
    return outputs.noted(outputs.printed(exit, call.run.secrets), exit)
