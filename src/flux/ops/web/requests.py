"""From a call's arguments to a request. A secret is filled in only for a host that it lists.

The approval and the record of the call hold no more than a secret's name.
"""

from base64 import b64encode
from urllib.parse import quote, unquote_to_bytes, urlencode

import msgspec
from msgspec.structs import replace

from flux.envelope.operation import Call
from flux.envelope.services import RunServices
from flux.exceptions import Denied, InvalidValue
from flux.net.request_checks import checked_headers, checked_method
from flux.net.urls import Url, is_listed, parse_url
from flux.values import Json, to_text


class Request(msgspec.Struct, frozen=True):
    """An HTTP request with its secrets filled in. Header names are in lower case."""

    method: str
    url: Url
    headers: dict[str, str]
    body: bytes
    secrets: dict[str, str]
    """The values that were filled in, by name."""


class _Reference(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str = msgspec.field(name="$secret")
    prefix: str = ""


def prepare(call: Call) -> Request:
    arguments, secrets = call.arguments, {}
    url, body = parse_url(arguments["url"]), arguments.get("body", "")

    def filled(name: str, value: Json) -> str:
        if not isinstance(value, dict | list):
            return to_text(value)
        reference = _reference(name, value)
        secrets[reference.name] = _secret(call.run, reference.name, url)
        return reference.prefix + secrets[reference.name]

    headers = {} if isinstance(body, str) else {"content-type": "application/json"}
    if url.userinfo:
        user, _, password = url.userinfo.partition(":")
        credentials = b64encode(unquote_to_bytes(f"{user}:{password}")).decode()
        headers["authorization"] = f"Basic {credentials}"
    for name, value in arguments.get("headers", {}).items():
        if value is not None:
            headers[name.lower()] = filled(name, value)
    pairs = [
        (name, filled(name, value))
        for name, values in arguments.get("query", {}).items()
        for value in (values if isinstance(values, list) else [values])
        if value is not None
    ]
    query = "&".join(filter(None, [url.query, urlencode(pairs, quote_via=quote)]))
    method = arguments.get("method", "GET").upper()
    return Request(method, replace(url, query=query), headers, to_text(body).encode(), secrets)


def check(call: Call) -> None:
    """Raises what making the request would, before anything is resolved or sent."""
    request = prepare(call)
    checked_method(request.method)
    checked_headers(request.headers)
    if name := call.arguments.get("secret"):
        _secret(call.run, name, request.url)


def _reference(name: str, value: Json) -> _Reference:
    try:
        return msgspec.convert(value, _Reference)
    except msgspec.ValidationError:
        raise InvalidValue(
            f"the value of '{name}' must be text, a number, a boolean, or"
            ' {"$secret": "NAME"} with an optional "prefix"'
        ) from None


def _secret(run: RunServices, name: str, url: Url) -> str:
    if not is_listed(url.host, run.settings.web_secrets.get(name, ())):
        raise Denied(
            f"the secret {name} may not go to {url.host}; to let it, put"
            f' {name} = ["{url.host}"] under [web.secrets] in config.toml'
        )
    grants = run.settings.grants_at(url.origin, url.host)
    if url.scheme != "https" and not is_listed(url.host, grants):
        raise Denied(
            f"the secret {name} goes to {url.host} only over https, unless that host is in"
            " `web` under [private_net] in config.toml"
        )
    if (value := run.secrets.value_of(name)) is None:
        raise InvalidValue(f"the secret {name} has no value; set that environment variable")
    return value
