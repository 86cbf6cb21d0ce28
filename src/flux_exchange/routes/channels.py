"""Routes for event channels, and the start-up of their inbox and sockets."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Annotated, TypeAlias

import msgspec
from fastapi import APIRouter, Depends, Request
from msgspec import Struct
from starlette.requests import HTTPConnection

from flux.http import json_body
from flux.values import Object
from flux_connectors.webhooks import signature_of
from flux_exchange import connections
from flux_exchange.connections import Instance
from flux_exchange.events import channels, store
from flux_exchange.events.channels import Channel
from flux_exchange.events.sockets import Sockets, State
from flux_exchange.exchange import Exchange
from flux_exchange.problems import Problem
from flux_exchange.routes.access import Operator, Service, describes
from flux_exchange.storage.database import Transaction

router = APIRouter(prefix="/api/channels")


class NewChannel(Struct, forbid_unknown_fields=True):
    connector: str
    binding: str
    events: list[str] | None = None
    connection: str | None = None


class ChannelChange(Struct, forbid_unknown_fields=True):
    events: list[str]


class Events(Struct, frozen=True):
    inbox: store.Inbox
    sockets: Sockets


async def _events(request: HTTPConnection) -> Events:
    events: Events = request.app.state.channels
    return events


Running: TypeAlias = Annotated[Events, Depends(_events)]


@asynccontextmanager
async def running(exchange: Exchange) -> AsyncIterator[Events]:
    inbox = store.Inbox(exchange)
    async with aclosing(Sockets(exchange, inbox)) as sockets:
        for channel in exchange.database.prepare(channels.find):
            sockets.restart(channel)
        yield Events(inbox, sockets)


def webhook_url(request: Request, id: str) -> str:
    """From the deployment, since a vendor may sign it and anyone can write a Host header."""
    return f"{request.app.state.url}/api/webhooks/{id}"


@router.post("", status_code=201, openapi_extra=describes(NewChannel))
async def create_channel(
    request: Request, by: Operator, exchange: Service, events: Running
) -> Object:
    body = await json_body(request, NewChannel)
    binding = channels.runnable(exchange, body.connector, body.binding)
    chosen = channels.chosen_events(exchange.provider(body.connector), binding, body.events)

    def create(db: Transaction) -> Channel:
        instance = connections.pick(db, by.tenant, body.connector, body.connection)
        return channels.create(db, by, instance, binding.name, chosen)

    channel = await exchange.database.run(create)
    events.sockets.restart(channel)
    return await _entry(request, exchange, events, channel)


@router.get("")
async def list_channels(
    request: Request, by: Operator, exchange: Service, events: Running
) -> Object:
    found = await exchange.database.run(channels.find, tenant=by.tenant)
    return {"channels": [await _entry(request, exchange, events, each) for each in found]}


@router.get("/{id}")
async def get_channel(
    id: str, request: Request, by: Operator, exchange: Service, events: Running
) -> Object:
    channel = await exchange.database.run(channels.one, id=id, tenant=by.tenant)
    return await _entry(request, exchange, events, channel)


@router.put("/{id}", openapi_extra=describes(ChannelChange))
async def change_channel(
    id: str, request: Request, by: Operator, exchange: Service, events: Running
) -> Object:
    body = await json_body(request, ChannelChange)

    def change(db: Transaction) -> Channel:
        old = channels.one(db, id=id, tenant=by.tenant)
        binding = channels.runnable(exchange, old.connector, old.binding)
        chosen = channels.chosen_events(exchange.provider(old.connector), binding, body.events)
        return channels.change(db, by, old, chosen)

    channel = await exchange.database.run(change)
    events.sockets.restart(channel)
    events.inbox.announce(id)
    return await _entry(request, exchange, events, channel)


@router.delete("/{id}", status_code=204)
async def delete_channel(id: str, by: Operator, exchange: Service, events: Running) -> None:
    await exchange.database.run(channels.delete, by, id)
    events.sockets.stop(id)
    events.inbox.announce(id)


async def _entry(request: Request, exchange: Exchange, events: Events, channel: Channel) -> Object:
    entry: Object = {"id": channel.id, "connector": channel.connector, "connection": channel.label}
    entry |= {"binding": channel.binding, "events": channel.events}
    try:
        binding = channels.binding_of(exchange, channel)
    except Problem as problem:
        state = State("refused" if problem.status == 409 else "stopped", str(problem))
    else:
        state = events.sockets.states.get(channel.id, State("running"))
        if binding.transport == "webhook":
            entry["url"] = webhook_url(request, channel.id)
        on = Instance(channel.connection, channel.tenant, channel.connector, channel.label)
        terms = signature_of(binding)
        if terms and terms.secret not in await exchange.database.run(connections.held, on):
            state = State("refused", f"the connection lacks the credential {terms.secret}")
    return {**entry, **msgspec.to_builtins(state)}
