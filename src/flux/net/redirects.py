"""The rule for following a redirect: never from https to http, and no secret to another origin."""

from collections.abc import Callable
from urllib.parse import unquote, unquote_plus

from flux.exceptions import Denied, InvalidValue
from flux.net.messages import Fetched
from flux.net.urls import Url, parse_url

_STATUSES = frozenset({301, 302, 303, 307, 308})


def is_redirect(response: Fetched) -> bool:
    return response.status in _STATUSES and "location" in response.headers


def redirect_target(here: Url, location: str, secret_in: Callable[[str], str | None]) -> Url:
    """Where a `Location` leads, if it may be followed. `secret_in` describes a text's secret."""
    try:
        there = parse_url(location, here)
    except InvalidValue as error:
        raise InvalidValue(f"{here.authority} redirects to a {error}") from None
    if (here.scheme, there.scheme) == ("https", "http"):
        raise Denied(f"{here.authority} redirects from https to http, which is never followed")
    # A server often copies the query into its redirect.
    if there.origin != here.origin and (secret := secret_in(decodings(location))):
        raise Denied(f"{here.authority} redirects to another origin, with {secret} in the URL")
    return there


def decodings(text: str) -> str:
    """The text as it is and as a server may decode it, one on each line."""
    return "\n".join([text, unquote(text), unquote_plus(text), unquote(unquote(text))])
