"""Flux's own operations, as tools. They reach the world only through a host's envelope."""

from __future__ import annotations

import re
import shlex
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from flux.context import ToolContext
from flux.envelope.operation import Call, Operation, ValueWithNote, parameters, typed
from flux.exceptions import InvalidValue, RunError
from flux.journal.records import Subject
from flux.ops.files import read, write
from flux.ops.process import ops, outputs, running
from flux.tools.base import ToolResult
from flux.values import Json, Object

if TYPE_CHECKING:
    from flux.host.flux import Flux
    from flux.host.host import Host

__all__ = ["FileReadTool", "FileWriteTool", "ShellTool"]

_MOST_SHOWN = 100_000
_QUOTED = r"""(?s)\\.|'[^']*'|"(?:\\.|[^"\\$`])*+\""""
_SHELL_SYNTAX = r"[|&;<>()$`*?\[\n]|(?<!\S)[~#]|\{[^\s{},]*,|^\w+="


class GuardedTool:
    """An operation as a tool. It works on its `host`, or else its run's, or else in this folder."""

    def __init__(self, operation: Operation, host: Flux | None) -> None:
        self._operation, self._host = operation, host
        self.name, self.description = operation.name, operation.description
        self.parameters_schema = operation.schema

    def _works_on(self, host: Host) -> bool:
        return self._host is None or self._host._host is host

    async def execute(self, ctx: ToolContext[Any] | None, args: dict[str, Any]) -> ToolResult:
        from flux.tools.standalone import run_alone

        return await run_alone(self._operation, args, self._host or getattr(ctx, "_host", None))


class FileReadTool(GuardedTool):
    def __init__(self, *, host: Flux | None = None) -> None:
        operation = replace(
            _named("read", read.OPERATIONS),
            name="file_read",
            description="Read a text file.",
            schema=parameters(path=read.PATH),
            view=_start_of,
        )
        super().__init__(operation, host)


class FileWriteTool(GuardedTool):
    def __init__(self, *, host: Flux | None = None) -> None:
        super().__init__(replace(_named("write", write.OPERATIONS), name="file_write"), host)


class ShellTool(GuardedTool):
    """A tool that runs a command. With `shell` bash reads it; without, it is split into words."""

    def __init__(self, *, shell: bool = False, host: Flux | None = None) -> None:
        command = typed("string", "The command line.", minLength=1, maxLength=100_000)
        operation = replace(
            _named("bash", ops.SHELL), name="shell", schema=parameters(command=command)
        )
        if not shell:
            operation = replace(
                operation,
                description=(
                    "Run one program and give its output. A non-zero exit is an error. Quotes group"
                    " words, but there are no pipes, redirections, variables or globs."
                ),
                subjects=lambda given: [Subject("process", shlex.join(_words(given["command"])))],
                check=ops.check_command,
                perform=ops.with_search_path(_run_words),
            )
        super().__init__(operation, host)


def _named(name: str, family: tuple[Operation, ...]) -> Operation:
    return replace(next(each for each in family if each.name == name), alias_of=name)


def _start_of(text: str, arguments: Object) -> str:
    rest = len(text) - _MOST_SHOWN
    return text if rest <= 0 else f"{text[:_MOST_SHOWN]}\n[{rest:,} more characters not shown]"


def _words(command: str) -> list[str]:
    """What a shell would read otherwise is refused, and not run to mean something else."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InvalidValue(f"the command cannot be split: {str(error).lower()}") from None
    if not words:
        raise InvalidValue("the command is empty")
    if found := re.search(_SHELL_SYNTAX, re.sub(_QUOTED, "''", command.strip())):
        raise InvalidValue(
            f"{found[0]!r} is shell syntax, and no shell reads this command. Put it in single"
            " quotes to pass it as it is, or build the tool as ShellTool(shell=True)"
        )
    return words


async def _run_words(call: Call) -> Json | ValueWithNote:
    result = await running.run_program(call, _words(call.arguments["command"]))
    value, note = (result.value, result.note) if isinstance(result, ValueWithNote) else (result, "")
    if value["exit_code"]:
        printed = (f"\n{name}:\n{value[name]}" for name in ("stdout", "stderr") if value[name])
        report = f"exit code {value['exit_code']}{outputs.for_error(call, ''.join(printed))}"
        raise RunError(f"the command ended with {report}" + (f"\n({note})" if note else ""))
    stdout, stderr = value["stdout"], value["stderr"]
    text = stdout.removesuffix("\n") + f"\n{stderr}" if stdout and stderr else stdout + stderr
    return ValueWithNote(text, note) if note else text
