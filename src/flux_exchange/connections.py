"""A tenant's stored connections. Their credentials are read only to be sent to the vendor."""

from uuid import uuid4

from msgspec import Struct
from msgspec.structs import asdict, replace
from sqlalchemy import Table, bindparam, func, select

from flux_connectors.definition import Setting
from flux_connectors.setting_values import Connection
from flux_exchange.audit import record_change
from flux_exchange.principals import NAME, NAME_RULE, Principal
from flux_exchange.problems import Problem
from flux_exchange.storage.database import Transaction
from flux_exchange.storage.tables import channels, connections, credentials, settings
from flux_exchange.storage.vault import Vault

UNLABELLED = "default"
"""The label of a connection that was given none."""

_LIMITS_KIB = {"credentials": (8, 64), "settings": (1, 16)}
"""For one value, and for all of a tenant's."""

# Every invocation runs these, and building a statement takes longer than running it.
_ALL = select(connections).filter_by(tenant=bindparam("tenant")).order_by("connector", "label")
_OF_CONNECTOR = _ALL.filter_by(connector=bindparam("connector"))
_CREDENTIALS = select(credentials).filter_by(connection=bindparam("id"))
_SETTINGS = select(settings).filter_by(connection=bindparam("id"))


class Instance(Struct, frozen=True):
    """A connection, without its credentials and settings."""

    id: str
    tenant: str
    connector: str
    label: str

    def __str__(self) -> str:
        return f"{self.connector}/{self.label}"


def instances(db: Transaction, tenant: str, connector: str | None = None) -> list[Instance]:
    query, given = _OF_CONNECTOR if connector else _ALL, {"tenant": tenant, "connector": connector}
    return [Instance(*row) for row in db.execute(query, given)]


def pick(db: Transaction, tenant: str, connector: str, label: str | None) -> Instance:
    """The one of that label or, without a label, the only one."""
    found = [each for each in instances(db, tenant, connector) if label in (None, each.label)]
    if len(found) == 1:
        return found[0]
    if label is not None:
        raise Problem(404, error="no connection has that label", connector=connector, label=label)
    if found:
        error, code = "there are several connections; name one", "ambiguous_connection"
    else:
        error, code = "there is no connection", "disconnected"
    raise Problem(409, error=error, connector=connector, code=code)


def unseal(db: Transaction, vault: Vault, id: str) -> Connection:
    rows = db.execute(_CREDENTIALS, {"id": id})
    secret = {r.name: vault.open(r.sealed, f"credentials/{id}/{r.name}").decode() for r in rows}
    plain = {
        (r.service, r.binds): vault.open(r.sealed, f"settings/{id}/{r.service}/{r.binds}").decode()
        for r in db.execute(_SETTINGS, {"id": id})
    }
    return Connection(secret, plain)


def create(db: Transaction, by: Principal, connector: str, label: str) -> Instance:
    _check_free(db, by.tenant, connector, label)
    made = Instance(str(uuid4()), by.tenant, connector, label)
    record_change(db, by, "connection.create", str(made))
    db.execute(connections.insert(), asdict(made))
    return made


def rename(db: Transaction, by: Principal, instance: Instance, label: str) -> Instance:
    if label != instance.label:
        _check_free(db, by.tenant, instance.connector, label)
        record_change(db, by, "connection.rename", f"{instance} to {label}")
        db.execute(connections.update().filter_by(id=instance.id).values(label=label))
    return replace(instance, label=label)


def delete(db: Transaction, by: Principal, instance: Instance) -> None:
    if using := [*db.scalars(select(channels.c.id).filter_by(connection=instance.id))]:
        error = f"delete the channels that use this connection first: {', '.join(using)}"
        raise Problem(409, error=error, code="connection_in_use_by_channel", channels=using)
    record_change(db, by, "connection.delete", str(instance))
    db.execute(connections.delete().filter_by(id=instance.id))


def held(db: Transaction, id: str) -> set[str]:
    """The names of a connection's credentials."""
    return set(db.scalars(select(credentials.c.name).filter_by(connection=id)))


def supplied(db: Transaction, instance: Instance) -> set[tuple[str, str]]:
    """The service and the target of each of its settings."""
    rows = db.execute(select(settings).filter_by(connection=instance.id))
    return {(row.service, row.binds) for row in rows}


def put_credential(
    db: Transaction, vault: Vault, by: Principal, instance: Instance, name: str, value: str
) -> None:
    action = "credential.rotate" if name in held(db, instance.id) else "credential.add"
    record_change(db, by, action, f"{instance}/{name}")
    _put(db, vault, credentials, instance, value, name=name)


def put_setting(
    db: Transaction, vault: Vault, by: Principal, instance: Instance, setting: Setting, value: str
) -> None:
    record_change(db, by, "setting.set", f"{instance}/{setting.service}/{setting.binds}")
    _put(db, vault, settings, instance, value, service=setting.service, binds=setting.binds)


def clear_setting(db: Transaction, by: Principal, instance: Instance, setting: Setting) -> None:
    record_change(db, by, "setting.clear", f"{instance}/{setting.service}/{setting.binds}")
    key = {"connection": instance.id, "service": setting.service, "binds": setting.binds}
    db.execute(settings.delete().filter_by(**key))


def _check_free(db: Transaction, tenant: str, connector: str, label: str) -> None:
    if not NAME.fullmatch(label):
        raise Problem(422, error=f"a label is {NAME_RULE}")
    if label in (each.label for each in instances(db, tenant, connector)):
        error = f"{connector} already has a connection labelled {label}"
        raise Problem(409, error=error, connector=connector, label=label)


def _put(
    db: Transaction, vault: Vault, table: Table, instance: Instance, value: str, **key: str
) -> None:
    """A value past a limit ends the transaction, so the one that it was to replace stays."""
    each_kib, all_kib = _LIMITS_KIB[table.name]
    if len(plain := value.encode()) > each_kib * 1024:
        raise Problem(413, error=f"each of the {table.name} may take at most {each_kib} KiB")
    key = {"connection": instance.id, **key}
    sealed = vault.seal(plain, "/".join([table.name, *key.values()]))
    if not db.execute(table.update().filter_by(**key).values(sealed=sealed)).rowcount:
        db.execute(table.insert().values(sealed=sealed, **key))
    size = func.length(table.c.sealed) - (len(sealed) - len(plain))
    total = select(func.sum(size)).join_from(table, connections).filter_by(tenant=instance.tenant)
    if db.execute(total).scalar_one() > all_kib * 1024:
        raise Problem(413, error=f"a tenant's {table.name} may take at most {all_kib} KiB in all")
