"""Invocation of a vendor's operation. A call is recorded before it is sent, and is sent once.

    look up → runtime → grant → connection → credentials → record → build → send → redact → record

A repeat under an idempotency key is answered before any of that: were it refused because a grant
has since gone, its caller would take it that nothing had been sent.
"""

import asyncio
import logging
import re
import time
from collections.abc import Awaitable, Callable
from functools import partial
from uuid import uuid4

import msgspec
from msgspec import Struct

from flux.exceptions import Denied, InvalidValue
from flux.ops.web.failures import pointed_at
from flux.values import Json, Object, to_json
from flux_connectors import calling
from flux_connectors.calling.sending import SendError, sender
from flux_connectors.setting_values import Connection
from flux_exchange import admission, connections, executions
from flux_exchange.exchange import Exchange, Target
from flux_exchange.executions import Attempt, Ending
from flux_exchange.grants import grants_of
from flux_exchange.principals import Principal
from flux_exchange.problems import Problem, fit_to_show, refusal
from flux_exchange.storage.database import Transaction
from flux_exchange.workflows import entries
from flux_exchange.workflows.running import Run

_ID = re.compile(r"[A-Za-z0-9._-]{1,128}")
_log = logging.getLogger("flux.exchange")


class _Call(Struct, frozen=True):
    attempt: Attempt
    label: str | None
    arguments: Json
    verifies: bool = False
    """Whether this is a connection's test read, which needs no grant."""
    version: int | None = None
    """Of a workflow, as is `run`."""
    run: str | None = None


class _Started(Struct, frozen=True):
    execution: int
    perform: Callable[[], Awaitable[Ending]]


async def invoke(
    exchange: Exchange,
    principal: Principal,
    operation_id: str,
    label: str | None,
    arguments: Json,
    key: str | None = None,
) -> Object:
    """The body of a 200. Raises `Problem`. Cancelling this leaves the call to go on."""
    name, mac = object(), None
    if key:
        name, request = (principal, key), (operation_id, label, arguments)
        mac = exchange.vault.fingerprint(msgspec.json.encode(request, order="sorted"))
        while first := exchange.tasks.get(name):
            await asyncio.wait([first])
    call = _Call(Attempt(principal, _recordable(operation_id), key, mac), label, arguments)
    return _unwrap(await asyncio.shield(exchange.detach(name, _perform(exchange, call))))


async def verify(exchange: Exchange, by: Principal, connector: str, label: str | None) -> Object:
    """Whether the vendor takes the connection. Nothing that the vendor says is passed on."""
    if not (read := exchange.provider(connector).verify):
        raise Problem(422, error=f"{connector} declares no read to verify a connection with")
    answer = await _perform(exchange, _Call(Attempt(by, read), label, {}, verifies=True))
    if isinstance(answer, Problem) and "refusal" in answer.fields:
        return {"ok": False, "status": None, "message": str(answer)}
    result = _unwrap(answer)
    reply = msgspec.json.decode(result["content"])
    status, message = reply["status"], f"{read} gave HTTP {reply['status']}"
    has_error = result["is_error"] or _holds_error(exchange.targets.get(read), reply["body"])
    if status < 300 and has_error:
        return {"ok": False, "status": status, "message": f"{message}, with an error in its body"}
    return {"ok": status < 300, "status": status, "message": message}


async def start_workflow(
    exchange: Exchange, by: Principal, id: str, version: int | None, params: Json
) -> str:
    """As `invoke`, but it gives the run's id as soon as the run is admitted."""
    attempt, run = Attempt(by, _recordable(entries.operation_id(id))), str(uuid4())
    call = _Call(attempt, None, params, version=version, run=run)
    started = await exchange.database.run(_begin, exchange, call)
    if isinstance(started, _Started):
        exchange.detach(object(), _finish(exchange, attempt, started))
    else:
        _unwrap(started)
    return run


async def _perform(exchange: Exchange, call: _Call) -> Object | Problem:
    try:
        started = await exchange.database.run(_begin, exchange, call)
    except Problem as problem:
        return problem
    if isinstance(started, _Started):
        return await _finish(exchange, call.attempt, started)
    return started


def _begin(db: Transaction, exchange: Exchange, call: _Call) -> _Started | Object | Problem:
    """A refusal is returned, since raising it would take its record back."""
    attempt, instance = call.attempt, None
    tenant, id = attempt.by.tenant, attempt.operation
    if attempt.key and (first := executions.first_answer(db, exchange.vault, attempt)):
        return first
    try:
        if (target := exchange.targets.get(id)) is None:
            return _begin_workflow(db, exchange, call)
        admission.check_runtime(target, id)
        if not call.verifies:
            admission.check_grant(grants_of(db, tenant), target.provider.id, target.facts, id)
        instance = connections.pick(db, tenant, target.provider.id, call.label)
        connection = admission.supplies(db, exchange, target, instance, id)
    except Problem as problem:
        executions.record_refusal(db, attempt, instance.label if instance else None, problem)
        return problem
    send = partial(_send, exchange, target, connection, call.arguments)
    return _Started(executions.record(db, attempt, instance.label), send)


def _begin_workflow(db: Transaction, exchange: Exchange, call: _Call) -> _Started:
    by, id = call.attempt.by, call.attempt.operation
    version = entries.published(db, by.tenant, id, call.version)
    entries.admit(db, exchange, by.tenant, version, call.label)
    run = Run(exchange, by, version, call.arguments, partial(invoke, exchange, by), call.run)
    run.record(db)
    return _Started(executions.record(db, call.attempt, None), run.perform)


async def _finish(exchange: Exchange, attempt: Attempt, started: _Started) -> Object | Problem:
    started_at = time.monotonic()
    try:
        ending = await started.perform()
    except Exception as error:  # Its message may hold a credential, and the call may have left.
        _log.error("%s failed with %s", attempt.operation, type(error).__name__)
        ending = Ending.of(refusal("transport", attempt.operation, "Exchange failed in the call"))
    took_ms = round((time.monotonic() - started_at) * 1000)
    try:
        done = exchange.vault, started.execution, attempt, ending, took_ms
        await exchange.database.run(executions.finish, *done)
    except Problem:  # A 503 would hide what has happened.
        _log.error("the outcome of execution %d could not be stored", started.execution)
    return ending.answer


async def _send(
    exchange: Exchange, target: Target, connection: Connection, arguments: Json
) -> Ending:
    operation = target.operation
    if not isinstance(arguments, dict):
        return Ending.of(refusal("refused", operation.id, "the input must be a JSON object"))
    send = sender(exchange.network, exchange.deployment.private_hosts)
    try:
        reply = await calling.call(target.provider, operation, arguments, connection, send)
    except (InvalidValue, Denied) as error:
        return Ending.of(refusal("refused", operation.id, str(error)))
    except SendError as error:
        unsent = not error.sent
        retryable = unsent or operation.is_idempotent
        problem = refusal("transport", operation.id, str(error), retryable=retryable, unsent=unsent)
        return Ending("unreachable" if unsent else "transport", problem)
    is_error = calling.has_failed(operation, reply)
    return Ending.answered(operation.id, to_json(reply), is_error, reply["status"])


def _holds_error(target: Target | None, body: Json) -> bool:
    """A `verify` read that has any message in its error envelope has refused the credential."""
    envelope = target and target.operation.quirks.error_envelope
    return bool(envelope and pointed_at(body, envelope.message_pointer))


def _unwrap(answer: Object | Problem) -> Object:
    if isinstance(answer, Problem):
        raise answer
    return answer


def _recordable(id: str) -> str:
    """The id, or `?` if it could be a value: the record must hold none."""
    return id if _ID.fullmatch(id) and fit_to_show(id) == id else "?"
