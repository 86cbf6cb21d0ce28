"""The routes of the HTTP API. Each acts as the principal that was authenticated."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, cast

from fastapi import Depends, FastAPI, Header, Request
from fastapi.responses import StreamingResponse

from flux.envelope.approval import Review
from flux.fairness import paced
from flux.host.answers import Answer, Resolution, Value, as_json
from flux.host.entrypoints import saved_flows
from flux.http import Principal
from flux.journal.records import ENDED, RequestKey
from flux.journal.views import queries
from flux.services import waiting
from flux.services.idempotency import Work, once, rejoin, request_key
from flux.services.sessions import NotFound, RunHandle, Sessions
from flux.settings.file_io import read_text
from flux.surfaces.server import schemas
from flux.surfaces.server.results import result_of, state_of, stream_of
from flux.surfaces.server.usage import every_session, usage_of
from flux.values import Object, suggestion


async def _principal(request: Request) -> Principal:
    return cast(Principal, request.scope["state"]["principal"])


Caller = Annotated[Principal, Depends(_principal)]
Key = Annotated[
    str,
    Header(
        alias="idempotency-key",
        description="A repeat starts nothing, and gets the first one's result as it now stands.",
    ),
]
_EVENTS = "text/event-stream"


async def _once(
    sessions: Sessions, caller: Principal, key: str, target: list[str], body: object, work: Work
) -> RunHandle:
    return await once(sessions, request_key(sessions, caller, key, target, body), work)


def _for_a_user(sessions: Sessions, caller: Principal, record: Object) -> Object | None:
    """A record without the agent's instructions, its tools or a reply that was refused."""
    common = {name: record[name] for name in ("kind", "at", "run")}
    match record["kind"]:
        case "run.start":
            return common | {"inputs": {"input": record["inputs"].get("input", "")}}
        case "run.end":
            error = sessions.error_for(caller, record["status"], record.get("error"))
            return common | {
                "status": record["status"],
                "result": record.get("result"),
                "error": error,
            }
    return None


def add_session_routes(app: FastAPI, sessions: Sessions) -> None:
    driver, store = sessions.driver, sessions.store

    @app.post("/sessions", response_model=schemas.Session)
    async def create_session(
        caller: Caller, body: schemas.NewSession | None = None, key: Key = ""
    ) -> Object:
        async def start(request: RequestKey | None) -> RunHandle:
            return sessions.host.start_session(sessions.options_of(caller, request)), 1, 0

        session, _, _ = await _once(sessions, caller, key, ["sessions"], None, start)
        return await get_session(caller, session)

    @app.get("/sessions/{id}", response_model=schemas.Session)
    async def get_session(caller: Caller, id: str) -> Object:
        runs = sessions.owned(caller, id)
        info = queries.current(runs)
        now = sessions.state(id, info.run)
        is_stalled = info.status == "running" and not sessions.is_running(info)
        state = state_of(id, info.run, "interrupted" if is_stalled else info.status, now)
        state["error"] = sessions.error_for(caller, info.status, state["error"])
        state["pending"] = [
            waiting.shown_to(sessions, caller, request)
            for each in runs
            if each.status not in ENDED
            for request in waiting.pending(id, each.run, sessions.state(id, each.run))
        ]
        return state | {"id": id, "model": now.model, "created_at_ms": store.opened(id, 1).at}

    @app.delete("/sessions/{id}", status_code=204)
    async def delete_session(caller: Caller, id: str) -> None:
        """Erase it for good. What is parked there is cancelled first. 409 while it runs."""
        await sessions.delete(caller, id)

    @app.get("/sessions/{id}/records", response_model=schemas.Records)
    async def get_records(caller: Caller, id: str) -> Object:
        """Those of each of its runs, as `flux show --json` gives them.

        Of a Python agent's, one who is no approver gets only each run's input and its end.
        """
        records = [
            queries.describe(record) | {"run": info.run}
            async for info in paced(sessions.owned(caller, id, every=True))
            async for record in paced(store.records(id, info.run))
        ]
        if sessions.agent and not caller.may_approve:
            records = [
                shown for record in records if (shown := _for_a_user(sessions, caller, record))
            ]
        return {"records": records}

    @app.post("/sessions/{id}/cancel", response_model=schemas.Session)
    async def cancel(caller: Caller, id: str) -> Object:
        """End for good whatever is running or parked in the session."""
        for info in sessions.owned(caller, id):
            if info.status not in ENDED:
                await driver.cancel(id, info.run, caller.recorded_as)
        return await get_session(caller, id)

    @app.get("/sessions/{id}/usage", response_model=schemas.Usage)
    async def get_session_usage(caller: Caller, id: str) -> Object:
        return await usage_of(sessions, caller.name, [sessions.owned(caller, id, every=True)])

    @app.get("/usage", response_model=schemas.Usage)
    async def get_usage(caller: Caller) -> Object:
        """That of all the caller's sessions."""
        return await usage_of(sessions, caller.name, every_session(store), skips_unverified=True)


def add_work_routes(app: FastAPI, sessions: Sessions) -> None:
    event = {"itemSchema": {"type": "object", "required": ["event", "data"]}}
    streaming: dict[str, Any] = {
        "response_class": StreamingResponse,
        "responses": {200: {"content": {_EVENTS: event}}},
        "response_description": "The events `text`, `tool`, `retry` and `error`, each with plain"
        " text; `tool_result` and `request`, with JSON; and last `done`, with a Result as JSON.",
    }

    async def send(caller: Principal, id: str, body: schemas.Message, key: str) -> RunHandle:
        work = partial(sessions.send_message, caller, id, body.input, None, body.files())
        return await _once(sessions, caller, key, ["messages", id], body.model_dump(), work)

    @app.post("/sessions/{id}/messages", response_model=schemas.Result)
    async def send_message(caller: Caller, id: str, body: schemas.Message, key: Key = "") -> Object:
        """Run a turn, or answer the session's question, until the run ends or parks."""
        return await result_of(sessions, caller, await send(caller, id, body, key))

    @app.get("/sessions/{id}/stream", **streaming)
    async def stream_by_query(
        caller: Caller, id: str, input: str, key: Key = ""
    ) -> StreamingResponse:
        return await stream(caller, id, schemas.Message(input=input, parts=[]), key)

    @app.post("/sessions/{id}/stream", **streaming)
    async def stream(
        caller: Caller, id: str, body: schemas.Message, key: Key = ""
    ) -> StreamingResponse:
        handle = await send(caller, id, body, key)
        headers = {"cache-control": "no-store", "x-accel-buffering": "no"}
        return StreamingResponse(stream_of(sessions, caller, handle), 200, headers, _EVENTS)

    @app.post("/webhook", response_model=schemas.Result)
    async def webhook(caller: Caller, body: schemas.Message, key: Key = "") -> Object:
        """Run a turn in a new session. A key that the caller has used gets that turn's result."""
        handle = await sessions.deliver(caller, key, body.input, body.files())
        if key:
            await rejoin(sessions, handle)
        return await result_of(sessions, caller, handle)

    @app.post("/sessions/{id}/resume", response_model=schemas.Result)
    async def resume(caller: Caller, id: str, key: Key = "") -> Object:
        """Go on with the session's interrupted run, until it ends or parks. 409 if it has none."""
        work = partial(sessions.resume, caller, id)
        handle = await _once(sessions, caller, key, ["resume", id], None, work)
        return await result_of(sessions, caller, handle)


def add_flow_route(app: FastAPI, sessions: Sessions) -> None:
    async def start(
        caller: Principal, name: str, inputs: Object, key: RequestKey | None
    ) -> RunHandle:
        await sessions.prepare()
        host = sessions.host
        assert host.catalogue.home is not None
        saved = saved_flows(host.catalogue.home, Path(host.workspace))
        if name not in saved:
            raise NotFound(f"there is no such saved flow{suggestion(name, saved)}")
        program = host.load(read_text(saved[name]), str(saved[name]))
        run = host.start_flow(program, inputs, options=sessions.options_of(caller, key))
        return await sessions.submit(run)

    @app.post("/flows/{name}", response_model=schemas.Result)
    async def run_flow(
        caller: Caller, name: str, body: schemas.FlowInputs | None = None, key: Key = ""
    ) -> Object:
        """Run a saved flow in a new session, until it ends or parks."""
        inputs = as_json("the inputs", body.inputs if body else {})
        work = partial(start, caller, name, inputs)
        handle = await _once(sessions, caller, key, ["flows", name], inputs, work)
        return await result_of(sessions, caller, handle)


def add_answer_routes(app: FastAPI, sessions: Sessions) -> None:
    async def answer(
        caller: Principal, id: str, given: Answer, key: str, fingerprint: str | None = None
    ) -> RunHandle:
        work = partial(waiting.answer, sessions, caller, id, given, fingerprint)
        body = [type(given).__name__, given, fingerprint]
        return await _once(sessions, caller, key, ["answers", id], body, work)

    @app.post("/questions/{id}", response_model=schemas.Result)
    async def answer_question(
        caller: Caller, id: str, body: schemas.Reply, key: Key = ""
    ) -> Object:
        """Answer an `await`, and wait until its run ends or parks again."""
        value = Value(as_json("the value", body.value))
        return await result_of(sessions, caller, await answer(caller, id, value, key))

    @app.get("/approvals", response_model=schemas.Approvals)
    async def list_approvals(caller: Caller) -> Object:
        """The caller's own, or for an approver everyone's."""
        return {"approvals": await waiting.listed(sessions, caller, "approval")}

    @app.post("/approvals/{id}", response_model=schemas.Accepted)
    async def decide_approval(
        caller: Caller, id: str, body: schemas.Decision, key: Key = ""
    ) -> Object:
        """409 for a wrong fingerprint, 404 once answered, and 403 for one who is no approver."""
        review = Review(body.decision == "allow", caller.recorded_as, body.reason)
        session, run, _ = await answer(caller, id, review, key, body.fingerprint)
        return {"session_id": session, "run": run}

    @app.get("/doubts", response_model=schemas.Doubts)
    async def list_doubts(caller: Caller) -> Object:
        """Effects that began before a crash, and whose outcome nobody knows."""
        return {"doubts": await waiting.listed(sessions, caller, "doubt")}

    @app.post("/doubts/{id}", response_model=schemas.Accepted)
    async def settle_doubt(
        caller: Caller, id: str, body: schemas.Settlement, key: Key = ""
    ) -> Object:
        """It takes an approver, since `retry` may repeat an effect."""
        session, run, _ = await answer(caller, id, Resolution(body.resolution), key)
        return {"session_id": session, "run": run}
