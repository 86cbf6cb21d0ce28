"""An agent, served over A2A. Importing this package, or its `card`, needs no extra."""

from __future__ import annotations

from typing import TYPE_CHECKING

from flux.extras import from_extra
from flux.services.a2a.card import CARD_PATH, RPC_PATHS, card_response

if TYPE_CHECKING:
    from starlette.requests import Request
    from starlette.responses import Response
    from starlette.routing import Route

    from flux.host.driver import Driver
    from flux.services.sessions import Start


def routes(
    driver: Driver, start: Start | None, *, name: str, description: str, url: str, bearer: bool
) -> list[Route]:
    """The endpoint and the card, to go behind `AuthMiddleware` with `CARD_PATH` public.

    The session that `start` is given may not exist yet. With none, a turn is the driver's own.
    `url` is the server's own. If it is empty, the card names the one that it was asked for at.
    """
    with from_extra("a2a", "serving A2A", "a2a-sdk"):
        from starlette.routing import Route

        from flux.services.a2a.endpoint import Endpoint
        from flux.services.a2a.handler import Handler

    async def card(request: Request) -> Response:
        return card_response(
            request, url, name=name, description=description, bearer=bearer, takes_files=not start
        )

    endpoint = Endpoint(Handler(driver, start), driver.host.secrets.redact)
    rpc = [Route(path, endpoint.respond, methods=["POST"]) for path in RPC_PATHS]
    return [*rpc, Route(CARD_PATH, card)]
