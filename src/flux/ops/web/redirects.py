"""Follows a request's redirects and waits out its rate limits, within one timeout.

Policy judges every hop, the system vets it, and no credential or body leaves its origin.
"""

import asyncio
import time

from msgspec.structs import replace

from flux.envelope.operation import Call
from flux.exceptions import Denied, Interrupted, LimitReached, RunError
from flux.journal.records import Subject
from flux.net.messages import Fetch, Fetched
from flux.net.redirects import decodings, is_redirect, redirect_target
from flux.net.urls import SAFE_METHODS
from flux.ops.web.failures import is_rate_limited, retry_delay
from flux.ops.web.private_addresses import ask_for_grant, grants_for
from flux.ops.web.requests import Request

_MOST_REDIRECTS = 10
_MOST_RETRIES = 5
_HARMLESS_HEADERS = frozenset({"accept", "accept-language", "cache-control", "range", "user-agent"})


async def follow(call: Call, first: Request, timeout: float) -> Fetched:
    request, deadline = first, time.monotonic() + timeout
    for _ in range(_MOST_REDIRECTS + 1):
        try:
            response = await _send(call, request, deadline)
        except RunError as error:
            is_refused = isinstance(error, Denied) and request is first
            if is_refused and await ask_for_grant(call, first.url, error):
                deadline = time.monotonic() + timeout
                continue
            if request is first or first.method in SAFE_METHODS or error.kind != RunError.kind:
                raise
            # As an ordinary failure, it would have `retry` send the first request again.
            raise Interrupted(f"the {first.method} was redirected, and then: {error}") from None
        if not is_redirect(response):
            return response
        request = _redirected(request, response.status, response.headers["location"])
        _authorize(call, request, approved=first.url.host)
    raise LimitReached(f"{first.url.authority} redirects more than {_MOST_REDIRECTS} times")


async def _send(call: Call, request: Request, deadline: float) -> Fetched:
    async def attempt() -> Fetched:
        left = max(0, deadline - time.monotonic())
        grants = grants_for(call, request.url)
        # A secret is meant for the machine's own server, and any command can start the sandbox's.
        session = "" if request.secrets else call.run.journal.session
        url, headers = str(request.url), request.headers
        return await call.run.system.fetch(
            Fetch(request.method, url, headers, request.body, left, grants, session)
        )

    response = await attempt()
    for _ in range(_MOST_RETRIES):
        wait = _rate_limit_wait(response)
        if wait is None or time.monotonic() + wait >= deadline:
            break
        await asyncio.sleep(wait)
        response = await attempt()
    return response


def _rate_limit_wait(response: Fetched) -> float | None:
    if response.status < 400:
        return None
    body = response.body.decode(errors="replace")
    is_limited = is_rate_limited(response.status, response.headers, body)
    return retry_delay(response.headers) if is_limited else None


def _redirected(request: Request, status: int, location: str) -> Request:
    server = request.url.authority
    url = redirect_target(request.url, location, lambda text: _secret_in(text, request))
    if (status == 303 and request.method != "HEAD") or (status < 303 and request.method == "POST"):
        headers = {k: v for k, v in request.headers.items() if not k.startswith("content-")}
        request = replace(request, method="GET", headers=headers, body=b"")
    if url.origin == request.url.origin:
        return replace(request, url=url)
    if request.body:
        raise Denied(
            f"{server} redirects to {url}, and a body never follows to another origin;"
            " request that URL to send it there"
        )
    harmless = {
        name: value
        for name, value in request.headers.items()
        if name in _HARMLESS_HEADERS and not _secret_in(decodings(value), request)
    }
    return replace(request, url=url, headers=harmless)


def _secret_in(text: str, request: Request) -> str | None:
    found = (name for name, value in request.secrets.items() if value.lower() in text.lower())
    return next((f"the secret {name}" for name in found), None)


def _authorize(call: Call, request: Request, *, approved: str) -> None:
    """A run cannot park in the middle of an effect, so a new host needs a call of its own."""
    url = request.url
    verdict = call.run.gate.decide(call.operation, [Subject("host", url.host)])
    if verdict.decision == "deny":
        raise Denied(f"the redirect to {url.host} is denied ({verdict.rule})")
    if verdict.decision == "ask" and url.host != approved and not call.run.approvals.assume_yes:
        raise Denied(
            f"the redirect to {url.host} needs its own approval; to ask, {request.method} {url}"
        )
