"""Runs the program of an approved call, and gives its outcome with the secrets masked."""

from collections.abc import Sequence
from functools import partial

from flux.envelope.operation import Aborted, Call, ValueWithNote
from flux.envelope.recording import record_background, recorded, start_recorded
from flux.envelope.secret_files import register_changed, register_remaining
from flux.envelope.services import OutputTail
from flux.exceptions import Interrupted, RunError
from flux.ops.process import outputs
from flux.ops.process.hosts import ask_about, record_hosts, refused_hosts, with_hosts
from flux.ops.process.sandboxing import (
    background_failure_cause,
    failure_cause,
    remember_sandbox,
    sandbox_for,
)
from flux.system.commands import Command, Exit, Killed
from flux.values import Json, excerpt

DEFAULT_TIMEOUT_SECONDS = 600
_LONGEST_TAIL = 2000


async def run_program(call: Call, argv: Sequence[str]) -> Json | ValueWithNote:
    """Run a program until it exits. A non-zero exit code is a result, not an error."""
    exit = await _run_to_exit(call, argv)
    value = {"exit_code": exit.code, **outputs.streams(exit, call.run.secrets)}
    return outputs.noted(value, exit, failure_cause(call, exit) if exit.code else "")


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
        sandbox=with_hosts(call, await sandbox_for(call)),
        session=call.run.journal.session,
    )


async def _run_to_exit(call: Call, argv: Sequence[str]) -> Exit:
    command = await _command(call, argv, DEFAULT_TIMEOUT_SECONDS)
    try:
        async with recorded(call, command):
            exit = await call.run.system.run(
                command, partial(_show_tail, call), partial(ask_about, call)
            )
    except Killed as killed:
        record_hosts(call, killed.exit)
        await _register_new_secrets(call)
        raise Aborted(outputs.printed(killed.exit, call.run.secrets)) from None
    await _register_new_secrets(call)
    record_hosts(call, exit)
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
    hint = "; ".join(filter(None, [refused_hosts(exit), failure_cause(call, exit)]))
    output = outputs.shortened(outputs.printed(exit, call.run.secrets))
    return reason + (f" ({hint})" if hint else "") + (f":\n{output}" if output else "")


async def start_program(call: Call, argv: Sequence[str]) -> str | ValueWithNote:
    command = await _command(call, argv, None)
    id = await start_recorded(call, command)
    remember_sandbox(call, id)
    return id


async def poll(call: Call, *, stop: bool) -> Json | ValueWithNote:
    exit = await call.run.system.poll(call.arguments["id"], stop=stop)
    has_ended = exit is None or exit.code is not None
    await record_background(call, call.arguments["id"], has_ended=has_ended)
    if exit is None:
        ended = {"running": False, "exit_code": None, "stdout": "", "stderr": ""}
        return ValueWithNote(
            ended, "it has ended with the Flux process that started it, or never ran"
        )
    await _register_new_secrets(call)
    record_hosts(call, exit)
    status = {"running": exit.code is None, "exit_code": exit.code}
    value = status | outputs.streams(exit, call.run.secrets)
    cause = background_failure_cause(call, call.arguments["id"], exit) if exit.code else ""
    return outputs.noted(value, exit, "it timed out" if exit.timed_out else "", cause)


async def run_shell(call: Call) -> Json | ValueWithNote:
    exit = await _run_to_exit(call, ("bash", "-c", "--", call.arguments["command"]))
    if exit.code:
        raise RunError(_failure(call, exit, f"the command ended with exit code {exit.code}"))
    return outputs.noted(outputs.printed(exit, call.run.secrets), exit)
