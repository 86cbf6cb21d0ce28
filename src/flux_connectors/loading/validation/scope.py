"""A definition's declared names, and the checks that several of its tables share."""

import re
from collections.abc import Mapping, Sequence
from typing import TypeVar

from flux.envelope.validation import check_schema
from flux.exceptions import InvalidValue
from flux.values import Object
from flux_connectors.definition import (
    DEFAULT,
    Alternative,
    Channel,
    Credential,
    Event,
    Operation,
    Parameters,
    Placed,
    Provider,
    Service,
    Setting,
)
from flux_connectors.loading.problems import Report, entry_key
from flux_connectors.setting_bindings import VARIABLE

Named = TypeVar("Named", Service, Credential, Setting, Event, Channel)

TOKEN = r"[A-Za-z0-9!#$%&'*+.^_`|~-]+"
CONTROL = re.compile(r"[\x00-\x1f\x7f]")
FRAMING = {"host", "content-length", "transfer-encoding", "connection"}
_LIKE_A_SECRET = re.compile(r"(?i)^(bearer|basic) |\$\{|\{\{|\$secret")
_AUTHENTICATING = {"authorization", "proxy-authorization", "cookie"}


def keyed(table: str, entries: Sequence[Named]) -> list[tuple[str, Named]]:
    return [(entry_key(table, each.name, index), each) for index, each in enumerate(entries)]


def services_of(provider: Provider) -> list[str]:
    return list(dict.fromkeys(each.name for each in provider.services)) or [DEFAULT]


def slot(position: str, name: str) -> str:
    """A part of a request, spelled as in `binds` and so that equal slots compare equal."""
    return f"{position}.{name.lower() if position == 'header' else name}"


def slot_of(credential: Credential) -> str | None:
    match credential.scheme:
        case Placed(header=header) if header:
            return slot("header", header.name)
        case Placed(query=query) if query:
            return slot("query", query.name)
        case "bearer" | "basic":
            return "header.authorization"
    return None


def filled(provider: Provider, service: str, params: Parameters) -> dict[str, str]:
    """The slots of a request that no caller may fill, each with what does."""
    taken = {slot("header", name): "the connection" for name in FRAMING}
    for name in (*provider.const_headers, *params.const_headers):
        taken[slot("header", name)] = "const_headers"
    for setting in provider.config:
        for target in (setting.binds, *setting.also_binds) if setting.service == service else ():
            position, _, name = target.partition(".")
            taken[slot(position, name)] = f"the setting {setting.name!r}"
    return taken | {slot_of(each) or "": f"the credential {each.name!r}" for each in provider.auth}


def is_scalar(schema: Object) -> bool:
    """Whether it allows a value that a URL or a header can carry."""
    kinds = schema.get("type")
    kinds = [kind for kind in kinds if kind != "null"] if isinstance(kinds, list) else [kinds]
    return any(kind not in ("array", "object") for kind in kinds)


class Scope:
    def __init__(self, provider: Provider, report: Report) -> None:
        self.provider, self.report = provider, report
        self.services = services_of(provider)
        self.credentials = {each.name: each for each in provider.auth}
        self._operations = {each.id: each for each in provider.operations}

    def service(self, key: str, name: str) -> None:
        if name == DEFAULT and name not in self.services:
            self.report.problem(
                f"{key}.service", f"it is required: one of {', '.join(self.services)}"
            )
        else:
            self.report.resolves(f"{key}.service", name, self.services, "service")

    def operation(self, key: str, name: str) -> Operation | None:
        if not self.report.partial:
            self.report.resolves(key, name, self._operations, "operation")
        return self._operations.get(name)

    def credential(self, key: str, name: str) -> Credential | None:
        """It gives none whose scheme could not be read."""
        self.report.resolves(key, name, self.credentials, "credential")
        return self.credentials.get(name) if self.report.was_read(f"auth[{name}].scheme") else None

    def alternatives(self, key: str, alternatives: Sequence[Alternative] | None) -> None:
        for index, alternative in enumerate(alternatives or ()):
            at = f"{key}[{index}].credentials"
            if not alternative.credentials:
                self.report.problem(at, "it names no credential; `auth = []` means none")
            slots = []
            named = (self.credential(at, name) for name in alternative.credentials)
            for credential in filter(None, named):
                if credential.scheme == "signing":
                    self.report.problem(at, f"{credential.name!r} signs, and is never sent")
                elif used := slot_of(credential):
                    slots.append(used)
            if len(set(slots)) < len(slots):
                self.report.problem(at, "two of these would travel in the same place")

    def header(self, key: str, name: str) -> None:
        self.report.spelled(key, name, TOKEN, "a header's name")

    def constant_headers(self, key: str, headers: Mapping[str, str]) -> None:
        self.report.distinct(((f"{key}.{name}", name.lower()) for name in headers), "header")
        secrets = {word for each in self.provider.auth for word in (each.name, *each.env)}
        slots = [slot_of(each) for each in self.provider.auth]
        for name, value in headers.items():
            at = f"{key}.{name}"
            self.header(at, name)
            if name.lower() in (*FRAMING, "content-type"):
                self.report.problem(at, "this header is set when the request is built")
            elif name.lower() in _AUTHENTICATING or slot("header", name) in slots:
                self.report.problem(at, "this header authenticates; declare it in [[auth]]")
            elif CONTROL.search(value):
                self.report.problem(at, "it holds a newline or another control character")
            elif secrets & set(re.findall(r"[\w.-]+", value)) or _LIKE_A_SECRET.search(value):
                self.report.problem(at, "it is sent as written, and cannot hold a credential")

    def path(self, key: str, path: str) -> None:
        if not path.startswith("/"):
            self.report.problem(key, f"{path!r} must start with '/'")
        if re.search(r"[\s\x00-\x1f\x7f#\\{}]|/\.\.?(/|$)", VARIABLE.sub("x", path)):
            message = "holds a space, '#', '\\', a dot segment or an unpaired brace"
            self.report.problem(key, f"{path!r} {message}")

    def schema(self, key: str, schema: Object | None) -> None:
        try:
            check_schema(schema or {})
        except InvalidValue as error:
            self.report.problem(key, str(error))
