"""The settings of the HTTP API. Importing them needs no extra."""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace

from flux import http

USUAL_LIMITS = http.Limits(body_bytes=16 * 1024 * 1024)
"""A body has room for a phone's photo in base64."""


class ServerSettings(Struct, frozen=True, kw_only=True):
    """A flag of `flux serve`, or a keyword of a mounted server, sets the field of its name."""

    authenticator: http.Authenticator
    limits: http.Limits = USUAL_LIMITS
    public_url: str = ""
    """Where clients reach the server. If empty, it is the address that a request came to."""
    description: str = ""
    """What the agent card, which anyone may read, says of the agent."""
    cors_origins: tuple[str, ...] = ()
    """The origins, such as `https://shop.example`, whose pages may call the API."""
    show_tool_details: bool = False
    """Whether a Python agent's callers who are no approvers see tools' arguments and results."""
    oidc_client_id: str | None = None
    """The client that the approvals page signs in as. If None, it is the audience."""
    second_approver: bool = False
    """Whether an approver is kept from answering for the runs that they began."""
    approval_expiry_secs: float | None = None
    """How long a request for approval may wait before it is refused."""
    approval_webhook: str | None = None
    """The URL that is sent a signed notice of each request."""


def limits_of(body_bytes: int, per_second: float, at_once: int) -> http.Limits:
    """The usual limits, but for those that a user can choose."""
    total = max(at_once, USUAL_LIMITS.total_at_once)
    chosen = {"body_bytes": body_bytes, "per_second": per_second, "at_once": at_once}
    return replace(USUAL_LIMITS, total_at_once=total, **chosen)
