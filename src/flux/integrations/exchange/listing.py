"""Reads Exchange's effective catalogue. It is taken whole, or not at all."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from flux.envelope.validation import check_schema
from flux.exceptions import InvalidValue
from flux.values import Object

MOST_OPERATIONS = 2000

_NAME = r"\A(?=.{1,128}\Z)[A-Za-z0-9_][A-Za-z0-9_.-]*\Z"
_LABEL = r"\A[A-Za-z0-9_-]{1,64}\Z"
_AUTHORITY = ("tenant", "credential", "endpoint", "grant", "runtime", "instance")
"""What Exchange keeps to itself. One that lists any of it is not the service that we know."""


class Entry(Struct, frozen=True):
    """One operation, on one connection."""

    id: Annotated[str, Meta(pattern=_NAME)]
    risk: Literal["low", "medium", "high", "destructive"]
    idempotency: Literal["idempotent", "conditional", "non_idempotent", "not_idempotent"]
    input_schema: Object
    admitted: bool
    description: str = ""
    connection: Annotated[str, Meta(pattern=_LABEL)] | None = None
    connector: Annotated[str, Meta(pattern=_NAME)] | None = None
    direction: Literal["read", "write"] | None = None
    expose: bool = True

    @property
    def path(self) -> str:
        query = f"?connection={self.connection}" if self.connection else ""
        return f"/api/operations/{self.id}/invoke{query}"

    @property
    def reads(self) -> bool:
        """Where no direction is given, the risk tells: a write is never low."""
        return self.direction == "read" if self.direction else self.risk == "low"


class _Listing(Struct):
    generation: Annotated[str, Meta(pattern=r"\Asha256:[0-9a-f]{64}\Z")]
    operations: Annotated[list[Entry], Meta(max_length=MOST_OPERATIONS)]
    idempotency_keys: bool = False


class _Keys(Struct):
    operations: list[dict[str, Raw]]


def read_listing(body: bytes) -> tuple[dict[str, Entry], bool]:
    """The entries by their names here, and whether keys are honoured. Raises `InvalidValue`."""
    try:
        listing = msgspec.json.decode(body, type=_Listing)
        keys = set[str]().union(*msgspec.json.decode(body, type=_Keys).operations)
    except (ValueError, RecursionError) as error:
        raise InvalidValue(str(error)) from None
    if named := keys.intersection(_AUTHORITY):
        raise InvalidValue(f"an operation names its {min(named)}")
    uses, names = Counter(entry.id for entry in listing.operations), []
    for entry in listing.operations:
        _check(entry)
        label = uses[entry.id] > 1 and entry.connection
        names.append(f"{entry.id}__{label.replace('-', '_')}" if label else entry.id)
    for name, times in Counter(map(_spelling, names)).items():
        if times > 1:
            raise InvalidValue(f"two operations would be called {name}")
    return dict(zip(names, listing.operations, strict=True)), listing.idempotency_keys


def check_free(names: Iterable[str], taken: Iterable[str]) -> None:
    spellings = set(map(_spelling, taken))
    for name in names:
        if _spelling(name) in spellings:
            raise InvalidValue(f"there is already an operation called {name}")


def _spelling(name: str) -> str:
    """Rules ignore letter case, and a flow may write `.` for `-`."""
    return name.lower().replace(".", "-")


def _check(entry: Entry) -> None:
    if not entry.admitted:
        raise InvalidValue(f"{entry.id} is not admitted")
    if entry.input_schema.get("type", "object") != "object":
        raise InvalidValue(f"the input of {entry.id} is not an object")
    try:
        check_schema(entry.input_schema)
    except InvalidValue as error:
        raise InvalidValue(f"{entry.id}: {error}") from None
