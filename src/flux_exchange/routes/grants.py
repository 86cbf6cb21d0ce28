"""Routes for grants. A request selects operations by what they declare, and never by their ids."""

from collections.abc import Collection

import msgspec
from fastapi import APIRouter, Request
from msgspec import Struct

from flux.http import json_body
from flux.values import Json, Object, suggestion
from flux_exchange import grants
from flux_exchange.exchange import Exchange
from flux_exchange.grants import Facts, Grant
from flux_exchange.problems import Problem
from flux_exchange.routes.access import Operator, Service, describes
from flux_exchange.routes.connectors import operation_entry
from flux_exchange.workflows import store
from flux_exchange.workflows.entries import facts_of

router = APIRouter(prefix="/api/grants")


class Grants(Struct, forbid_unknown_fields=True):
    grants: list[Grant]


class _Unchecked(Struct, forbid_unknown_fields=True):
    grants: list[Object]


@router.get("")
async def list_grants(by: Operator, exchange: Service) -> Object:
    stored = await exchange.database.run(grants.grants_of, by.tenant)
    listed = [
        msgspec.to_builtins(stored[name]) | ({} if exchange.defines(name) else {"defined": False})
        for name in sorted(stored)
    ]
    return {"grants": listed}


@router.put("", openapi_extra=describes(Grants))
async def replace_grants(request: Request, by: Operator, exchange: Service) -> Object:
    given: dict[str, Grant] = {}
    stored = await exchange.database.run(grants.grants_of, by.tenant)
    for terms in (await json_body(request, _Unchecked)).grants:
        grant = _grant(exchange, terms, stored.values())
        if given.setdefault(grant.connector, grant) is not grant:
            raise Problem(422, error=f"{grant.connector} has two grants, and may have only one")
    await exchange.database.run(grants.replace_all, by, given)
    return await list_grants(by, exchange)


@router.post("/preview", openapi_extra=describes(Grant))
async def preview_grant(request: Request, by: Operator, exchange: Service) -> Object:
    """What the grant would admit, and what it would not. Nothing is stored."""
    grant = _grant(exchange, await json_body(request, Object))
    sides: dict[str, list[Json]] = {"admits": [], "refuses": []}
    for facts, entry in await _operations(exchange, by.tenant, grant.connector):
        sides["admits" if grant.admits(facts) else "refuses"].append(entry)
    return {"connector": grant.connector, **sides}


@router.put("/{connector}", openapi_extra=describes(Grant))
async def set_grant(request: Request, by: Operator, exchange: Service, connector: str) -> Object:
    """Leaves the other connectors' grants alone, so two operators cannot undo each other."""
    terms = {"connector": connector} | await json_body(request, Object)
    stored = await exchange.database.run(grants.grants_of, by.tenant)
    grant = _grant(exchange, terms, stored.values())
    if grant.connector != connector:
        raise Problem(422, error="the path and the body name different connectors")
    await exchange.database.run(grants.put, by, grant)
    return await list_grants(by, exchange)


@router.delete("/{connector}", status_code=204)
async def remove_grant(by: Operator, exchange: Service, connector: str) -> None:
    await exchange.database.run(grants.remove, by, connector)


async def _operations(
    exchange: Exchange, tenant: str, connector: str
) -> list[tuple[Facts, Object]]:
    """A workflow has one, once it is published."""
    if provider := exchange.providers.get(connector):
        return [(exchange.targets[it.id].facts, operation_entry(it)) for it in provider.operations]
    workflow = connector.removeprefix("workflow.")
    if not (version := await exchange.database.run(store.version, tenant, workflow)):
        return []
    facts = facts_of(version)
    return [(facts, msgspec.to_builtins(facts) | {"description": version.title})]


def _grant(exchange: Exchange, terms: Object, stored: Collection[Grant] = ()) -> Grant:
    """One that is `stored` already passes, whatever has become of its definition."""
    terms = {key: value for key, value in terms.items() if key != "defined"}
    match terms:
        case {"selector": {"deny_ids": _} | {"allow_ids": _}}:
            raise Problem(422, error="a grant selects by risk, effects and idempotency, not by id")
        case {"selector": {"idempotency": "not_idempotent"} as selector}:
            terms = terms | {"selector": {**selector, "idempotency": "non_idempotent"}}
    try:
        grant = msgspec.convert(terms, Grant)
    except msgspec.ValidationError as error:
        raise Problem(422, error=f"the grant is not valid: {error}") from None
    if grant in stored:
        return grant
    provider = exchange.providers.get(grant.connector)
    if not exchange.defines(grant.connector):
        hint = suggestion(grant.connector, exchange.providers)
        raise Problem(422, error=f"there is no such connector{hint}", connector=grant.connector)
    declared = {each.name: each.events for each in provider.channels} if provider else {}
    for entry in grant.inbound:
        if entry.binding not in declared:
            has = ", ".join(declared) or "none"
            raise Problem(422, error=f"{grant.connector} has no such channel; it has {has}")
        if not entry.events or not set(entry.events) <= set(declared[entry.binding]):
            events = ", ".join(declared[entry.binding])
            raise Problem(422, error=f"for {entry.binding}, name one or more of: {events}")
    return grant
