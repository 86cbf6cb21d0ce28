"""An agent, served over A2A. Importing this package, or its `card`, needs no extra."""

from __future__ import annotations

import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import TYPE_CHECKING

from flux.extras import from_extra
from flux.services.a2a.card import CARD_PATH, RPC_PATH, agent_card

if TYPE_CHECKING:
    from starlette.requests import Request
    from starlette.responses import Response
    from starlette.routing import Route

    from flux.host.driver import Driver
    from flux.services.sessions import Start

_PARSE_ERROR = -32700
_SDK_LOGGERS = ("a2a.server.routes.jsonrpc_dispatcher", "a2a.compat.v0_3.jsonrpc_adapter")


def routes(
    driver: Driver, start: Start | None, *, name: str, description: str, url: str, bearer: bool
) -> list[Route]:
    """The endpoint and the card, to go behind `AuthMiddleware` with `CARD_PATH` public.

    The session that `start` is given may not exist yet. With none, a turn is the driver's own.
    `url` is the server's own. If it is empty, the card names the one that it was asked for at.
    """
    with from_extra("a2a", "serving A2A", "a2a-sdk"):
        from a2a.server.routes import create_jsonrpc_routes
        from starlette.responses import JSONResponse
        from starlette.routing import Route

        from flux.services.a2a.handler import Handler, WithPrincipal

    async def card(request: Request) -> JSONResponse:
        here = url or str(request.base_url)
        return JSONResponse(
            agent_card(
                name=name,
                description=description,
                url=here,
                bearer=bearer,
                takes_files=start is None,
            )
        )

    for logger in _SDK_LOGGERS:
        logging.getLogger(logger).addFilter(_is_our_fault)
    handler = Handler(driver, start)
    (sdk,) = create_jsonrpc_routes(handler, RPC_PATH, WithPrincipal(), enable_v0_3_compat=True)

    async def rpc(request: Request) -> Response:
        """The SDK would give its parse error the status 200."""
        try:
            await request.json()
        except (ValueError, RecursionError) as problem:
            error = {"code": _PARSE_ERROR, "message": f"the body is not JSON: {problem}"}
            return JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, 400)
        response: Response = await sdk.endpoint(request)
        if events := getattr(response, "body_iterator", None):
            vars(response)["body_iterator"] = _with_final(events)
        return response

    return [Route(RPC_PATH, rpc, methods=["POST"]), Route(CARD_PATH, card)]


async def _with_final(events: AsyncGenerator[dict[str, str]]) -> AsyncGenerator[dict[str, str]]:
    """In 0.3 a stream's last event is `final`, and the SDK leaves that false for a parked task.

    We send a status only last, and inside a text these quotes would be escaped.
    """
    async with aclosing(events):
        async for event in events:
            yield event | {"data": event["data"].replace('"final":false', '"final":true')}


def _is_our_fault(record: logging.LogRecord) -> bool:
    """A client is told of its own mistake. The SDK would also log it, with a traceback."""
    is_malformed = str(record.msg).startswith(("Failed to validate", "Failed to parse"))
    return record.levelno >= logging.ERROR and not is_malformed
