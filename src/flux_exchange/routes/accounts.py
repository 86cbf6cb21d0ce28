"""Routes for service accounts. They are for operators only, so a stolen token mints no other."""

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse
from msgspec import Struct

from flux.http import json_body
from flux_exchange import accounts
from flux_exchange.principals import NAME, NAME_RULE
from flux_exchange.problems import Problem
from flux_exchange.routes.access import UNCACHED, Operator, Service, describes

router = APIRouter(prefix="/api/service-accounts")


class NewAccount(Struct, forbid_unknown_fields=True):
    id: str
    expires_at: int


@router.post("", status_code=201, openapi_extra=describes(NewAccount))
async def create_service_account(request: Request, exchange: Service, by: Operator) -> JSONResponse:
    """The token is shown here, and never again."""
    new = await json_body(request, NewAccount)
    if not NAME.fullmatch(new.id):
        raise Problem(422, error=f"an id is {NAME_RULE}")
    token = await exchange.database.run(accounts.create, by, new.id, new.expires_at)
    return JSONResponse({"id": new.id, "token": token, "expires_at": new.expires_at}, 201, UNCACHED)


@router.get("")
async def list_service_accounts(exchange: Service, by: Operator) -> JSONResponse:
    found = await exchange.database.run(accounts.listed, by.tenant)
    return JSONResponse({"service_accounts": found})


@router.delete("/{id}", status_code=204)
async def revoke_service_account(id: str, exchange: Service, by: Operator) -> None:
    await exchange.database.run(accounts.revoke, by, id)
