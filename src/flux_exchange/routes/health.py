"""Routes for the health check, the audit log and the executions; and the hourly sweep."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import JSONResponse
from sqlalchemy import Table, select

from flux.values import Object
from flux_exchange import executions
from flux_exchange.events.store import expire
from flux_exchange.exchange import Exchange
from flux_exchange.principals import Principal
from flux_exchange.problems import Problem
from flux_exchange.routes.access import Operator, Service
from flux_exchange.storage import tables
from flux_exchange.storage.database import Transaction
from flux_exchange.workflows.store import fail_cut_runs

router = APIRouter()

_SWEEP_SECONDS = 3600
_CHANGE = ("id", "at_ms", "principal", "action", "target")
_EXECUTION = ("id", "principal", "operation", "connection", "outcome", "status", "at_ms", "took_ms")


@asynccontextmanager
async def running(exchange: Exchange) -> AsyncIterator[None]:
    def prune(db: Transaction) -> None:
        executions.prune(db, exchange.deployment.keep_days)

    sweeps = (executions.forget_results, prune, expire)

    async def sweep() -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            for each in sweeps:
                with suppress(Problem):
                    await exchange.database.run(each)

    exchange.database.prepare(fail_cut_runs, exchange.vault)
    for each in (executions.mark_interrupted, *sweeps):
        exchange.database.prepare(each)
    sweeping = asyncio.create_task(sweep())
    try:
        yield
    finally:
        sweeping.cancel()


@router.get("/health")
async def health(exchange: Service) -> JSONResponse:
    """It is 503 while the database is away."""
    await exchange.database.run(lambda db: db.scalar(select(1)))
    return JSONResponse({"status": "ok"})


@router.get("/api/changes")
async def list_changes(
    exchange: Service,
    by: Operator,
    before: Annotated[int | None, Query(ge=1)] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> JSONResponse:
    """The newest first. For the next page, give the last `id` as `before`."""
    found = await exchange.database.run(_newest, tables.changes, _CHANGE, by, before, limit)
    return JSONResponse({"changes": found})


@router.get("/api/executions")
async def list_executions(
    by: Operator,
    exchange: Service,
    before: Annotated[int | None, Query(ge=0, lt=2**63)] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> Object:
    """The newest first. `next` is the `before` of the following page, if there is one."""
    table = tables.executions
    found = await exchange.database.run(_newest, table, _EXECUTION, by, before, limit + 1)
    return {"executions": found[:limit], "next": found[limit - 1]["id"] if found[limit:] else None}


def _newest(
    db: Transaction, log: Table, shown: Sequence[str], by: Principal, before: int | None, limit: int
) -> list[Object]:
    query = select(*log.c[tuple(shown)]).filter_by(tenant=by.tenant).order_by(log.c.id.desc())
    query = query if before is None else query.where(log.c.id < before)
    if log is tables.executions:
        query = query.where(log.c.outcome != executions.PRUNED)
    return [row._asdict() for row in db.execute(query.limit(limit))]
