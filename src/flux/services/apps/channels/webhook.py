"""The webhook channel. A posted JSON body is an event, stored before anything is answered."""

from contextlib import AbstractAsyncContextManager
from functools import partial

from flux import http
from flux.exceptions import ConfigurationError, FluxError, InvalidValue, RunError
from flux.services.apps.app import App
from flux.services.apps.channels.http import serving
from flux.values import Json, Object

# After `http`, which names the extra if it is missing.
# isort: split
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

_ID_HEADERS = ("idempotency-key", "x-github-delivery", "webhook-id")


class Webhook:
    def __init__(self, name: str, settings: Object) -> None:
        self._name, self._settings, self._path = name, settings, settings.get("path", "/")
        if not self._path.startswith("/") or "{" in self._path:
            raise ConfigurationError("'path' must start with / and hold no braces")

    def listen(self, app: App) -> AbstractAsyncContextManager[None]:
        route = Route(self._path, partial(self._receive, app), methods=["POST"])
        return serving(app, self._name, self._settings, [route])

    async def send(self, app: App, message: str, reply_to: Json) -> None:
        raise InvalidValue(f"'{self._name}' is a webhook; its sender gets the journey's result")

    async def _receive(self, app: App, request: Request) -> JSONResponse:
        payload = await http.json_body(request, object)
        id = next(filter(None, map(request.headers.get, _ID_HEADERS)), None)
        try:
            runs = await app.deliver(self._name, "received", payload, id=id)
            if self._settings.get("async"):
                return JSONResponse({"runs": [{"session": session} for session, _ in runs]}, 202)
            outcomes = [await app.pool.outcome(key) for key in runs]
        except FluxError as error:
            status = 400 if isinstance(error, RunError) else 503
            raise HTTPException(status, app.host.secrets.redact(str(error))) from None
        fields = ("session", "status", "result", "error")
        return JSONResponse({"runs": [{f: getattr(each, f) for f in fields} for each in outcomes]})
