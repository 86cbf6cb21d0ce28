"""Verification, parsing and deduplication of a vendor's webhooks and socket messages.

Whoever replays a request can change any header that the signature leaves out, so no such header
affects a delivery's identity, or how its body is read.
"""

import base64
import hmac
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from urllib.parse import parse_qsl

import msgspec
from msgspec import Struct

from flux.envelope.validation import is_valid
from flux.exceptions import Denied, InvalidValue
from flux.lang.semantics import lookup
from flux.values import DEEPEST, Json, Object, hash_bytes, is_too_deep, to_text
from flux_connectors.definition import Channel, Event, Hmac, Provider, Selector, Signed

_PLACEHOLDER = re.compile(r"\{(body|sorted_form|timestamp|url)\}")
_UNIX_SECONDS = re.compile(r"[1-9][0-9]{0,11}")
_STEP = re.compile(r"[^.\[\]]+")
_FORM = "application/x-www-form-urlencoded"
_MOST_FIELDS = 1000


class Request(Struct, frozen=True):
    url: str
    """As the vendor called it, with its query."""
    headers: Mapping[str, str]
    body: bytes


class Delivery(Struct, frozen=True):
    event: str | None
    """None if it starts nothing."""
    identity: str | None
    """Deliveries that share it count once. Set without an event if a replay could pass for one."""
    payload: Json = None


class Challenge(Struct, frozen=True):
    """Slack's test of an address before it sends events. The answer is `{"challenge": …}`."""

    challenge: str


def signature_of(channel: Channel) -> Hmac | None:
    """Its `secret` names the credential that `receive` needs."""
    return channel.verification.hmac if isinstance(channel.verification, Signed) else None


def receive(
    provider: Provider, channel: Channel, request: Request, secret: str | None, now: float
) -> Delivery | Challenge:
    """Raises Denied for a forged or stale request, and InvalidValue for an unreadable body."""
    headers = {name.lower(): value for name, value in request.headers.items()}
    terms = signature_of(channel)
    signed = verify(terms, request, secret, now) if terms else None
    is_whole = terms is None or "{body}" in terms.signed
    body = _body(request.body, headers) if is_whole else _form(request.body)
    match body:
        case {"type": "url_verification", "challenge": str(challenge)}:
            return Challenge(challenge)
    identity = _identity(channel.delivery_id, headers, body)
    # A sorted form does not sign where one field ends, so an id in it could be cut elsewhere.
    if signed and not (identity and is_whole and not _is_header(channel.delivery_id)):
        identity = signed
    if event := _event(provider, channel, headers, body):
        return Delivery(event, identity, _payload(channel, body))
    may_pass = signed and (_is_header(channel.discriminator) or not is_whole)
    return Delivery(None, identity if may_pass else None)


def read_message(provider: Provider, channel: Channel, message: bytes) -> Delivery:
    """One from a socket, whose connection vouches for it. Raises InvalidValue."""
    body = _json(message)
    if event := _event(provider, channel, {}, body):
        return Delivery(event, _identity(channel.delivery_id, {}, body), _payload(channel, body))
    return Delivery(None, None)


def verify(terms: Hmac, request: Request, secret: str | None, now: float) -> str:
    """A hash of all that was signed but the time, which an honest retry changes. Raises Denied."""
    headers = {name.lower(): value.strip() for name, value in request.headers.items()}
    offered = headers.get(terms.header.lower())
    if not offered:
        raise Denied(f"the request has no {terms.header} header")
    stamp = headers.get(terms.timestamp.name.lower(), "") if terms.timestamp else ""
    parts = {"body": request.body, "url": request.url.encode(), "timestamp": stamp.encode()}
    if "{sorted_form}" in terms.signed:
        parts["sorted_form"] = _sorted_form(request.body)
    key = (secret or "").strip().encode()
    mac = hmac.digest(key, _filled(terms.signed, parts), terms.algorithm)
    if terms.encoding == "hex":
        expected, offered = (terms.prefix + mac.hex()).lower(), offered.lower()
    else:
        expected = terms.prefix + base64.b64encode(mac).decode()
    if not (hmac.compare_digest(expected.encode(), offered.encode()) and key):
        raise Denied("the signature is wrong")
    if terms.tolerance and abs(now - _seconds(terms, stamp)) > terms.window:
        raise Denied(f"the request's time is more than {terms.tolerance} from ours")
    return "signed:" + hash_bytes(_filled(terms.signed, parts | {"timestamp": b""}))


def _filled(template: str, parts: Mapping[str, bytes]) -> bytes:
    pieces = enumerate(_PLACEHOLDER.split(template))
    return b"".join(parts[piece] if index % 2 else piece.encode() for index, piece in pieces)


def _sorted_form(body: bytes) -> bytes:
    try:
        return "".join(name + value for name, value in sorted(_fields(body))).encode()
    except InvalidValue as error:
        raise Denied(f"the signature cannot be checked: {error}") from None


def _seconds(terms: Hmac, stamp: str) -> float:
    if terms.timestamp_format == "rfc3339":
        with suppress(ValueError):
            if (moment := datetime.fromisoformat(stamp.upper())).tzinfo:
                return moment.timestamp()
    elif _UNIX_SECONDS.fullmatch(stamp):
        return int(stamp)
    raise Denied(f"the request's time is not written as {terms.timestamp_format}")


def _body(body: bytes, headers: Mapping[str, str]) -> Json:
    is_form = headers.get("content-type", "").lower().startswith(_FORM)
    try:
        return _json(body)
    except InvalidValue:
        if not is_form or body.lstrip().startswith((b"{", b"[")):
            raise
    match form := _form(body):
        case {"payload": str(wrapped)} if len(form) == 1 and wrapped.startswith("{"):
            return _json(wrapped.encode())  # As GitHub and Slack put JSON in a form.
    return form


def _json(text: bytes) -> Json:
    try:
        value: Json = msgspec.json.decode(text.decode("utf-8-sig"))
        if not is_too_deep(value):
            return value
    except (UnicodeDecodeError, msgspec.DecodeError):
        raise InvalidValue("the body is not JSON in UTF-8") from None
    except RecursionError:
        pass
    raise InvalidValue(f"the body is nested more than {DEEPEST} deep")


def _fields(body: bytes) -> list[tuple[str, str]]:
    try:
        return parse_qsl(body.decode(), True, errors="strict", max_num_fields=_MOST_FIELDS)
    except ValueError:
        problem = f"the body is not a form in UTF-8 of at most {_MOST_FIELDS:,} fields"
        raise InvalidValue(problem) from None


def _form(body: bytes) -> Object:
    """A repeated field is a list."""
    values: dict[str, list[Json]] = {}
    for name, value in _fields(body):
        values.setdefault(name, []).append(value)
    return {name: each if each[1:] else each[0] for name, each in values.items()}


def _event(
    provider: Provider, channel: Channel, headers: Mapping[str, str], body: Json
) -> str | None:
    """Of those that match, the one with the most conditions, and then the first."""
    kind = _selected(channel.discriminator, headers, body)
    matching = [
        event
        for event in provider.events
        if event.service == channel.service and event.name in channel.events
        if channel.discriminator is None or kind == (event.wire_value or event.name)
        if all(_holds(wanted, _at(body, path)) for path, wanted in _conditions(event).items())
    ]
    return max(matching, key=lambda event: len(_conditions(event))).name if matching else None


def _conditions(event: Event) -> Object:
    """By path. What is no table is a condition on the whole body, and so is never just ignored."""
    if event.when is None:
        return {}
    return event.when if isinstance(event.when, dict) else {"": event.when}


def _holds(wanted: Json, found: Json) -> bool:
    return is_valid(wanted if isinstance(wanted, dict) else {"const": wanted}, found)


def _payload(channel: Channel, body: Json) -> Json:
    return {name: _at(body, path) for name, path in channel.payload.items()} or body


def _identity(selector: Selector | None, headers: Mapping[str, str], body: Json) -> str | None:
    id = _selected(selector, headers, body)
    return "id:" + hash_bytes(id.encode()) if id else None


def _is_header(selector: Selector | None) -> bool:
    return selector is not None and selector.source == "header"


def _selected(selector: Selector | None, headers: Mapping[str, str], body: Json) -> str | None:
    if selector is None:
        return None
    found = headers.get(selector.name.lower()) if _is_header(selector) else _at(body, selector.name)
    return None if found is None else to_text(found)


def _at(value: Json, path: str) -> Json:
    for step in _STEP.findall(path):
        value = lookup(value, step) if isinstance(value, dict | list) else None
    return value
