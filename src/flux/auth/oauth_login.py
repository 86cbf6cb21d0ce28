"""An OAuth login to a model provider, under the client id that the user configured.

A code is taken only from a redirect that carries this attempt's `state`.
"""

import secrets
from collections.abc import Callable, Mapping

from flux.auth.code_flow import CodeFlow
from flux.auth.issuers import discover_endpoints, is_granted
from flux.auth.keyring import Login, TokenEndpoint
from flux.auth.oauth import TokenClient
from flux.auth.redirects import PASTED_PORT, query_of, receive_redirect
from flux.exceptions import UserError
from flux.settings.config_file import OAuthClient

_REDIRECT_URI = "http://127.0.0.1:{}/callback"


class LoginAttempt:
    def __init__(self, client: OAuthClient, authorize_url: str, endpoint: TokenEndpoint) -> None:
        self._client, self._authorize_url, self._endpoint = client, authorize_url, endpoint
        self._state = secrets.token_urlsafe(32)
        self._flow = CodeFlow(_REDIRECT_URI.format(client.redirect_port or PASTED_PORT))

    @property
    def url(self) -> str:
        client_id, scope = self._client.client_id, " ".join(self._client.scopes)
        return self._flow.consent_url(
            self._authorize_url, client_id=client_id, scope=scope, state=self._state
        )

    async def listen(self, show: Callable[[str], None]) -> str:
        """Show the URL once loopback is listening, and return the address that comes back."""

        async def on_listening(port: int) -> None:
            self._flow = CodeFlow(_REDIRECT_URI.format(port))
            show(self.url)

        return await receive_redirect(self._client.redirect_port, on_listening, self._has_state)

    async def finish(self, address: str, tokens: TokenClient) -> Login:
        if not self._has_state(address):
            raise UserError(
                "that address does not carry this login's `state`; start again, and paste the whole"
                f" address that begins with {self._flow.redirect_uri}"
            )
        query = query_of(address)
        if "code" not in query:
            reason = query.get("error_description") or query.get("error", "it gave no code")
            raise UserError(f"the server refused the login: {reason}")
        return await tokens.redeem(self._endpoint, self._flow.grant(query["code"]))

    def _has_state(self, address: str) -> bool:
        state = query_of(address).get("state", "")
        return state.isascii() and secrets.compare_digest(state, self._state)


async def begin(client: OAuthClient, environ: Mapping[str, str]) -> LoginAttempt:
    authorize_url, token_url, granted = client.authorize_url, client.token_url, True
    if client.issuer:
        advice = "; set authorize_url and token_url instead"
        found = await discover_endpoints(client.issuer, environ, advice)
        authorize_url, token_url = found.authorization_endpoint, found.token_endpoint
        granted = is_granted(token_url, client.issuer)
    endpoint = TokenEndpoint(token_url, granted, client.client_id, client.client_secret_variable)
    return LoginAttempt(client, authorize_url, endpoint)
