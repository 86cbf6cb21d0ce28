"""Slack's Web API and Socket Mode, behind the network guard.

A post that may have been made is never sent again. No error or log line holds a token, or the
ticket in a socket's URL.
"""

import asyncio
import logging
import re
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from msgspec import Struct
from msgspec.structs import replace
from slack_sdk.errors import SlackApiError
from slack_sdk.http_retry.builtin_async_handlers import AsyncRateLimitErrorRetryHandler
from slack_sdk.socket_mode.aiohttp import SocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest
from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.web.async_slack_response import AsyncSlackResponse

from flux.exceptions import ConfigurationError, Denied, InDoubt, InvalidValue, RunError
from flux.net.network import Network
from flux.net.urls import Url, parse_url
from flux.values import Object

_CONNECT_SECONDS = 9
_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=_CONNECT_SECONDS)
_FAILURES = (SlackApiError, aiohttp.ClientError, TimeoutError)
_UNSENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
# Slack says of these that part of the call may have succeeded.
_UNSURE = (None, "fatal_error", "internal_error")
_QUERY = re.compile(r"\?\S+")


class Bot(Struct, frozen=True):
    """The ids of the bot's own user and of its workspace."""

    user: str
    team: str


class Slack:
    """A Slack client. `api_url` replaces Slack's own address, and its host may be private."""

    def __init__(
        self, bot_token: str, app_token: str, api_url: str | None, network: Network | None = None
    ) -> None:
        self._bot_token, self._app_token = bot_token.strip(), app_token.strip()
        for key, token in (("bot_token", self._bot_token), ("app_token", self._app_token)):
            if not re.fullmatch("[!-~]+", token):
                raise ConfigurationError(f"{key} must be one word of printable ASCII")
        try:
            self._api = parse_url(api_url or AsyncWebClient.BASE_URL)
        except InvalidValue as error:
            raise ConfigurationError(f"SLACK_API_URL is a {error}") from None
        self._guard = _Guard(network or Network(), self._api, is_granted=bool(api_url))
        self._log = logging.Logger("slack", logging.WARNING)
        self._log.addHandler(_RedactingHandler(self._bot_token, self._app_token))

    async def identify(self) -> Bot:
        async with self._web() as web, _starting("bot_token"):
            found = await web.auth_test()
            return Bot(found["user_id"], found["team_id"])

    @asynccontextmanager
    async def listening(self, take: Callable[[Object], Awaitable[None]]) -> AsyncIterator[None]:
        """Stays connected. An event is acknowledged once `take` returns, and not if it raises."""

        async def receive(_: object, request: SocketModeRequest) -> None:
            if request.type == "events_api":
                await take(request.payload["event"])
            await client.send_socket_mode_response({"envelope_id": request.envelope_id})

        async with self._web() as web:
            client = _Socket(self._app_token, self._log, web)
            try:
                await client.aiohttp_client_session.close()
                assert web.session
                client.aiohttp_client_session, client.proxy = web.session, None
                client.socket_mode_request_listeners.append(receive)
                async with _starting("app_token"):
                    url = (await web.apps_connections_open(app_token=self._app_token))["url"]
                    await self._guard.check(url)
                    client.wss_uri = url
                    await client.connect()
                yield
            finally:
                await client.close()  # type: ignore[no-untyped-call]

    async def post(self, channel: str, thread: str | None, text: str) -> None:
        """`text` is in Slack's markup. A bare URL in it is neither linked nor fetched."""
        async with self._web() as web:
            web.retry_handlers = [AsyncRateLimitErrorRetryHandler(max_retry_count=2)]
            try:
                await web.chat_postMessage(
                    channel=channel,
                    thread_ts=thread,
                    text=text,
                    parse="none",
                    unfurl_links=False,
                    unfurl_media=False,
                )
            except _FAILURES as error:
                if isinstance(error, _UNSENT) or _code(error) not in _UNSURE:
                    raise RunError(f"Slack did not take the message: {_cause(error)}") from None
                raise InDoubt(f"Slack may have posted the message: {_cause(error)}") from None

    @asynccontextmanager
    async def _web(self) -> AsyncIterator[AsyncWebClient]:
        """On new connections: a kept one that Slack has just dropped would put a post in doubt."""
        connector = aiohttp.TCPConnector(resolver=self._guard, force_close=True)
        async with aiohttp.ClientSession(
            connector=connector, middlewares=[self._guard.screen], timeout=_TIMEOUT
        ) as session:
            web = AsyncWebClient(
                self._bot_token,
                str(self._api),
                session=session,
                logger=self._log,
                retry_handlers=[],
            )
            web.proxy = None  # It takes one from the environment, which would resolve the names.
            yield web


class _Guard(AbstractResolver):
    """A resolver that vets names. aiohttp skips it for a literal address, which `screen` vets."""

    def __init__(self, network: Network, api: Url, *, is_granted: bool) -> None:
        self._network, self._api = network, api
        self._grants = [api.host] if is_granted else []

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await self._network.vetted(replace(self._api, host=host, port=port), self._grants)
        return [
            ResolveResult(
                hostname=host,
                host=address,
                port=port,
                family=socket.AF_INET6 if ":" in address else socket.AF_INET,
                proto=0,
                flags=socket.AI_NUMERICHOST,
            )
            for address in found
        ]

    async def close(self) -> None:
        """It holds nothing."""

    async def check(self, url: str) -> None:
        target = parse_url(re.sub("^ws", "http", url))
        if target.scheme not in ("https", self._api.scheme):
            raise Denied(f"the socket at {target.authority} is not encrypted")
        await self._network.vetted(target, self._grants)

    async def screen(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        await self.check(str(request.url))
        response = await send(request)
        if 300 <= response.status < 400:
            response.close()
            raise RunError(f"{request.url.host} answered with a redirect, which is not followed")
        return response


class _Socket(SocketModeClient):
    async def connect(self) -> None:
        """Gives up on a URL, which the library would try for ever. Its monitor gets another."""
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                await super().connect()  # type: ignore[no-untyped-call]
        finally:
            self.auto_reconnect_enabled = not self.closed


class _RedactingHandler(logging.Handler):
    """A log handler for the library's warnings, without tracebacks, tokens or queries."""

    def __init__(self, *tokens: str) -> None:
        super().__init__()
        self._hidden = re.compile("|".join([*map(re.escape, tokens), _QUERY.pattern]))

    def emit(self, record: logging.LogRecord) -> None:
        logging.getLogger("flux").warning("slack: %s", self._hidden.sub("…", record.getMessage()))


@asynccontextmanager
async def _starting(key: str) -> AsyncIterator[None]:
    try:
        yield
    except (*_FAILURES, RunError) as error:
        problem = f"Slack refused {key}" if _code(error) else "cannot connect to Slack"
        raise ConfigurationError(f"{problem}: {_cause(error)}") from None


def _code(error: Exception) -> str | None:
    """Slack's own name for a failure, if it gave one."""
    response = error.response if isinstance(error, SlackApiError) else None
    if isinstance(response, AsyncSlackResponse) and isinstance(response.data, dict):
        return response.data.get("error")
    return None


def _cause(error: Exception) -> str:
    if isinstance(error, SlackApiError):
        return _code(error) or "its answer cannot be read"
    return _QUERY.sub("", str(error)) or "timed out"
