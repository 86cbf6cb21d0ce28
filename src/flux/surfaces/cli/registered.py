"""Exchange's operations, the registered ops and the secrets, for the commands that have no host."""

import asyncio
import os
from collections.abc import Mapping
from contextlib import aclosing

from flux.auth.accounts import Accounts
from flux.envelope.operation import Operation
from flux.envelope.secret_files import register_secret_files
from flux.host.catalogue import Catalogue, exchange_in, files_in
from flux.secrets.registry import Secrets
from flux.settings.config import Config, default_config
from flux.surfaces.cli.options import CliContext
from flux.system.local import LocalSystem


def with_registered(
    context: CliContext, operations: Mapping[str, Operation]
) -> dict[str, Operation]:
    """Those operations, Exchange's, and the saved ops on them. A broken one gets a warning."""
    exchange = exchange_in(os.environ, lambda: Accounts(default_config(), os.environ).secrets)
    catalogue = Catalogue(operations, None, context.home, exchange)
    system = LocalSystem(context.workspace, hidden=(context.home,))

    async def read() -> None:
        if exchange:
            async with aclosing(exchange):
                await catalogue.refresh()
        await catalogue.read_saved(system, files_in(context.home), Secrets(), lambda path: True)

    asyncio.run(read())
    return catalogue.with_registered(catalogue.registered())


def secrets_at(context: CliContext, config: Config) -> Secrets:
    """Those of the environment, the stored credentials and the workspace's secret files."""
    secrets = Accounts(config, os.environ).secrets
    asyncio.run(register_secret_files(context.system(), config.policy, secrets))
    return secrets
