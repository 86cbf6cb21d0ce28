"""The `.flux` files that a command is pointed at, and the secrets that they may hold."""

import asyncio
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from flux.auth.accounts import Accounts
from flux.envelope.secret_files import register_secret_files
from flux.exceptions import UserError
from flux.lang.entries import sections_of
from flux.lang.tree import Program
from flux.secrets.registry import Secrets
from flux.settings.config import Config
from flux.surfaces.cli.options import CliContext

paths_argument = click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path))


def has_events(program: Program) -> bool:
    """Whether `flux app run` has anything to start in it."""
    return bool(sections_of(program, "trigger") or sections_of(program, "channel"))


def flux_files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.is_dir():
            yield path
        elif files := sorted(filter(Path.is_file, path.rglob("*.flux"))):
            yield from files
        else:
            raise UserError(f"there is no .flux file under {path}")


def secrets_at(context: CliContext, config: Config) -> Secrets:
    """Those of the environment, the stored credentials and the workspace's secret files."""
    secrets = Accounts(config, os.environ).secrets
    asyncio.run(register_secret_files(context.system(), config.policy, secrets))
    return secrets
