"""The `[spec]` and `[patch]` tables of a definition file, which are used only while loading."""

from typing import Literal, TypeAlias, get_args

from msgspec import field

from flux.lang.effects import Idempotency
from flux.values import Json, Object
from flux_connectors.definition import (
    DEFAULT,
    Alternative,
    Direction,
    Method,
    Provider,
    Quirks,
    Risk,
    SemanticEffect,
    Table,
)

Position: TypeAlias = Literal["path", "query", "header", "body"]
POSITIONS: tuple[Position, ...] = get_args(Position)


class Spec(Table, frozen=True, kw_only=True):
    path: str
    service: str = DEFAULT
    sha256: str | None = None
    source_url: str | None = None
    upstream_version: str | None = None
    fetched_at: str | None = None


class Selection(Table, frozen=True, kw_only=True):
    service: str | None = None
    path_prefix: str = ""
    methods: tuple[Method, ...] = ()
    risk: Risk | None = None
    idempotency: Idempotency | None = None
    expose: bool | None = None


class Naming(Table, frozen=True, kw_only=True):
    rule: Literal["kebab"] = "kebab"
    prefix: str = ""
    pin: dict[str, str | dict[str, str]] = field(default_factory=dict)
    """By `operationId`, or by service and then by `operationId`."""


class Correction(Table, frozen=True, kw_only=True):
    """A change to one parameter, or a parameter that the vendor's document lacks."""

    name: str
    position: Position | None = None
    within: Position | None = field(default=None, name="in")
    wire: str | None = None
    description: str | None = None
    required: bool | None = None
    schema: Object | None = None


class Corrections(Table, frozen=True, kw_only=True):
    path: tuple[Correction, ...] = ()
    query: tuple[Correction, ...] = ()
    header: tuple[Correction, ...] = ()
    body: tuple[Correction, ...] = ()
    body_schema: Object | None = None
    body_encoding: Literal["json", "form"] | None = None
    const_headers: dict[str, str] = field(default_factory=dict)


class Override(Table, frozen=True, kw_only=True):
    """A `[[patch.operations]]` table. The keys from `id` on are those of an operation."""

    select: str
    service: str | None = None
    rename: str | None = None
    defer: str | bool = False
    omit: tuple[str, ...] | dict[Position, tuple[str, ...]] | bool = ()
    params: tuple[Correction, ...] | Corrections = ()
    id: str | None = None
    method: Method | None = None
    path: str | None = None
    direction: Direction | None = None
    risk: Risk | None = None
    idempotency: Idempotency | None = None
    description: str | None = None
    repeatable_because: str | None = None
    semantic_effects: tuple[SemanticEffect, ...] | None = None
    expose: bool | None = None
    auth: tuple[Alternative, ...] | None = None
    response_schema: Object | None = None
    quirks: Quirks | None = None


class Patch(Table, frozen=True, kw_only=True):
    select: tuple[Selection, ...] | Selection = ()
    naming: Naming = field(default_factory=Naming)
    directions: dict[str, Direction | dict[str, Direction]] = field(default_factory=dict)
    operations: tuple[Override, ...] = ()


class DefinitionFile(Provider, frozen=True, kw_only=True):
    spec: tuple[Spec, ...] | Spec = ()
    patch: Patch | None = None
    graphs: Json = None
