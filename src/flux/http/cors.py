"""CORS: pages from named origins may call the API. They send a bearer token, and never a cookie."""

import re
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from flux.exceptions import ConfigurationError

FROM_NAMED_ORIGIN = "flux.from_named_origin"
"""The key of an ASGI scope that is true if the request's Origin is one of those named."""

_ORIGIN = re.compile(r"(https?)://([a-z0-9_.-]+|\[[0-9a-f:]+\])(?::([0-9]{1,5}))?/?")
_DEFAULT_PORTS = {"http": 80, "https": 443}


def with_cors(app: ASGIApp, origins: Collection[str]) -> ASGIApp:
    """It goes around authentication: a preflight has no token, and a page must read a 401."""
    if not origins:
        return app
    named = {_as_browsers_send(each) for each in ([origins] if type(origins) is str else origins)}

    async def marked(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            scope[FROM_NAMED_ORIGIN] = Headers(scope=scope).get("origin") in named
        await app(scope, receive, send)

    return CORSMiddleware(
        marked,
        allow_origins=named,
        allow_methods=("GET", "POST", "DELETE"),
        allow_headers=("*",),
        allow_private_network=True,
        expose_headers=("retry-after", "www-authenticate"),
    )


def _as_browsers_send(origin: str) -> str:
    if not (parts := _ORIGIN.fullmatch(origin.strip().lower())):
        raise ConfigurationError(
            f"{origin!r} is not an origin. Name each one in ASCII, with no path or wildcard,"
            " as in https://shop.example or http://localhost:3000"
        )
    scheme, host, port = parts.groups()
    is_default = port is None or int(port) == _DEFAULT_PORTS[scheme]
    return f"{scheme}://{host}" if is_default else f"{scheme}://{host}:{int(port)}"
