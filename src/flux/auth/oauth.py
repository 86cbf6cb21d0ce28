"""A model provider's OAuth tokens: requesting them, and refreshing them.

A server may honour a refresh token only once. So it is spent under the keyring's lock, and only if
no other process has already replaced it.
"""

import time
from collections.abc import Callable, Mapping
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from flux.auth.code_flow import request_tokens
from flux.auth.keyring import Keyring, Login, TokenEndpoint
from flux.exceptions import ProviderError, UserError
from flux.interpreter.gather import undisturbed
from flux.models.credentials import without
from flux.net.transport import Transport

_LONGEST_REASON = 300
_EARLY_SECONDS = 60
_SECRET_FIELDS = ("code", "code_verifier", "refresh_token")
# Anthropic's API takes a bearer token only with this flag.
_EXTRA_HEADERS = {"claude": {"anthropic-beta": "oauth-2025-04-20"}}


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

    def client_secret(self, variable: str | None) -> str:
        if variable and not self._environ.get(variable):
            raise UserError(f"{variable} is not set; it holds the client secret for {self.prefix}")
        return self._environ[variable] if variable else ""

    async def redeem(self, endpoint: TokenEndpoint, grant: Mapping[str, str]) -> Login:
        """Trade an authorization code or a refresh token for new tokens."""
        secret = self.client_secret(endpoint.client_secret_variable)
        status, reply = await request_tokens(
            self._transport, endpoint, grant, secret, extra_headers=_EXTRA_HEADERS.get(self.prefix)
        )
        if status != 200:
            sent = [grant[name] for name in _SECRET_FIELDS if name in grant]
            raise self._refused(status, reply, [secret, *sent])
        try:
            tokens = msgspec.json.decode(reply, type=_Tokens, strict=False)
        except (ValueError, RecursionError):
            raise ProviderError(self.prefix, f"{endpoint.url} gave no usable token") from None
        lifetime = tokens.expires_in
        return Login(
            endpoint,
            tokens.access_token,
            tokens.refresh_token or grant.get("refresh_token"),
            None
            if lifetime is None
            else time.time() + max(lifetime - _EARLY_SECONDS, lifetime / 2),
        )

    def _refused(self, status: int, reply: bytes, secrets: list[str]) -> ProviderError:
        try:
            refusal = msgspec.json.decode(reply, type=_Refusal)
            reason = ": ".join(filter(None, [refusal.error, refusal.error_description]))
        except (ValueError, RecursionError):
            reason = reply.decode(errors="replace") or "no reason given"
        reason = " ".join(without(reason, *secrets).split())[:_LONGEST_REASON].rstrip(".")
        advice = f"run `flux auth login {self.prefix}`" if status in (400, 401) else "try again"
        return ProviderError(self.prefix, f"no token was issued ({reason}); {advice}", status)


class Bearer:
    """The credential of a prefix that is logged in. Each token is passed to `register`."""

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
        return {"authorization": self._authorization(), **_EXTRA_HEADERS.get(self._prefix, {})}

    def conceal(self, text: str) -> str:
        return without(text, *self._seen)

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
                grant = {"grant_type": "refresh_token", "refresh_token": login.refresh_token}
                login = await self._client.redeem(login.endpoint, grant)
                stored.logins[self._prefix] = login
            self._adopt(login)

    def _adopt(self, login: Login) -> None:
        self._login = login
        for name, secret in login.secrets(self._prefix):
            self._seen.add(secret)
            self._register(name, secret)


def is_due(login: Login) -> bool:
    return login.refresh_at is not None and login.refresh_at <= time.time()
