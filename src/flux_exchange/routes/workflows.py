"""Routes for workflows and their runs. A draft is saved even with errors, so no edit is lost."""

import asyncio
from typing import Annotated, Literal, TypeAlias

import msgspec
from fastapi import APIRouter, Query, Request
from msgspec import Meta, Struct

from flux.http import json_body
from flux.http.rate_limit import TooManyRequests
from flux.lang.diagnostics import Diagnostic
from flux.values import Object
from flux_exchange import invoke
from flux_exchange.audit import record_change
from flux_exchange.principals import NAME, NAME_RULE
from flux_exchange.problems import Problem
from flux_exchange.routes.access import Operator, Service, by_hand, describes
from flux_exchange.workflows import entries, store
from flux_exchange.workflows.checking import examine
from flux_exchange.workflows.running import cancel, runs_under_way
from flux_exchange.workflows.store import Draft, Version

router = APIRouter(prefix="/api")

_Number: TypeAlias = Annotated[int, Meta(ge=0, lt=2**31)]
_Title: TypeAlias = Annotated[str, Meta(max_length=200, pattern=r"^[^\x00]*$")]
_LARGEST_SOURCE_KIB = 64


class Edit(Struct, forbid_unknown_fields=True):
    mode: Literal["source"]
    source: Annotated[str, Meta(pattern=r"^[^\x00]*$")]

    def __post_init__(self) -> None:
        if len(self.source.encode()) > _LARGEST_SOURCE_KIB * 1024:
            raise Problem(413, error=f"a source may take at most {_LARGEST_SOURCE_KIB} KiB")


class Creation(Struct, forbid_unknown_fields=True):
    id: str
    edit: Edit
    title: _Title = ""


class Saving(Struct):
    """Other fields are passed over, so that a draft can be sent back as it was read."""

    revision: _Number
    edit: Edit
    title: _Title = ""


class Trial(Struct):
    edit: Edit | None = None


class Publishing(Struct, forbid_unknown_fields=True):
    revision: _Number


class Start(Struct, forbid_unknown_fields=True):
    params: Object = {}
    version: _Number | None = None


@router.get("/workflows")
async def list_workflows(by: Operator, exchange: Service) -> Object:
    return {"workflows": [*map(_draft, await exchange.database.run(store.drafts, by.tenant))]}


@router.post("/workflows", status_code=201, openapi_extra=describes(Creation))
async def create_workflow(request: Request, by: Operator, exchange: Service) -> Object:
    body = await json_body(request, Creation)
    if not NAME.fullmatch(body.id):
        raise Problem(422, error=f"an id is {NAME_RULE}")
    new = Draft(body.id, body.title or body.id, body.edit.source)
    return _draft(await exchange.database.run(store.create, by, new))


@router.get("/workflows/{id}")
async def read_workflow(by: Operator, exchange: Service, id: str) -> Object:
    return _draft(await exchange.database.run(store.draft, by.tenant, id))


@router.put("/workflows/{id}", openapi_extra=describes(Saving))
async def save_workflow(request: Request, by: Operator, exchange: Service, id: str) -> Object:
    body = await json_body(request, Saving)
    edited = Draft(id, body.title, body.edit.source, body.revision)
    return _draft(await exchange.database.run(store.save, by, edited))


@router.delete("/workflows/{id}", status_code=204)
async def delete_workflow(by: Operator, exchange: Service, id: str) -> None:
    await exchange.database.run(store.delete, by, id)


@router.post("/workflows/{id}/validate", openapi_extra=describes(Trial))
async def validate_workflow(request: Request, by: Operator, exchange: Service, id: str) -> Object:
    """Checks the draft, or an edit of it. Nothing is stored."""
    draft = await exchange.database.run(store.draft, by.tenant, id)
    edit = (await json_body(request, Trial)).edit if await request.body() else None
    contract, problems = await asyncio.to_thread(examine, exchange, (edit or draft).source)
    found = {"diagnostics": _diagnostics(problems), "contract": msgspec.to_builtins(contract)}
    return {"valid": contract is not None, **found}


@router.post("/workflows/{id}/publish", status_code=201, openapi_extra=describes(Publishing))
async def publish_workflow(request: Request, by: Operator, exchange: Service, id: str) -> Object:
    revision = (await json_body(request, Publishing)).revision
    draft = await exchange.database.run(store.draft, by.tenant, id, revision)
    contract, problems = await asyncio.to_thread(examine, exchange, draft.source)
    if contract is None:
        raise Problem(422, error="the draft has errors", diagnostics=_diagnostics(problems))
    return _version(await exchange.database.run(store.publish, by, draft, contract))


@router.get("/workflows/{id}/versions")
async def list_versions(by: Operator, exchange: Service, id: str) -> Object:
    found = await exchange.database.run(store.versions, by.tenant, id)
    return {"versions": [*map(_version, found)]}


@router.post("/workflows/{id}/runs", status_code=202, openapi_extra=describes(Start))
async def start_run(request: Request, by: Operator, exchange: Service, id: str) -> Object:
    if runs_under_way(exchange) >= exchange.deployment.at_once:
        raise TooManyRequests(f"the limit is {exchange.deployment.at_once} runs at once")
    with request.app.state.operations.limiter.admit(by):
        body = await json_body(request, Start)
        run = await invoke.start_workflow(exchange, by, id, body.version, body.params)
    return await read_run(by, exchange, run)


@router.get("/workflow-runs")
@router.get("/workflows/{id}/runs", openapi_extra=by_hand(path="id"))
async def list_runs(
    request: Request,
    by: Operator,
    exchange: Service,
    before: str | None = None,
    limit: Annotated[int, Query(ge=1, le=100)] = 50,
) -> Object:
    """The newest first. `next` is the `before` of the following page, if there is one."""
    which = by.tenant, request.path_params.get("id"), before, limit + 1
    found = await exchange.database.run(store.runs, exchange.vault, *which)
    return {"runs": found[:limit], "next": found[limit - 1]["id"] if found[limit:] else None}


@router.get("/workflow-runs/{run}")
async def read_run(by: Operator, exchange: Service, run: str) -> Object:
    return await exchange.database.run(store.run, exchange.vault, by.tenant, run)


@router.post("/workflow-runs/{run}/cancel")
async def cancel_run(by: Operator, exchange: Service, run: str) -> Object:
    if (status := (await read_run(by, exchange, run))["status"]) != "running":
        raise Problem(409, error=f"the run has already ended: it is {status}")
    await exchange.database.run(record_change, by, "workflow.cancel", run)
    await cancel(exchange, run)
    return await read_run(by, exchange, run)


def _draft(draft: Draft) -> Object:
    edit = {"mode": "source", "source": draft.source}
    return {"id": draft.id, "title": draft.title, "revision": draft.revision, "edit": edit}


def _version(version: Version) -> Object:
    return {"operation": entries.operation_id(version.workflow_id), **msgspec.to_builtins(version)}


def _diagnostics(problems: list[Diagnostic]) -> list[Object]:
    return [
        {"line": p.at.line, "column": p.at.column, "severity": p.severity, "message": p.message}
        for p in problems
    ]
