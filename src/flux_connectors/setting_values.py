"""A connection, and validation of its settings: none can reach beyond its part of the request.

A value is checked when it is stored and again when it is used. No message quotes one.
"""

import re
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from flux.exceptions import InvalidValue
from flux.lang.functions.requests import url_segment
from flux.net.network import is_local, is_public
from flux.net.urls import as_address, parse_url
from flux_connectors.definition import Provider, Setting
from flux_connectors.setting_bindings import VARIABLE, bases_for, is_needed, positions, split_base

_LABEL = r"[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_FORMATS = {
    "text": (r".+", "text"),
    "subdomain": (_LABEL, "one label of a host's name, such as acme"),
    "hostname": (rf"{_LABEL}(\.{_LABEL})*", "a host's name, with no scheme, port or path"),
    "url": (r"(?i:https?)://\S+", "an http:// or https:// URL"),
    "origin": (r"(?i:https?)://[\w.:\[\]-]+/?", "an origin, such as https://example.com"),
    "email": (r"[^@\s]+@[^@\s]+", "an email address"),
    "token": (r"\S+", "a token, with no white space"),
}
_HOST_PART = re.compile(r"[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*")
_VENDOR_SUFFIX = re.compile(r"[^{}]*\.[A-Za-z][^{}]*")


class Connection(Struct, frozen=True):
    """The credentials and settings of one vendor account. Only code that sends holds them."""

    credentials: Mapping[str, str] = {}
    """By name."""
    settings: Mapping[tuple[str, str], str] = {}
    """By service, and by what the setting binds."""

    def __repr__(self) -> str:
        return f"Connection({', '.join(self.credentials)})"


class Missing(Struct, frozen=True):
    """A credential or a setting that a connection is missing."""

    kind: Literal["credential", "setting"]
    service: str
    name: str
    """A credential's name, or what a setting binds."""
    message: str


class MissingSettings(InvalidValue):
    """The connection is not complete enough for this call. Nothing was sent."""

    def __init__(self, lack: Missing) -> None:
        super().__init__(lack.message)
        self.lack = lack


def value_of(provider: Provider, setting: Setting, connection: Connection) -> str | None:
    """What is stored, or else the default. Raises `MissingSettings` if there must be one."""
    value = connection.settings.get((setting.service, setting.binds)) or setting.default
    if value is not None:
        check_setting(provider, setting, value)
        return value.removesuffix("/") if setting.format == "origin" else value
    if is_needed(setting):
        message = f"{provider.id} needs the setting {setting.name} ({setting.binds})"
        raise MissingSettings(Missing("setting", setting.service, setting.binds, message))
    return None


def check_setting(provider: Provider, setting: Setting, value: str) -> None:
    """Raises `InvalidValue` unless the value has its format, and is safe wherever it is used."""
    if rule := _unmet_rule(provider, setting, value):
        raise InvalidValue(f"the setting {setting.name} of {provider.id} must be {rule}")


def _unmet_rule(provider: Provider, setting: Setting, value: str) -> str | None:
    choices = [choice.value for choice in setting.choices]
    if choices:
        return None if value in choices else f"one of {', '.join(choices)}"
    if not value.strip() or not value.isprintable():
        return "one line of text that is not blank"
    pattern, description = _FORMATS[setting.format]
    if not re.fullmatch(pattern, value):
        return description
    for kind, name in positions(setting):
        rule = None
        if kind == "endpoint":
            bases = bases_for(provider, setting)
            faults = (_in_address(base, setting, f"{{{name}}}", value) for base in bases)
            rule = next(filter(None, faults), None)
        elif kind == "path":
            rule = _in_path(value)
        elif kind == "header" and not value.isascii():
            rule = "ASCII, since it goes in a header"
        elif kind == "username" and ":" in value:
            rule = "a user's name with no ':'"
        if rule:
            return rule
    return None


def _in_address(base: str, setting: Setting, variable: str, value: str) -> str | None:
    origin, path = split_base(base)
    if variable in path and (rule := _in_path(value)):
        return rule
    if variable not in origin or value == setting.default:
        return None
    after = origin.rpartition(variable)[2]
    is_bounded = VARIABLE.search(after) or _VENDOR_SUFFIX.fullmatch(after)
    is_port = origin.endswith(f":{variable}")
    if not (is_bounded or is_port or setting.approval == "operator"):
        return "declared with `choices`, or as an approved origin, since it decides the whole host"
    if origin == variable:
        return _as_origin(value)
    return None if _HOST_PART.fullmatch(value) else "made of letters, digits and - . _ alone"


def _as_origin(value: str) -> str | None:
    pattern, description = _FORMATS["origin"]
    try:
        url = parse_url(value)
    except InvalidValue:
        return description
    is_near = is_local(url.host) or (as_address(url.host) and not is_public(url.host))
    if url.scheme == "http" and not is_near:
        return "an https:// origin, unless it is localhost or a private address"
    return None if re.fullmatch(pattern, value) else description


def _in_path(value: str) -> str | None:
    try:
        url_segment.apply([value])
    except InvalidValue:
        return "one part of a path: not '.' or '..', and with no space or any of / ? # % \\ { }"
    return None
