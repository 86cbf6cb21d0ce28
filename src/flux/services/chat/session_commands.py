"""`!command`, `/init`, `/review`, `/effort` and `/permissions`."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from msgspec.structs import replace

from flux.exceptions import UserError
from flux.host.options import EFFORTS
from flux.present.modes import ABOUT_MODES
from flux.present.terminal import escape_control, one_line
from flux.services.chat.transcript import notice
from flux.services.chat.view import Table

if TYPE_CHECKING:
    from flux.services.chat.chat import Chat

_INIT = (
    "Write an AGENTS.md in the workspace, for a coding agent that is new to this project. First"
    " read the README, the build and CI files, and a little of the code. Give the commands that"
    " build, test and lint, the layout, and the conventions that are easy to miss. Keep it under"
    " a page, and state only what you found. If the file exists, improve it and keep what holds."
)
_REVIEW = (
    "Review {}. Read the diff and the code around it, and change nothing. Report bugs, security"
    " problems and missing tests, the worst first, each with its file and line and how it goes"
    " wrong. If you find none, say so."
)
_UNCOMMITTED = "the uncommitted changes: staged, unstaged and untracked"


def is_command_line(text: str) -> bool:
    """Pasted text must not run, be it several lines, git's `! [rejected]` or Markdown's `![`."""
    return re.fullmatch(r"![^\s\[!].*", text) is not None


async def run_command(chat: Chat, line: str) -> None:
    from flux.host.user_command import start_user_command

    if chat.agent:
        raise UserError(f"!command is for the coding agent, and not for {chat.agent}")
    run = start_user_command(chat.host, line, chat.session, chat.run_options)
    chat.session = run.journal.session
    await chat.run_to_end(run)


async def init(chat: Chat, _: str) -> None:
    await chat.take_turn(_INIT)


async def review(chat: Chat, what: str) -> None:
    await chat.take_turn(_REVIEW.format(f"this: {what}" if what else _UNCOMMITTED))


async def effort(chat: Chat, level: str) -> None:
    level, choices = level.lower(), f"/effort takes {', '.join(EFFORTS)} or default"
    if chat.agent:
        raise UserError(f"/effort is not for {chat.agent}, which has its own model")
    if level not in ("", "default", *EFFORTS):
        raise UserError(choices)
    if level:
        chat.options = replace(chat.options, effort=None if level == "default" else level)
    current = f"The effort is {chat.options.effort or 'the default'}."
    chat.view.show(notice(current if level else f"{current} {choices}."))


async def permissions(chat: Chat, _: str) -> None:
    host, mode = chat.host, chat.modes.current
    rows: list[tuple[str, ...]] = [
        (decision, escape_control(one_line(str(rule))), escape_control(one_line(rule.origin)))
        for decision in ("deny", "ask", "allow")
        for rule in host.policy.rules
        if rule.decision == decision and rule.caller in (None, host.caller)
    ]
    chat.view.show(Table(("DECISION", "RULE", "FROM"), rows) if rows else notice("No rules."))
    yes = " --yes approves what asks." * host.options.assume_yes
    chat.view.show(notice(f"The mode is {mode}: {ABOUT_MODES[mode]}.{yes}"))
