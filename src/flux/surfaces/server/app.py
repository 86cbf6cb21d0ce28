"""The API's application, behind `AuthMiddleware`. Every error is redacted JSON."""

from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse

from flux import __version__
from flux.exceptions import ConfigurationError, FluxError, UserError
from flux.host.driver import Driver
from flux.http import AuthMiddleware, OpenOnLoopback
from flux.http.bodies import ERROR_HANDLERS, error_response, json_body
from flux.journal.store import Deleted, Owned
from flux.services import a2a
from flux.services.a2a.card import CARD_PATH, RPC_PATHS, card_response
from flux.services.sessions import Busy, Mismatch, NotFound, Sessions, Unfinished
from flux.services.waiting import Forbidden
from flux.surfaces.server import routes, schemas
from flux.surfaces.server.ag_ui import add_ag_ui_route
from flux.surfaces.server.approvals import add_approvals
from flux.surfaces.server.metrics import Metrics
from flux.surfaces.server.settings import ServerSettings
from flux.values import Object, to_json, well_formed

_ABOUT = "An agent whose every effect is authorized, approved and recorded."
_STATUSES: dict[type, int] = {
    Forbidden: 403,
    NotFound: 404,
    Busy: 409,
    Mismatch: 409,
    Owned: 409,
    Deleted: 410,
    ConfigurationError: 503,
    UserError: 400,
    FluxError: 503,
}


class _StrictRequest(Request):
    async def json(self) -> Any:
        """Python's own parser lets through NaN and half a surrogate pair, which no record holds."""
        return await json_body(self, object)


class _StrictRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def strictly(request: Request) -> Response:
            return await handle(_StrictRequest(request.scope, request.receive))

        return strictly


class Server:
    """The API over one driver. Serve `asgi`, inside `running()`."""

    def __init__(self, driver: Driver, settings: ServerSettings) -> None:
        self.driver, self.settings = driver, settings
        self.sessions = sessions = Sessions(driver, settings.show_tool_details)
        name = sessions.agent or "flux"
        about = settings.description or (f"The agent {name}." if sessions.agent else _ABOUT)
        self.app = app = _new_app(sessions.agent or "Flux", about, driver.host.secrets.redact)
        self.public = {"/health", CARD_PATH}
        """The paths that need no authentication."""
        self.background: list[Callable[[], AbstractAsyncContextManager[object]]] = []
        """Work that lasts while the server runs: entered before recovery, left after the drain."""
        metrics = Metrics(driver)
        has_bearer = not isinstance(settings.authenticator, OpenOnLoopback)

        @app.get("/health", openapi_extra={"security": []})
        async def health() -> schemas.Health:
            """503 while the store fails or does not answer."""
            if not driver.is_store_healthy:
                raise HTTPException(503, "the store is unavailable")
            return schemas.Health()

        routes.add_work_routes(app, sessions)
        if sessions.agent is None:  # A saved flow would give its users tools that it lacks.
            routes.add_flow_route(app, sessions)
        routes.add_session_routes(app, sessions)
        routes.add_answer_routes(app, sessions)
        authenticator = add_approvals(self)
        add_ag_ui_route(app, sessions)

        @app.get("/metrics", response_class=PlainTextResponse)
        async def get_metrics() -> Response:
            """For Prometheus."""
            return Response(metrics.exposition(), media_type=CONTENT_TYPE_LATEST)

        _add_a2a(
            app, sessions, settings.public_url, name=name, description=about, bearer=has_bearer
        )
        if has_bearer:
            _document_bearer(app)
        self.asgi = AuthMiddleware(
            metrics.counting(app),
            authenticator,
            settings.limits,
            self.public,
            settings.cors_origins,
        )

    @asynccontextmanager
    async def running(self, drain_secs: float) -> AsyncIterator[None]:
        """Resume what a former process left. On leaving, runs get so long to end or park."""
        async with AsyncExitStack() as stack:
            for work in self.background:
                await stack.enter_async_context(work())
            stack.push_async_callback(self.driver.drain, drain_secs)
            await self.driver.recover()
            yield


def _new_app(title: str, description: str, redact: Callable[[str], str]) -> FastAPI:
    problem = {"model": schemas.Problem, "description": "The request was refused, or failed."}
    app = FastAPI(
        title=title,
        description=description,
        version=__version__,
        docs_url=None,  # Both pages load scripts from elsewhere.
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers=dict(ERROR_HANDLERS),
        responses={"default": problem},
        generate_unique_id_function=lambda route: route.name,
    )
    app.router.route_class = _StrictRoute
    _explain_errors(app, redact)
    return app


def _document_bearer(app: FastAPI) -> None:
    document = app.openapi()
    document["components"]["securitySchemes"] = {"bearer": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"bearer": []}]


def _add_a2a(app: FastAPI, sessions: Sessions, url: str, **card: Any) -> None:
    @app.get(CARD_PATH, response_model=Object, openapi_extra={"security": []})
    async def get_agent_card(request: Request) -> Response:
        """It describes the A2A endpoint, `POST /a2a`, which speaks JSON-RPC."""
        return card_response(request, url, takes_files=True, **card)

    try:
        app.router.routes += a2a.routes(sessions.driver, None, url=url, **card)
    except ConfigurationError as error:
        advice = str(error)

        async def missing(request: Request) -> Response:
            raise HTTPException(501, advice)

        for path in RPC_PATHS:
            app.add_route(path, missing, ["POST"])


def _explain_errors(app: FastAPI, redact: Callable[[str], str]) -> None:
    def reply(status: int, error: str) -> Response:
        return error_response(HTTPException(status, redact(error)))

    @app.exception_handler(FluxError)
    async def refused(request: Request, error: FluxError) -> Response:
        status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
        return reply(status, str(error))

    @app.exception_handler(Unfinished)
    async def unfinished(request: Request, error: Unfinished) -> Response:
        problem = well_formed(redact(str(error)))
        body = {"error": problem, "session_id": error.session, "run": error.run}
        return Response(to_json(body), 503, media_type="application/json")

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        if isinstance(error.body, bytes):
            return reply(400, "send the body as JSON, with Content-Type: application/json")
        first = error.errors()[0]
        return reply(400, f"{'.'.join(map(str, first['loc']))}: {first['msg']}")
