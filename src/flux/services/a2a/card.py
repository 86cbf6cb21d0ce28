"""The agent card: one document that clients of A2A 1.0 and of 0.3 both read. It needs no SDK."""

from flux import __version__
from flux.media import MEDIA_TYPES
from flux.values import Object

CARD_PATH = "/.well-known/agent-card.json"
RPC_PATH = "/a2a"


def agent_card(
    *, name: str, description: str, url: str, bearer: bool, takes_files: bool = False
) -> Object:
    """`url` is the server's own, without the endpoint's path."""
    endpoint = url.rstrip("/") + RPC_PATH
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
            for version in ("1.0", "0.3")
        ],
        # How 0.3 names an interface.
        "url": endpoint,
        "preferredTransport": "JSONRPC",
        "protocolVersion": "0.3.0",
    }
    if not bearer:
        return card
    scheme = {"httpAuthSecurityScheme": {"scheme": "bearer"}, "type": "http", "scheme": "bearer"}
    return card | {
        "securitySchemes": {"bearer": scheme},
        "securityRequirements": [{"schemes": {"bearer": {"list": []}}}],
        "security": [{"bearer": []}],
    }
