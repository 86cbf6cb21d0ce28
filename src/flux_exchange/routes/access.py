"""Authentication, as FastAPI dependencies. A route's parameters say who may call it.

A request has one identity: a token that fails is never made up for by a cookie or by `--no-auth`.
"""

from typing import Annotated, Any, TypeAlias, cast

import msgspec
from fastapi import Depends
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection, Request

from flux.http import OpenOnLoopback
from flux_exchange import accounts
from flux_exchange.exchange import Exchange
from flux_exchange.principals import LOCAL_USER, Principal
from flux_exchange.problems import Problem

SESSION_COOKIE = "__Host-flux_exchange_session"
UNCACHED = {"cache-control": "no-store"}
_LOOPBACK = OpenOnLoopback(LOCAL_USER.id)


async def _exchange(request: HTTPConnection) -> Exchange:
    exchange: Exchange = request.app.state.exchange
    return exchange


async def principal_of(request: HTTPConnection) -> Principal:
    """Raises `Problem`. A socket asks again while it lasts."""
    exchange, token = await _exchange(request), token_of(request)
    deployment = exchange.deployment
    if "authorization" not in request.headers:
        if deployment.issuer is None:
            if deployment.no_auth:
                return await _local_user(request)
            advice = "send the token in exchange/dev.token in the Flux home, as a bearer token"
            raise _unauthenticated(advice, code="dev_token_needed")
        if not token:
            raise _unauthenticated("sign in, or send a token as `Authorization: Bearer TOKEN`")
        _check_origin(request)
        found = exchange.sessions.find(token)
    elif deployment.tokens and deployment.tokens.includes(token):
        found = LOCAL_USER
    elif token.startswith(accounts.PREFIX):
        found = await exchange.database.run(accounts.bearer_of, token)
    else:
        found = exchange.sessions.find(token)
    if found is None:
        raise _unauthenticated("the token or session is unknown, or has ended")
    return found


def token_of(request: HTTPConnection) -> str:
    if "authorization" not in request.headers:
        return request.cookies.get(SESSION_COOKIE, "")
    scheme, _, token = request.headers["authorization"].partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def is_operator(exchange: Exchange, who: Principal) -> bool:
    deployment = exchange.deployment
    return who.kind == "user" and (deployment.issuer is None or who.id in deployment.operators)


async def _operator(request: HTTPConnection) -> Principal:
    who = await principal_of(request)
    if not is_operator(await _exchange(request), who):
        raise Problem(403, error="only an operator may do this")
    return who


async def _local_user(request: HTTPConnection) -> Principal:
    # A proxy or a tunnel brings strangers to loopback, and may name it as their Host.
    if "x-forwarded-for" in request.headers or "forwarded" in request.headers:
        raise Problem(403, error="without authentication, requests through a proxy are refused")
    try:
        await _LOOPBACK.principal(cast(Request, request))
    except HTTPException as error:
        raise Problem(error.status_code, error=error.detail) from None
    return LOCAL_USER


def _check_origin(request: HTTPConnection) -> None:
    """SameSite lets the cookie come from a sibling host, or from another port."""
    if request.scope.get("method") in ("GET", "HEAD"):
        return
    own, headers = request.app.state.url, request.headers
    site = headers.get("sec-fetch-site", "none")
    if headers.get("origin", own) != own or site not in ("none", "same-origin"):
        raise Problem(403, error=f"a session's cookie is taken only from the pages of {own}")


def _unauthenticated(error: str, **more: str) -> Problem:
    return Problem(401, {"www-authenticate": "Bearer"}, error=error, **more)


def describes(body: object) -> dict[str, Any]:
    """The `openapi_extra` of a route that reads a body of that type."""
    (schema,), parts = msgspec.json.schema_components([body], ref_template="{name}")

    def inlined(node: Any, within: tuple[str, ...] = ()) -> Any:
        match node:
            case {"$ref": str(name)}:
                return {} if name in within else inlined(parts[name], (*within, name))
            case dict():
                return {key: inlined(value, within) for key, value in node.items()}
            case list():
                return [inlined(item, within) for item in node]
        return node

    content = {"application/json": {"schema": inlined(schema)}}
    return {"requestBody": {"required": True, "content": content}}


def by_hand(**names: str) -> dict[str, Any]:
    """The `openapi_extra` of a route that reads parameters itself: their names, by place."""
    described = [
        {"name": name, "in": place, "required": place == "path", "schema": {"type": "string"}}
        for place, name in names.items()
    ]
    return {"parameters": described}


Service: TypeAlias = Annotated[Exchange, Depends(_exchange)]
Anyone: TypeAlias = Annotated[Principal, Depends(principal_of)]
Operator: TypeAlias = Annotated[Principal, Depends(_operator)]
