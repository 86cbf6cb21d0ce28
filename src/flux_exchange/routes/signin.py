"""Routes for signing in and out.

A sign-in ends once, within ten minutes, in the browser that began it.
"""

import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from msgspec import Struct, field

from flux.auth.code_flow import challenge_of
from flux.auth.identity import Identity, IssuerError, LoginState
from flux.auth.tickets import Tickets, digest
from flux.exceptions import Denied
from flux.http import json_body
from flux_exchange.exchange import Exchange
from flux_exchange.principals import Principal
from flux_exchange.problems import Problem
from flux_exchange.routes import access
from flux_exchange.routes.access import SESSION_COOKIE, UNCACHED, Anyone, Service

router = APIRouter(prefix="/api")

_BROWSER_COOKIE = "__Host-flux_exchange_signin"
_SIGN_IN_SECONDS = 600
_CODE_SECONDS = 60
_LOCAL_SECONDS = 12 * 3600
_HEADERS = UNCACHED | {"referrer-policy": "no-referrer"}
# A redirect would be part of the issuer's navigation, on which no Strict cookie is sent.
_SIGNED_IN_PAGE = """<!doctype html><html lang="en"><meta http-equiv="refresh" content="0; url=/">
<title>Signed in</title><a href="/">Go on to the console</a></html>"""


class _Terminal(Struct, frozen=True):
    port: int
    challenge: str


class _Pending(Struct, frozen=True):
    browser: str
    login: LoginState
    terminal: _Terminal | None


class _SignIns(Struct, frozen=True):
    identity: Identity | None
    pending: Tickets[_Pending] = field(default_factory=Tickets)
    codes: Tickets[tuple[_Terminal, Principal, int]] = field(default_factory=Tickets)


class Redemption(Struct, forbid_unknown_fields=True):
    code: str
    verifier: str


@asynccontextmanager
async def running(exchange: Exchange) -> AsyncIterator[_SignIns]:
    issuer = exchange.deployment.issuer
    yield _SignIns(await Identity.of(issuer, exchange.network) if issuer else None)


@router.get("/signin", status_code=303)
async def sign_in(
    request: Request,
    port: Annotated[int | None, Query(ge=1, le=65535)] = None,
    challenge: Annotated[str | None, Query(pattern=r"^[A-Za-z0-9_-]{43}$")] = None,
) -> Response:
    """A terminal gives the loopback `port` that it listens on, and an S256 `challenge`."""
    sign_ins: _SignIns = request.app.state.signin
    if (port is None) != (challenge is None):
        raise Problem(400, error="`port` and `challenge` go together")
    terminal = _Terminal(port, challenge) if port and challenge else None
    if sign_ins.identity is None:
        who, expires_at = await access.principal_of(request), int(time.time()) + _LOCAL_SECONDS
        if who.kind != "user":
            raise Problem(403, error="a service account cannot sign in")
        return _to_terminal(sign_ins, terminal, who, expires_at) if terminal else _redirect("/")
    # It is kept, so that a sign-in in a second tab does not spoil that of the first.
    browser = request.cookies.get(_BROWSER_COOKIE) or secrets.token_urlsafe(32)
    login = LoginState(f"{request.app.state.url}/api/signin/callback")
    pending = _Pending(digest(browser), login, terminal)
    state = sign_ins.pending.issue(pending, time.time() + _SIGN_IN_SECONDS)
    reply = _redirect(sign_ins.identity.consent_url(state, login))
    # Lax, as it must come back with the redirect from the issuer.
    reply.set_cookie(_BROWSER_COOKIE, browser, _SIGN_IN_SECONDS, secure=True, httponly=True)
    return reply


@router.get("/signin/callback")
async def come_back(
    request: Request, exchange: Service, state: str = "", code: str = ""
) -> Response:
    """Where the issuer sends the browser."""
    sign_ins: _SignIns = request.app.state.signin
    pending, browser = sign_ins.pending.find(state), request.cookies.get(_BROWSER_COOKIE, "")
    if not (sign_ins.identity and pending and pending.browser == digest(browser)):
        again = f"start again at {request.app.state.url}/api/signin"
        raise Problem(400, error=f"this sign-in has ended, or began in another browser; {again}")
    sign_ins.pending.take(state)
    if not code:
        raise Problem(401, error="the issuer refused the sign-in")
    try:
        subject, expires_at = await sign_ins.identity.redeem(code, pending.login)
    except Denied as error:
        raise Problem(401, error=f"the sign-in is refused: {error}") from None
    except IssuerError as error:
        raise Problem(503, error=str(error)) from None
    if not (tenant := exchange.deployment.members.get(subject, exchange.deployment.tenant)):
        raise Problem(403, error=f"the subject {subject} belongs to no tenant of this Exchange")
    who = Principal("user", subject, tenant)
    if pending.terminal:
        return _to_terminal(sign_ins, pending.terminal, who, expires_at)
    reply = HTMLResponse(_SIGNED_IN_PAGE, 200, _HEADERS)
    token = exchange.sessions.issue(who, expires_at)
    seconds = expires_at - int(time.time())
    reply.set_cookie(SESSION_COOKIE, token, seconds, secure=True, httponly=True, samesite="strict")
    return reply


@router.post("/signin/token", openapi_extra=access.describes(Redemption))
async def redeem_code(request: Request, exchange: Service) -> JSONResponse:
    """Gives a terminal the bearer token of its session."""
    sign_ins: _SignIns = request.app.state.signin
    body = await json_body(request, Redemption)
    match sign_ins.codes.take(body.code):
        case (terminal, who, expires_at) if terminal.challenge == challenge_of(body.verifier):
            token = exchange.sessions.issue(who, expires_at)
            return JSONResponse({"token": token, "expires_at": expires_at}, 200, UNCACHED)
    raise Problem(401, error="the code is unknown or spent, or the verifier is not its own")


@router.get("/session")
async def get_session(exchange: Service, who: Anyone) -> JSONResponse:
    found = {"principal": msgspec.to_builtins(who), "operator": access.is_operator(exchange, who)}
    return JSONResponse(found, 200, UNCACHED)


@router.delete("/session", status_code=204)
async def sign_out(request: Request, exchange: Service, who: Anyone) -> Response:
    if who.kind == "service_account":
        advice = "an operator ends its token with `flux exchange account revoke`"
        raise Problem(403, error=f"a service account has no session; {advice}")
    exchange.sessions.take(access.token_of(request))
    reply = Response(status_code=204)
    reply.delete_cookie(SESSION_COOKIE, secure=True, httponly=True, samesite="strict")
    return reply


def _to_terminal(
    sign_ins: _SignIns, terminal: _Terminal, who: Principal, expires_at: int
) -> Response:
    code = sign_ins.codes.issue((terminal, who, expires_at), time.time() + _CODE_SECONDS)
    return _redirect(f"http://127.0.0.1:{terminal.port}/?code={code}")


def _redirect(url: str) -> Response:
    return RedirectResponse(url, 303, _HEADERS)
