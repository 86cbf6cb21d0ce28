"""The page's sign-in: by the server's token, or through its OIDC issuer.

A session has two halves, and a request needs both. One is a cookie, which no script can read. The
other is a key that the page sends as a header, which no other origin can read or send. So neither a
forged request nor a cookie that went to another port of the host is of any use.
"""

import time
from contextlib import aclosing

from fastapi import FastAPI
from msgspec import Struct
from msgspec.structs import replace
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from flux.auth.identity import Identity, IssuerError, LoginState
from flux.auth.sign_in_settings import Issuer
from flux.auth.tickets import Tickets, digest
from flux.exceptions import Denied
from flux.host.host import Host
from flux.http import Oidc, OneToken, Principal, json_body
from flux.http.auth_middleware import route_path
from flux.net.proxies import configured_network
from flux.surfaces.server.settings import ServerSettings

PAGE = "/inbox"
API = f"{PAGE}/api"
"""The only paths at which a session counts."""
KEY_HEADER = "x-flux-page-key"
UNCACHED = {"cache-control": "no-store"}
_SECRET_VARIABLE = "FLUX_OIDC_CLIENT_SECRET"
_TOKEN_SESSION_SECONDS = 12 * 3600
_SIGN_IN_SECONDS = 600


class _Return(Struct):
    """What the page posts when the issuer has sent the browser back to it."""

    ticket: str  # Kept by the tab that began the sign-in.
    state: str
    code: str


class SignIn:
    """An authenticator that takes the page's sessions, and whatever the server's own takes."""

    def __init__(self, settings: ServerSettings, host: Host, page_url: str) -> None:
        self._settings, self._inner = settings, settings.authenticator
        self._environ, self._page_url = host.environ, page_url
        self._sessions: Tickets[Principal] = Tickets()
        self._logins: Tickets[LoginState] = Tickets()
        self._identity: Identity | None = None
        self._client_secret = host.environ.get(_SECRET_VARIABLE, "").strip() or None
        if self._client_secret:
            host.secrets.register(_SECRET_VARIABLE, self._client_secret)

    async def prepare(self) -> None:
        if isinstance(self._inner, Oidc):
            await self._inner.prepare()

    async def principal(self, request: Request) -> Principal:
        is_page = route_path(request.scope).startswith(f"{API}/")
        found = self._sessions.find(_token_of(request)) if is_page else None
        principal = found or await self._inner.principal(request)
        is_limited = self._settings.second_approver
        return replace(principal, may_approve_own=False) if is_limited else principal

    def add_routes(self, app: FastAPI) -> set[str]:
        """Gives the paths of those that are public."""
        app.add_route(f"{PAGE}/method", self._method)
        app.add_route(f"{PAGE}/sign-out", self._sign_out, ["POST"])
        if isinstance(self._inner, OneToken):
            app.add_route(f"{PAGE}/token", self._by_token, ["POST"])
        if isinstance(self._inner, Oidc):
            app.add_route(f"{PAGE}/login", self._begin_login, ["POST"])
            app.add_route(f"{PAGE}/return", self._end_login, ["POST"])
        return {f"{PAGE}/{name}" for name in ("method", "sign-out", "login", "return")}

    async def _method(self, request: Request) -> Response:
        methods = {OneToken: "token", Oidc: "oidc"}
        method = next((name for of, name in methods.items() if isinstance(self._inner, of)), None)
        return JSONResponse({"method": method}, 200, UNCACHED)

    async def _by_token(self, request: Request) -> Response:
        return self._open(request, request.state.principal, time.time() + _TOKEN_SESSION_SECONDS)

    async def _begin_login(self, request: Request) -> Response:
        here = str(request.url.replace(query="")).removesuffix("/login")
        login, identity = LoginState(self._page_url or here), await self._discovered()
        ticket = self._logins.issue(login, time.time() + _SIGN_IN_SECONDS)
        url = identity.consent_url(digest(ticket), login)
        return JSONResponse({"url": url, "ticket": ticket}, 200, UNCACHED)

    async def _end_login(self, request: Request) -> Response:
        assert isinstance(self._inner, Oidc)
        back = await json_body(request, _Return)
        login = self._logins.take(back.ticket)
        if login is None or back.state != digest(back.ticket):
            raise HTTPException(400, "this sign-in has ended, or began in another tab")
        identity = await self._discovered()
        try:
            async with aclosing(identity.network):
                subject, expires_at = await identity.redeem(back.code, login)
        except Denied as error:
            raise HTTPException(401, f"the sign-in is refused: {error}") from None
        except IssuerError as error:
            raise HTTPException(503, str(error)) from None
        return self._open(request, self._inner.principal_of(subject), expires_at)

    async def _discovered(self) -> Identity:
        """Not at start-up, since an issuer that only signs tokens needs no page to sign in at.

        Each call has a network of its own, for its caller to close.
        """
        oidc = self._inner
        assert isinstance(oidc, Oidc)
        network = configured_network(self._environ)
        if self._identity is None:
            client_id = self._settings.oidc_client_id or oidc.audience
            issuer = Issuer(oidc.issuer, client_id, self._client_secret)
            self._identity = await Identity.of(issuer, network)
        return replace(self._identity, network=network)

    def _open(self, request: Request, principal: Principal, expires_at: float) -> Response:
        token = self._sessions.issue(principal, expires_at)
        key, cookie = token[: len(token) // 2], token[len(token) // 2 :]
        reply = JSONResponse({"key": key}, 200, UNCACHED)
        # Behind a proxy only the browser knows its scheme and path. With no `Path`, it uses PAGE's.
        is_plain = request.headers.get("origin", "").startswith("http://")
        reply.set_cookie(
            _cookie_name(key),
            cookie,
            max_age=int(expires_at - time.time()),
            path=None,
            secure=not is_plain,
            httponly=True,
            samesite="strict",
        )
        return reply

    async def _sign_out(self, request: Request) -> Response:
        self._sessions.take(_token_of(request))
        reply = JSONResponse({}, 200, UNCACHED)
        reply.set_cookie(_cookie_name(request.headers.get(KEY_HEADER, "")), max_age=0, path=None)
        return reply


def _token_of(request: Request) -> str:
    key = request.headers.get(KEY_HEADER, "")
    return key + request.cookies.get(_cookie_name(key), "")


def _cookie_name(key: str) -> str:
    """Servers on one host share their cookies, so each session has a name of its own."""
    return f"flux_inbox_{digest(key)[:8]}"
