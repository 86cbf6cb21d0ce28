"""One HTTP exchange for an operation, bounded in time and in size.

A request that may have changed something never fails with an error that `retry` would repeat.
"""

import asyncio

from flux import __version__
from flux.exceptions import Denied, InDoubt, Interrupted, InvalidValue, LimitReached
from flux.net.bodies import read_bounded
from flux.net.messages import Fetch, Fetched
from flux.net.network import Network, NetworkError, Progress, Stalled
from flux.net.request_checks import checked_headers, checked_method
from flux.net.transport import HttpResponse
from flux.net.urls import SAFE_METHODS, parse_url

MAX_BODY_BYTES = 10 * 1024 * 1024

_REMEDY = "add the host to `web` under [private_net] in config.toml"
_DEFAULT_HEADERS = {
    "user-agent": f"flux/{__version__}",
    "accept": "*/*",
    "accept-encoding": "gzip, deflate",
    # A kept connection that the server has just dropped would put the next request in doubt.
    "connection": "close",
}


async def fetch(
    network: Network, request: Fetch, *, keep: bool = False, remedy: str = _REMEDY
) -> Fetched:
    """With `keep`, safe methods share connections. `remedy` says how to grant a private host."""
    method, server = checked_method(request.method), parse_url(request.url).authority
    headers, progress = _DEFAULT_HEADERS | checked_headers(request.headers), Progress()
    if keep and method in SAFE_METHODS:
        del headers["connection"]
    try:
        async with (
            asyncio.timeout(request.timeout),
            network.request(
                method, request.url, headers, request.body, grants=request.grants, progress=progress
            ) as response,
        ):
            return Fetched(response.status, dict(response.headers), await _body(server, response))
    except Denied as error:
        raise Denied(f"{error}; to give one, {remedy}") from None
    except TimeoutError:
        failure: NetworkError = Stalled(f"{server} timed out after {round(request.timeout, 2):g} s")
    except NetworkError as error:
        failure = error
    if method in SAFE_METHODS or not progress.sent:
        raise failure
    unsure = Interrupted if isinstance(failure, Stalled) else InDoubt
    raise unsure(f"{failure}; the {method} was sent, and may have taken effect")


async def _body(server: str, response: HttpResponse) -> bytes:
    """The client inflates a megabyte at a time, so a bomb is stopped as it starts to go off."""
    # An inner layer could swallow any amount of what an outer one inflates, unseen by the count.
    if "," in response.headers.get("content-encoding", ""):
        raise InvalidValue(f"the response from {server} is compressed more than once")
    if (body := await read_bounded(response.body, MAX_BODY_BYTES)) is None:
        raise LimitReached(f"the response from {server} is larger than {MAX_BODY_BYTES >> 20} MiB")
    return body
