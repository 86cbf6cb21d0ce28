"""The audit log. An entry is written in the same transaction as the change that it records."""

from sqlalchemy import select

from flux.journal.records import now_ms
from flux.values import Object
from flux_exchange.principals import Principal
from flux_exchange.storage.database import Transaction
from flux_exchange.storage.tables import changes


def record_change(db: Transaction, by: Principal, action: str, target: str) -> None:
    """`target` names what was changed, and never holds a value."""
    row = {"tenant": by.tenant, "principal": str(by), "action": action, "target": target}
    db.execute(changes.insert(), row | {"at_ms": now_ms()})


def changes_of(db: Transaction, tenant: str, before: int | None, limit: int) -> list[Object]:
    query = select(*changes.c["id", "at_ms", "principal", "action", "target"])
    query = query.filter_by(tenant=tenant).order_by(changes.c.id.desc()).limit(limit)
    query = query.where(changes.c.id < before) if before else query
    return [row._asdict() for row in db.execute(query)]
