"""`flux` and `flux tui`. Whatever is wrong with the flags is told before the screen is taken."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any

import click

from flux.exceptions import UserError
from flux.journal.views.queries import current
from flux.present.terminal import err, is_interactive
from flux.services.chat.chat import Chat, Options
from flux.surfaces.cli.agent_flags import agent_options
from flux.surfaces.cli.completion import session_option
from flux.surfaces.cli.context import skill_option
from flux.surfaces.cli.options import continued
from flux.surfaces.cli.run_flags import RunFlags, effort_flag, host_options, max_model_calls_flag


def _chat_command(interface: Callable[[Chat], Awaitable[None]]) -> click.Command:
    @click.command()
    @click.option("-c", "--continue", "latest", is_flag=True, help="Continue the latest here.")
    @session_option(help="Continue this session.")
    @skill_option
    @effort_flag
    @max_model_calls_flag
    @agent_options
    @host_options
    @wraps(interface)
    def command(flags: RunFlags, **options: Any) -> int:
        return _converse(flags, _chat(flags, **options), interface)

    return command


@_chat_command
async def repl(chat: Chat) -> None:
    """Talk to the agent, a line at a time."""
    from flux.surfaces.repl.app import Repl

    await Repl(chat).run()


@_chat_command
async def tui(chat: Chat) -> None:
    """Talk to the agent, on the whole screen."""
    from flux.surfaces.tui.app import run_tui

    await run_tui(chat)


def _chat(flags: RunFlags, *, latest: bool, session: str | None, **options: Any) -> Chat:
    if not is_interactive():
        raise UserError('this needs a terminal; without one, use `flux run "your prompt"`')
    if (session := continued(latest, session)) is not None:
        info = current(flags.context.session(session))
        flags.use_workspace_of(info, can_move=False)
        session = info.session
    model = None if flags.agent else flags.model
    chosen = Options(flags.context.home, model, session, offers_auto=not flags.agent, **options)
    return Chat(flags.host(), chosen)


def _converse(flags: RunFlags, chat: Chat, interface: Callable[[Chat], Awaitable[None]]) -> int:
    code = 0

    def leave(number: int) -> None:
        nonlocal code
        code = 128 + number
        chat.quit()

    async def converse() -> None:
        for number in (signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, leave, number)
        async with chat.host:
            chat.agent = await flags.register_agent(chat.host)
            if chat.options.skills:
                await chat.check_skills()
            await interface(chat)

    asyncio.run(converse())
    if chat.session:
        command = click.get_current_context().command_path
        err(f"To go on: {command} --session {flags.session_args(chat.session)}", "dim")
    return code
