"""Where an app's HTTP channels listen. Several may share an address, each with its own token."""

import os
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from weakref import WeakKeyDictionary

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from flux import http
from flux.exceptions import ConfigurationError, UserError
from flux.http.bodies import error_response
from flux.http.sockets import host_and_port
from flux.net.urls import is_loopback
from flux.present.terminal import err
from flux.services.a2a.card import CARD_PATH
from flux.services.apps.app import App
from flux.settings.config import flux_home
from flux.values import Object


class _Address:
    def __init__(self) -> None:
        self.url = ""
        self.by_path: dict[str, ASGIApp] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        nobody = error_response(HTTPException(404, "no channel listens at that path"))
        await self.by_path.get(scope["path"], nobody)(scope, receive, send)


_addresses: WeakKeyDictionary[App, dict[str, _Address]] = WeakKeyDictionary()


@asynccontextmanager
async def serving(
    app: App, name: str, settings: Object, routes: Sequence[Route], public: Collection[str] = ()
) -> AsyncIterator[None]:
    """At the channel's `addr`. With no `token`, only on loopback, and with the Flux home's."""
    bind, token, caller = settings["addr"], settings.get("token"), app.host.caller
    host, tokens = host_and_port(bind, "'addr'")[0], None
    authenticator: http.Authenticator
    if token:
        authenticator = http.OneToken(token, caller)
    elif not is_loopback(host):
        raise ConfigurationError(
            f"{host} is not on loopback, so it needs authentication: give the channel a `token`"
        )
    elif app.no_auth:
        authenticator = http.OpenOnLoopback(caller)
    else:
        # Not the server's token: whoever may send an event must not thereby be able to approve.
        tokens = http.LocalTokens(flux_home(os.environ), "channel")
        authenticator = tokens.authenticator(caller, app.host.secrets)
    site = Starlette(routes=routes, exception_handlers=http.ERROR_HANDLERS)
    guard = http.AuthMiddleware(site, authenticator, public=public)
    async with AsyncExitStack() as stack:
        address = _addresses.setdefault(app, {}).setdefault(bind, _Address())
        for route in routes:
            if address.by_path.setdefault(route.path, guard) is not guard:
                raise UserError(f"another channel listens at {route.path} on {bind}")
        if not address.url:
            address.url = (await stack.enter_async_context(http.Listener(address, bind))).url
        if tokens and CARD_PATH in public:  # For `flux a2a`.
            stack.enter_context(tokens.announced(address.url))
        url = address.url + routes[0].path
        err(f"Channel {name} listens on {url}")
        if tokens:
            err(tokens.usage(f"{url} --json '{{}}'"))
        yield
