"""An MCP server behind the `mcp` package's own authorization server, whose user always consents."""

import secrets
import socket
import threading
import time
from contextlib import contextmanager

import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken


class Issuer:
    """A code or a refresh token works once."""

    def __init__(self, origin):
        self.origin, self.url = origin, f"{origin}/mcp"
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.issued, self.paths, self.consents = [], [], True

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        back = str(params.redirect_uri)
        if not self.consents:
            return construct_redirect_uri(back, error="access_denied", state=params.state)
        code = secrets.token_hex()
        self.codes[code] = AuthorizationCode(
            code=code,
            client_id=client.client_id,
            expires_at=time.time() + 600,
            **params.model_dump(exclude={"state"}),
        )
        return construct_redirect_uri(back, code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def exchange_authorization_code(self, client, code):
        return self._issue(client, code.scopes)

    async def load_refresh_token(self, client, token):
        return self.refresh.pop(token, None)

    async def exchange_refresh_token(self, client, token, scopes):
        return self._issue(client, scopes)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.access.clear()
        self.refresh.clear()

    def _issue(self, client, scopes):
        access, refresh = secrets.token_hex(), secrets.token_hex()
        shared = {"client_id": client.client_id, "scopes": scopes, "resource": self.url}
        self.access[access] = AccessToken(token=access, **shared)
        self.refresh[refresh] = RefreshToken(token=refresh, **shared)
        self.issued += [access, refresh]
        return OAuthToken(
            access_token=access, refresh_token=refresh, expires_in=3600, scope=" ".join(scopes)
        )


@contextmanager
def protected(issuer_url=None):
    """Its `Issuer`. With `issuer_url` it sends clients there. The tool `erase` needs `write`."""
    listener = socket.create_server(("127.0.0.1", 0))
    issuer = Issuer(f"http://127.0.0.1:{listener.getsockname()[1]}")
    settings = AuthSettings(
        issuer_url=issuer_url or issuer.origin,
        resource_server_url=issuer.url,
        validate_token_resource=True,
        required_scopes=["read"],
        client_registration_options=ClientRegistrationOptions(
            enabled=True, valid_scopes=["read", "write"], default_scopes=["read"]
        ),
        revocation_options=RevocationOptions(enabled=True),
    )
    server = MCPServer("wiki", log_level="CRITICAL", auth_server_provider=issuer, auth=settings)

    @server.tool(structured_output=False)
    async def whoami() -> str:
        return f"you are {get_access_token().token}"

    @server.tool(structured_output=False)
    async def erase() -> str:
        return "erased"

    app = server.streamable_http_app()

    async def front(scope, receive, send):
        issuer.paths.append(scope.get("path"))
        headers = {key.decode(): value.decode() for key, value in scope.get("headers", ())}
        token = issuer.access.get(headers.get("authorization", "").removeprefix("Bearer "))
        if not (headers.get("mcp-name") == "erase" and token and "write" not in token.scopes):
            return await app(scope, receive, send)
        challenge = (b"www-authenticate", b'Bearer error="insufficient_scope", scope="write"')
        await send({"type": "http.response.start", "status": 403, "headers": [challenge]})
        return await send({"type": "http.response.body"})

    web = uvicorn.Server(uvicorn.Config(front, log_config=None, timeout_graceful_shutdown=1))
    thread = threading.Thread(target=web.run, args=([listener],))
    thread.start()
    try:
        yield issuer
    finally:
        web.should_exit = True
        thread.join()
