"""`flux acp`. Standard output carries the protocol and nothing else."""

import asyncio
import os
import stat
from collections.abc import Mapping
from copy import copy
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from flux.exceptions import UserError
from flux.extras import from_extra
from flux.host.host import Host
from flux.services.chat.chat import Options
from flux.settings.config_file import Plugin
from flux.surfaces.cli.context import skill_option
from flux.surfaces.cli.run_flags import RunFlags, effort_flag, host_options, max_model_calls_flag


@click.command()
@skill_option
@effort_flag
@max_model_calls_flag
@host_options
def acp(flags: RunFlags, **options: Any) -> None:
    """Be an editor's agent, over the Agent Client Protocol."""
    modes = [os.fstat(stream).st_mode for stream in (0, 1)]
    if not all(stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) for mode in modes):
        raise UserError("flux acp is for an editor to start, with pipes for its input and output")
    with from_extra("acp", "flux acp", "agent-client-protocol"):
        from flux.surfaces.acp.agent import serve

    store = flags.context.store  # Opened first, so that the copies of the context share it.

    def make_host(workspace: Path, added: list[Path], plugins: Mapping[str, Plugin]) -> Host:
        context = copy(flags.context)
        context.workspace, context.given_plugins = workspace, plugins
        return replace(flags, context=context, add_dirs=(*flags.add_dirs, *added)).host()

    asyncio.run(serve(make_host, store, Options(flags.context.home, flags.model, **options)))
