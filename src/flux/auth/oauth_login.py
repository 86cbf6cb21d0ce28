"""Logging in: OAuth's authorization code, with PKCE, under the client id that the user configured.

A code is taken only from a redirect that carries this attempt's `state`.
"""

import asyncio
import hashlib
import secrets
from base64 import urlsafe_b64encode
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from http import HTTPStatus
from urllib.parse import parse_qsl, urlencode

from flux.auth.issuers import Described, discover, is_granted
from flux.auth.keyring import Login, TokenEndpoint
from flux.auth.oauth import TokenClient
from flux.exceptions import UserError
from flux.settings.config_file import OAuthClient, oauth_url_problem

_WAIT_MINUTES = 10
_PASTED_PORT = 8765
"""Nothing listens for an address that is to be pasted, but it still needs a port."""


class _Metadata(Described):
    authorization_endpoint: str
    token_endpoint: str


class Attempt:
    def __init__(self, client: OAuthClient, authorize_url: str, endpoint: TokenEndpoint) -> None:
        self._client, self._authorize_url, self._endpoint = client, authorize_url, endpoint
        self._state, self._verifier = secrets.token_urlsafe(32), secrets.token_urlsafe(64)
        self._port = client.redirect_port or _PASTED_PORT

    @property
    def url(self) -> str:
        """Where the person gives their consent."""
        digest = hashlib.sha256(self._verifier.encode()).digest()
        query = {
            "response_type": "code",
            "client_id": self._client.client_id,
            "redirect_uri": self._redirect_uri,
            "scope": " ".join(self._client.scopes),
            "state": self._state,
            "code_challenge": urlsafe_b64encode(digest).decode().rstrip("="),
            "code_challenge_method": "S256",
        }
        joint = "&" if "?" in self._authorize_url else "?"
        return self._authorize_url + joint + urlencode({k: v for k, v in query.items() if v})

    async def listen(self, show: Callable[[str], None]) -> str:
        """Show the URL once loopback is listening, and give the address that comes back."""
        arrived: asyncio.Queue[str] = asyncio.Queue()

        async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            # Browsers open spare connections, and leave them silent until we stop.
            ignored = (OSError, EOFError, ValueError, asyncio.LimitOverrunError)
            with closing(writer), suppress(*ignored, asyncio.CancelledError):
                _, target, _ = (await reader.readuntil(b"\r\n\r\n")).decode().split(" ", 2)
                if self._is_ours(target):
                    writer.write(_page(HTTPStatus.OK, "You can go back to Flux."))
                    arrived.put_nowait(target)
                else:
                    writer.write(_page(HTTPStatus.BAD_REQUEST, "Flux did not start this login."))

        port = self._client.redirect_port
        try:
            server = await asyncio.start_server(answer, "127.0.0.1", port)
        except OSError:
            raise UserError(f"cannot listen on port {port}; free it, or use --no-browser") from None
        with closing(server):
            self._port = server.sockets[0].getsockname()[1]
            show(self.url)
            try:
                return await asyncio.wait_for(arrived.get(), _WAIT_MINUTES * 60)
            except TimeoutError:
                raise UserError(f"nobody logged in within {_WAIT_MINUTES} minutes") from None

    async def finish(self, address: str, tokens: TokenClient) -> Login:
        if not self._is_ours(address):
            raise UserError(
                "that address does not carry this login's `state`; start again, and paste the whole"
                f" address that begins with {self._redirect_uri}"
            )
        query = _query(address)
        if "code" not in query:
            reason = query.get("error_description") or query.get("error", "it gave no code")
            raise UserError(f"the server refused the login: {reason}")
        code = query["code"]
        return await tokens.redeem(self._endpoint, code, self._verifier, self._redirect_uri)

    @property
    def _redirect_uri(self) -> str:
        return f"http://127.0.0.1:{self._port}/callback"

    def _is_ours(self, address: str) -> bool:
        state = _query(address).get("state", "")
        return state.isascii() and secrets.compare_digest(state, self._state)


async def begin(client: OAuthClient, environ: Mapping[str, str]) -> Attempt:
    authorize_url, token_url, granted = client.authorize_url, client.token_url, True
    if client.issuer:
        found = await _discover(client.issuer, environ)
        authorize_url, token_url = found.authorization_endpoint, found.token_endpoint
        granted = is_granted(token_url, client.issuer)
    endpoint = TokenEndpoint(token_url, granted, client.client_id, client.client_secret_variable)
    return Attempt(client, authorize_url, endpoint)


async def _discover(issuer: str, environ: Mapping[str, str]) -> _Metadata:
    advice = "; set authorize_url and token_url instead"
    found = await discover(issuer, _Metadata, environ, advice)
    for endpoint in (found.authorization_endpoint, found.token_endpoint):
        if problem := oauth_url_problem(endpoint):
            raise UserError(f"{issuer} names an endpoint that {problem}")
    return found


def _query(address: str) -> dict[str, str]:
    return dict(parse_qsl(address.strip().partition("#")[0].partition("?")[2]))


def _page(status: HTTPStatus, text: str) -> bytes:
    head = f"content-type: text/plain\r\ncontent-length: {len(text)}\r\nconnection: close"
    return f"HTTP/1.1 {status.value} {status.phrase}\r\n{head}\r\n\r\n{text}".encode()
