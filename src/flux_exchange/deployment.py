"""What whoever starts Exchange has decided. No tenant and no request can change any of it."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from flux.http import LocalTokens


class Issuer(Struct, frozen=True):
    url: str
    client_id: str
    client_secret: str | None = None


class Deployment(Struct, frozen=True, kw_only=True):
    """Without an `issuer` there is one local user, who is the operator of the tenant `dev`."""

    database: str
    key_file: Path
    bind: str = "127.0.0.1:8080"
    url: str | None = None
    """As browsers and vendors reach it, if that is not where it is bound."""
    issuer: Issuer | None = None
    tokens: "LocalTokens | None" = None
    """Without an issuer, the bearer of one of these is the local user."""
    no_auth: bool = False
    """Without an issuer, so is whoever sends no token."""
    operators: frozenset[str] = frozenset()
    tenant: str | None = None
    """That of a user who is not among `members`. With none, such a user cannot sign in."""
    members: Mapping[str, str] = {}
    """The tenant of each subject."""
    providers: tuple[Path, ...] = ()
    """Definitions, or folders of them, besides the shipped ones."""
    private_hosts: tuple[str, ...] = ()
    calls_per_minute: int = 600
    """Of one principal."""
    total_per_minute: int = 2400
    at_once: int = 16
    drain_secs: int = 30

    def tenant_of(self, subject: str) -> str | None:
        return self.members.get(subject, self.tenant)

    @property
    def is_single_tenant(self) -> bool:
        return len({self.tenant, *self.members.values()} - {None}) <= 1
