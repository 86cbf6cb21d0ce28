"""`flux` and `flux tui`. Whatever is wrong with the flags is told before the screen is taken."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any

import click

from flux.exceptions import UserError
from flux.journal.views.queries import current
from flux.media import File
from flux.present.terminal import err, is_interactive
from flux.services.chat.chat import Chat, Options
from flux.surfaces.cli.agent_flags import agent_options
from flux.surfaces.cli.completion import session_option
from flux.surfaces.cli.context import skill_option
from flux.surfaces.cli.lazy import reads_as_prompt
from flux.surfaces.cli.options import continued
from flux.surfaces.cli.run_flags import (
    RunFlags,
    effort_flag,
    host_options,
    image_flag,
    max_model_calls_flag,
)


class _ChatCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """In `flux -m mock rnu`, the word is taken for a command that is mistyped or misplaced."""
        may_be_command = ctx.parent is None and "--" not in args and not ctx.resilient_parsing
        rest = super().parse_args(ctx, args)
        if may_be_command and (word := ctx.params["prompt"]) and not reads_as_prompt(word):
            ctx.fail(f"a command comes first; if '{word}' is a prompt, put -- before it")
        return rest


def _chat_command(interface: Callable[[Chat], Awaitable[None]]) -> click.Command:
    @click.command(cls=_ChatCommand)
    @click.argument("prompt", required=False)
    @image_flag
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


def _chat(
    flags: RunFlags,
    *,
    latest: bool,
    session: str | None,
    prompt: str | None,
    images: tuple[str, ...],
    **options: Any,
) -> Chat:
    if not is_interactive():
        raise UserError('this needs a terminal; without one, use `flux run "your prompt"`')
    if images and not prompt:
        raise UserError("--image goes with a prompt; in the conversation, paste an image's path")
    files = [File.read(path) for path in images]
    if (session := continued(latest, session)) is not None:
        info = current(flags.context.session(session))
        flags.use_workspace_of(info, can_move=False)
        session = info.session
    model = None if flags.agent else flags.model
    chosen = Options(flags.context.home, model, session, offers_auto=not flags.agent, **options)
    chat = Chat(flags.host(), chosen)
    if prompt:
        chat.submit(" ".join([prompt, *map(chat.images.attach, files)]))
    return chat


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
