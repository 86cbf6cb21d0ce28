"""OAuth for a remote MCP server: the `mcp` package's client, on the keyring and guarded network.

Only `log_in` involves a person. A request that lacks a login fails, and names the command to run.
"""

import secrets
import shlex
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import httpx2
from mcp.client.oauth import (
    AuthorizationRequiredError,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    StoreKey,
)

from flux.auth.keyring import Keyring, PluginRecord, plugin_key
from flux.auth.redirects import PASTED_PORT, query_of, receive_redirect
from flux.exceptions import FluxError, UserError
from flux.integrations.mcp.transports import oauth_client
from flux.models.credentials import SHORTEST_SECRET
from flux.secrets.registry import Secrets

# The package fills in the hash, by which it tells one issuer's redirect from another's.
_REDIRECT_URI = "http://127.0.0.1:%d/{issuer_hash}/callback"


class KeyringStore:
    """The package's `OAuthStore` for one plugin. It registers each secret that passes through."""

    def __init__(self, keyring: Keyring, name: str, url: str, secrets: Secrets) -> None:
        self._keyring, self._name, self._url, self._secrets = keyring, name, url, secrets
        self._plugin = plugin_key(name, url)

    async def get(self, key: StoreKey, /) -> str | None:
        record = self._keyring.read().plugins.get(self._plugin, {}).get(str(key))
        if record is None or record.has_expired:
            return None
        self._register(record)
        return record.json

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        async with self._keyring.editing() as stored:
            if await self.get(key) != expected:
                return False
            records = stored.plugins.pop(self._plugin, {})
            records = {k: it for k, it in records.items() if k != str(key) and not it.has_expired}
            if value is not None:
                records[str(key)] = PluginRecord(value, None if ttl is None else time.time() + ttl)
                self._register(records[str(key)])
            if records:
                stored.plugins[self._plugin] = records
            return True

    async def clear(self) -> None:
        await self._keyring.forget_plugin(self._name, self._url)

    def _register(self, record: PluginRecord) -> None:
        for name, secret in record.secrets():
            if len(secret) >= SHORTEST_SECRET:
                self._secrets.register(name, secret)


class PluginLogin:
    """The login to one plugin. `grants` are the private hosts that its server may name."""

    def __init__(
        self,
        name: str,
        url: str,
        store: KeyringStore,
        environ: Mapping[str, str],
        grants: Sequence[str],
        clean: Callable[[str], str],
    ) -> None:
        self._name, self._store, self._clean = name, store, clean
        app = OAuthApp(
            "Flux", store=store, http_client_factory=lambda: oauth_client(url, environ, grants)
        )
        with self._explained(""):
            self.auth = app.auth(url, user_id="flux")
            """Adds the token to a request, and refreshes it."""

    async def check_offered(self) -> None:
        """Raises UserError unless the server names an authorization server that we may use."""
        with self._explained("it wants a token (HTTP 401), and offers no usable OAuth login: "):
            found = await self.auth.discover()
            # RFC 8414 requires this field. Without it, the package has only guessed the endpoints.
            if "response_types_supported" not in found.authorization_server.model_dump():
                raise OAuthError("it publishes no metadata; use --token-variable")

    async def log_in(
        self, scopes: Sequence[str], show: Callable[[str], None], paste: Callable[[], str] | None
    ) -> None:
        """`show` gets the consent page. Its redirect comes from `paste`, or else to loopback."""
        session, state = secrets.token_urlsafe(), None

        async def start(port: int) -> None:
            nonlocal state
            request = await self.auth.start_authorization(
                session_id=session, additional_scopes=scopes, redirect_uri=_REDIRECT_URI % port
            )
            state = request.state
            show(request.url)

        def is_expected(address: str) -> bool:
            found = query_of(address).get("state", "")
            return state is not None and secrets.compare_digest(found.encode(), state.encode())

        with self._explained("the login failed: "):
            if paste:
                await start(PASTED_PORT)
                address = paste()
            else:
                address = await receive_redirect(0, start, is_expected)
            await self.auth.finish_authorization(address, session_id=session)

    async def log_out(self) -> bool:
        """Delete the tokens, and return whether their issuer has revoked them too."""
        with self._explained(""):
            is_revoked = await self.auth.delete_tokens()
        await self._store.clear()
        return is_revoked

    @contextmanager
    def _explained(self, opening: str) -> Iterator[None]:
        try:
            yield
        except OAuthError as error:
            cause = self._clean(describe(error, self._name))
            raise UserError(f"the plugin {self._name}: {opening}{cause}") from None


def describe(error: OAuthError, name: str) -> str:
    """The cause, and what to do about it. It may quote the server."""
    match error:
        case AuthorizationRequiredError(reason="insufficient_scope", challenge=challenge):
            flags = [f"--scope={scope}" for scope in (challenge.scopes if challenge else ())]
            return f"it needs more access; run `flux plugin login {shlex.join([name, *flags])}`"
        case AuthorizationRequiredError():
            return f"it needs a login; run `flux plugin login {name}`"
        case PreRegistrationRequiredError():
            return f"{error.issuer} does not let Flux register itself; use token_variable instead"
        case OAuthError(__cause__=httpx2.TransportError() | FluxError() as cause):
            return f"{error}: {cause}"
    return str(error)
