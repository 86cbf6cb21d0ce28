"""`flux exchange serve`. A missing or wrong setting stops it before it listens."""

import gc
import logging
import os
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from flux import http
from flux.auth.sign_in_settings import Issuer
from flux.exceptions import ConfigurationError
from flux.extras import from_extra
from flux.present.terminal import err
from flux_exchange.deployment import Deployment

if TYPE_CHECKING:
    import asyncio

F = TypeVar("F", bound=Callable[..., Any])
_SECRET_VARIABLE = "FLUX_EXCHANGE_OIDC_CLIENT_SECRET"
_POSITIVE = click.IntRange(1)
_DEFAULTS = Deployment(database="", key_file=Path())


class _CommaSeparated(click.types.StringParamType):
    """A string whose environment variable is split at commas, since a subject may hold a space."""

    def split_envvar_value(self, rv: str) -> list[str]:
        return [word.strip() for word in rv.split(",") if word.strip()]


def _option(flag: str, help: str, variable: str = "", **more: Any) -> Callable[[F], F]:
    name = variable or flag.removeprefix("--").replace("-", "_")
    more |= {"envvar": f"FLUX_EXCHANGE_{name.upper()}", "show_envvar": True, "show_default": True}
    return click.option(flag, name, help=help, **more)


def _list(flag: str, help: str, variable: str, metavar: str) -> Callable[[F], F]:
    return _option(flag, help, variable, metavar=metavar, multiple=True, type=_CommaSeparated())


def _limit(name: str, help: str) -> Callable[[F], F]:
    default = getattr(_DEFAULTS, name)
    return _option(f"--{name.replace('_', '-')}", help, type=_POSITIVE, default=default)


_FILE = click.Path(path_type=Path, readable=False)
with_key_file = _option("--key-file", "Holds the key that encrypts the credentials.", type=_FILE)


def with_store(command: F) -> F:
    dev = _option("--dev", "One local user, on SQLite under $FLUX_HOME/exchange.", is_flag=True)
    database = _option("--database", "postgresql://… or sqlite:///PATH.", metavar="URL")
    return dev(database(with_key_file(command)))


def store_of(dev: bool, database: str | None, key_file: Path | None) -> tuple[str, Path]:
    if dev:
        folder = _home() / "exchange"
        return database or f"sqlite:///{folder}/exchange.db", key_file or folder / "exchange.key"
    if not database:
        raise missing("database", "; to try Exchange on this machine, pass --dev")
    if not key_file:
        raise missing("key-file", "; `flux exchange key new` makes one")
    return database, key_file


def _home() -> Path:
    from flux.settings.config import flux_home

    return flux_home(os.environ)


def missing(flag: str, advice: str = "") -> ConfigurationError:
    variable = f"FLUX_EXCHANGE_{flag.upper().replace('-', '_')}"
    return ConfigurationError(f"give --{flag} or set {variable}{advice}")


@click.command()
@with_store
@_option("--no-auth", "With --dev, every user of this machine is the operator.", is_flag=True)
@_option("--bind", "Port 0 picks one.", default=_DEFAULTS.bind, metavar="HOST:PORT")
@_option("--public-url", "The origin at which browsers and vendors reach it.", metavar="URL")
@_option("--oidc-issuer", "Where users sign in.", metavar="URL")
@_option("--oidc-client-id", f"Its secret, if any, goes in {_SECRET_VARIABLE}.", metavar="ID")
@_list("--operator", "May change their tenant.", "operator_subjects", "SUBJECT")
@_option("--tenant", "That of every user who is not a --member.", metavar="NAME")
@_list("--member", "Puts a user in a tenant.", "members", "SUBJECT=TENANT")
@_list("--providers", "Definitions, or a folder, besides the shipped ones.", "providers", "PATH")
@_list("--private-host", "A vendor's host that may be private.", "private_hosts", "HOST")
@_limit("calls_per_minute", "Of one principal.")
@_limit("total_per_minute", "Calls of everyone.")
@_limit("at_once", "Calls of everyone.")
@_limit("drain_secs", "How long requests under way may take after SIGTERM.")
@_option(
    "--keep-days",
    "How long an execution is kept.",
    type=click.IntRange(1, 36_500),
    default=_DEFAULTS.keep_days,
)
@_option("--log-requests", "Log each request's method, path and status.", is_flag=True)
def serve(
    dev: bool,
    no_auth: bool,
    database: str | None,
    key_file: Path | None,
    public_url: str | None,
    oidc_issuer: str | None,
    oidc_client_id: str | None,
    operator_subjects: tuple[str, ...],
    members: tuple[str, ...],
    providers: tuple[str, ...],
    log_requests: bool,
    **plain: Any,
) -> None:
    """Serve Exchange: its API, and the console for operators.

    An option that can be repeated takes a list with commas in its variable.
    """
    database, key_file = store_of(dev, database, key_file)
    if no_auth and not dev:
        raise ConfigurationError("--no-auth goes with --dev")
    tokens = http.LocalTokens(_home(), "exchange/dev") if dev and not no_auth else None
    deployment = Deployment(
        database=database,
        key_file=key_file,
        url=public_url,
        issuer=_issuer(dev, oidc_issuer, oidc_client_id),
        tokens=tokens,
        no_auth=no_auth,
        operators=frozenset(operator_subjects),
        members=_members(members),
        providers=tuple(map(Path, providers)),
        **plain,
    )
    with from_extra("exchange", "flux exchange serve", "SQLAlchemy, Alembic and FastAPI"):
        from flux_exchange.access_log import request_log
        from flux_exchange.app import serving
    if log_requests:
        request_log.addHandler(logging.StreamHandler())
        request_log.setLevel(logging.INFO)
    if dev and (operator_subjects or members or deployment.tenant):
        raise ConfigurationError("--operator, --tenant and --member do not go with --dev")

    async def main(stopping: "asyncio.Event") -> None:
        async with serving(deployment) as url:
            gc.freeze()
            gc.set_threshold(2_000)
            with tokens.announced(url) if tokens else nullcontext():
                err(f"Exchange is serving on {url}")
                if tokens:
                    err(tokens.usage(f"{url}/api/session"))
                    err("The console asks for it. Your `flux exchange` commands need nothing.")
                elif no_auth:
                    err("warning: every user of this machine is its operator", "yellow")
                elif not operator_subjects:
                    err("warning: with no --operator, nobody can change anything", "yellow")
                await stopping.wait()

    http.run_service(main)


def _issuer(dev: bool, url: str | None, client_id: str | None) -> Issuer | None:
    if dev:
        if url or client_id:
            raise ConfigurationError("give --dev or --oidc-issuer, not both")
        return None
    if not url:
        raise missing("oidc-issuer", "; only --dev does without signing in")
    if not client_id:
        raise missing("oidc-client-id")
    return Issuer(url, client_id, os.environ.get(_SECRET_VARIABLE, "").strip() or None)


def _members(pairs: tuple[str, ...]) -> dict[str, str]:
    members: dict[str, str] = {}
    for pair in pairs:
        subject, _, tenant = map(str.strip, pair.rpartition("="))
        if not subject:
            raise ConfigurationError(f"--member takes SUBJECT=TENANT, not '{pair}'")
        if members.setdefault(subject, tenant) != tenant:
            raise ConfigurationError(f"--member puts {subject} in two tenants")
    return members
