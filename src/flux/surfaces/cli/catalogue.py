"""The operations and the secrets of a workspace, for the commands that have no host."""

import asyncio
import os
from contextlib import AsyncExitStack

from flux.auth.accounts import Accounts
from flux.envelope.operation import Operation
from flux.envelope.secret_files import register_secret_files
from flux.host.catalogue import Catalogue, exchange_in, files_in
from flux.host.entrypoints import catalogue
from flux.secrets.registry import Secrets
from flux.settings.config import Config, default_config
from flux.surfaces.cli.options import CliContext
from flux.surfaces.cli.plugins import plugins_of
from flux.system.local import LocalSystem


def operations_at(
    context: CliContext, config: Config, *, discover: bool = False
) -> dict[str, Operation]:
    """All that a run here could call. A broken saved op gets a warning.

    The plugins' stored lists are read, and only `discover` starts one that has none.
    """
    plugins = plugins_of(context, config) if config.plugins else None
    exchange = exchange_in(os.environ, lambda: Accounts(default_config(), os.environ).secrets)
    known = Catalogue(catalogue(config), plugins, context.home, exchange)
    system = LocalSystem(context.workspace, hidden=(context.home,))

    async def read() -> None:
        async with AsyncExitStack() as closing:
            for part in (plugins, exchange):
                if part:
                    closing.push_async_callback(part.aclose)
            await (known.discover() if discover else known.refresh())
        await known.read_saved(system, files_in(context.home), Secrets(), lambda path: True)

    asyncio.run(read())
    return known.with_registered(known.registered())


def secrets_at(context: CliContext, config: Config) -> Secrets:
    """Those of the environment, the stored credentials and the workspace's secret files."""
    secrets = Accounts(config, os.environ).secrets
    asyncio.run(register_secret_files(context.system(), config.policy, secrets))
    return secrets
