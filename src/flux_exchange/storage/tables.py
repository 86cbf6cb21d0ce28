"""The database schema. A `sealed` column is encrypted, and no other holds a secret.

Its table's `address` says what a row's value is sealed for. A change here needs a migration.
"""

from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

metadata = MetaData()

_SERIAL = BigInteger().with_variant(Integer, "sqlite")


def _key(name: str) -> Column[str]:
    return Column(name, Text, primary_key=True)


def _text(name: str) -> Column[str]:
    return Column(name, Text, nullable=False)


def _time(name: str) -> Column[int]:
    return Column(name, BigInteger, nullable=False)


def _part_of(table: str, name: str, *, key: bool = True) -> Column[str]:
    owner = ForeignKey(f"{table}.id", ondelete="CASCADE")
    return Column(name, Text, owner, primary_key=key, nullable=False)


vault = Table(
    "vault",
    metadata,
    _key("name"),
    Column("sealed", LargeBinary, nullable=False),
    info={"address": "vault/{name}"},
)

service_accounts = Table(
    "service_accounts",
    metadata,
    _key("tenant"),
    _key("id"),
    Column("token_sha256", Text, nullable=False, unique=True),
    _time("expires_at_ms"),
)

connections = Table(
    "connections",
    metadata,
    _key("id"),
    _text("tenant"),
    _text("connector"),
    _text("label"),
    UniqueConstraint("tenant", "connector", "label"),
)

credentials = Table(
    "credentials",
    metadata,
    _part_of("connections", "connection"),
    _key("name"),
    Column("sealed", LargeBinary, nullable=False),
    info={"address": "credentials/{connection}/{name}"},
)

settings = Table(
    "settings",
    metadata,
    _part_of("connections", "connection"),
    _key("service"),
    _key("binds"),
    Column("sealed", LargeBinary, nullable=False),
    info={"address": "settings/{connection}/{service}/{binds}"},
)

grants = Table(
    "grants", metadata, _key("tenant"), _key("connector"), Column("terms", JSON, nullable=False)
)

changes = Table(
    "changes",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    _text("tenant"),
    _text("principal"),
    _text("action"),
    _text("target"),
    _time("at_ms"),
    Index("changes_of_tenant", "tenant", "id"),
)

executions = Table(
    "executions",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    _text("tenant"),
    _text("principal"),
    _text("operation"),
    Column("connection", Text),
    Column("key", Text),
    Column("input_mac", Text),
    _text("outcome"),
    Column("status", Integer),
    _time("at_ms"),
    Column("took_ms", Integer),
    Column("sealed", LargeBinary),
    UniqueConstraint("tenant", "principal", "key"),
    Index("executions_of_tenant", "tenant", "id"),
    info={"address": "executions/{id}"},
)

channels = Table(
    "channels",
    metadata,
    _key("id"),
    _text("tenant"),
    _part_of("connections", "connection", key=False),
    _text("binding"),
    Column("events", JSON, nullable=False),
)

events = Table(
    "events",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    _part_of("channels", "channel", key=False),
    _text("event"),
    Column("delivery", Text),
    _time("received_at_ms"),
    Column("sealed", LargeBinary),
    UniqueConstraint("channel", "delivery"),
    Index("events_of_channel", "channel", "id"),
    info={"address": "events/{channel}/{delivery}"},
    sqlite_autoincrement=True,
)

workflows = Table(
    "workflows",
    metadata,
    _key("tenant"),
    _key("id"),
    _text("title"),
    _text("source"),
    Column("revision", Integer, nullable=False),
)

workflow_versions = Table(
    "workflow_versions",
    metadata,
    _key("tenant"),
    _key("workflow_id"),
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("revision", Integer, nullable=False),
    _text("title"),
    _text("source"),
    Column("contract", JSON, nullable=False),
    _time("published_at_ms"),
)

workflow_runs = Table(
    "workflow_runs",
    metadata,
    _key("id"),
    _text("tenant"),
    _text("workflow_id"),
    Column("version", Integer, nullable=False),
    _text("status"),
    _time("created_at_ms"),
    Column("events", JSON, nullable=False),
    Column("sealed", LargeBinary),
    Index("workflow_runs_of_tenant", "tenant", "created_at_ms"),
    info={"address": "workflow_runs/{id}"},
)
