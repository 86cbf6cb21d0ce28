"""Sends a request and follows its redirects. A credential goes only to its defined origin."""

import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeAlias
from urllib.parse import parse_qs

from msgspec.structs import replace

from flux.exceptions import Denied, InDoubt, RunError
from flux.net.fetching import fetch
from flux.net.messages import Fetch, Fetched
from flux.net.network import Network, NetworkError, Unreachable
from flux.net.redirects import is_redirect, redirect_target
from flux.net.request_checks import checked_headers
from flux.net.urls import SAFE_METHODS, parse_url
from flux.secrets.registry import Secrets
from flux_connectors.calling.credentials import AuthParams
from flux_connectors.calling.request_builder import with_query

Send: TypeAlias = Callable[[Fetch], Awaitable[Fetched]]
"""It follows no redirect, and fails as `flux.net.fetching.fetch` does."""

MOST_REDIRECTS = 5

_REMEDY = "start Exchange with --private-host HOST"


class SendError(RunError):
    """No usable response came. `sent` says whether the vendor may have got the request."""

    def __init__(self, message: str, *, sent: bool) -> None:
        super().__init__(message)
        self.sent = sent


def sender(network: Network, grants: Sequence[str] = ()) -> Send:
    """Through the network guard, where only the `grants` may be private."""
    granted = tuple(grants)
    return lambda request: fetch(
        network, replace(request, grants=granted), keep=True, remedy=_REMEDY
    )


async def follow(
    request: Fetch, auth: AuthParams, secrets: Secrets, send: Send, deadline: float
) -> Fetched:
    """Any other error than `SendError` means that nothing was sent."""
    url = str(parse_url(with_query(request.url, auth.query)))
    headers = checked_headers(request.headers | auth.headers)
    request = replace(request, url=url, headers=headers, timeout=deadline - time.monotonic())
    try:
        response = await send(request)
    except Denied:
        raise
    except (RunError, InDoubt) as error:
        # For a method that is not safe, `fetch` has other errors once any of it has left.
        unsent = Unreachable if request.method in SAFE_METHODS else NetworkError
        raise SendError(str(error), sent=not isinstance(error, unsent)) from None
    try:
        for _ in range(MOST_REDIRECTS):
            if not _redirects(request, response):
                break
            request, auth = _redirected(request, auth, response.headers["location"], secrets)
            response = await send(replace(request, timeout=deadline - time.monotonic()))
    except RunError as error:
        raise SendError(f"a redirect could not be followed: {error}", sent=True) from None
    if _redirects(request, response):
        raise SendError(f"the vendor redirects more than {MOST_REDIRECTS} times", sent=True)
    return response


def _redirects(request: Fetch, response: Fetched) -> bool:
    return is_redirect(response) and request.method in ("GET", "HEAD")


def _redirected(
    request: Fetch, auth: AuthParams, location: str, secrets: Secrets
) -> tuple[Fetch, AuthParams]:
    here = parse_url(request.url)
    there = redirect_target(
        here, location, lambda text: "a credential" if secrets.redact(text) != text else None
    )
    if there.origin == here.origin:
        copied = parse_qs(there.query)
        query = {name: value for name, value in auth.query.items() if name not in copied}
        return replace(request, url=with_query(str(there), query)), auth
    kept = (request.headers.keys() & {"accept"}) - auth.headers.keys()
    headers = {name: request.headers[name] for name in kept}
    return Fetch(request.method, str(there), headers), AuthParams()
