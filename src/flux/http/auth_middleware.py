"""Middleware that authenticates, rate-limits and reads a request before the application sees it.

No body is kept before its sender is known.
"""

import asyncio
from collections.abc import Collection
from contextlib import AbstractContextManager, suppress

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from flux.exceptions import ConfigurationError
from flux.fairness import give_way
from flux.http.auth import Authenticator, OpenOnLoopback, Preparing
from flux.http.bodies import RequestBody, error_response
from flux.http.cors import with_cors
from flux.http.limits import Limits
from flux.http.rate_limit import Quota, RateLimiter
from flux.net.urls import is_loopback

_DEFAULT_LIMITS = Limits()
_LINGER_SECONDS = 2
_BURST_SECONDS = 2


class AuthMiddleware:
    """Middleware that sets `scope["state"]["principal"]`, which is None on a `public` path.

    With no authenticator every path is public, for an application that checks signatures itself.
    """

    def __init__(
        self,
        app: ASGIApp,
        authenticator: Authenticator | None,
        limits: Limits = _DEFAULT_LIMITS,
        public: Collection[str] = (),
        cors_origins: Collection[str] = (),
    ) -> None:
        self._app, self._authenticator, self._public = app, authenticator, frozenset(public)
        self.limits = limits
        self._entry = with_cors(self._serve, cors_origins)
        quotas = _quotas(limits)
        # Counted apart, so that strangers cannot use up the quota of those who have a token.
        self._principals, self._strangers = RateLimiter(quotas), RateLimiter(quotas)
        self._sockets = RateLimiter(quotas)  # They last, and so would leave no room for requests.

    async def prepare(self, host: str) -> None:
        """Raises UserError if its requests could not be authenticated on that address."""
        match self._authenticator:
            case OpenOnLoopback() if not is_loopback(host):
                raise ConfigurationError(
                    f"{host} is not on loopback, so it needs authentication: bind to 127.0.0.1, "
                    "or leave out --no-auth"
                )
            case Preparing() as authenticator:
                await authenticator.prepare()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._entry(scope, receive, send)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await self._open_socket(scope, receive, send)
            return
        request = Request(scope)
        incoming = RequestBody(request.headers, receive)
        try:
            with await self._admit(request):
                body = await self._read(incoming)
                if route_path(scope) not in self._public:
                    await give_way()
                await self._app(scope, _starting_with(body, receive), send)
        except HTTPException as error:
            await _refuse(error, incoming, send)
        except ClientDisconnect:
            pass

    async def _open_socket(self, scope: Scope, receive: Receive, send: Send) -> None:
        handshake = Request({**scope, "type": "http", "method": "GET"})
        try:
            with await self._admit(handshake, self._sockets):
                await self._app(scope, receive, send)
        except HTTPException as error:
            await error_response(error)(scope, receive, send)

    async def _admit(
        self, request: Request, limiter: RateLimiter | None = None
    ) -> AbstractContextManager[None]:
        authenticator = self._authenticator
        # Open mode asks for no credential, and even its public paths are closed to other sites.
        is_public = route_path(request.scope) in self._public
        if authenticator is None or (is_public and not isinstance(authenticator, OpenOnLoopback)):
            principal = None
        else:
            principal = await authenticator.principal(request)
        if is_public or principal is None:
            request.state.principal = None
            return (limiter or self._strangers).admit(request.client.host if request.client else "")
        request.state.principal = principal
        return (limiter or self._principals).admit(principal.name)

    async def _read(self, incoming: RequestBody) -> bytes:
        most, seconds = self.limits.body_bytes, self.limits.read_seconds
        seconds *= max(1, min(incoming.stated_bytes, most) / 2**20)
        try:
            async with asyncio.timeout(seconds):
                body = await incoming.read(most)
        except TimeoutError:
            problem = f"the body did not arrive within {seconds:g} s"
            raise HTTPException(408, problem, {"connection": "close"}) from None
        if body is None:
            raise HTTPException(413, f"the body is larger than {most:,} bytes")
        return body


def route_path(scope: Scope) -> str:
    """The request's path, without the prefix that the application is mounted under."""
    return str(scope["path"].removeprefix(scope.get("root_path", "")))


def _quotas(limits: Limits) -> list[Quota]:
    rate, own, total = limits.per_second, limits.at_once, limits.total_at_once
    burst = max(1, int(_BURST_SECONDS * rate))
    return [
        Quota(own, f"too many requests: the limit is {own} at once"),
        Quota(total, f"too many requests: the server takes {total} at once", is_shared=True),
        Quota(burst, f"too many requests: the limit is {rate:g} a second", seconds=burst / rate),
    ]


async def _refuse(error: HTTPException, incoming: RequestBody, send: Send) -> None:
    reply = error_response(error)
    head = {"status": reply.status_code, "headers": reply.raw_headers}
    await send({"type": "http.response.start", **head})
    await send({"type": "http.response.body", "body": reply.body, "more_body": True})
    # Closing on a client that is still sending would reset the connection, and lose it the reply.
    with suppress(TimeoutError, ClientDisconnect):
        async with asyncio.timeout(_LINGER_SECONDS):
            async for _ in incoming:
                pass
    await send({"type": "http.response.body"})


def _starting_with(body: bytes, receive: Receive) -> Receive:
    unread = [{"type": "http.request", "body": body, "more_body": False}]

    async def receive_again() -> Message:
        return unread.pop() if unread else await receive()

    return receive_again
