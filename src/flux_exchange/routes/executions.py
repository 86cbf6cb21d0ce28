"""The route that lists a tenant's invocations for its operators."""

from typing import Annotated

from fastapi import APIRouter, Query

from flux.values import Object
from flux_exchange import executions
from flux_exchange.routes.access import Operator, Service

router = APIRouter()


@router.get("/api/executions")
async def list_executions(
    by: Operator,
    exchange: Service,
    before: Annotated[int | None, Query(ge=0, lt=2**63)] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> Object:
    """The newest first. `next` is the `before` of the following page, if there is one."""
    found = await exchange.database.run(executions.page, by.tenant, before, limit + 1)
    return {"executions": found[:limit], "next": found[limit - 1]["id"] if found[limit:] else None}
