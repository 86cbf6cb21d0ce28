"""One run of a workflow. Each of its calls is an invocation by the principal who started it, and so
is granted, recorded and redacted like any other. It has no file, process, model or secret.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, NoReturn, cast
from uuid import uuid4

import msgspec
from msgspec.structs import replace

from flux.envelope.operation import Call, Operation
from flux.exceptions import Denied, InDoubt, InvalidValue, JournalError, LimitReached, RunError
from flux.host.host import Host
from flux.host.run import Outcome
from flux.interpreter.flows import check_inputs
from flux.journal.records import now_ms
from flux.lang import tree
from flux.lang.check import load
from flux.lang.entries import entry_of
from flux.ops.web.failures import failure_of
from flux.system.base import System
from flux.values import Json, Object, to_json
from flux_exchange.exchange import Exchange
from flux_exchange.executions import Ending
from flux_exchange.principals import Principal
from flux_exchange.problems import Problem, fit_to_show, refusal
from flux_exchange.storage.database import Transaction
from flux_exchange.workflows import entries, store
from flux_exchange.workflows.checking import Callee, operation_of
from flux_exchange.workflows.store import Status, Version

MOST_SECONDS = 60.0
MOST_CALLS = 100
CLEAN_UP_SECONDS = 5.0
_LARGEST_RESULT_KIB = 256


class Run:
    """One run of a workflow. Making it checks its input, and raises `Problem`."""

    def __init__(
        self,
        exchange: Exchange,
        by: Principal,
        version: Version,
        inputs: Json,
        invoke: Callable[[str, str | None, Object], Awaitable[Object]],
        id: str | None = None,
    ) -> None:
        self._exchange, self._by, self._version = exchange, by, version
        self._inputs, self._invoke, self._id = inputs, invoke, id or str(uuid4())
        self._entry = entries.operation_id(version.workflow_id)
        self._operations = {
            name: operation_of(name, target, partial(self._hand_over, version.contract.calls[name]))
            for name, target in entries.targets_of(exchange, version).items()
        }
        signatures = {name: each.signature for name, each in self._operations.items()}
        self._program = load(version.source, version.workflow_id, signatures, stored=True)
        self._events: list[Object] = []
        self._calls = self._unsettled_writes = 0
        self._is_over = False
        try:
            if not isinstance(inputs, dict):
                raise InvalidValue("the input must be a JSON object")
            check_inputs(entry_of(self._program, None, ("flow",)), inputs)
        except InvalidValue as error:
            raise refusal("refused", self._entry, str(error)) from None

    def record(self, db: Transaction) -> None:
        store.begin_run(db, self._by.tenant, self._id, self._version)

    async def perform(self) -> Ending:
        self._loop = asyncio.get_running_loop()
        time = self._exchange.detach(("time", self._id), asyncio.sleep(MOST_SECONDS))
        return await self._exchange.detach(("run", self._id), self._within(time))

    async def _within(self, time: asyncio.Task[None]) -> Ending:
        """It stops when its `time` runs out, or is taken away."""
        stop = Future[None]()
        time.add_done_callback(lambda _: stop.set_result(None))
        try:
            outcome = await _run_isolated(self._program, self._operations, self._inputs, stop)
        except Exception as fault:  # Its words may hold a value.
            outcome = Outcome(None, "failed", error=f"Exchange failed with {type(fault).__name__}")
        finally:
            self._is_over = True
            time.cancel()
        status, result, error = self._ending(outcome, was_cancelled=time.cancelled())
        vault = self._exchange.vault
        await self._exchange.database.run(store.end_run, vault, self._id, status, result, error)
        if error and self._unsettled_writes:
            return Ending.of(refusal("transport", self._entry, error))
        answered = Ending.answered(self._entry, error or to_json(result), error is not None)
        return Ending(status, answered.answer)

    def _ending(
        self, outcome: Outcome | None, *, was_cancelled: bool
    ) -> tuple[Status, Json, str | None]:
        if outcome is None and was_cancelled:
            return "cancelled", None, "the run was cancelled"
        if outcome is None:
            return "failed", None, f"a workflow may run for {MOST_SECONDS:g} s at most"
        if outcome.status != "done":
            doubt = "a write may or may not have reached its vendor; see the run's events"
            return "failed", None, fit_to_show(outcome.error or doubt)
        if len(msgspec.json.encode(outcome.result)) > _LARGEST_RESULT_KIB * 1024:
            return "failed", None, f"a workflow's result may take {_LARGEST_RESULT_KIB} KiB at most"
        return "succeeded", outcome.result, None

    async def _hand_over(self, callee: Callee, call: Call) -> Json:
        """From the flow's thread to Exchange's."""
        if self._is_over:
            raise Denied("the run is over")
        called = asyncio.run_coroutine_threadsafe(self._call(callee, call), self._loop)
        return await asyncio.wrap_future(called)

    async def _call(self, callee: Callee, call: Call) -> Json:
        if self._calls >= MOST_CALLS:
            raise LimitReached(f"a workflow may make {MOST_CALLS} calls at most")
        self._calls += 1
        which = {"operation": callee.operation, "step": call.site.step}
        is_once_only = call.operation.idempotency != "idempotent"
        await self._note("call_started", which)
        self._unsettled_writes += is_once_only
        try:
            answer = await self._invoke(callee.operation, callee.label, call.arguments)
        except Problem as problem:
            await self._note("call_ended", which | {"outcome": Ending.of(problem).outcome})
            if problem.fields.get("sent") == "maybe" and is_once_only:
                raise InDoubt(str(problem)) from None
            self._unsettled_writes -= is_once_only
            kind = {403: Denied, 422: InvalidValue}.get(problem.status, RunError)
            raise kind(f"{callee.operation}: {problem}") from None
        self._unsettled_writes -= is_once_only
        reply = msgspec.json.decode(answer["content"])
        await self._note("call_ended", which | {"outcome": "answered", "status": reply["status"]})
        if answer["is_error"]:
            raise failure_of(callee.operation, reply, call.run.secrets, idempotent=not is_once_only)
        return reply

    async def _note(self, type: str, details: Object) -> None:
        self._events.append({"type": type, "at_ms": now_ms(), **details})
        try:
            await self._exchange.database.run(store.note_events, self._id, [*self._events])
        except Problem as problem:
            raise JournalError(str(problem)) from None


async def cancel(exchange: Exchange, id: str) -> None:
    """Waits until the run has ended."""
    tasks = exchange.tasks
    if time := tasks.get(("time", id)):
        time.cancel()
    if run := tasks.get(("run", id)):
        await asyncio.wait([run])


def runs_under_way(exchange: Exchange) -> int:
    return sum(isinstance(name, tuple) and name[0] == "run" for name in exchange.tasks)


class _NoSystem:
    def __getattr__(self, name: str) -> NoReturn:
        raise Denied("a workflow has no files, processes or network")


async def _run_isolated(
    program: tree.Program, operations: Mapping[str, Operation], inputs: Object, stop: Future[None]
) -> Outcome | None:
    """None if it was stopped. The flow has a thread and an event loop to itself, so its computing
    holds up no request, and all its tasks can be stopped, even those of an endless `finally`.
    """
    thread = ThreadPoolExecutor(1, "workflow")
    future = thread.submit(lambda: asyncio.run(_run(program, operations, inputs, stop)))
    thread.shutdown(wait=False)
    return await asyncio.wrap_future(future)


async def _run(
    program: tree.Program, operations: Mapping[str, Operation], inputs: Object, stop: Future[None]
) -> Outcome | None:
    host = Host("/", system=cast(System, _NoSystem()), caller="workflow", environ={})
    catalogue = host.catalogue.only((), operations)
    options = replace(host.options, catalogue=catalogue, unattended="it runs in Exchange")
    finishing = asyncio.create_task(host.start_flow(program, inputs, options=options).execute())
    either: list[asyncio.Future[Any]] = [finishing, asyncio.wrap_future(stop)]
    await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
    if finishing.done():
        return finishing.result()
    finishing.cancel()
    await asyncio.wait([finishing], timeout=CLEAN_UP_SECONDS)
    while others := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in others:
            task.cancel()
        await asyncio.sleep(0)
    return None
