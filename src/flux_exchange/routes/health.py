"""Routes for the health check and the audit log, and the hourly sweep of expired data."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import JSONResponse
from sqlalchemy import select

from flux_exchange import executions
from flux_exchange.audit import changes_of
from flux_exchange.events.store import expire
from flux_exchange.exchange import Exchange
from flux_exchange.problems import Problem
from flux_exchange.routes.access import Operator, Service
from flux_exchange.workflows.store import fail_cut_runs

router = APIRouter()

_SWEEP_SECONDS = 3600
_SWEEPS = (executions.forget_results, expire)


@asynccontextmanager
async def running(exchange: Exchange) -> AsyncIterator[None]:
    async def sweep() -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            for each in _SWEEPS:
                with suppress(Problem):
                    await exchange.database.run(each)

    exchange.database.prepare(fail_cut_runs, exchange.vault)
    for each in (executions.mark_interrupted, *_SWEEPS):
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
    found = await exchange.database.run(changes_of, by.tenant, before, limit)
    return JSONResponse({"changes": found})
