"""Calls an operation for a connection. Neither a result nor an error holds a credential.

`InvalidValue` and `Denied` mean that nothing was sent. After that there is only `SendError`.
"""

import time

from msgspec.structs import replace

from flux.envelope.validation import check_arguments
from flux.exceptions import Denied, InvalidValue, RunError
from flux.lang.functions.requests import url_segment
from flux.lang.limits import bounded
from flux.net.fetching import MAX_BODY_BYTES
from flux.net.request_checks import checked_headers
from flux.net.urls import parse_url
from flux.ops.web.bodies import as_reply
from flux.ops.web.failures import is_failure
from flux.secrets.registry import Secrets
from flux.values import Object, count
from flux_connectors.calling.credentials import auth_params, secrets_of
from flux_connectors.calling.paging import Pager
from flux_connectors.calling.request_builder import prepared, with_query
from flux_connectors.calling.sending import Send, SendError, follow
from flux_connectors.definition import Channel, Operation, Pages, Provider
from flux_connectors.setting_bindings import VARIABLE, base_of, pins_of, split_base
from flux_connectors.setting_values import Connection, Missing, MissingSettings, value_of

TIMEOUT = 25
"""Seconds for all pages and redirects: less than Exchange's client waits, so that it hears."""


def lacking(provider: Provider, operation: Operation, connection: Connection) -> Missing | None:
    """What must still be supplied. What is there but unfit is for the call to refuse."""
    try:
        auth_params(provider, operation.service, operation.auth, connection)
        for setting in pins_of(provider, operation.service, operation.path).values():
            value_of(provider, setting, connection)
    except InvalidValue as error:
        return error.lack if isinstance(error, MissingSettings) else None
    return None


async def call(
    provider: Provider, operation: Operation, arguments: Object, connection: Connection, send: Send
) -> Object:
    """`{status, headers, body}`, with a `note` if something is left out of the body.

    A vendor's error is a reply too: `has_failed` tells.
    """
    secrets = secrets_of(provider, connection)
    try:
        result = await _pages(provider, operation, arguments, connection, secrets, send)
    except RunError as error:
        error.args = (secrets.redact(str(error)),)
        raise error from None
    return {name: it if name == "status" else secrets.redact(it) for name, it in result.items()}


def has_failed(operation: Operation, reply: Object) -> bool:
    """Whether the vendor's reply reports an error, by its status or in its body."""
    return is_failure(reply, idempotent=operation.is_idempotent, error_at=operation.error_at)


def address_of(provider: Provider, service: str, connection: Connection, path: str = "") -> str:
    """The service's URL, with a path whose variables are all settings."""
    pins = pins_of(provider, service, path)

    def filled(template: str, kind: str, *, encode: bool = True) -> str:
        parts = VARIABLE.split(template)
        values = (value_of(provider, pins[kind, name], connection) for name in parts[1::2])
        parts[1::2] = [url_segment.apply([each]) if encode else str(each) for each in values]
        return "".join(parts)

    origin, prefix = split_base(base_of(provider, service))
    return (
        filled(origin, "endpoint", encode=False) + filled(prefix, "endpoint") + filled(path, "path")
    )


def socket_request(
    provider: Provider, channel: Channel, connection: Connection
) -> tuple[str, dict[str, str], tuple[str, ...]]:
    """The URL, the headers and the subprotocols. The first two may hold credentials."""
    if (connect := channel.connect) is None:
        raise InvalidValue(f"the channel {channel.name} of {provider.id} has no `connect` table")
    auth = auth_params(provider, channel.service, connect.auth, connection)
    pins = pins_of(provider, channel.service, connect.path)
    own = f"channel.{channel.name}.query."
    for each in provider.config:
        if each.service == channel.service and each.binds.startswith(own):
            pins["query", each.binds.removeprefix(own)] = each
    values = {
        position: value_of(provider, setting, connection) for position, setting in pins.items()
    }
    query = connect.query | {name: it for (kind, name), it in values.items() if kind == "query"}
    pinned = {name: it for (kind, name), it in values.items() if kind == "header" and it}
    address = address_of(provider, channel.service, connection, connect.path)
    url = parse_url(with_query(address, query | auth.query))
    headers = checked_headers(provider.const_headers | connect.headers | pinned)
    headers |= checked_headers(auth.headers)
    return f"ws{str(url).removeprefix('http')}", headers, connect.subprotocols


async def _pages(
    provider: Provider,
    operation: Operation,
    arguments: Object,
    connection: Connection,
    secrets: Secrets,
    send: Send,
) -> Object:
    if provider.runtime != "http":
        raise Denied(f"{provider.id} needs the {provider.runtime} runtime, and only http is built")
    ready = prepared(provider, operation)
    pager = Pager(ready, check_arguments(operation.id, ready.schema, bounded(arguments)))
    auth = auth_params(provider, operation.service, operation.auth, connection)
    settings = {each.name: value_of(provider, each, connection) for each in ready.settings}
    deadline, size, pages, body = time.monotonic() + TIMEOUT, 0, 0, None
    while True:
        try:
            request = ready.build(pager.arguments, settings)
            request = replace(request, url=with_query(request.url, pager.query))
            response = await follow(request, auth, secrets, send, deadline)
        except RunError as error:
            if not pages:
                raise
            raise SendError(f"page {pages + 1} could not be read: {error}", sent=True) from None
        # A vendor's session cookie would let its holder do without the credential.
        headers = {name: value for name, value in response.headers.items() if name != "set-cookie"}
        page = as_reply(response) | {"headers": headers}
        if has_failed(operation, page):
            lost = f"this answers the request for page {pages + 1}; the earlier ones are left out"
            return page | {"note": lost} if pages else page
        if pager.rule is None or response.status >= 300 or "note" in page:
            if pages:
                why = page.get("note", f"HTTP {response.status}")
                raise SendError(f"page {pages + 1} could not be read: {why}", sent=True)
            return page
        body, more = pager.take(body, page)
        pages, size = pages + 1, size + len(response.body)
        if not more:
            return page | {"body": body}
        if pages >= pager.rule.max_pages or size >= MAX_BODY_BYTES:
            position = f"{'page' if isinstance(pager.rule, Pages) else 'cursor'} {pager.position}"
            note = f"stopped after {count(pages, 'page')}; there may be more, from {position}"
            return page | {"body": body, "truncated": True, "note": note}
