"""The routes of the HTTP API. Each acts as the principal that was authenticated."""

from pathlib import Path
from typing import Annotated, Any, cast

from fastapi import Depends, FastAPI, Header, Request
from fastapi.responses import StreamingResponse

from flux.envelope.approval import Review
from flux.fairness import paced
from flux.host.answers import Resolution, Value, as_json
from flux.host.entrypoints import saved_flows
from flux.host.models import last_model
from flux.http import Principal
from flux.journal.records import ENDED
from flux.journal.views import queries
from flux.services import waiting
from flux.services.sessions import NotFound, Sessions
from flux.settings.file_io import read_text
from flux.surfaces.server import schemas
from flux.surfaces.server.results import result_of, state_of, stream_of
from flux.surfaces.server.usage import every_session, usage_of
from flux.values import Object, suggestion


async def _principal(request: Request) -> Principal:
    return cast(Principal, request.scope["state"]["principal"])


Caller = Annotated[Principal, Depends(_principal)]
_EVENTS = "text/event-stream"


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
    async def create_session(caller: Caller, body: schemas.NewSession | None = None) -> Object:
        session = sessions.host.start_session(sessions.options_of(caller))
        return await get_session(caller, session)

    @app.get("/sessions/{id}", response_model=schemas.Session)
    async def get_session(caller: Caller, id: str) -> Object:
        runs = sessions.owned(caller, id)
        info = queries.current(runs)
        records = store.records(id, info.run)
        is_stalled = info.status == "running" and not sessions.is_running(info)
        state = state_of(id, info.run, "interrupted" if is_stalled else info.status, records)
        state["error"] = sessions.error_for(caller, info.status, state["error"])
        state["pending"] = [
            waiting.shown_to(sessions, caller, request)
            for each in runs
            if each.status not in ENDED
            for request in waiting.pending(id, each.run, store.records(id, each.run))
        ]
        return state | {"id": id, "model": last_model(records), "created_at_ms": runs[0].started}

    @app.get("/sessions/{id}/records", response_model=schemas.Records)
    async def get_records(caller: Caller, id: str) -> Object:
        """Those of each of its runs, as `flux show --json` gives them.

        Of a Python agent's, one who is no approver gets only each run's input and its end.
        """
        records = [
            queries.describe(record) | {"run": info.run}
            async for info in paced(sessions.owned(caller, id))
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
        return await usage_of(sessions, caller.name, [sessions.owned(caller, id)])

    @app.get("/usage", response_model=schemas.Usage)
    async def get_usage(caller: Caller) -> Object:
        """That of all the caller's sessions."""
        return await usage_of(sessions, caller.name, every_session(store))


def add_work_routes(app: FastAPI, sessions: Sessions) -> None:
    event = {"itemSchema": {"type": "object", "required": ["event", "data"]}}
    streaming: dict[str, Any] = {
        "response_class": StreamingResponse,
        "responses": {200: {"content": {_EVENTS: event}}},
        "response_description": "The events `text`, `tool`, `retry` and `error`, each with plain"
        " text; `tool_result` and `request`, with JSON; and last `done`, with a Result as JSON.",
    }

    @app.post("/sessions/{id}/messages", response_model=schemas.Result)
    async def send_message(caller: Caller, id: str, body: schemas.Message) -> Object:
        """Run a turn, or answer the session's question, until the run ends or parks."""
        handle = await sessions.send_message(caller, id, body.input, parts=body.files())
        return await result_of(sessions, caller, handle)

    @app.get("/sessions/{id}/stream", **streaming)
    async def stream_by_query(caller: Caller, id: str, input: str) -> StreamingResponse:
        return await stream(caller, id, schemas.Message(input=input, parts=[]))

    @app.post("/sessions/{id}/stream", **streaming)
    async def stream(caller: Caller, id: str, body: schemas.Message) -> StreamingResponse:
        handle = await sessions.send_message(caller, id, body.input, parts=body.files())
        headers = {"cache-control": "no-store", "x-accel-buffering": "no"}
        return StreamingResponse(stream_of(sessions, caller, handle), 200, headers, _EVENTS)

    @app.post("/webhook", response_model=schemas.Result)
    async def webhook(
        caller: Caller, body: schemas.Message, idempotency_key: Annotated[str, Header()] = ""
    ) -> Object:
        """Run a turn in a new session. A key that the caller has used gets that turn's result."""
        handle = await sessions.deliver(caller, idempotency_key, body.input, body.files())
        return await result_of(sessions, caller, handle)

    @app.post("/sessions/{id}/resume", response_model=schemas.Result)
    async def resume(caller: Caller, id: str) -> Object:
        """Go on with the session's interrupted run, until it ends or parks. 409 if it has none."""
        return await result_of(sessions, caller, await sessions.resume(caller, id))


def add_flow_route(app: FastAPI, sessions: Sessions) -> None:
    @app.post("/flows/{name}", response_model=schemas.Result)
    async def run_flow(caller: Caller, name: str, body: schemas.FlowInputs | None = None) -> Object:
        """Run a saved flow in a new session, until it ends or parks."""
        await sessions.prepare()
        host = sessions.host
        assert host.catalogue.home is not None
        saved = saved_flows(host.catalogue.home, Path(host.workspace))
        if name not in saved:
            raise NotFound(f"there is no such saved flow{suggestion(name, saved)}")
        program = host.load(read_text(saved[name]), str(saved[name]))
        inputs = as_json("the inputs", body.inputs if body else {})
        run = host.start_flow(program, inputs, options=sessions.options_of(caller))
        return await result_of(sessions, caller, await sessions.submit(run))


def add_answer_routes(app: FastAPI, sessions: Sessions) -> None:
    @app.post("/questions/{id}", response_model=schemas.Result)
    async def answer_question(caller: Caller, id: str, body: schemas.Reply) -> Object:
        """Answer an `await`, and wait until its run ends or parks again."""
        value = Value(as_json("the value", body.value))
        return await result_of(sessions, caller, await waiting.answer(sessions, caller, id, value))

    @app.get("/approvals", response_model=schemas.Approvals)
    async def list_approvals(caller: Caller) -> Object:
        """The caller's own, or for an approver everyone's."""
        return {"approvals": await waiting.listed(sessions, caller, "approval")}

    @app.post("/approvals/{id}", response_model=schemas.Accepted)
    async def decide_approval(caller: Caller, id: str, body: schemas.Decision) -> Object:
        """409 for a wrong fingerprint, 404 once answered, and 403 for one who is no approver."""
        review = Review(body.decision == "allow", caller.recorded_as, body.reason)
        session, run, _ = await waiting.answer(sessions, caller, id, review, body.fingerprint)
        return {"session_id": session, "run": run}

    @app.get("/doubts", response_model=schemas.Doubts)
    async def list_doubts(caller: Caller) -> Object:
        """Effects that began before a crash, and whose outcome nobody knows."""
        return {"doubts": await waiting.listed(sessions, caller, "doubt")}

    @app.post("/doubts/{id}", response_model=schemas.Accepted)
    async def settle_doubt(caller: Caller, id: str, body: schemas.Settlement) -> Object:
        """It takes an approver, since `retry` may repeat an effect."""
        session, run, _ = await waiting.answer(sessions, caller, id, Resolution(body.resolution))
        return {"session_id": session, "run": run}
