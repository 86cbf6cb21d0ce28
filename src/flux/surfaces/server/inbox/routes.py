"""The page's routes. They are its own, and no part of the documented API."""

from contextlib import suppress
from importlib.resources import files
from typing import cast

from fastapi import FastAPI
from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from flux.envelope.approval import Review
from flux.envelope.recovery import Settled
from flux.host.answers import Answer, Resolution, Value
from flux.http import Principal, json_body
from flux.journal.records import now_ms
from flux.models.base import Message
from flux.services import request_views, waiting
from flux.services.sessions import NotFound, Sessions
from flux.surfaces.server.inbox.sign_in import API, KEY_HEADER, PAGE, UNCACHED
from flux.values import Object, to_json

_ASSETS = {
    PAGE: ("page.html", "text/html"),
    f"{PAGE}/page.css": ("page.css", "text/css"),
    f"{PAGE}/page.js": ("page.js", "text/javascript"),
    f"{PAGE}/cards.js": ("cards.js", "text/javascript"),
    f"{PAGE}/api.js": ("api.js", "text/javascript"),
}
_HEADERS = UNCACHED | {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self';"
    " connect-src 'self'; img-src blob: data:; base-uri 'none'; form-action 'none';"
    " frame-ancestors 'none'; require-trusted-types-for 'script'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
}
_PAGE_SIZE = 50


class _Answer(Struct, forbid_unknown_fields=True):
    id: str
    approve: bool | None = None
    fingerprint: str | None = None
    resolution: Settled | None = None
    text: str = ""  # A reason, or the answer to a question.

    def given_by(self, principal: Principal) -> Answer:
        if self.approve is not None:
            return Review(self.approve, principal.recorded_as, self.text.strip() or None)
        return Resolution(self.resolution) if self.resolution else Value(self.text, is_typed=True)


def add_page_routes(app: FastAPI, sessions: Sessions) -> set[str]:
    """Gives the paths of those that are public, which hold nothing but the page's code."""

    async def list_requests(request: Request) -> Response:
        who, query = _principal(request), request.query_params
        most = _PAGE_SIZE * _number(request, "pages", 1)
        found = []
        if id := query.get("request"):
            with suppress(NotFound):
                found.append(waiting.find(sessions, who, id))
        else:
            async for each in waiting.visible(sessions, who):
                found.append(each)
                if len(found) > most:
                    break
        views = [request_views.request_view(sessions, who, each) for each in found[:most]]
        about = {"name": who.recorded_as, "now": now_ms(), "has_more": len(found) > most}
        return _json(about | {"requests": views})

    async def conversation_of(request: Request) -> list[Message]:
        who = _principal(request)
        found = waiting.find(sessions, who, request.query_params.get("request", ""))
        return await request_views.conversation(sessions, who, found)

    async def get_conversation(request: Request) -> Response:
        return _json({"lines": request_views.conversation_view(await conversation_of(request))})

    async def get_file(request: Request) -> Response:
        attached = dict(enumerate(request_views.files_of(await conversation_of(request))))
        if (file := attached.get(_number(request, "number", 0))) is None:
            raise NotFound("the conversation has no such file")
        return Response(file.data, 200, _HEADERS, file.media_type)

    async def answer(request: Request) -> Response:
        # An application's own authenticator may go by a cookie alone, which any site can send.
        if KEY_HEADER not in request.headers:
            raise HTTPException(403, "only the page answers here; use POST /approvals/{id}")
        who, body = _principal(request), await json_body(request, _Answer)
        await waiting.answer(sessions, who, body.id, body.given_by(who), body.fingerprint)
        return _json({})

    async def drop_slash(request: Request) -> Response:
        return Response(None, 308, {"location": f"..{PAGE}"})

    app.add_route(f"{API}/requests", list_requests)
    app.add_route(f"{API}/conversation", get_conversation)
    app.add_route(f"{API}/file", get_file)
    app.add_route(f"{API}/answer", answer, ["POST"])
    app.add_route(f"{PAGE}/", drop_slash)
    for path, (name, media_type) in _ASSETS.items():
        content = (files(__package__) / name).read_bytes()
        app.add_route(path, _Asset(content, media_type).get)
    return {*_ASSETS, f"{PAGE}/"}


class _Asset(Struct):
    content: bytes
    media_type: str

    async def get(self, request: Request) -> Response:
        return Response(self.content, 200, _HEADERS, self.media_type)


def _principal(request: Request) -> Principal:
    return cast(Principal, request.state.principal)


def _number(request: Request, name: str, default: int) -> int:
    try:
        return int(request.query_params.get(name, default))
    except ValueError:
        raise HTTPException(400, f"`{name}` is not a whole number") from None


def _json(body: Object) -> Response:
    return Response(to_json(body), 200, _HEADERS, "application/json")
