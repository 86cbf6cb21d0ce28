"""The settings of an OIDC sign-in. Commands load them, so this imports no network code."""

from msgspec import Struct


class Issuer(Struct, frozen=True):
    """An OIDC issuer, and the client that is registered with it."""

    url: str
    client_id: str
    client_secret: str | None = None
