"""Sign-in through an OIDC issuer. A user's identity is the `sub` of a verified ID token."""

import logging
import os
import secrets
import time
from typing import Self

import msgspec
from msgspec import Struct, field

from flux.auth.code_flow import CodeFlow, request_tokens
from flux.auth.issuers import Endpoints, discover_endpoints, is_granted
from flux.auth.keyring import TokenEndpoint
from flux.auth.sign_in_settings import Issuer
from flux.auth.verifier import Verifier
from flux.exceptions import Denied, FluxError
from flux.net.http_transport import HttpTransport
from flux.net.network import Network
from flux.net.transport import TransportError

_log = logging.getLogger("flux")


class IssuerError(FluxError):
    """A sign-in failed through no fault of its user's."""


class _Tokens(Struct):
    id_token: str = ""
    error: str = ""


class LoginState(CodeFlow, frozen=True):
    nonce: str = field(default_factory=secrets.token_urlsafe)
    """Ties the ID token to this sign-in."""


class Identity(Struct, frozen=True):
    issuer: Issuer
    endpoints: Endpoints
    verifier: Verifier
    network: Network

    @classmethod
    async def of(cls, issuer: Issuer, network: Network) -> Self:
        """Raises UserError, naming what the issuer lacks."""
        verifier = Verifier(issuer.url, issuer.client_id)
        await verifier.fetch_keys()
        return cls(issuer, await discover_endpoints(issuer.url, os.environ), verifier, network)

    def consent_url(self, state: str, login: LoginState) -> str:
        url, client_id = self.endpoints.authorization_endpoint, self.issuer.client_id
        return login.consent_url(
            url, client_id=client_id, scope="openid", state=state, nonce=login.nonce
        )

    async def redeem(self, code: str, login: LoginState) -> tuple[str, int]:
        """The subject, and when its ID token expires. Raises `Denied` or `IssuerError`."""
        claims = await self.verifier.verify(await self._id_token(code, login))
        client = self.issuer.client_id
        # One with other audiences too must say that it was issued to us.
        party = claims.get("azp", claims["aud"])
        if claims.get("nonce") != login.nonce or party not in (client, [client]):
            raise Denied("the token is for another sign-in")
        if int(claims["exp"]) <= time.time():
            raise Denied("the token has expired")
        return claims["sub"], int(claims["exp"])

    async def _id_token(self, code: str, login: LoginState) -> str:
        issuer, url = self.issuer, self.endpoints.token_endpoint
        endpoint = TokenEndpoint(url, is_granted(url, issuer.url), issuer.client_id)
        methods = self.endpoints.token_endpoint_auth_methods_supported or []
        in_form = "client_secret_post" in methods and "client_secret_basic" not in methods
        transport, grant = HttpTransport(self.network), login.grant(code)
        try:
            status, reply = await request_tokens(
                transport, endpoint, grant, issuer.client_secret, secret_in_form=in_form
            )
            tokens = msgspec.json.decode(reply, type=_Tokens)
        except (TransportError, ValueError, RecursionError) as error:
            # The cause, since the transport adds advice that is meant for model providers.
            _log.error("%s gave no token: %s", url, error.__cause__ or error)
            raise IssuerError("the issuer is unavailable") from None
        # The issuer's own words may quote the request.
        if tokens.error == "invalid_client":
            raise IssuerError("the issuer refuses this server's client id or secret")
        if status >= 500:
            raise IssuerError("the issuer is unavailable")
        if not tokens.id_token:
            raise Denied(f"the issuer gave no ID token for the code (HTTP {status})")
        return tokens.id_token
