"""OAuth tokens: asking for them, and keeping them fresh.

A server may honour a refresh token only once. So it is spent under the keyring's lock, and only if
no other process has already replaced it.
"""

import asyncio
import time
from base64 import b64encode
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Annotated
from urllib.parse import quote_plus, urlencode

import msgspec
from msgspec import Meta, Struct

from flux.auth.keyring import Keyring, Login, TokenEndpoint
from flux.exceptions import ProviderError, UserError
from flux.interpreter.gather import undisturbed
from flux.models.credentials import without
from flux.net.transport import HttpRequest, Transport, TransportError

TIMEOUT_SECONDS = 30
_LARGEST_REPLY = 256 * 1024
_LONGEST_REASON = 300
_EARLY_SECONDS = 60
# Anthropic's API takes a bearer token only with this flag.
_FLAGS = {"claude": {"anthropic-beta": "oauth-2025-04-20"}}


class _Tokens(Struct):
    access_token: Annotated[str, Meta(pattern=r"\A[!-~]+\Z")]
    refresh_token: str | None = None
    expires_in: float | None = None


class _Refusal(Struct):
    error: str
    error_description: str | None = None


class TokenClient:
    def __init__(self, prefix: str, environ: Mapping[str, str], transport: Transport) -> None:
        self.prefix = prefix
        self._environ = environ
        self._transport = transport

    async def redeem(
        self, endpoint: TokenEndpoint, code: str, verifier: str, redirect_uri: str
    ) -> Login:
        form = {"grant_type": "authorization_code", "redirect_uri": redirect_uri}
        return await self._ask(endpoint, form, {"code": code, "code_verifier": verifier})

    async def refresh(self, endpoint: TokenEndpoint, token: str) -> Login:
        return await self._ask(endpoint, {"grant_type": "refresh_token"}, {"refresh_token": token})

    def client_secret(self, variable: str | None) -> str:
        if variable and not self._environ.get(variable):
            raise UserError(f"{variable} is not set; it holds the client secret for {self.prefix}")
        return self._environ[variable] if variable else ""

    async def _ask(
        self, endpoint: TokenEndpoint, form: Mapping[str, str], proof: Mapping[str, str]
    ) -> Login:
        secret = self.client_secret(endpoint.client_secret_variable)
        headers = {
            "content-type": "application/x-www-form-urlencoded",
            "accept": "application/json",
            **_FLAGS.get(self.prefix, {}),
        }
        if secret:
            pair = f"{quote_plus(endpoint.client_id)}:{quote_plus(secret)}"
            headers["authorization"] = f"Basic {b64encode(pair.encode()).decode()}"
        body = urlencode({**form, **proof, "client_id": endpoint.client_id}).encode()
        status, reply = await self._post(HttpRequest(endpoint.url, headers, body, endpoint.granted))
        if status != 200:
            raise self._refused(status, reply, [secret, *proof.values()])
        try:
            tokens = msgspec.json.decode(reply, type=_Tokens, strict=False)
        except (ValueError, RecursionError):
            raise ProviderError(self.prefix, f"{endpoint.url} gave no usable token") from None
        life = tokens.expires_in
        return Login(
            endpoint,
            tokens.access_token,
            tokens.refresh_token or proof.get("refresh_token"),
            None if life is None else time.time() + max(life - _EARLY_SECONDS, life / 2),
        )

    async def _post(self, request: HttpRequest) -> tuple[int, bytes]:
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS), self._transport.post(request) as response:
                return response.status, await read_reply(response.body)
        except TimeoutError:
            raise TransportError(f"{request.url} gave no answer in {TIMEOUT_SECONDS} s") from None

    def _refused(self, status: int, reply: bytes, secrets: list[str]) -> ProviderError:
        try:
            refusal = msgspec.json.decode(reply, type=_Refusal)
            reason = ": ".join(filter(None, [refusal.error, refusal.error_description]))
        except (ValueError, RecursionError):
            reason = reply.decode(errors="replace") or "no reason given"
        for secret in secrets:
            reason = without(secret, reason)
        reason = " ".join(reason.split())[:_LONGEST_REASON].rstrip(".")
        advice = f"run `flux auth login {self.prefix}`" if status in (400, 401) else "try again"
        return ProviderError(self.prefix, f"no token was issued ({reason}); {advice}", status)


class Bearer:
    """The credential of a prefix that is logged in. `register` is told every token it meets."""

    def __init__(
        self,
        login: Login,
        keyring: Keyring,
        client: TokenClient,
        register: Callable[[str, str], None],
    ) -> None:
        self._keyring, self._client, self._register = keyring, client, register
        self._prefix = client.prefix
        self._seen: set[str] = set()
        self._adopt(login)

    async def headers(self, url: str, body: bytes) -> Mapping[str, str]:
        if is_due(self._login) and self._login.refresh_token:
            try:
                await self._refresh()
            except ProviderError as error:
                # A token is due before it expires, so it may outlast the issuer's trouble.
                if error.status_code not in (429, *range(500, 600)):
                    raise
        return {"authorization": self._authorization(), **_FLAGS.get(self._prefix, {})}

    def conceal(self, text: str) -> str:
        for secret in self._seen:
            text = without(secret, text)
        return text

    async def renew(self, status: int, sent: Mapping[str, str]) -> bool:
        if status != 401:
            return False
        if sent["authorization"] == self._authorization():
            await self._refresh()
        return True

    def _authorization(self) -> str:
        return f"Bearer {self._login.access_token}"

    async def _refresh(self) -> None:
        try:
            # A cancelled call must not lose the only copy of a rotated token.
            await undisturbed(self._replace(self._login))
        except UserError as error:
            raise ProviderError(self._prefix, str(error)) from None

    async def _replace(self, stale: Login) -> None:
        async with self._keyring.editing() as stored:
            login = stored.logins.get(self._prefix)
            if login is None or (login == stale and not login.refresh_token):
                raise UserError(f"the login has ended; run `flux auth login {self._prefix}`")
            if login.refresh_token and (login == stale or is_due(login)):
                login = await self._client.refresh(login.endpoint, login.refresh_token)
                stored.logins[self._prefix] = login
            self._adopt(login)

    def _adopt(self, login: Login) -> None:
        self._login = login
        for name, secret in login.secrets(self._prefix):
            self._seen.add(secret)
            self._register(name, secret)


def is_due(login: Login) -> bool:
    return login.refresh_at is not None and login.refresh_at <= time.time()


async def read_reply(body: AsyncIterator[bytes]) -> bytes:
    reply = b""
    async for data in body:
        reply += data
        if len(reply) > _LARGEST_REPLY:
            raise TransportError("the authorization server's reply is larger than 256 KiB")
    return reply
