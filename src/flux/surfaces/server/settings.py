"""The settings of the HTTP API. Importing them needs no extra."""

from __future__ import annotations

from msgspec import Struct

from flux import http


class ServerSettings(Struct, frozen=True, kw_only=True):
    """A flag of `flux serve`, or a keyword of a mounted server, sets the field of its name."""

    authenticator: http.Authenticator
    limits: http.Limits = http.Limits()
    public_url: str = ""
    """Where clients reach the server. If empty, it is the address that a request came to."""
    description: str = ""
    """What the agent card, which anyone may read, says of the agent."""
    cors_origins: tuple[str, ...] = ()
    """The origins, such as `https://shop.example`, whose pages may call the API."""
