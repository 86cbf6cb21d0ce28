"""The slash commands. Each shows what one of the command line's would work out."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING

from msgspec import Struct

from flux.envelope.modes import checked_mode
from flux.exceptions import UserError
from flux.host.answers import runs_of
from flux.host.host import Host
from flux.host.undo import run_to_undo, start_undo
from flux.journal.records import Record
from flux.journal.views import queries
from flux.models.catalog import ALIASES
from flux.models.names import GPT
from flux.ops.undo.chains import chains
from flux.present import summaries, usage
from flux.present.modes import ABOUT_MODES
from flux.present.sessions import session_rows
from flux.present.terminal import escape_control, one_line
from flux.services.chat import session_commands
from flux.services.chat.changes import changes_of
from flux.services.chat.transcript import notice
from flux.services.chat.view import Table
from flux.values import Object, suggestion

if TYPE_CHECKING:
    from flux.services.chat.chat import Chat

_MOST_SESSIONS = 20
_PROMPTS = ("/init", "/review")
"""The built-in commands that are only prompts. A user's file may replace these, and no others."""


class Command(Struct, frozen=True):
    perform: Callable[[Chat, str], Awaitable[None]]
    about: str
    argument: str = ""


def is_command(text: str) -> bool:
    """A prompt may well start with a path, such as /etc/hosts."""
    return session_commands.is_command_line(text) or bool(re.match(r"/[\w:-]*(\s|\Z)", text))


async def carry_out(chat: Chat, text: str) -> None:
    if session_commands.is_command_line(text):
        await session_commands.run_command(chat, text[1:])
        return
    name = text.split(maxsplit=1)[0]
    argument = text.removeprefix(name).strip()
    if not chat.agent and (name not in COMMANDS or name in _PROMPTS):
        from flux.services.chat.custom_commands import run_custom

        if await run_custom(chat, name[1:], argument):
            return
    if name not in COMMANDS:
        hint = suggestion(name, await available(chat.host, chat.agent)) or "; /help lists them"
        raise UserError(f"no command '{one_line(name, 40)}'{hint}")
    if argument and not COMMANDS[name].argument:
        raise UserError(f"{name} takes no argument")
    if chat.agent and name in ("/model", "/compact"):
        raise UserError(f"{name} is not for {chat.agent}, which has its own model")
    await COMMANDS[name].perform(chat, argument)


async def available(host: Host, agent: str | None = None) -> dict[str, tuple[str, str]]:
    """What each command does and what argument it takes, the user's own among them."""
    from flux.services.chat.custom_commands import custom_commands

    built_in = {name: (each.about, each.argument) for name, each in COMMANDS.items()}
    custom = {} if agent else await custom_commands(host)
    return built_in | {k: v for k, v in custom.items() if k not in COMMANDS or k in _PROMPTS}


def sessions_here(host: Host) -> list[Object]:
    return session_rows(host.store, workspace=host.workspace)[:_MOST_SESSIONS]


async def _help(chat: Chat, _: str) -> None:
    listed = (await available(chat.host, chat.agent)).items()
    rows = ((f"{name} {argument}".strip(), about) for name, (about, argument) in listed)
    _tabulate(chat, ("COMMAND", "WHAT IT DOES"), rows, "")


async def _model(chat: Chat, name: str) -> None:
    if name:
        chat.chosen_model = chat.usable(name)
    current = f"The model is {chat.model}." if chat.model else "No model is chosen."
    how = f" /model NAME takes {', '.join(ALIASES)}, mock, or PROVIDER/MODEL as in openai/{GPT}."
    chat.view.show(notice(current if name else current + how))


async def _mode(chat: Chat, argument: str) -> None:
    match argument.lower().split():
        case []:
            now = chat.modes.current
            rows = ((mode + " *" * (mode == now), about) for mode, about in ABOUT_MODES.items())
            _tabulate(chat, ("MODE", "WHAT RUNS"), rows, "")
        case [name, *rest] if rest in ([], ["always"]):
            await chat.modes.choose(checked_mode(name), save=bool(rest))
        case _:
            raise UserError("/mode takes a mode, and then `always` to save it for this workspace")


async def _sessions(chat: Chat, _: str) -> None:
    rows = (
        (
            row["session"] + " *" * (row["session"] == chat.session),
            row["status"],
            summaries.moment(row["updated"]),
            one_line(row["title"], 60),
        )
        for row in sessions_here(chat.host)
    )
    _tabulate(chat, ("SESSION", "STATUS", "UPDATED", "TITLE"), rows, "No sessions here yet.")


async def _resume(chat: Chat, name: str) -> None:
    host = chat.host
    if not name:
        options = tuple(
            escape_control(
                f"{row['session']}  {summaries.moment(row['updated'])}"
                f"  {one_line(row['title'], 40)}"
            )
            for row in sessions_here(host)
        )
        if not options:
            raise UserError(f"there is no session in {host.workspace} yet")
        if not (chosen := await chat.choose("Which session?", options)):
            return
        name = chosen.strip().partition(" ")[0]
    await chat.resume(queries.find_session(host.store, name, host.workspace)[0].session)


async def _evidence(chat: Chat, kind: str) -> None:
    rows = (
        (str(number), queries.kind_of(record), summaries.summary(record))
        for number, records in enumerate(_records(chat), 1)
        for record in records
        if queries.evidence([record], kind or None)
    )
    missing = f"No evidence of kind '{kind}'." if kind else "No evidence yet."
    _tabulate(chat, ("RUN", "KIND", "WHAT"), rows, missing)


async def _usage(chat: Chat, _: str) -> None:
    calls = [(chat.session or "", call) for call in queries.paid_in_session(_records(chat))]
    rows = usage.grouped(calls, "model", chat.host.settings.prices)
    _tabulate(chat, *usage.table(rows, "model"), "No model has been called.")


async def _diff(chat: Chat, _: str) -> None:
    entries = [entry async for entry in changes_of(chat.host, _records(chat))]
    for entry in entries or [notice("No file differs from how this session found it.")]:
        chat.view.show(entry)


async def _undo(chat: Chat, number: str) -> None:
    if number and not re.fullmatch("[1-9][0-9]{0,8}", number):
        raise UserError("/undo takes the number of a run, as /evidence shows it")
    runs, records = runs_of(chat.host.store, chat.session) if chat.session else [], _records(chat)
    if not number:
        spent = queries.undone(records)
        runs = [i for i in runs if i.mode != "undo" and i.run not in spent]
        runs = [info for info in runs if chains(records[info.run - 1])]
    if not runs:
        chat.view.show(notice("Nothing to undo."))
        return
    target = run_to_undo(runs, int(number) if number else None)
    await chat.run_to_end(
        await chat.after_clean_up(lambda: start_undo(chat.host, target, chat.run_options))
    )


async def _rewind(chat: Chat, number: str) -> None:
    from flux.services.chat.rewind import rewind

    await rewind(chat, number)


async def _compact(chat: Chat, _: str) -> None:
    if chat.session is None:
        chat.view.show(notice("Nothing to compact."))
    else:
        await chat.run_to_end(
            chat.host.start_compaction(chat.session, chat.model, chat.run_options)
        )


async def _clear(chat: Chat, _: str) -> None:
    left = chat.session
    chat.leave_session()
    chat.view.show(notice("A new session." + f" `/resume {left}` goes back." * bool(left)))


async def _quit(chat: Chat, _: str) -> None:
    chat.quit()


def _records(chat: Chat) -> list[list[Record]]:
    store = chat.host.store
    runs = runs_of(store, chat.session) if chat.session else []
    return [store.records(info.session, info.run) for info in runs]


def _tabulate(
    chat: Chat, header: tuple[str, ...], rows: Iterable[tuple[str, ...]], missing: str
) -> None:
    cells = [tuple(escape_control(one_line(cell)) for cell in row) for row in rows]
    chat.view.show(Table(header, cells) if cells else notice(missing))


COMMANDS = {
    "/help": Command(_help, "List the commands"),
    "/model": Command(_model, "Show the model, or choose one", "[NAME]"),
    "/mode": Command(_mode, "Show the modes, or choose what runs unasked", "[NAME [always]]"),
    "/effort": Command(session_commands.effort, "Show or set how hard the model thinks", "[LEVEL]"),
    "/permissions": Command(session_commands.permissions, "Show the rules and the mode"),
    "/init": Command(session_commands.init, "Have the agent write an AGENTS.md"),
    "/review": Command(session_commands.review, "Have the agent review changes", "[WHAT]"),
    "/sessions": Command(_sessions, "List this workspace's latest sessions"),
    "/resume": Command(_resume, "Go on with an earlier session", "[SESSION]"),
    "/evidence": Command(_evidence, "Show model calls, approvals and batches", "[KIND]"),
    "/usage": Command(_usage, "Show this session's tokens and cost"),
    "/diff": Command(_diff, "Show what this session has changed"),
    "/undo": Command(_undo, "Restore the files of the last turn that changed any", "[RUN]"),
    "/rewind": Command(_rewind, "Take the conversation and files back to before a turn", "[TURN]"),
    "/compact": Command(_compact, "Put a summary in place of the conversation so far"),
    "/clear": Command(_clear, "Start a new session"),
    "/quit": Command(_quit, "Leave; the session is kept"),
}
