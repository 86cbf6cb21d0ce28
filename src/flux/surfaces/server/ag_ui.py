"""The AG-UI route. The protocol's package is loaded by the first request."""

from typing import Any

from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from flux.exceptions import ConfigurationError
from flux.extras import from_extra
from flux.services.sessions import Sessions
from flux.surfaces.server.results import kept_alive
from flux.surfaces.server.routes import Caller


def add_ag_ui_route(app: FastAPI, sessions: Sessions) -> None:
    @app.post(
        "/ag-ui",
        response_class=StreamingResponse,
        responses={200: {"content": {"text/event-stream": {}}}},
        response_description="The events of one AG-UI run.",
    )
    async def run_ag_ui(caller: Caller, body: dict[str, Any]) -> StreamingResponse:
        """Take AG-UI's `RunAgentInput`: a user's message, or the answers to interrupts."""
        try:
            with from_extra("ag-ui", "serving AG-UI", "ag-ui-protocol"):
                from ag_ui.core import RunAgentInput
                from ag_ui.encoder import EventEncoder

                from flux.services.ag_ui.thread import Thread
            input = RunAgentInput.model_validate(body)
        except ConfigurationError as error:
            raise HTTPException(501, str(error)) from None
        except ValidationError as error:
            first = error.errors()[0]
            problem = f"body.{'.'.join(map(str, first['loc']))}: {first['msg']}"
            raise HTTPException(400, sessions.host.secrets.redact(problem)) from None
        encoder = EventEncoder()
        frames = (encoder.encode(each) async for each in Thread(sessions, caller, input).events())
        headers = {"cache-control": "no-store", "x-accel-buffering": "no"}
        return StreamingResponse(kept_alive(frames), 200, headers, encoder.get_content_type())
