"""The options that commands share, and what they stand for."""

import getpass
import os
from collections.abc import Callable
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, TypeAlias

import click
from msgspec.structs import replace

from flux.envelope.rules import Rule, parse_rule
from flux.exceptions import InvalidValue, UserError
from flux.host.config import PROJECT_FILE, Config, flux_home, load_config
from flux.host.programs import WITH_SHELL
from flux.journal.sqlite import SQLiteStore
from flux.journal.store import RunInfo
from flux.journal.views import find_session
from flux.lang.semantics import from_json
from flux.surfaces.cli.terminal import err, one_line
from flux.system.local import LocalSystem
from flux.values import Json, suggestion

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


class Place:
    """Where a command stands: its workspace, Flux home, store and caller."""

    def __init__(self, store: str | None, caller: str | None) -> None:
        if store and "://" in store:
            raise UserError("--store takes a folder; there is no store for a URL")
        self.home = flux_home(os.environ)
        self.store_folder = Path(store).expanduser().resolve() if store else self.home
        if caller is not None and not caller.strip():
            raise UserError("--caller needs a name")
        self.caller = caller or _os_user()
        try:
            self.workspace = Path.cwd()
            str(self.workspace).encode()
        except (OSError, UnicodeError):
            raise UserError("the current folder is gone, or its name is not UTF-8") from None

    @cached_property
    def store(self) -> SQLiteStore:
        store = SQLiteStore(self.store_folder)
        click.get_current_context().call_on_close(store.close)
        return store

    def system(self) -> LocalSystem:
        return LocalSystem(self.workspace, hidden=(self.home, *self.store.paths))

    def session(self, name: str) -> list[RunInfo]:
        return find_session(self.store, name, str(self.workspace))

    def config(self, allow: tuple[str, ...] = ()) -> Config:
        config = load_config(self.home, self.workspace)
        extra = [
            parse_rule(text, "allow", "--allow", workspace=str(self.workspace)) for text in allow
        ]
        policy = config.policy.adding(extra)
        if config.untrusted:
            ignored = one_line("; ".join(config.untrusted), 200)
            err(f"warning: until `flux trust`, {PROJECT_FILE} cannot: {ignored}", "yellow")
        for rule in policy.rules:
            _check_rule(rule)
        return replace(config, policy=policy)


def _check_rule(rule: Rule) -> None:
    """A rule that can match nothing must not pass for a closed door."""
    named = [operation for name, operation in WITH_SHELL.items() if rule.names(name)]
    if not named:
        problem = f"{rule.origin}: there is no built-in operation '{rule.op}'"
        if hint := suggestion(rule.op, WITH_SHELL, 0.8):
            raise UserError(problem + hint)
        if rule.pattern:  # A program's own op can have that name, but it has no subjects.
            raise UserError(f"{problem}; `flux ops` lists them")
    elif rule.pattern and not any(operation.subjects for operation in named):
        raise UserError(f"{rule.origin}: {rule.op} has no subject; write the rule as '{rule.op}'")


def placed(handler: Handler) -> Handler:
    """Give the command `--store` and `--caller`, and its handler a `Place`."""

    @click.option("--store", envvar="FLUX_STORE", metavar="DIR", help="Keep sessions here.")
    @click.option("--caller", metavar="NAME", help="Who is asking; the OS user by default.")
    @wraps(handler)
    def command(store: str | None, caller: str | None, **options: Any) -> Any:
        return handler(Place(store, caller), **options)

    return command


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


def _os_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        return f"uid-{os.getuid()}"
