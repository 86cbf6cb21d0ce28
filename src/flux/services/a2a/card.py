"""The agent card, in the version that its client speaks. It needs no SDK."""

from __future__ import annotations

from typing import TYPE_CHECKING

from flux import __version__
from flux.media import MEDIA_TYPES
from flux.values import Object, digest, to_json

if TYPE_CHECKING:
    from starlette.requests import Request
    from starlette.responses import Response

CARD_PATH = "/.well-known/agent-card.json"
RPC_PATH = "/a2a"
RPC_PATHS = (RPC_PATH, f"{RPC_PATH}/")
"""A client that takes the endpoint as its base URL adds a slash."""
VERSIONS = ("1.0", "0.3")

_CACHE_SECONDS = 300


def version_of(request: Request) -> str:
    """The version that a request asks for, without its patch number."""
    given = request.headers.get("a2a-version") or request.query_params.get("A2A-Version") or "0.3"
    major, minor, *_ = *given.split("."), "0"
    return f"{major}.{minor}"


def card_response(
    request: Request, url: str, *, name: str, description: str, bearer: bool, takes_files: bool
) -> Response:
    """`url` is the server's own. If it is empty, the card names the one that was asked."""
    from starlette.responses import Response

    endpoint = (url or str(request.base_url)).rstrip("/") + RPC_PATH
    card = _card(endpoint, name, description, bearer=bearer, takes_files=takes_files)
    if version_of(request).startswith("0."):
        card = _with_old_fields(card, endpoint)
    tag = f'"{digest(card)[:32]}"'
    # Private, since a shared cache could keep an address that came from one client's Host header.
    caching = f"private, max-age={_CACHE_SECONDS}"
    headers = {"etag": tag, "cache-control": caching, "vary": "A2A-Version"}
    if tag in request.headers.get("if-none-match", ""):
        return Response(None, 304, headers)
    return Response(to_json(card), 200, headers, "application/json")


def _card(endpoint: str, name: str, description: str, *, bearer: bool, takes_files: bool) -> Object:
    card: Object = {
        "name": name,
        "description": description,
        "version": __version__,
        "capabilities": {"streaming": True, "pushNotifications": False},
        "defaultInputModes": [
            "text/plain",
            "application/json",
            *(MEDIA_TYPES if takes_files else ()),
        ],
        "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "chat", "name": name, "description": description, "tags": ["chat"]}],
        "supportedInterfaces": [
            {"url": endpoint, "protocolBinding": "JSONRPC", "protocolVersion": version}
            for version in VERSIONS
        ],
    }
    if bearer:
        card["securitySchemes"] = {"bearer": {"httpAuthSecurityScheme": {"scheme": "bearer"}}}
        card["securityRequirements"] = [{"schemes": {"bearer": {"list": []}}}]
    return card


def _with_old_fields(card: Object, endpoint: str) -> Object:
    """The card for 0.3. It keeps the fields of 1.0, whose clients may ask with no version too."""
    card = card | {"url": endpoint, "preferredTransport": "JSONRPC", "protocolVersion": "0.3.0"}
    if schemes := card.get("securitySchemes"):
        scheme = schemes["bearer"] | {"type": "http", "scheme": "bearer"}
        card |= {"securitySchemes": {"bearer": scheme}, "security": [{"bearer": []}]}
    return card
