"""`AgentServer`: the server of `flux serve --agent`, as an ASGI application to mount in another."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any

from starlette.exceptions import HTTPException
from starlette.routing import Router

from flux import http
from flux.agent import Agent
from flux.exceptions import UserError
from flux.extras import from_extra
from flux.host.answers import as_json
from flux.host.flux import Flux
from flux.http.bodies import error_response
from flux.journal.stores.memory import MemoryStore
from flux.journal.stores.sqlite import SQLiteStore
from flux.journal.suspending import suspendable
from flux.sdk.agents import maybe_await
from flux.sdk.state import Principal
from flux.services.served_agent import ServedAgent
from flux.settings.config import os_user
from flux.surfaces.server.settings import USUAL_LIMITS, ServerSettings, limits_of
from flux.surfaces.worker.choice import Temporal, new_driver

if TYPE_CHECKING:
    from starlette.requests import Request
    from starlette.types import ASGIApp, Receive, Scope, Send

__all__ = ["AgentServer", "Principal"]

_NOT_RUNNING = (
    "the agent's server is not running: give its `lifespan` to the application that mounts it"
)


class AgentServer:
    """Serves one agent, on `host` or else on a host like the command's.

    It answers only inside `lifespan`, which an application does not run for what it mounts.
    Further keywords are flags of `flux serve`, such as `public_url`.
    """

    def __init__(
        self,
        agent: Agent,
        *,
        host: Flux | None = None,
        context: Callable[[Principal], Any] | None = None,
        token: str | None = None,
        oidc_issuer: str | None = None,
        oidc_audience: str | None = None,
        authenticate: Callable[[Request], Awaitable[Principal | None] | Principal | None]
        | None = None,
        approvers: Collection[str] = (),
        temporal: str | None = None,
        task_queue: str = "flux",
        drain_secs: float = 20,
        max_body_bytes: int = USUAL_LIMITS.body_bytes,
        max_per_second: float = USUAL_LIMITS.per_second,
        max_at_once: int = USUAL_LIMITS.at_once,
        **settings: Any,
    ) -> None:
        if sum(way is not None for way in (token, oidc_issuer, authenticate)) != 1:
            raise UserError("say how callers sign in: one of token=, oidc_issuer= or authenticate=")
        if (oidc_issuer is None) != (not oidc_audience):
            raise UserError("oidc_issuer= and oidc_audience= go together")
        if isinstance(approvers, str) or (approvers and token is not None):
            raise UserError("approvers= is a list of names, for oidc_issuer= or authenticate=")
        self._agent, self._host, self._drain_secs = ServedAgent(agent, context), host, drain_secs
        self._token = token and token.strip()
        authenticator: http.Authenticator
        if self._token is not None:
            authenticator = http.OneToken(self._token, host._host.caller if host else os_user())
        elif authenticate is not None:
            authenticator = _ByFunction(authenticate, frozenset(approvers))
        else:
            authenticator = http.Oidc(str(oidc_issuer), str(oidc_audience), approvers)
        self._temporal = Temporal(temporal, task_queue) if temporal else None
        limits = limits_of(max_body_bytes, max_per_second, max_at_once)
        self._settings = ServerSettings(authenticator=authenticator, limits=limits, **settings)
        self._app: ASGIApp | None = None

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Entering resumes the runs that a former process left, and leaving drains."""
        with from_extra("server", "AgentServer", "FastAPI"):
            from flux.surfaces.server.app import Server

        async with AsyncExitStack() as stack:
            flux = self._host or await stack.enter_async_context(Flux.configured())
            host, settings = flux._host, self._settings
            if self._temporal and isinstance(host.store, MemoryStore | SQLiteStore):
                raise UserError("temporal= needs a host whose store workers share: PostgreSQL")
            if self._token:
                host.secrets.register("FLUX_SERVER_TOKEN", self._token)
            name = await self._agent.register(host)
            await stack.enter_async_context(host.serving())
            server = Server(await new_driver(host, "serve", self._temporal, name), settings)
            if isinstance(settings.authenticator, http.Oidc):
                await settings.authenticator.prepare()
            await suspendable(stack.enter_async_context(server.running(self._drain_secs)))
            self._app = server.asgi
            try:
                yield
            finally:
                self._app = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":  # It is the whole application, and not mounted.
            await Router(lifespan=self.lifespan)(scope, receive, send)
        elif self._app is None:
            await error_response(HTTPException(503, _NOT_RUNNING))(scope, receive, send)
        else:
            # Starlette makes URLs from the outermost application's root and routes, unless told.
            own = {"app_root_path": scope.get("root_path", ""), "state": {**scope.get("state", {})}}
            inner = {key: value for key, value in scope.items() if key not in ("router", "route")}
            await suspendable(self._app(inner | own, receive, send))


class _ByFunction:
    """Authentication by the application's own sign-in."""

    def __init__(self, authenticate: Callable[[Request], object], approvers: frozenset[str]):
        self._authenticate, self._approvers = authenticate, approvers

    async def principal(self, request: Request) -> http.Principal:
        # A browser adds its cookies to what another site's page sends, and a GET may start a turn.
        if "cookie" in request.headers and _is_from_another_site(request):
            raise HTTPException(403, "a request with cookies must come from this site's own pages")
        found = await maybe_await(self._authenticate(request))
        if found is None:
            raise HTTPException(401, "sign in first")
        if not (isinstance(found, Principal) and isinstance(found.name, str) and found.name):
            raise TypeError("authenticate= must give a Principal whose name is text, or None")
        claims = as_json("the claims", found.claims)
        assert isinstance(claims, dict)
        return http.Principal(found.name, found.name in self._approvers, claims=claims)


def _is_from_another_site(request: Request) -> bool:
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("none", "same-origin")
    origin = request.headers.get("origin")  # Over plain HTTP, a browser sends only this.
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")
