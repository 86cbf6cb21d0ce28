"""Reads what an OIDC issuer publishes, through the guarded network.

The user chose the issuer's host, which may therefore be private, and no other host that it names.
"""

import asyncio
from collections.abc import Mapping
from contextlib import aclosing
from typing import TypeVar
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from flux.auth.code_flow import TIMEOUT_SECONDS, read_reply
from flux.exceptions import ConfigurationError, RunError, UserError
from flux.net.proxies import configured_network
from flux.net.transport import TransportError
from flux.settings.config_file import oauth_url_problem


class Discovery(Struct):
    """A discovery document. A subclass adds the fields that its reader needs."""

    issuer: str


class Endpoints(Discovery):
    authorization_endpoint: str
    token_endpoint: str
    token_endpoint_auth_methods_supported: list[str] | None = None


T = TypeVar("T")
D = TypeVar("D", bound=Discovery)


async def discover(issuer: str, type: type[D], environ: Mapping[str, str], advice: str = "") -> D:
    url = f"{issuer.rstrip('/')}/.well-known/openid-configuration"
    found = await read_document(url, type, f"an issuer{advice}", environ, granted=True)
    if found.issuer.rstrip("/") != issuer.rstrip("/"):
        raise UserError(f"{url} describes another issuer, {found.issuer}")
    return found


async def discover_endpoints(
    issuer: str, environ: Mapping[str, str], advice: str = ""
) -> Endpoints:
    found = await discover(issuer, Endpoints, environ, advice)
    for url in (found.authorization_endpoint, found.token_endpoint):
        if problem := oauth_url_problem(url):
            raise ConfigurationError(f"{issuer} names an endpoint that {problem}")
    return found


def is_granted(url: str, issuer: str) -> bool:
    return urlsplit(url).hostname == urlsplit(issuer).hostname


async def read_document(
    url: str, type: type[T], expected: str, environ: Mapping[str, str], *, granted: bool
) -> T:
    try:
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            aclosing(configured_network(environ)) as network,
            network.request("GET", url, {}, allow_private=granted) as response,
        ):
            return msgspec.json.decode(await read_reply(response.body), type=type)
    except (RunError, TransportError, TimeoutError) as error:
        raise UserError(f"cannot read {url}: {str(error) or 'timed out'}") from None
    except (ValueError, RecursionError):
        raise UserError(f"{url} does not describe {expected}") from None
