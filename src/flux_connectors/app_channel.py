"""An app's `connector` channel: a vendor's events, verified by Exchange or, with `addr`, here."""

from __future__ import annotations

import os
import time
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from flux.exceptions import ConfigurationError, Denied, FluxError, InvalidValue, RunError
from flux.services.apps.app import App
from flux.services.apps.channels.http import serving
from flux.services.apps.channels.subscription import Subscription
from flux.values import Json, Object, suggestion

# After `listening`, which names the extra if it is missing.
# isort: split
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

if TYPE_CHECKING:
    from flux_connectors.definition import Channel, Provider

_WITH_ADDR = ("manifest", "service", "path", "url", "credentials", "token")


class Connector:
    def __init__(self, name: str, settings: Object) -> None:
        self._name, self._settings = name, settings
        if "addr" in settings and "connection" in settings:
            raise ConfigurationError(
                "'connection' is one of Exchange's, so it cannot go with 'addr'"
            )
        if "addr" not in settings and (keys := [key for key in _WITH_ADDR if key in settings]):
            raise ConfigurationError(f"'{keys[0]}' needs 'addr'; without that, Exchange listens")

    def listen(self, app: App) -> AbstractAsyncContextManager[None]:
        if "addr" in self._settings:
            return _Hook(app, self._name, self._settings).serving()
        return Subscription(app, self._name, self._settings).following()

    async def send(self, app: App, message: str, reply_to: Json) -> None:
        raise InvalidValue(f"'{self._name}' only brings events; answer by one of its operations")


class _Hook:
    def __init__(self, app: App, name: str, settings: Object) -> None:
        from flux_connectors.webhooks import signature_of

        self._app, self._name, self._settings = app, name, settings
        self._provider = _provider(settings, Path(app.config.program.file).parent)
        self._binding = _binding(self._provider, settings)
        self._secret: str | None = None
        if terms := signature_of(self._binding):
            given = settings.get("credentials", {})
            secret = given.get(terms.secret) or given.get(terms.secret.rpartition(".")[2])
            if not (secret and isinstance(secret, str)):
                raise ConfigurationError(
                    f'its events are signed; give it credentials {{ "{terms.secret}": secret "…" }}'
                )
            app.host.secrets.register(terms.secret, secret)
            self._secret = secret
        events = [f"{name}.{event}" for event in self._binding.events]
        for on in (trigger.on for trigger in app.config.triggers):
            if on.startswith(f"{name}.") and on not in events:
                hint = suggestion(on, events) or f"; it brings {', '.join(events) or 'nothing'}"
                app.warn(f"warning: channel {name} never brings '{on}'{hint}")

    def serving(self) -> AbstractAsyncContextManager[None]:
        settings, path = self._settings, self._settings.get("path", "/")
        if not path.startswith("/") or "{" in path:
            raise ConfigurationError("'path' must start with / and hold no braces")
        routes = [Route(path, self._receive, methods=["POST"])]
        if self._secret is None or "token" in settings:
            return serving(self._app, self._name, settings, routes)
        # The signature guards its one path, and a token that nobody has guards all else.
        closed = settings | {"token": os.urandom(32).hex()}
        return serving(self._app, self._name, closed, routes, public=[path])

    async def _receive(self, request: Request) -> Response:
        from flux_connectors import webhooks

        app, url = self._app, request.url
        if public := self._settings.get("url"):
            url = public + f"?{url.query}" * bool(url.query)
        sent = webhooks.Request(str(url), request.headers, await request.body())
        try:
            got = webhooks.receive(self._provider, self._binding, sent, self._secret, time.time())
            if isinstance(got, webhooks.Challenge):
                return JSONResponse({"challenge": got.challenge})
            runs = got.event and await app.deliver(
                self._name, got.event, got.payload, id=got.identity
            )
            # Replayed with another header, it could pass for an event that does start something.
            if not runs and got.identity and app.noted(self._name, got.identity) is None:
                app.note(self._name, got.identity, {})
        except FluxError as error:
            status = (
                401 if isinstance(error, Denied) else 400 if isinstance(error, RunError) else 503
            )
            raise HTTPException(status, app.host.secrets.redact(str(error))) from None
        return Response(status_code=202 if got.event else 204)


def _provider(settings: Object, folder: Path) -> Provider:
    from flux_connectors.building.manifest import read_manifest
    from flux_connectors.loading import load, shipped

    id, files = settings["connector"], {file.stem: file for file in shipped()}
    if "manifest" in settings:
        provider = read_manifest(folder / settings["manifest"])
        if provider.id != id:
            raise ConfigurationError(f"its manifest is that of '{provider.id}', and not of '{id}'")
        return provider
    if id not in files:
        hint = suggestion(id, files) or "; give its 'manifest'"
        raise ConfigurationError(f"Flux ships no connector '{id}'{hint}")
    return load(files[id])


def _binding(provider: Provider, settings: Object) -> Channel:
    name, service = settings["binding"], settings.get("service")
    offered = [each for each in provider.channels if service in (None, each.service)]
    match [each for each in offered if each.name == name]:
        case [binding] if binding.transport == "webhook":
            return binding
        case [binding]:
            raise ConfigurationError(f"'{name}' is no webhook; drop 'addr' to get it from Exchange")
        case []:
            names = ", ".join(each.name for each in offered) or "none"
            raise ConfigurationError(f"{provider.id} has no binding '{name}'; it has {names}")
    raise ConfigurationError(f"several services of {provider.id} have '{name}'; give 'service'")
