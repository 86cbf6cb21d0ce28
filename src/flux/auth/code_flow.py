"""OAuth's authorization code flow with PKCE (RFC 7636), and the request to a token endpoint."""

import asyncio
import secrets
from base64 import b64encode, urlsafe_b64encode
from collections.abc import AsyncIterator, Mapping
from hashlib import sha256
from urllib.parse import quote_plus, urlencode

from msgspec import Struct, field

from flux.auth.keyring import TokenEndpoint
from flux.net.bodies import read_bounded
from flux.net.transport import HttpRequest, Transport, TransportError

TIMEOUT_SECONDS = 30
_LARGEST_REPLY = 256 * 1024


def new_verifier() -> str:
    return secrets.token_urlsafe(64)


def challenge_of(verifier: str) -> str:
    return urlsafe_b64encode(sha256(verifier.encode()).digest()).decode().rstrip("=")


class CodeFlow(Struct, frozen=True):
    """One sign-in. Its code can be redeemed only with its verifier."""

    redirect_uri: str
    verifier: str = field(default_factory=new_verifier)

    def consent_url(self, authorize_url: str, **params: str) -> str:
        """The page where the user signs in. An empty parameter is left out."""
        query = {
            "response_type": "code",
            "redirect_uri": self.redirect_uri,
            "code_challenge": challenge_of(self.verifier),
            "code_challenge_method": "S256",
            **{name: value for name, value in params.items() if value},
        }
        return authorize_url + ("&" if "?" in authorize_url else "?") + urlencode(query)

    def grant(self, code: str) -> dict[str, str]:
        return {
            "grant_type": "authorization_code",
            "redirect_uri": self.redirect_uri,
            "code": code,
            "code_verifier": self.verifier,
        }


async def request_tokens(
    transport: Transport,
    endpoint: TokenEndpoint,
    grant: Mapping[str, str],
    client_secret: str | None,
    *,
    secret_in_form: bool = False,
    extra_headers: Mapping[str, str] | None = None,
) -> tuple[int, bytes]:
    """The reply's status and body. The body may quote the request, and so its secrets."""
    form = {**grant, "client_id": endpoint.client_id}
    headers = {"content-type": "application/x-www-form-urlencoded", "accept": "application/json"}
    headers |= extra_headers or {}
    if client_secret and secret_in_form:
        form["client_secret"] = client_secret
    elif client_secret:
        pair = f"{quote_plus(endpoint.client_id)}:{quote_plus(client_secret)}"
        headers["authorization"] = f"Basic {b64encode(pair.encode()).decode()}"
    request = HttpRequest(endpoint.url, headers, urlencode(form).encode(), endpoint.granted)
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS), transport.post(request) as response:
            return response.status, await read_reply(response.body)
    except TimeoutError:
        raise TransportError(f"{endpoint.url} gave no answer in {TIMEOUT_SECONDS} s") from None


async def read_reply(body: AsyncIterator[bytes]) -> bytes:
    if (reply := await read_bounded(body, _LARGEST_REPLY)) is None:
        raise TransportError("the authorization server's reply is larger than 256 KiB")
    return reply
