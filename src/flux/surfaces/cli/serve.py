"""`flux serve`."""

import asyncio
import gc
import os
from contextlib import nullcontext
from functools import partial
from typing import Any

import click

from flux import http
from flux.exceptions import UserError
from flux.extras import from_extra
from flux.host.host import Host
from flux.present.terminal import err
from flux.surfaces.cli.agent_flags import agent_options
from flux.surfaces.cli.approval_flags import approval_flags
from flux.surfaces.cli.service import Service, driver_for, serving
from flux.surfaces.server.settings import USUAL_LIMITS, ServerSettings, limits_of

_TOKEN_VARIABLE = "FLUX_SERVER_TOKEN"
_limit_option = partial(click.option, type=click.IntRange(1))


@click.command(context_settings={"show_default": True})
@click.option("--bind", default="127.0.0.1:8787", metavar="HOST:PORT", help="Port 0 picks one.")
@click.option("--public-url", default="", metavar="URL", help="The address for the agent card.")
@click.option("--description", default="", metavar="TEXT", help="The agent's, for its card.")
@click.option("--no-auth", is_flag=True, help="Let in every user of this machine. Loopback only.")
@click.option("--oidc-issuer", metavar="URL", help="Let in the bearers of this issuer's tokens.")
@click.option("--oidc-audience", metavar="NAME", help="Whom those tokens must be meant for.")
@click.option(
    "--approver", "approvers", multiple=True, metavar="SUBJECT", help="May approve, under OIDC."
)
@click.option(
    "--cors-origin", "cors_origins", multiple=True, metavar="ORIGIN", help="Let its pages call."
)
@click.option("--show-tool-details", is_flag=True, help="Show any caller tools' input and output.")
@_limit_option("--max-body-bytes", default=USUAL_LIMITS.body_bytes, help="Of a request.")
@_limit_option("--max-per-second", default=USUAL_LIMITS.per_second, help="Requests of one caller.")
@_limit_option("--max-at-once", default=USUAL_LIMITS.at_once, help="Requests of one caller.")
@agent_options
@approval_flags
@serving
def serve(
    service: Service,
    bind: str,
    no_auth: bool,
    oidc_issuer: str | None,
    oidc_audience: str | None,
    approvers: tuple[str, ...],
    max_body_bytes: int,
    max_per_second: int,
    max_at_once: int,
    **settings: Any,  # Every other flag is the field of its name in `ServerSettings`.
) -> None:
    """Serve this workspace's agent and saved flows, or a Python agent, over HTTP and A2A.

    Callers send a bearer token: the one in FLUX_SERVER_TOKEN, an OIDC issuer's, or else the one
    that it keeps in server.token in the Flux home.
    """
    with from_extra("server", "flux serve", "FastAPI"):
        from flux.surfaces.server.app import Server

    limits = limits_of(max_body_bytes, max_per_second, max_at_once)

    async def main(stopping: asyncio.Event) -> None:
        async with service.host() as host, host.serving():
            authenticator = _chosen(host, no_auth, oidc_issuer, oidc_audience, approvers)
            tokens = None
            if authenticator is None:
                tokens = http.LocalTokens(service.flags.context.home, "server")
                authenticator = tokens.authenticator(host.caller, host.secrets)
            await host.prepare()
            if service.flags.agent is None:
                _check_model(host)
            driver = await driver_for(service, host, "serve")
            chosen = ServerSettings(authenticator=authenticator, limits=limits, **settings)
            server = Server(driver, chosen)
            # A collection holds every client, so keep each short, and leave out start-up's objects.
            gc.freeze()
            gc.set_threshold(2_000)  # A run is a cycle, so with more, ended ones pile up.
            async with (
                http.Listener(server.asgi, bind) as listener,
                server.running(service.drain_secs),
            ):
                try:
                    with tokens.announced(listener.url) if tokens else nullcontext():
                        err(f"Serving on {listener.url} (approve in a browser at /inbox)")
                        if tokens:
                            err(tokens.usage(f"{listener.url}/approvals"))
                        elif no_auth:
                            err("warning: every user of this machine can act and approve", "yellow")
                        await stopping.wait()
                finally:
                    listener.stop_accepting()

    http.run_service(main)


def _check_model(host: Host) -> None:
    """One that cannot work stops start-up, and not the first request."""
    if host.default_model:
        host.model(host.default_model)
    else:
        err("warning: with no model, only flows that call none can run; pass -m", "yellow")


def _chosen(
    host: Host, no_auth: bool, issuer: str | None, audience: str | None, approvers: tuple[str, ...]
) -> "http.Authenticator | None":
    """The authentication that the user asked for, if any."""
    token = os.environ.pop(_TOKEN_VARIABLE, None)
    if no_auth and (token is not None or issuer is not None):
        raise UserError(f"--no-auth does not go with {_TOKEN_VARIABLE} or --oidc-issuer")
    if issuer is not None:
        if token is not None:
            raise UserError(f"give {_TOKEN_VARIABLE} or --oidc-issuer, not both")
        if not audience:
            raise UserError("--oidc-issuer needs --oidc-audience")
        return http.Oidc(issuer, audience, approvers)
    if audience is not None or approvers:
        raise UserError("--oidc-audience and --approver go with --oidc-issuer")
    if token is None:
        return http.OpenOnLoopback(host.caller) if no_auth else None
    host.secrets.register(_TOKEN_VARIABLE, token.strip())
    return http.OneToken(token.strip(), host.caller)
