"""Serves the site. The workbench's executor is mounted, and imported, only on loopback."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from pathlib import PurePosixPath

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from flux.http import AuthMiddleware, Listener
from flux.http.sockets import host_and_port
from flux.net.urls import is_loopback
from flux.surfaces.docs import layout
from flux.surfaces.docs.site import site

# The system's own table of types is sometimes wrong, and a browser refuses such a script.
_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".json": "application/json",
    ".png": "image/png",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "cache-control": "no-cache",
    "content-security-policy": f"{layout.POLICY}; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
}
_MISSING = '<title>No such page</title><p>There is no such page. See <a href="/">the manual</a>.'


@asynccontextmanager
async def serving(bind: str) -> AsyncIterator[str]:
    """Gives the address to open."""
    pages = _pages()
    if not is_loopback(host_and_port(bind)[0]):
        async with Listener(AuthMiddleware(Starlette(routes=[pages]), None), bind) as listener:
            yield f"{listener.url}/"
        return
    from flux.surfaces.docs.workbench.api import Workbench

    async def state(request: Request) -> Response:
        return JSONResponse({"state": workbench.state(request)}, headers=_HEADERS)

    async with Workbench() as workbench:
        app = Starlette(routes=[*workbench.routes, Route("/executor.json", state), pages])
        async with Listener(AuthMiddleware(app, None), bind) as listener:
            yield workbench.address(listener.url)


def _pages() -> Route:
    files = {path: cache(make) for path, make in site().items()}

    def answer(request: Request) -> Response:
        """Not being async, it is given a thread, and a slow page holds up no run."""
        path = request.path_params["path"] or "index.html"
        if path not in files:
            return Response(_MISSING, 404, _HEADERS, "text/html")
        kind = _TYPES.get(PurePosixPath(path).suffix, "text/plain")
        return Response(files[path](), 200, _HEADERS, kind)

    return Route("/{path:path}", answer)
