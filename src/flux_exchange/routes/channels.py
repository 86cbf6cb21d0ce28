"""Routes for event channels and for the webhooks that feed them, and their sockets' start-up."""

import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

import msgspec
from fastapi import APIRouter, Request, Response
from msgspec import Struct
from starlette.responses import JSONResponse

from flux.exceptions import Denied, InvalidValue
from flux.http import json_body
from flux.values import Object
from flux_connectors import webhooks
from flux_connectors.calling.credentials import secrets_of
from flux_exchange import connections
from flux_exchange.events import channels, store
from flux_exchange.events.channels import Channel
from flux_exchange.events.sockets import Sockets, State
from flux_exchange.exchange import Exchange
from flux_exchange.problems import Problem
from flux_exchange.routes.access import Operator, Service, describes
from flux_exchange.storage.database import Transaction

router = APIRouter(prefix="/api")


class NewChannel(Struct, forbid_unknown_fields=True):
    connector: str
    binding: str
    events: list[str] | None = None
    connection: str | None = None


class ChannelChange(Struct, forbid_unknown_fields=True):
    events: list[str]


def _sockets(request: Request) -> Sockets:
    sockets: Sockets = request.app.state.channels
    return sockets


@asynccontextmanager
async def running(exchange: Exchange) -> AsyncIterator[Sockets]:
    async with aclosing(Sockets(exchange)) as sockets:
        for channel in exchange.database.prepare(channels.find):
            sockets.restart(channel)
        yield sockets


def _webhook_url(request: Request, id: str) -> str:
    """From the deployment, since a vendor may sign it and anyone can write a Host header."""
    return f"{request.app.state.url}/api/webhooks/{id}"


@router.post("/channels", status_code=201, openapi_extra=describes(NewChannel))
async def create_channel(request: Request, by: Operator, exchange: Service) -> Object:
    body = await json_body(request, NewChannel)
    binding = channels.runnable(exchange, body.connector, body.binding)
    chosen = channels.chosen_events(exchange.provider(body.connector), binding, body.events)

    def create(db: Transaction) -> Channel:
        instance = connections.pick(db, by.tenant, body.connector, body.connection)
        return channels.create(db, by, instance, binding.name, chosen)

    channel = await exchange.database.run(create)
    _sockets(request).restart(channel)
    return await _entry(request, exchange, channel)


@router.get("/channels")
async def list_channels(request: Request, by: Operator, exchange: Service) -> Object:
    found = await exchange.database.run(channels.find, tenant=by.tenant)
    return {"channels": [await _entry(request, exchange, each) for each in found]}


@router.get("/channels/{id}")
async def get_channel(id: str, request: Request, by: Operator, exchange: Service) -> Object:
    channel = await exchange.database.run(channels.one, id=id, tenant=by.tenant)
    return await _entry(request, exchange, channel)


@router.put("/channels/{id}", openapi_extra=describes(ChannelChange))
async def change_channel(id: str, request: Request, by: Operator, exchange: Service) -> Object:
    body = await json_body(request, ChannelChange)

    def change(db: Transaction) -> Channel:
        old = channels.one(db, id=id, tenant=by.tenant)
        binding = channels.runnable(exchange, old.connector, old.binding)
        chosen = channels.chosen_events(exchange.provider(old.connector), binding, body.events)
        return channels.change(db, by, old, chosen)

    channel = await exchange.database.run(change)
    _sockets(request).restart(channel)
    exchange.announce(id)
    return await _entry(request, exchange, channel)


@router.delete("/channels/{id}", status_code=204)
async def delete_channel(id: str, request: Request, by: Operator, exchange: Service) -> None:
    await exchange.database.run(channels.delete, by, id)
    _sockets(request).stop(id)
    exchange.announce(id)


@router.post("/webhooks/{id}", status_code=202)
async def receive(id: str, request: Request, exchange: Service) -> Response:
    # A signature authenticates the vendor, and 202 means that the event is stored.
    channel = await exchange.database.run(channels.one, id=id)
    provider, binding = exchange.provider(channel.connector), channels.binding_of(exchange, channel)
    if binding.transport != "webhook":
        raise Problem(404, error="there is no such channel")
    connection = await exchange.database.run(connections.unseal, exchange.vault, channel.connection)
    terms = webhooks.signature_of(binding)
    secret = connection.credentials.get(terms.secret) if terms else None
    if terms and not secret:
        raise Problem(503, error="the channel has no signing credential yet")
    query = request.scope["query_string"].decode("latin-1")
    url = _webhook_url(request, id) + (f"?{query}" if query else "")
    sent = webhooks.Request(url, request.headers, await request.body())
    try:
        delivery = webhooks.receive(provider, binding, sent, secret, time.time())
        secrets = secrets_of(provider, connection)
    except (Denied, InvalidValue) as error:
        raise Problem(401 if isinstance(error, Denied) else 400, error=str(error)) from None
    if isinstance(delivery, webhooks.Challenge):
        return JSONResponse({"challenge": secrets.redact(delivery.challenge)})
    await store.accept(exchange, id, delivery, secrets)
    return Response(status_code=202 if delivery.event else 204)


async def _entry(request: Request, exchange: Exchange, channel: Channel) -> Object:
    entry: Object = {"id": channel.id, "connector": channel.connector, "connection": channel.label}
    entry |= {"binding": channel.binding, "events": channel.events}
    try:
        binding = channels.binding_of(exchange, channel)
    except Problem as problem:
        state = State("refused" if problem.status == 409 else "stopped", str(problem))
    else:
        state = _sockets(request).states.get(channel.id, State("running"))
        if binding.transport == "webhook":
            entry["url"] = _webhook_url(request, channel.id)
        terms, id = webhooks.signature_of(binding), channel.connection
        if terms and terms.secret not in await exchange.database.run(connections.held, id):
            state = State("refused", f"the connection lacks the credential {terms.secret}")
    return {**entry, **msgspec.to_builtins(state)}
