"""`/NAME` for a command file or a skill. The file is a prompt, and grants nothing."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from flux.host.host import Host
from flux.host.preview import run_unrecorded
from flux.journal.records import Closed
from flux.loop.command_files import attachments, list_commands, read_command
from flux.loop.user_notes import COMMAND_FILE_LINES
from flux.ops.process import outputs
from flux.ops.process.user_command import arguments_for
from flux.present.terminal import escape_control, one_line
from flux.services.chat.command_template import Template
from flux.values import Object

if TYPE_CHECKING:
    from flux.services.chat.chat import Chat


async def custom_commands(host: Host) -> dict[str, tuple[str, str]]:
    """What each does and what argument it takes, by `/NAME`, fit for a terminal."""
    listed = await run_unrecorded(host, (), list_commands)
    return {
        f"/{name}": (
            escape_control(one_line(each["about"], 80)),
            escape_control(one_line(each["argument"], 40)),
        )
        for name, each in listed.items()
        if re.fullmatch(r"[\w:-]+", name)
    }


async def run_custom(chat: Chat, name: str, arguments: str) -> bool:
    """Whether there is such a command. If so, its turn has been taken or refused."""
    body = await run_unrecorded(chat.host, (), partial(read_command, name=name))
    if body is None:
        return False
    template, results = Template(body, arguments), []
    if template.command_lines and not (results := await _run(chat, name, template.command_lines)):
        return True
    files = await run_unrecorded(chat.host, (), partial(attachments, paths=template.mentions))
    await chat.take_turn("\n\n".join([template.filled([*map(_shown, results)]), *files]))
    return True


async def _run(chat: Chat, name: str, lines: Sequence[str]) -> list[Object]:
    """Run the lines as one flow of the session. It gives no results if one is refused."""
    host, numbers = chat.host, range(len(lines))
    calls = (
        f"  r{n} = proc.run(program: calls[{n}].program, args: calls[{n}].args)" for n in numbers
    )
    source = "\n".join(
        [
            f"flow command_{re.sub('[^A-Za-z0-9]', '_', name)}(calls: List)",
            *calls,
            f"  return [{', '.join(f'r{n}' for n in numbers)}]\n",
        ]
    )
    run = host.start_flow(
        host.load(source, COMMAND_FILE_LINES),
        {"calls": [arguments_for(line) for line in lines]},
        options=chat.run_options,
        session=chat.session,
    )
    chat.session = run.journal.session
    await chat.run_to_end(run)
    end = host.store.records(run.journal.session, run.journal.run)[-1]
    return list(end.result) if isinstance(end, Closed) and end.status == "done" else []


def _shown(result: Object) -> str:
    if result["exit_code"] == 0 and not result["stderr"]:
        return outputs.shortened(result["stdout"]).rstrip()
    return outputs.view(result, {})
