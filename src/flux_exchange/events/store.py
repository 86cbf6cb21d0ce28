"""The event store. An event is stored once, redacted and encrypted, before it is announced.

Retention empties a row and leaves it. So a replay is still known, and a gap can be reported.
"""

from uuid import uuid4

import msgspec
from msgspec import Struct
from sqlalchemy import func, select

from flux.journal.records import now_ms
from flux.secrets.registry import Secrets
from flux.values import Json
from flux_connectors.webhooks import Delivery
from flux_exchange.events.channels import Channel
from flux_exchange.exchange import Exchange
from flux_exchange.problems import Problem
from flux_exchange.storage.database import Transaction
from flux_exchange.storage.tables import channels, events
from flux_exchange.storage.vault import Vault

_RETENTION_MS = 7 * 24 * 3600 * 1000
_NO_EVENT = ""


class Stored(Struct, frozen=True):
    cursor: int
    event: str
    received_at_ms: int
    payload: Json


class Gap(Struct, frozen=True):
    """The events up to `cursor` are gone."""

    cursor: int


async def accept(exchange: Exchange, channel: str, delivery: Delivery, secrets: Secrets) -> None:
    """Stores an incoming event and, if it is new, announces it."""
    if delivery.event or delivery.identity:
        payload = msgspec.json.encode(secrets.redact(delivery.payload))
        if await exchange.database.run(_add, exchange.vault, channel, delivery, payload):
            exchange.announce(channel)


def _add(db: Transaction, vault: Vault, channel: str, delivery: Delivery, payload: bytes) -> bool:
    # The lock makes a channel's events commit in the order of their cursors.
    if not db.scalar(select(channels.c.id).filter_by(id=channel).with_for_update()):
        raise Problem(404, error="there is no such channel")
    identity = vault.fingerprint(f"{channel}/{delivery.identity or uuid4()}".encode())
    key = {"channel": channel, "delivery": identity}
    if db.scalar(select(events.c.id).filter_by(**key)):
        return False
    sealed = vault.seal(payload, f"events/{channel}/{identity}") if delivery.event else None
    row = {"event": delivery.event or _NO_EVENT, "received_at_ms": now_ms(), "sealed": sealed}
    db.execute(events.insert(), key | row)
    return sealed is not None


def last_cursor(db: Transaction, channel: Channel) -> int:
    return db.scalar(select(func.max(events.c.id)).filter_by(channel=channel.id)) or 0


def following(db: Transaction, vault: Vault, channel: Channel, cursor: int) -> Stored | Gap | None:
    """Of the events that the channel has now, since those are what a grant is checked for."""
    later = select(events).filter_by(channel=channel.id).order_by(events.c.id).limit(1)
    later = later.where(events.c.id > cursor, events.c.event.in_(channel.events))
    row = db.execute(later).first()
    if row is None:
        return None
    if row.sealed is None:
        kept = db.scalar(later.where(events.c.sealed.is_not(None)))
        lost = later.where(events.c.id < kept) if kept else later
        return Gap(db.scalars(lost.order_by(None).order_by(events.c.id.desc())).one())
    payload = vault.open(row.sealed, f"events/{channel.id}/{row.delivery}")
    return Stored(row.id, row.event, row.received_at_ms, msgspec.json.decode(payload))


def expire(db: Transaction) -> None:
    is_old = events.c.received_at_ms < now_ms() - _RETENTION_MS
    db.execute(events.update().where(is_old, events.c.sealed.is_not(None)).values(sealed=None))
