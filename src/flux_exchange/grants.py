"""Grants: rules that admit operations by their declared risk and effects. The rest is refused."""

from collections.abc import Collection, Mapping
from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct, field
from sqlalchemy import bindparam, select

from flux.lang.effects import Idempotency
from flux_connectors.definition import RISKS, Risk
from flux_exchange.audit import record_change
from flux_exchange.principals import Principal
from flux_exchange.problems import Problem
from flux_exchange.storage import tables
from flux_exchange.storage.database import Transaction

Effect: TypeAlias = Literal["network", "workspace_write", "process"]

_OF_TENANT = select(tables.grants.c.terms).filter_by(tenant=bindparam("tenant"))


class Facts(Struct, frozen=True):
    """The properties of an operation that a grant selects by."""

    id: str
    risk: Risk
    idempotency: Idempotency
    effects: frozenset[Effect] = frozenset({"network"})


class Selector(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    max_risk: Risk | None = None
    effects_within: tuple[Effect, ...] | None = None
    idempotency: Idempotency | None = None
    deny_ids: tuple[str, ...] = ()
    allow_ids: tuple[str, ...] = ()


class Inbound(Struct, frozen=True, forbid_unknown_fields=True):
    binding: str
    events: tuple[str, ...]


class Grant(Struct, frozen=True, forbid_unknown_fields=True):
    connector: str
    selector: Selector = field(default_factory=Selector)
    inbound: tuple[Inbound, ...] = ()

    def admits(self, facts: Facts) -> bool:
        terms = self.selector
        if facts.id in terms.deny_ids:
            return False
        return facts.id in terms.allow_ids or (
            RISKS.index(facts.risk) <= RISKS.index(terms.max_risk or RISKS[-1])
            and (terms.effects_within is None or facts.effects <= set(terms.effects_within))
            and terms.idempotency in (None, facts.idempotency)
        )

    def admits_events(self, binding: str, events: Collection[str]) -> bool:
        return any(e.binding == binding and set(events) <= set(e.events) for e in self.inbound)


def grants_of(db: Transaction, tenant: str) -> dict[str, Grant]:
    """By connector."""
    rows = db.execute(_OF_TENANT, {"tenant": tenant}).scalars()
    return {grant.connector: grant for grant in msgspec.convert(list(rows), list[Grant])}


def put(db: Transaction, by: Principal, grant: Grant) -> None:
    before = grants_of(db, by.tenant).get(grant.connector)
    if before != grant:
        _check_no_id_rules(before)
        record_change(db, by, "grant.set", grant.connector)
        key = {"tenant": by.tenant, "connector": grant.connector}
        db.execute(tables.grants.delete().filter_by(**key))
        db.execute(tables.grants.insert().values(terms=msgspec.to_builtins(grant), **key))


def remove(db: Transaction, by: Principal, connector: str) -> None:
    record_change(db, by, "grant.remove", connector)
    row = tables.grants.delete().filter_by(tenant=by.tenant, connector=connector)
    if not db.execute(row).rowcount:
        raise Problem(404, error="that connector has no grant", connector=connector)


def replace_all(db: Transaction, by: Principal, grants: Mapping[str, Grant]) -> None:
    for connector, before in grants_of(db, by.tenant).items():
        if connector not in grants:
            _check_no_id_rules(before)
            remove(db, by, connector)
    for grant in grants.values():
        put(db, by, grant)


def _check_no_id_rules(stored: Grant | None) -> None:
    """No request can state them, so none may drop them in passing."""
    if stored and (stored.selector.deny_ids or stored.selector.allow_ids):
        error = f"this would drop the id rules of the grant for {stored.connector}; remove it first"
        raise Problem(409, error=error, connector=stored.connector)
