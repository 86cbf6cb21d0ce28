"""The settings that Exchange is started with. No tenant or request can change them."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from flux.auth.sign_in_settings import Issuer

if TYPE_CHECKING:
    from flux.http import LocalTokens


class Deployment(Struct, frozen=True, kw_only=True):
    database: str
    key_file: Path
    bind: str = "127.0.0.1:8080"
    url: str | None = None
    """The public origin, if it differs from `bind`."""
    issuer: Issuer | None = None
    """Without one there is one local user, who is the operator of the tenant `dev`."""
    tokens: "LocalTokens | None" = None
    """Without an issuer, the bearer of one of these is the local user."""
    no_auth: bool = False
    """Without an issuer, a request with no token is from the local user too."""
    operators: frozenset[str] = frozenset()
    tenant: str | None = None
    """The tenant of a user who is not in `members`. With none, such a user cannot sign in."""
    members: Mapping[str, str] = {}
    """The tenant of each subject."""
    providers: tuple[Path, ...] = ()
    """Definitions, or folders of them, besides the shipped ones."""
    private_hosts: tuple[str, ...] = ()
    calls_per_minute: int = 600
    """For each principal."""
    total_per_minute: int = 2400
    at_once: int = 16
    drain_secs: int = 30
    keep_days: int = 90
    """How long an execution is kept."""

    @property
    def is_single_tenant(self) -> bool:
        return len({self.tenant, *self.members.values()} - {None}) <= 1
