"""Background processes: starting one, waiting until it is ready, and reading its output."""

import asyncio
import time
from collections.abc import Sequence
from weakref import WeakKeyDictionary

from flux.envelope.operation import Aborted, Call, ValueWithNote
from flux.envelope.recording import record_background, start_recorded
from flux.exceptions import RunError
from flux.journal.records import Finished, ToolUse
from flux.ops.process import outputs
from flux.ops.process.hosts import record_hosts
from flux.ops.process.running import command_of, failure_message, register_new_secrets
from flux.ops.process.sandboxing import background_failure_cause, remember_sandbox
from flux.system.base import System
from flux.system.commands import Command, Exit
from flux.values import Json, Object, excerpt

WAIT_SECONDS = 60
EARLY_SECONDS = 0.5
"""How long a model's call watches for an early end, when it names nothing to wait for."""
_POLL_SECONDS = 0.05

_SHOWN_BYTES: WeakKeyDictionary[System, dict[tuple[str, ...], int]] = WeakKeyDictionary()
"""How much a model has been given, by session, thread, process and stream."""


async def start(call: Call, argv: Sequence[str]) -> str | ValueWithNote:
    command, port = await command_of(call, argv, None), call.arguments.get("wait_for_port")
    if port and await _listens(call, command, port):
        raise RunError(f"port {port} is in use already, so {excerpt(argv[0])} was not started")
    id = await start_recorded(call, command)
    remember_sandbox(call, id)
    try:
        if port or "wait_for_line" in call.arguments:
            await _wait_until_ready(call, command, id)
        elif call.site.use and (exit := await _early_exit(call, id)):
            if exit.code:
                raise await _failure(call, command, id, f"ended at once with exit code {exit.code}")
            return ValueWithNote(id, "it has ended already, with exit code 0")
    except asyncio.CancelledError:
        raise Aborted(f"it was started as {id}") from None
    return id


async def _early_exit(call: Call, id: str) -> Exit | None:
    deadline = time.monotonic() + EARLY_SECONDS
    while time.monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
        exit = await call.run.system.poll(id, stop=False)
        if exit is None or exit.code is not None:
            return exit
    return None


async def _wait_until_ready(call: Call, command: Command, id: str) -> None:
    port, line = call.arguments.get("wait_for_port"), call.arguments.get("wait_for_line")
    seconds = call.arguments.get("wait_secs", WAIT_SECONDS)
    deadline = time.monotonic() + seconds
    while True:
        exit = await call.run.system.poll(id, stop=False) or Exit(None)
        if line and line not in outputs.printed(exit, call.run.secrets):
            awaited = f"print {excerpt(line)}"
        elif port and not await _listens(call, command, port):
            awaited = f"listen on port {port}"
        else:
            return
        if exit.code is not None:
            reason = f"ended with exit code {exit.code}, and did not {awaited}"
            raise await _failure(call, command, id, reason)
        if time.monotonic() >= deadline:
            reason = f"did not {awaited} within {seconds:g} s (wait_secs), so it was stopped"
            raise await _failure(call, command, id, reason)
        await asyncio.sleep(_POLL_SECONDS)


async def _listens(call: Call, command: Command, port: int) -> bool:
    system, sandbox = call.run.system, command.sandbox
    if await system.serves(command.session, port):
        return True
    shares_network = sandbox.network if sandbox else not (await system.describe()).confines
    return shares_network and await system.serves(command.session, port, on_host=True)


async def _failure(call: Call, command: Command, id: str, reason: str) -> RunError:
    """Stop a process that did not come up. Gives the error, which has its output."""
    exit = await _poll(call, id, stop=True) or Exit(None)
    return RunError(failure_message(call, exit, f"{excerpt(command.argv[0])} {reason}"))


async def _poll(call: Call, id: str, *, stop: bool) -> Exit | None:
    exit = await call.run.system.poll(id, stop=stop)
    await record_background(call, id, has_ended=exit is None or exit.code is not None)
    if exit:
        await register_new_secrets(call)
        record_hosts(call, exit)
    return exit


async def output(call: Call, *, stop: bool) -> Json | ValueWithNote:
    id = call.arguments["id"]
    if (exit := await _poll(call, id, stop=stop)) is None:
        ended = {"running": False, "exit_code": None, "stdout": "", "stderr": ""}
        return ValueWithNote(
            ended, "it has ended with the Flux process that started it, or never ran"
        )
    streams = whole = outputs.streams(exit, call.run.secrets)
    if call.site.use and not stop:
        streams = _unseen(call, call.site.use, exit, whole)
    return outputs.noted(
        {"running": exit.code is None, "exit_code": exit.code} | streams,
        exit,
        "it timed out" if exit.timed_out else "",
        background_failure_cause(call, id, exit) if exit.code else "",
        "" if streams == whole else "earlier output is not repeated",
    )


def _unseen(call: Call, use: ToolUse, exit: Exit, streams: Object) -> Object:
    """The lines of each stream that the calling conversation has not had."""
    journal, shown = call.run.journal, _SHOWN_BYTES.setdefault(call.run.system, {})
    reply = journal.find(Finished, use.reply)
    thread = (reply.input or {}).get("thread", "") if reply else ""
    unseen = {}
    for name, raw in (("stdout", exit.stdout), ("stderr", exit.stderr)):
        key = journal.session, thread, call.arguments["id"], name
        unseen[name] = outputs.lines_after(shown.get(key, 0), raw, streams[name])
        shown[key] = len(raw.head) + raw.omitted + len(raw.tail)
    return unseen
