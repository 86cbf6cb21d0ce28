"""What a server adds for approvers: the page, expiry, the webhook and the second approver."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec.structs import replace

from flux.exceptions import ConfigurationError
from flux.http import Authenticator, OneToken, OpenOnLoopback
from flux.services.request_watcher import RequestWatcher
from flux.services.request_webhook import SECRET_VARIABLE, RequestWebhook
from flux.surfaces.server.inbox import routes
from flux.surfaces.server.inbox.sign_in import PAGE, SignIn

if TYPE_CHECKING:
    from flux.surfaces.server.app import Server


def add_approvals(server: Server) -> Authenticator:
    """Gives the authenticator to serve with, which knows the page's sessions too."""
    settings, driver = server.settings, server.driver
    _check_second_approver(server)
    if (seconds := settings.approval_expiry_secs) is not None:
        if not 0 < seconds < float("inf"):
            raise ConfigurationError("--approval-expiry-secs takes a number above 0")
        driver.options = replace(driver.options, approval_ms=round(seconds * 1000))
    page_url = settings.public_url and settings.public_url.rstrip("/") + PAGE
    webhook = None
    if settings.approval_webhook is not None:
        secret = driver.host.environ.get(SECRET_VARIABLE, "")
        webhook = RequestWebhook(server.sessions, settings.approval_webhook, secret, page_url)
    server.background.append(RequestWatcher(server.sessions, webhook).running)
    sign_in = SignIn(settings, driver.host, page_url)
    server.public |= routes.add_page_routes(server.app, server.sessions)
    server.public |= sign_in.add_routes(server.app)
    return settings.authenticator if isinstance(settings.authenticator, OpenOnLoopback) else sign_in


def _check_second_approver(server: Server) -> None:
    if not server.settings.second_approver:
        return
    if isinstance(server.settings.authenticator, OneToken | OpenOnLoopback):
        raise ConfigurationError(
            "--second-approver needs --oidc-issuer: without it, everyone is the same caller"
        )
    if server.driver.options.assume_yes:
        raise ConfigurationError("--second-approver does not go with --yes, which asks nobody")
