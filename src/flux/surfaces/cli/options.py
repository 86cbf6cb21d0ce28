"""The options that commands share, and what they stand for."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import click
from msgspec.structs import replace

from flux.envelope.modes import MODES
from flux.envelope.rules import parse_rule
from flux.exceptions import InvalidValue, UserError
from flux.journal.store import RunInfo
from flux.journal.stores.open_store import is_url, open_store
from flux.journal.undo_secrets import place_undo_secrets
from flux.journal.views.queries import find_session
from flux.lang.semantics import from_json
from flux.present.terminal import err, one_line
from flux.settings.config import (
    PROJECT_FILE,
    Config,
    flux_home,
    load_config,
    os_user,
    unmatched_limits,
)
from flux.settings.config_file import Plugin
from flux.settings.permissions import check_rule
from flux.system.local import LocalSystem
from flux.system.outer_folders import outer_folders
from flux.values import Json

if TYPE_CHECKING:
    from flux.journal.stores.postgres.store import PostgresStore
    from flux.journal.stores.sqlite import SQLiteStore

Handler: TypeAlias = Callable[..., Any]


def _dollars(ctx: click.Context, flag: click.Parameter, value: float | None) -> float | None:
    if value is not None and not 0 < value <= 1_000_000:  # Which "nan" is not, either.
        raise click.BadParameter("give dollars, above 0 and up to a million")
    return value


json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
max_cost_flag = click.option(
    "--max-cost",
    type=float,
    callback=_dollars,
    metavar="USD",
    help="Make no further model call once the run has cost this much.",
)
allow_flag = click.option(
    "--allow", multiple=True, metavar="RULE", help="Allow this for now, as in 'write(docs/**)'."
)
mode_flag = click.option(
    "--mode",
    type=click.Choice(MODES, case_sensitive=False),
    help="plan refuses changes; auto runs edits and sandboxed commands unasked.",
)


class CliContext:
    """A command's context: its workspace, Flux home, store and caller."""

    def __init__(self, store: str | None, caller: str | None) -> None:
        self.home = flux_home(os.environ)
        self.store_url = store if is_url(store) else None
        is_folder = store and not self.store_url
        self.store_folder = Path(store or "").expanduser().resolve() if is_folder else self.home
        if caller is not None and not caller.strip():
            raise UserError("--caller needs a name")
        self.caller = caller or os_user()
        self.checks_seals = True
        """False for a command that reports on the seals itself. Set it before using `store`."""
        self.given_plugins: Mapping[str, Plugin] = {}
        """Those that an editor gave, besides the configured ones."""
        try:
            self.workspace = Path.cwd()
            str(self.workspace).encode()
        except (OSError, UnicodeError):
            raise UserError("the current folder is gone, or its name is not UTF-8") from None

    @cached_property
    def store(self) -> SQLiteStore | PostgresStore:
        store = open_store(self.store_url or self.store_folder, checked=self.checks_seals)
        click.get_current_context().call_on_close(store.close)
        return store

    @property
    def existing_store(self) -> SQLiteStore | PostgresStore:
        """For looking into. A mistyped folder must not pass for a store where nothing waits."""
        if self.store_folder != self.home and not self.store_folder.exists():
            raise UserError(f"there is no store at {self.store_folder}")
        return self.store

    def system(self) -> LocalSystem:
        outer = outer_folders(str(self.workspace), os.environ, read_repository=True, add_dirs=())
        return LocalSystem(self.workspace, place_undo_secrets(self.store, self.home), outer=outer)

    def session(self, name: str) -> list[RunInfo]:
        return find_session(self.existing_store, name, str(self.workspace))

    def config(self, allow: tuple[str, ...] = ()) -> Config:
        config = load_config(self.home, self.workspace)
        config = replace(config, plugins={**self.given_plugins, **config.plugins})
        extra = [
            parse_rule(text, "allow", "--allow", workspace=str(self.workspace)) for text in allow
        ]
        policy = config.policy.adding(extra)
        if config.untrusted:
            ignored = one_line("; ".join(config.untrusted), 200)
            err(f"warning: until `flux trust`, {PROJECT_FILE} cannot: {ignored}", "yellow")
        for problem in (*config.warnings, *unmatched_limits(config)):
            err(one_line(f"warning: {problem}"), "yellow")
        for rule in policy.rules:
            check_rule(rule, plugins=config.plugins)
        return replace(config, policy=policy)


def context_options(handler: Handler) -> Handler:
    """Give the command `--store` and `--caller`, and its handler a `CliContext`."""

    @click.option("--store", envvar="FLUX_STORE", metavar="DIR|URL", help="Keep sessions here.")
    @click.option("--caller", metavar="NAME", help="Who is asking; the OS user by default.")
    @wraps(handler)
    def command(store: str | None, caller: str | None, **options: Any) -> Any:
        return handler(CliContext(store, caller), **options)

    return command


def continued(latest: bool, session: str | None) -> str | None:
    """The session that `-c` or `--session` names, if either does."""
    if latest and session is not None:
        raise UserError("give -c or --session, not both")
    return "last" if latest else session


def chosen_runs(runs: list[RunInfo], number: int | None) -> list[RunInfo]:
    """The one that `--run` names, or all."""
    if number is not None and not 0 < number <= len(runs):
        raise UserError(f"that session has no run {number}; its last is {len(runs)}")
    return runs if number is None else [runs[number - 1]]


def json_option(flag: str, text: str) -> Json:
    try:
        return from_json(text)
    except InvalidValue as error:
        raise UserError(f"""{flag}: {error}. Text needs quotes, as in '"yes"'""") from None
