"""The types of a provider definition. They are also the schema of its TOML file."""

import re
from collections.abc import Sequence
from typing import Literal, TypeAlias, get_args

from msgspec import Struct, field
from msgspec.structs import replace

from flux.lang.effects import Idempotency
from flux.values import Json, Object

Method: TypeAlias = Literal["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"]
Direction: TypeAlias = Literal["read", "write"]
Risk: TypeAlias = Literal["low", "medium", "high", "destructive"]
SemanticEffect: TypeAlias = Literal[
    "read",
    "model",
    "network",
    "write_file",
    "write_db",
    "send_external",
    "delete",
    "money",
    "human_visible",
]

RISKS: tuple[Risk, ...] = get_args(Risk)
"""From the least to the greatest."""

DEFAULT = "default"
"""The service of whatever names none."""


class Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Service(Table, frozen=True, kw_only=True):
    name: str
    description: str = ""
    base_url: str | None = None
    api_version: str | None = None
    tags: tuple[str, ...] = ()
    roles: tuple[Literal["llm_catalogue"], ...] = ()
    legacy: bool = False


class HeaderScheme(Table, frozen=True, kw_only=True):
    name: str
    prefix: str = ""


class QueryScheme(Table, frozen=True, kw_only=True):
    name: str


class Placed(Table, frozen=True, kw_only=True):
    """A credential sent in a header or in the query: exactly one of the two."""

    header: HeaderScheme | None = None
    query: QueryScheme | None = None


class Credential(Table, frozen=True, kw_only=True):
    name: str
    scheme: Literal["bearer", "basic", "signing"] | Placed
    env: tuple[str, ...]
    description: str = ""
    user_env: tuple[str, ...] = ()
    user_suffix: str = ""
    oauth2: Object | None = None


class Alternative(Table, frozen=True, kw_only=True):
    """Credentials that travel together."""

    credentials: tuple[str, ...]


class Choice(Table, frozen=True, kw_only=True):
    value: str
    label: str


class Setting(Table, frozen=True, kw_only=True):
    name: str
    label: str
    help: str
    binds: str
    service: str = DEFAULT
    also_binds: tuple[str, ...] = ()
    format: Literal["text", "subdomain", "hostname", "url", "origin", "email", "token"] = "text"
    required: bool = True
    secret: bool = False
    default: str | None = None
    example: str | None = None
    choices: tuple[Choice, ...] = ()
    approval: Literal["none", "operator"] = "none"
    docs_url: str | None = None


class Parameter(Table, frozen=True, kw_only=True):
    name: str
    schema: Object
    wire: str | None = None
    description: str = ""
    required: bool = False

    @property
    def on_wire(self) -> str:
        return self.wire or self.name


class Parameters(Table, frozen=True, kw_only=True):
    path: tuple[Parameter, ...] = ()
    query: tuple[Parameter, ...] = ()
    header: tuple[Parameter, ...] = ()
    body: tuple[Parameter, ...] = ()
    body_schema: Object | None = None
    body_encoding: Literal["json", "form"] = "json"
    const_headers: dict[str, str] = {}


class ErrorEnvelope(Table, frozen=True, kw_only=True):
    message_pointer: str
    code_pointer: str | None = None
    any_status: bool = False
    """Whether a message at `message_pointer` makes even a 2xx a failure."""


class Pages(Table, frozen=True, kw_only=True):
    page_param: str
    max_pages: int
    size_param: str | None = None
    page_size: int | None = None


class Cursors(Table, frozen=True, kw_only=True):
    cursor_param: str
    next_cursor_pointer: str
    max_pages: int


class Pagination(Table, frozen=True, kw_only=True):
    """Paging by number or by cursor: exactly one of the two."""

    page: Pages | None = None
    cursor: Cursors | None = None


class RateLimit(Table, frozen=True, kw_only=True):
    requests: int
    per_seconds: int
    bucket: str | None = None


class Quirks(Table, frozen=True, kw_only=True):
    error_envelope: ErrorEnvelope | None = None
    pagination: Pagination | None = None
    rate_limit: RateLimit | None = None


class Operation(Table, frozen=True, kw_only=True):
    id: str
    method: Method
    path: str
    direction: Direction
    risk: Risk
    idempotency: Idempotency
    service: str = DEFAULT
    description: str = ""
    repeatable_because: str | None = None
    semantic_effects: tuple[SemanticEffect, ...] = ()
    expose: bool = True
    auth: tuple[Alternative, ...] | None = None
    """None inherits the provider's, and an empty one means no authentication."""
    response_schema: Object | None = None
    params: Parameters = field(default_factory=Parameters)
    quirks: Quirks = field(default_factory=Quirks)

    @property
    def is_idempotent(self) -> bool:
        return self.idempotency == "idempotent"

    @property
    def error_at(self) -> str | None:
        """The JSON Pointer to where the body of a 2xx may hold an error."""
        envelope = self.quirks.error_envelope
        return envelope.message_pointer if envelope and envelope.any_status else None


class Event(Table, frozen=True, kw_only=True):
    name: str
    service: str = DEFAULT
    wire_value: str | None = None
    description: str = ""
    group: str = ""
    default: bool = True
    when: Json = None
    schema: Object | None = None


class Selector(Table, frozen=True, kw_only=True):
    """A header by its name, or a value in the body by its dotted path."""

    source: Literal["header", "body"]
    name: str


class Hmac(Table, frozen=True, kw_only=True):
    algorithm: Literal["sha1", "sha256"]
    encoding: Literal["hex", "base64"]
    header: str
    secret: str
    signed: str
    prefix: str = ""
    timestamp: Selector | None = None
    timestamp_format: Literal["unix_seconds", "rfc3339"] = "unix_seconds"
    tolerance: str | None = None

    @property
    def window(self) -> int:
        """The tolerance in seconds. It is 0 if that is absent or malformed."""
        found = re.fullmatch("([0-9]{1,9})([smh])", self.tolerance or "")
        return int(found[1]) * {"s": 1, "m": 60, "h": 3600}[found[2]] if found else 0


class Signed(Table, frozen=True, kw_only=True):
    hmac: Hmac


class Reply(Table, frozen=True, kw_only=True):
    operation: str
    result: str | None = None
    bind: dict[str, str] = {}


class Setup(Table, frozen=True, kw_only=True):
    steps: tuple[str, ...]
    docs_url: str | None = None


class Subscription(Table, frozen=True, kw_only=True):
    subscribe: str
    callback_param: str
    unsubscribe: str | None = None
    list: str | None = None


class Connect(Table, frozen=True, kw_only=True):
    path: str
    query: dict[str, str] = {}
    headers: dict[str, str] = {}
    auth: tuple[Alternative, ...] | None = None
    subprotocols: tuple[str, ...] = ()


class Channel(Table, frozen=True, kw_only=True):
    name: str
    transport: Literal["webhook", "socket", "poll"]
    service: str = DEFAULT
    events: tuple[str, ...] = ()
    description: str = ""
    discriminator: Selector | None = None
    delivery_id: Selector | None = None
    payload: dict[str, str] = {}
    payload_root: bool = False
    reply: Reply | None = None
    verification: Literal["none"] | Signed | None = None
    setup: Setup | None = None
    subscription: Subscription | None = None
    connect: Connect | None = None
    cursor: str | None = None
    interval: str | None = None


class Provider(Table, frozen=True, kw_only=True):
    id: str
    base_url: str
    vendor: str = ""
    description: str = ""
    authority: str | None = None
    api_version: str | None = None
    runtime: Literal["http", "socket", "process", "container", "plugin", "remote"] = "http"
    default_auth: tuple[Alternative, ...] = ()
    const_headers: dict[str, str] = {}
    verify: str | None = None
    services: tuple[Service, ...] = ()
    auth: tuple[Credential, ...] = ()
    config: tuple[Setting, ...] = ()
    operations: tuple[Operation, ...] = ()
    """With those selected from its OpenAPI files."""
    events: tuple[Event, ...] = ()
    channels: tuple[Channel, ...] = ()

    def service(self, name: str) -> Service:
        """With the provider's address and version, where it has none of its own."""
        own = next((each for each in self.services if each.name == name), Service(name=name))
        return replace(
            own,
            base_url=own.base_url or self.base_url,
            api_version=own.api_version or self.api_version,
        )

    def credential(self, name: str) -> Credential:
        return next(each for each in self.auth if each.name == name)

    def alternatives(self, own: Sequence[Alternative] | None) -> Sequence[Alternative]:
        return self.default_auth if own is None else own


def fields_of(table: Struct, *names: str) -> Object:
    """The named fields, as a dict."""
    return {name: getattr(table, name) for name in names}
