"""The webhook route. A signature authenticates the vendor, and 202 means the event is stored."""

import time

from fastapi import APIRouter, Request, Response
from starlette.responses import JSONResponse

from flux.exceptions import Denied, InvalidValue
from flux_connectors import webhooks
from flux_connectors.calling.credentials import secrets_of
from flux_exchange.connections import unseal
from flux_exchange.events import channels, store
from flux_exchange.problems import Problem
from flux_exchange.routes.access import Service
from flux_exchange.routes.channels import webhook_url

router = APIRouter()


@router.post("/api/webhooks/{id}", status_code=202)
async def receive(id: str, request: Request, exchange: Service) -> Response:
    channel = await exchange.database.run(channels.one, id=id)
    provider, binding = exchange.provider(channel.connector), channels.binding_of(exchange, channel)
    if binding.transport != "webhook":
        raise Problem(404, error="there is no such channel")
    connection = await exchange.database.run(unseal, exchange.vault, channel.connection)
    terms = webhooks.signature_of(binding)
    secret = connection.credentials.get(terms.secret) if terms else None
    if terms and not secret:
        raise Problem(503, error="the channel has no signing credential yet")
    query = request.scope["query_string"].decode("latin-1")
    url = webhook_url(request, id) + (f"?{query}" if query else "")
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
