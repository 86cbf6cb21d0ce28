"""A tenant's event channels. A channel is created only if this deployment can run it."""

import secrets
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import select

from flux.values import suggestion
from flux_connectors.definition import Channel as Binding
from flux_connectors.definition import Provider
from flux_exchange.audit import record_change
from flux_exchange.connections import Instance
from flux_exchange.exchange import Exchange
from flux_exchange.principals import Principal
from flux_exchange.problems import Problem
from flux_exchange.storage.database import Transaction
from flux_exchange.storage.tables import channels, connections


class Channel(Struct, frozen=True):
    id: str
    tenant: str
    connection: str
    binding: str
    events: Sequence[str]
    connector: str
    label: str

    def __str__(self) -> str:
        return f"{self.connector}/{self.label}/{self.binding}/{self.id}"


def find(db: Transaction, /, **wanted: str) -> list[Channel]:
    """Those whose fields have these values."""
    columns = [channels.c[name] for name in ("id", "tenant", "connection", "binding", "events")]
    query = select(*columns, connections.c.connector, connections.c.label).join(connections)
    query = query.where(*(query.selected_columns[name] == it for name, it in wanted.items()))
    # PostgreSQL fails on a NUL, where it should find nothing.
    if any("\0" in value for value in wanted.values()):
        return []
    return sorted((Channel(**row._asdict()) for row in db.execute(query)), key=str)


def one(db: Transaction, /, **wanted: str) -> Channel:
    if found := find(db, **wanted):
        return found[0]
    raise Problem(404, error="there is no such channel")


def create(
    db: Transaction, by: Principal, on: Instance, binding: str, events: Sequence[str]
) -> Channel:
    id = f"ch_{secrets.token_hex(16)}"
    row = {"id": id, "tenant": by.tenant, "connection": on.id, "binding": binding, "events": events}
    db.execute(channels.insert(), row)
    made = one(db, id=id)
    record_change(db, by, "channel.create", str(made))
    return made


def change(db: Transaction, by: Principal, channel: Channel, events: Sequence[str]) -> Channel:
    record_change(db, by, "channel.change", str(channel))
    db.execute(channels.update().filter_by(id=channel.id).values(events=events))
    return replace(channel, events=events)


def delete(db: Transaction, by: Principal, id: str) -> None:
    record_change(db, by, "channel.delete", str(one(db, id=id, tenant=by.tenant)))
    db.execute(channels.delete().filter_by(id=id))


def runnable(exchange: Exchange, connector: str, name: str) -> Binding:
    """Raises a Problem that says why it cannot run here."""
    offered = exchange.provider(connector).channels
    known = {each.name: each for each in offered}
    if name not in known:
        hint = suggestion(name, known) or f"; it has {', '.join(known) or 'none'}"
        raise Problem(422, error=f"{connector} has no such binding{hint}")
    if sum(each.name == name for each in offered) > 1:
        raise Problem(422, error=f"several services of {connector} have {name}; rename one")
    binding = known[name]
    if binding.transport == "poll":
        raise Problem(422, error=f"{name} uses the poll transport, which Exchange cannot run")
    if binding.transport == "socket" and binding.connect is None:
        error = f"{name} is a socket with no `connect`, so only {connector}'s own client can run it"
        raise Problem(422, error=error)
    if binding.transport == "socket" and not exchange.deployment.is_single_tenant:
        error = f"{name} uses the socket transport, which runs only where there is a single tenant"
        raise Problem(409, error=error, code="runtime_refused")
    return binding


def binding_of(exchange: Exchange, channel: Channel) -> Binding:
    """With only the channel's events."""
    binding = runnable(exchange, channel.connector, channel.binding)
    return replace(binding, events=tuple(set(binding.events) & set(channel.events)))


def chosen_events(
    provider: Provider, binding: Binding, requested: Sequence[str] | None
) -> list[str]:
    if requested is None:
        defaults = {e.name for e in provider.events if e.default and e.service == binding.service}
        requested = [name for name in binding.events if name in defaults]
    if not requested or not set(requested) <= set(binding.events):
        raise Problem(422, error=f"events must be one or more of {', '.join(binding.events)}")
    return list(dict.fromkeys(requested))
