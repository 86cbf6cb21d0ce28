"""The audit log. An entry is written in the same transaction as the change that it records."""

from flux.journal.records import now_ms
from flux_exchange.principals import Principal
from flux_exchange.storage.database import Transaction
from flux_exchange.storage.tables import changes


def record_change(db: Transaction, by: Principal, action: str, target: str) -> None:
    """`target` names what was changed, and never holds a value."""
    row = {"tenant": by.tenant, "principal": str(by), "action": action, "target": target}
    db.execute(changes.insert(), row | {"at_ms": now_ms()})
