"""Routes to list a client's operations and to invoke one, and the metrics of those invocations."""

import re
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager

import msgspec
from fastapi import APIRouter, Request, Response
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse

from flux.http import json_body
from flux.http.rate_limit import Quota, RateLimiter
from flux.values import Json, Object
from flux_exchange import catalogue
from flux_exchange import invoke as invoking
from flux_exchange.deployment import Deployment
from flux_exchange.exchange import Exchange
from flux_exchange.problems import Problem
from flux_exchange.routes.access import Anyone, Operator, Service, by_hand, describes, principal_of

router = APIRouter()

_KEY = re.compile(r"[A-Za-z0-9._:-]{1,128}")
_INVOKE = describes(Object) | by_hand(path="id", query="connection", header="Idempotency-Key")
_LABELLED = by_hand(path="label")


class Traffic(Collector):
    """The rate limiter of invocations, and their counts for Prometheus.

    Anyone may read those, so none names a tenant, principal or operation.
    """

    def __init__(self, limiter: RateLimiter) -> None:
        self.limiter = limiter
        self.answers = Counter({200: 0})
        """By the status that Exchange gave."""

    def collect(self) -> Iterator[Metric]:
        name = "flux_exchange_invocations"
        answered = CounterMetricFamily(name, "Invocations answered.", labels=["status"])
        for status, count in sorted(self.answers.items()):
            answered.add_metric([str(status)], count)
        yield answered
        yield GaugeMetricFamily(f"{name}_under_way", "Not yet answered.", self.limiter.under_way)
        yield CounterMetricFamily("process_cpu_seconds", "CPU time used.", time.process_time())


def quotas(deployment: Deployment) -> list[Quota]:
    own, total = deployment.calls_per_minute, deployment.total_per_minute
    at_once = deployment.at_once
    return [
        Quota(own, f"the limit is {own} calls a minute for one principal", seconds=60),
        Quota(total, f"the limit is {total} calls a minute in all", seconds=60, is_shared=True),
        Quota(at_once, f"the limit is {at_once} calls at once", is_shared=True),
    ]


@asynccontextmanager
async def running(exchange: Exchange) -> AsyncIterator[Traffic]:
    try:
        yield Traffic(RateLimiter(quotas(exchange.deployment)))
    finally:
        await exchange.drain()


@router.get("/api/catalogue/effective")
async def effective_catalogue(request: Request, by: Anyone, exchange: Service) -> Response:
    if request.query_params:
        raise Problem(400, error="this route takes no query")
    return _json(await exchange.database.run(catalogue.catalogue, exchange, by.tenant))


@router.post("/api/operations/{id}/invoke", openapi_extra=_INVOKE)
async def invoke(request: Request) -> Response:
    """The body is the operation's input. A vendor's 4xx or 5xx is a result too."""
    # It takes its parts by hand, since FastAPI's solving of them is a large share of a call.
    state = request.app.state
    traffic: Traffic = state.operations
    try:
        by = await principal_of(request)
        with traffic.limiter.admit(by):
            label, key, arguments = _label(request), _key(request), await json_body(request, Json)
            id = request.path_params["id"]
            answer = await invoking.invoke(state.exchange, by, id, label, arguments, key)
    except (Problem, HTTPException) as error:
        status = error.status if isinstance(error, Problem) else error.status_code
        traffic.answers[status] += 1
        raise
    traffic.answers[200] += 1
    return _json(answer)


@router.post("/api/connections/{connector}/verify")
@router.post("/api/connections/{connector}/instances/{label}/verify", openapi_extra=_LABELLED)
async def verify(request: Request, by: Operator, exchange: Service, connector: str) -> Object:
    with request.app.state.operations.limiter.admit(by):
        return await invoking.verify(exchange, by, connector, request.path_params.get("label"))


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> bytes:
    return generate_latest(request.app.state.operations)


def _label(request: Request) -> str | None:
    match request.query_params.multi_items():
        case []:
            return None
        case [("connection", str(label))]:
            return label
    raise Problem(400, error="the query may hold only `connection`, once")


def _key(request: Request) -> str | None:
    match request.headers.getlist("idempotency-key"):
        case []:
            return None
        case [str(key)] if _KEY.fullmatch(key):
            return key
    raise Problem(400, error="give one Idempotency-Key, of 1 to 128 letters, digits and `._:-`")


def _json(body: Object) -> Response:
    return Response(msgspec.json.encode(body), media_type="application/json")
