"""The routes of the workbench. A user's mistake is an answer, `{"error": …}`, and no failure."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal, Self

from msgspec import UNSET, Meta, Struct, to_builtins
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route

from flux import http
from flux.exceptions import UserError
from flux.surfaces.docs.workbench import scratch
from flux.surfaces.docs.workbench.access import ENTRANCE, Access
from flux.surfaces.docs.workbench.limits import LONGEST_SOURCE, Limits
from flux.surfaces.docs.workbench.runs import Runs
from flux.values import Object, to_json

_DEFAULT_LIMITS = Limits()
_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}


class _Source(Struct, frozen=True):
    source: str
    entry: str | None = None
    offset: Annotated[int, Meta(ge=0)] = 0
    inputs: Object = {}


class _Answer(Struct, frozen=True):
    step: str
    approve: bool | None = None
    reason: str | None = None
    value: Any = UNSET


class Workbench:
    """The workbench's routes. Entering makes the scratch `folder`; leaving ends every run."""

    folder: Path

    def __init__(self, limits: Limits = _DEFAULT_LIMITS) -> None:
        self._limits, self._access = limits, Access()
        self._one_at_a_time = asyncio.Lock()
        routes = [
            Route("/enter", self._access.enter),
            _route("POST", "/check", self._check),
            _route("POST", "/complete", self._complete),
            _route("POST", "/format", self._format),
            _route("POST", "/runs", self._start),
            _route("GET", "/runs/{id}/events", self._events),
            _route("POST", "/runs/{id}/answer", self._answer),
            _route("POST", "/runs/{id}/cancel", self._cancel),
            _route("GET", "/files", self._files),
            _route("GET", "/file", self._file),
            _route("POST", "/reset", self._reset),
            _route("GET", "/limits", self._phrases),
        ]
        app = Starlette(routes=routes, exception_handlers=http.ERROR_HANDLERS)
        guard = http.AuthMiddleware(app, self._access, http.Limits(at_once=64))
        self.routes: list[BaseRoute] = [Mount("/api", guard)]

    async def __aenter__(self) -> Self:
        self._temporary = TemporaryDirectory(prefix="flux-workbench-")
        self.folder = Path(self._temporary.name).resolve() / "scratch"
        scratch.restore(self.folder)
        self._runs = Runs(self.folder, self._limits)
        return self

    async def __aexit__(self, *error: object) -> None:
        with self._temporary:
            await self._runs.aclose()

    def address(self, base_url: str, page: str = "") -> str:
        """One that lets a browser in, once, and leads to that page."""
        return f"{base_url.rstrip('/')}{ENTRANCE}?token={self._access.mint(page)}"

    def state(self, request: Request) -> Literal["locked", "open"]:
        return "open" if self._access.has_entered(request) else "locked"

    async def _check(self, request: Request) -> Object:
        from flux.surfaces.docs.workbench.editing import examine

        given = await _source(request)
        found = await self._in_thread(lambda: examine(given.source, given.entry, self.folder))
        self._runs.warm()  # Whoever has the editor open is about to run something.
        return found

    async def _complete(self, request: Request) -> Object:
        from flux.surfaces.docs.workbench.editing import complete

        given = await _source(request)
        return await self._in_thread(lambda: complete(given.source, given.offset))

    async def _format(self, request: Request) -> Object:
        from flux.surfaces.docs.workbench.editing import formatted

        given = await _source(request)
        return await self._in_thread(lambda: formatted(given.source))

    async def _in_thread(self, compute: Callable[[], Object]) -> Object:
        async with self._one_at_a_time:
            return await asyncio.to_thread(compute)

    async def _start(self, request: Request) -> Object:
        return {"id": await self._runs.start(to_builtins(await _source(request)))}

    async def _events(self, request: Request) -> Object:
        if not re.fullmatch("[0-9]{1,9}", after := request.query_params.get("after", "0")):
            raise UserError("`after` is a count of events")
        return await self._runs[request.path_params["id"]].events(int(after))

    async def _answer(self, request: Request) -> None:
        answer = to_builtins(await http.json_body(request, _Answer))
        await self._runs[request.path_params["id"]].answer(answer)

    async def _cancel(self, request: Request) -> None:
        await self._runs[request.path_params["id"]].cancel()

    async def _files(self, request: Request) -> Object:
        return {"files": scratch.listing(self.folder)}

    async def _file(self, request: Request) -> Object:
        return {"text": scratch.text_of(self.folder, request.query_params.get("path", ""))}

    async def _reset(self, request: Request) -> None:
        await self._runs.cancel()
        scratch.restore(self.folder)

    async def _phrases(self, request: Request) -> Object:
        return {"limits": list(self._limits.phrases.values())}


async def _source(request: Request) -> _Source:
    given = await http.json_body(request, _Source)
    if len(given.source) > LONGEST_SOURCE:
        raise UserError(f"the workbench takes a source of at most {LONGEST_SOURCE:,} characters")
    return given


def _route(method: str, path: str, handle: Callable[[Request], Awaitable[Object | None]]) -> Route:
    async def endpoint(request: Request) -> Response:
        try:
            answer = await handle(request) or {}
        except UserError as error:
            answer = {"error": str(error)}
        return Response(to_json(answer), headers=_HEADERS, media_type="application/json")

    return Route(path, endpoint, methods=[method])
