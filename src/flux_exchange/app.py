"""Exchange's application. It listens only once all its parts work, and closes them last."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing, suppress
from importlib import import_module
from urllib.parse import urlsplit

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from msgspec.structs import replace
from sqlalchemy import select, union
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, Response

from flux import __version__
from flux.exceptions import ConfigurationError
from flux.http import ERROR_HANDLERS, AuthMiddleware, Limits, Listener
from flux.http.sockets import host_and_port
from flux.net.network import Network
from flux.net.proxies import configured_network
from flux.net.urls import is_loopback
from flux.settings.config_file import oauth_url_problem
from flux_connectors.loading import read_all, shipped
from flux_exchange.access_log import AccessLogMiddleware
from flux_exchange.deployment import Deployment
from flux_exchange.exchange import Exchange
from flux_exchange.principals import NAME, NAME_RULE
from flux_exchange.problems import Problem
from flux_exchange.storage import tables
from flux_exchange.storage.database import Database, Transaction
from flux_exchange.storage.keys import read_keys
from flux_exchange.storage.migrations import migrate
from flux_exchange.storage.vault import Vault

_PARTS = [
    "routes.operations",  # Routes are tried in order, and this has the busiest.
    "routes.health",
    "routes.signin",
    "routes.accounts",
    "routes.connectors",
    "routes.connections",
    "routes.grants",
    "console",
    "routes.channels",
    "routes.subscribe",
    "routes.workflows",
]
"""Each has a `router`. What its `running(exchange)` gives is kept at `app.state.<its name>`."""


@asynccontextmanager
async def serving(deployment: Deployment, network: Network | None = None) -> AsyncIterator[str]:
    """Gives the address that it is bound to."""
    deployment, is_dev = _checked(deployment), deployment.issuer is None
    definitions = read_all(deployment.providers, shipped())
    providers = {id: each.provider for id, each in definitions.items()}
    if not is_dev:
        read_keys(deployment.key_file)  # Without it, the database is left untouched.
    async with AsyncExitStack() as stack:
        database = stack.enter_context(closing(Database(deployment.database, serves=True)))
        database.prepare(migrate)
        vault = database.prepare(Vault.of, deployment.key_file, may_make_key=is_dev)
        if deployment.tokens:
            deployment.tokens.lasting()  # A fault in its file stops start-up.
        if network is None:
            network = await stack.enter_async_context(aclosing(configured_network(os.environ)))
        exchange = Exchange(deployment, providers, database, vault, network)
        await database.run(_warn_of_undefined, exchange)
        app = _new_app(exchange)
        for name in _PARTS:
            part = import_module(f"flux_exchange.{name}")
            app.include_router(part.router)
            if hasattr(part, "running"):
                kept = await stack.enter_async_context(part.running(exchange))
                setattr(app.state, name.rpartition(".")[2], kept)
        access_log = AccessLogMiddleware(app)
        async with Listener(
            AuthMiddleware(access_log, None, _limits(deployment)), deployment.bind
        ) as listener:
            app.state.url = deployment.url or listener.url
            yield listener.url
            listener.stop_accepting()
            with suppress(TimeoutError):
                await asyncio.wait_for(access_log.idle.wait(), deployment.drain_secs)


def _checked(deployment: Deployment) -> Deployment:
    """Refuses one open to strangers or usable by nobody, and spells `url` as a browser would."""
    host, _ = host_and_port(deployment.bind)
    if not is_loopback(host):
        if deployment.issuer is None:
            raise ConfigurationError(f"--dev serves only loopback, and {host} is not on it")
        if not deployment.url:
            raise ConfigurationError(f"{host} is not on loopback, so it needs --public-url")
    for tenant in (deployment.tenant, *deployment.members.values()):
        if tenant is not None and not NAME.fullmatch(tenant):
            raise ConfigurationError(f"a tenant is {NAME_RULE}, not '{tenant}'")
    if deployment.issuer and not deployment.tenant:
        if not deployment.members:
            raise ConfigurationError("nobody could sign in: give --tenant or --member")
        if strays := deployment.operators - deployment.members.keys():
            raise ConfigurationError(f"the operator {min(strays)} is in no tenant; add a --member")
    return replace(deployment, url=_origin(deployment.url)) if deployment.url else deployment


def _origin(url: str) -> str:
    if problem := oauth_url_problem(url):
        raise ConfigurationError(f"--public-url {problem}")
    parts = urlsplit(url.lower())
    if parts.path.strip("/") or parts.query or parts.fragment or "@" in parts.netloc:
        raise ConfigurationError("--public-url must be a bare origin, with no path or user")
    usual_port = ":443" if parts.scheme == "https" else ":80"
    return f"{parts.scheme}://{parts.netloc.removesuffix(usual_port)}"


def _warn_of_undefined(db: Transaction, exchange: Exchange) -> None:
    used = union(select(tables.connections.c.connector), select(tables.grants.c.connector))
    for connector in sorted(db.scalars(used)):
        if not exchange.defines(connector):
            logging.getLogger("flux.exchange").warning(
                "%s has connections or grants but no definition; give it with --providers",
                connector,
            )


def _limits(deployment: Deployment) -> Limits:
    """These go by address, which a proxy makes one for all, so they stay above those on calls."""
    usual = Limits()
    at_once = max(usual.at_once, 2 * deployment.at_once)
    per_second = max(usual.per_second, deployment.total_per_minute / 30)
    return Limits(
        per_second=per_second, at_once=at_once, total_at_once=2 * at_once, message_bytes=4096
    )


def _new_app(exchange: Exchange) -> FastAPI:
    handlers = {**ERROR_HANDLERS, Problem: _answer, RequestValidationError: _answer_invalid}
    app = FastAPI(
        title="Flux Exchange",
        version=__version__,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers=handlers,
    )
    app.state.exchange = exchange
    return app


async def _answer(request: HTTPConnection, problem: Problem) -> Response:
    return JSONResponse(problem.fields, problem.status, problem.headers)


async def _answer_invalid(request: HTTPConnection, error: RequestValidationError) -> Response:
    # FastAPI's own answer quotes the value.
    said = [f"{each['loc'][-1]}: {each['msg']}" for each in error.errors()]
    return JSONResponse({"error": "; ".join(said)}, 400)
