"""What a shell offers for a session, model, operation or flow. It is silent, and stays offline."""

import os
import shlex
from contextlib import suppress
from functools import partial
from glob import escape, glob
from pathlib import Path

import click
from click.shell_completion import CompletionItem

from flux.exceptions import FluxError
from flux.present.terminal import one_line
from flux.settings.config import flux_home
from flux.surfaces.cli.options import CliContext


def session_ids(ctx: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
    """This workspace's, the latest first."""
    titles = {"last": "The latest session here"}
    with suppress(FluxError, OSError), ctx.scope():
        context = CliContext(ctx.params.get("store"), None)
        for run in sorted(
            [] if context.store_url else context.store.runs(), key=lambda r: -r.updated
        ):
            if run.workspace == str(context.workspace):
                titles.setdefault(run.session, one_line(run.title, 60))
    return [CompletionItem(id, help=title) for id, title in titles.items() if id.startswith(typed)]


session_argument = click.argument("session", shell_complete=session_ids)
session_option = partial(click.option, "--session", metavar="SESSION", shell_complete=session_ids)


def model_names(ctx: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
    from flux.models.catalog import ALIASES

    known = {**ALIASES, **dict.fromkeys(ALIASES.values(), ""), "mock": "offline"}
    return [CompletionItem(name, help=it) for name, it in known.items() if name.startswith(typed)]


model_option = partial(click.option, "-m", "--model", shell_complete=model_names)


def operation_names(ctx: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
    """The built-in ones, since listing the rest may start a plugin."""
    from flux.built_in import WITH_SHELL

    return [CompletionItem(name) for name in sorted(WITH_SHELL) if name.startswith(typed)]


def flow_names(ctx: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
    """Bash offers files only if nothing else matches, and does not quote what it is given."""
    from flux.host.entrypoints import saved_flows

    names = glob(f"{escape(typed)}*.flux")
    with suppress(FluxError, OSError):
        names += saved_flows(flux_home(os.environ), Path.cwd())
    plain = (name for name in names if name.startswith(typed) and shlex.quote(name) == name)
    return [CompletionItem(typed, type="file"), *map(CompletionItem, sorted(plain))]
