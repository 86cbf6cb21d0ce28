"""The network as the proxy and certificate variables describe it, for providers and commands.

No message here shows a proxy's URL: it may hold a password.
"""

import os
import re
import ssl
from collections.abc import Mapping
from functools import partial
from urllib.parse import unquote

import httpx2

from flux.exceptions import InvalidValue
from flux.net.network import LIMITS, Network, Proxy, is_local
from flux.net.urls import WITH_PORT, Url, is_listed, parse_url

_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE")
_SOCKS = re.compile(r"socks\w*://", re.IGNORECASE)


def configured_network(environ: Mapping[str, str]) -> Network:
    """A variable is read when a request needs it, and a bad one raises InvalidValue then."""
    return Network(new_pool=partial(_pool, environ, None), proxy_for=partial(proxy_for, environ))


def proxy_address(environ: Mapping[str, str], url: Url) -> Url | None:
    variable = _variable_for(environ, url)
    return _read_proxy(variable, environ[variable].strip()) if variable else None


def _variable_for(environ: Mapping[str, str], url: Url) -> str | None:
    variable = _first_set(environ, f"{url.scheme}_proxy", "all_proxy")
    return None if not variable or is_local(url.host) or _is_exempt(environ, url) else variable


def proxy_for(environ: Mapping[str, str], url: Url) -> Proxy | None:
    if (variable := _variable_for(environ, url)) is None:
        return None
    address = _read_proxy(variable, environ[variable].strip())
    name = f"the proxy {address.authority} ({variable})"
    return Proxy(name, address.host, partial(_pool, environ, address))


def _first_set(environ: Mapping[str, str], *names: str) -> str | None:
    spellings = (spelling for name in names for spelling in (name, name.upper()))
    return next((name for name in spellings if environ.get(name, "").strip()), None)


def _is_exempt(environ: Mapping[str, str], url: Url) -> bool:
    variable = _first_set(environ, "no_proxy")
    entries = environ[variable].replace(",", " ").split() if variable else []
    return any(_exempts(entry, url) for entry in entries)


def _exempts(entry: str, url: Url) -> bool:
    if found := WITH_PORT.fullmatch(entry):
        return found[2] == str(url.port) and _exempts(found[1], url)
    domain = entry.lstrip("*.")
    return entry == "*" or is_listed(url.host, [domain, f"*.{domain}"])


def _read_proxy(variable: str, text: str) -> Url:
    expected = "expected a URL such as http://proxy.example.com:3128"
    if _SOCKS.match(text):
        raise InvalidValue(f"{variable} names a SOCKS proxy, which Flux cannot use; {expected}")
    try:
        url = parse_url(text if "://" in text else f"http://{text}")
    except InvalidValue as error:
        raise InvalidValue(f"{variable} is a {error}; {expected}") from None
    # Unescaped, one of these in a password would make its first half pass for the address.
    if url.target != "/" or "#" in text or "?" in text:
        raise InvalidValue(
            f"{variable} has a path, a ? or a #, which a password must percent-encode; {expected}"
        )
    return url


def _pool(environ: Mapping[str, str], via: Url | None, scheme: str) -> httpx2.AsyncBaseTransport:
    proxy = None
    if via:
        user, _, password = via.userinfo.partition(":")
        proxy = httpx2.Proxy(
            via.origin,
            auth=(unquote(user), unquote(password)) if via.userinfo else None,
            ssl_context=trusted_certificates(environ) if via.scheme == "https" else None,
        )
    verify = (
        trusted_certificates(environ)
        if scheme == "https"
        else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    )
    return httpx2.AsyncHTTPTransport(verify=verify, limits=LIMITS, proxy=proxy)


def trusted_certificates(environ: Mapping[str, str]) -> ssl.SSLContext:
    """The certificates that the variables name, or if they name none, the system's."""
    named = {name: path for name in _CERTIFICATE_VARIABLES if (path := environ.get(name))}
    if not named:
        return httpx2.create_ssl_context(trust_env=False)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for variable, path in named.items():
        try:
            if any(map(os.path.isdir, path.split(os.pathsep))):
                context.load_verify_locations(capath=path)
            else:
                context.load_verify_locations(cafile=path)
        except OSError as error:
            cause = "it has no PEM certificate" if isinstance(error, ssl.SSLError) else None
            raise InvalidValue(
                f"cannot load {path}, which {variable} names: {cause or error.strerror}"
            ) from None
    return context
