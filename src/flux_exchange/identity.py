"""Who signed in, by OIDC's code flow. Identity is the `sub` of a verified ID token, and no more."""

import asyncio
import logging
import os
from base64 import b64encode, urlsafe_b64encode
from hashlib import sha256
from typing import Self
from urllib.parse import quote_plus, urlencode

import msgspec
from msgspec import Struct

from flux.auth.issuers import Described, discover, is_granted
from flux.auth.oauth import TIMEOUT_SECONDS, read_reply
from flux.auth.verifier import Verifier
from flux.exceptions import ConfigurationError, Denied, RunError
from flux.net.network import Network
from flux.net.transport import TransportError
from flux.settings.config_file import oauth_url_problem
from flux_exchange.deployment import Issuer
from flux_exchange.problems import Problem

_BASIC = "client_secret_basic"
_log = logging.getLogger("flux")


class _Endpoints(Described):
    authorization_endpoint: str
    token_endpoint: str
    token_endpoint_auth_methods_supported: list[str] | None = None


class _Tokens(Struct):
    id_token: str = ""
    error: str = ""


class LoginState(Struct, frozen=True):
    """What ties the issuer's answer to one sign-in."""

    redirect_uri: str
    verifier: str
    nonce: str


def challenge_of(verifier: str) -> str:
    return urlsafe_b64encode(sha256(verifier.encode()).digest()).decode().rstrip("=")


class Identity(Struct, frozen=True):
    issuer: Issuer
    endpoints: _Endpoints
    verifier: Verifier
    network: Network

    @classmethod
    async def of(cls, issuer: Issuer, network: Network) -> Self:
        """Raises UserError, naming what the issuer lacks."""
        verifier = Verifier(issuer.url, issuer.client_id)
        await verifier.fetch_keys()
        found = await discover(issuer.url, _Endpoints, os.environ)
        for url in (found.authorization_endpoint, found.token_endpoint):
            if problem := oauth_url_problem(url):
                raise ConfigurationError(f"{issuer.url} names an endpoint that {problem}")
        return cls(issuer, found, verifier, network)

    def consent_url(self, state: str, proofs: LoginState) -> str:
        query = {
            "response_type": "code",
            "client_id": self.issuer.client_id,
            "redirect_uri": proofs.redirect_uri,
            "scope": "openid",
            "state": state,
            "nonce": proofs.nonce,
            "code_challenge": challenge_of(proofs.verifier),
            "code_challenge_method": "S256",
        }
        url = self.endpoints.authorization_endpoint
        return url + ("&" if "?" in url else "?") + urlencode(query)

    async def redeem(self, code: str, proofs: LoginState) -> tuple[str, int]:
        """The subject, and when its ID token expires."""
        try:
            claims = await self.verifier.verify(await self._id_token(code, proofs))
        except Denied as error:
            raise Problem(401, error=f"the sign-in is refused: {error}") from None
        client = self.issuer.client_id
        # One with other audiences too must say that it was issued to us.
        party = claims.get("azp", claims["aud"])
        if claims.get("nonce") != proofs.nonce or party not in (client, [client]):
            raise Problem(401, error="the sign-in is refused: the token is for another sign-in")
        return claims["sub"], int(claims["exp"])

    async def _id_token(self, code: str, proofs: LoginState) -> str:
        issuer, url = self.issuer, self.endpoints.token_endpoint
        form = {
            "grant_type": "authorization_code",
            "client_id": issuer.client_id,
            "redirect_uri": proofs.redirect_uri,
            "code": code,
            "code_verifier": proofs.verifier,
        }
        headers = {"content-type": "application/x-www-form-urlencoded"}
        ways = self.endpoints.token_endpoint_auth_methods_supported or []
        if issuer.client_secret and "client_secret_post" in ways and _BASIC not in ways:
            form["client_secret"] = issuer.client_secret
        elif issuer.client_secret:
            pair = f"{quote_plus(issuer.client_id)}:{quote_plus(issuer.client_secret)}"
            headers["authorization"] = f"Basic {b64encode(pair.encode()).decode()}"
        body, granted = urlencode(form).encode(), is_granted(url, issuer.url)
        try:
            async with (
                asyncio.timeout(TIMEOUT_SECONDS),
                self.network.request("POST", url, headers, body, allow_private=granted) as reply,
            ):
                tokens = msgspec.json.decode(await read_reply(reply.body), type=_Tokens)
        except (RunError, TransportError, TimeoutError, ValueError, RecursionError) as error:
            _log.error("%s gave no token: %s", url, str(error) or "timed out")
            raise Problem(503, error="the issuer is unavailable") from None
        # The issuer's own words may quote the request.
        if tokens.error == "invalid_client":
            raise Problem(503, error="the issuer refuses Exchange's client id or secret")
        if reply.status >= 500:
            raise Problem(503, error="the issuer is unavailable")
        if not tokens.id_token:
            raise Denied(f"the issuer gave no ID token for the code (HTTP {reply.status})")
        return tokens.id_token
