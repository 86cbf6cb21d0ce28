"""Service accounts. A token is shown once, and only its hash is stored."""

import secrets

from sqlalchemy import bindparam, select

from flux.auth.tickets import digest
from flux.journal.records import now_ms
from flux.values import Object
from flux_exchange.audit import record_change
from flux_exchange.principals import Principal
from flux_exchange.problems import Problem
from flux_exchange.storage.database import Transaction
from flux_exchange.storage.tables import service_accounts as accounts

PREFIX = "fxsa_"
_LONGEST_MS = 365 * 24 * 3600 * 1000
# A client that asks for the whole year may have a clock that is ahead of ours.
_SKEW_MS = 60_000


def create(db: Transaction, by: Principal, id: str, expires_at: int) -> str:
    """Gives its token."""
    now = now_ms()
    if not now < expires_at * 1000 <= now + _LONGEST_MS + _SKEW_MS:
        raise Problem(422, error="expires_at must be within the next 365 days, in Unix seconds")
    if db.execute(select(accounts.c.id).filter_by(tenant=by.tenant, id=id)).first():
        raise Problem(409, error="there is already a service account of that id", id=id)
    token = PREFIX + secrets.token_hex(32)
    record_change(db, by, "service_account.create", id)
    row = {"tenant": by.tenant, "id": id, "token_sha256": digest(token)}
    db.execute(accounts.insert(), row | {"expires_at_ms": expires_at * 1000})
    return token


def listed(db: Transaction, tenant: str) -> list[Object]:
    rows = db.execute(select(accounts).filter_by(tenant=tenant).order_by("id"))
    return [{"id": row.id, "expires_at": row.expires_at_ms // 1000} for row in rows]


def revoke(db: Transaction, by: Principal, id: str) -> None:
    record_change(db, by, "service_account.delete", id)
    if not db.execute(accounts.delete().filter_by(tenant=by.tenant, id=id)).rowcount:
        raise Problem(404, error="there is no such service account", id=id)


_BY_TOKEN = select(accounts).filter_by(token_sha256=bindparam("hash"))


def bearer_of(db: Transaction, token: str) -> Principal | None:
    row = db.execute(_BY_TOKEN, {"hash": digest(token)}).first()
    if row is None or row.expires_at_ms <= now_ms():
        return None
    return Principal("service_account", row.id, row.tenant)
