"""Access control: only a browser that opened the printed address, from this server's own pages."""

import secrets

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from flux.http.auth import OpenOnLoopback, Principal
from flux.http.tokens import is_same_secret

ENTRANCE = "/api/enter"


class Access:
    def __init__(self) -> None:
        self._same_origin = OpenOnLoopback("browser")
        self._key = secrets.token_urlsafe(32)
        self._page_key = secrets.token_urlsafe(32)
        """Pages keep it in this origin's storage, since a cookie also goes to other ports."""
        self._pages: dict[str, str] = {}
        """Where each token that is not yet spent leads."""

    def mint(self, page: str) -> str:
        token = secrets.token_urlsafe(24)
        self._pages[token] = page
        return token

    def has_entered(self, request: Request) -> bool:
        offered = f"{request.cookies.get(_cookie(request))} {request.headers.get('x-flux-key')}"
        return is_same_secret(offered.encode(), f"{self._key} {self._page_key}".encode())

    async def principal(self, request: Request) -> Principal:
        try:
            principal = await self._same_origin.principal(request)
        except HTTPException:
            raise HTTPException(403, "the workbench answers only its own pages") from None
        if request.scope["path"] != ENTRANCE and not self.has_entered(request):
            raise HTTPException(403, "open the address that `flux docs` printed")
        return principal

    async def enter(self, request: Request) -> Response:
        """A wrong or spent token leads to the manual, whose workbench says that it is locked."""
        offered = request.query_params.get("token", "").encode()
        token = next((t for t in self._pages if is_same_secret(offered, t.encode())), "")
        page = self._pages.get(token, "")
        response = RedirectResponse(f"/{page}", 303, {"cache-control": "no-store"})
        if token and request.method == "GET":  # A preview of the link may send HEAD first.
            del self._pages[token]
            path, mark, fragment = page.partition("#")
            response.headers["location"] = f"/{path}?key={self._page_key}{mark}{fragment}"
            response.set_cookie(_cookie(request), self._key, httponly=True, samesite="strict")
        return response


def _cookie(request: Request) -> str:
    """A host's ports share their cookies, so two servers need two names."""
    _, port = request.scope["server"]
    return f"flux-workbench-{port}"
