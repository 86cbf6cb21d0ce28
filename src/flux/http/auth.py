"""Authenticators, which say who a request is from. No refusal quotes a credential."""

import os
import re
from collections.abc import Collection, Mapping
from typing import Protocol, runtime_checkable

from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.requests import Request

from flux.exceptions import ConfigurationError, Denied, UserError
from flux.extras import from_extra
from flux.http.cors import FROM_NAMED_ORIGIN
from flux.http.tokens import is_same_secret
from flux.net.urls import is_loopback
from flux.values import Object

_TOKEN_CLAIMS = ("aud", "exp", "iat", "nbf", "jti", "sid", "nonce", "at_hash", "c_hash")
"""Those that describe a token, and not its subject."""
_AUTHORITY = re.compile(r"(?:\[(.+)\]|([^:]+))(?::[0-9]+)?")


class Principal(Struct, frozen=True):
    name: str
    may_approve: bool
    is_verified: bool = True
    """False if the request only acts under `name`, and could be anybody's."""
    may_approve_own: bool = True
    """False if another approver must answer for the runs that this one began."""
    claims: Object = {}
    """What else its sign-in says of it."""

    @property
    def recorded_as(self) -> str:
        """Who the journal says gave an answer."""
        return self.name if self.is_verified else "anonymous (--no-auth)"


class Authenticator(Protocol):
    async def principal(self, request: Request) -> Principal:
        """Raises an HTTP 401 or 403. It does not read the body."""


@runtime_checkable
class Preparing(Protocol):
    """An authenticator that has work to do before the first request."""

    async def prepare(self) -> None:
        """Raises UserError if it could authenticate nobody."""


class OpenOnLoopback:
    """No authentication: any local program is the caller, but for another site's web page."""

    def __init__(self, caller: str) -> None:
        self._principal = Principal(caller, may_approve=True, is_verified=False)

    async def principal(self, request: Request) -> Principal:
        headers = request.headers
        host = headers.get("host", "").lower()
        # A site can point its own name at loopback, and is then its own origin.
        named = _AUTHORITY.fullmatch(host)
        if not (named and is_loopback(named[1] or named[2])):
            raise HTTPException(403, "without authentication, the Host header must name loopback")
        if request.scope.get(FROM_NAMED_ORIGIN):
            return self._principal
        # An image or a link sends no Origin, and a GET may start a turn.
        site = headers.get("sec-fetch-site", "none")
        origin = headers.get("origin", f"http://{host}").lower()
        if origin != f"http://{host}" or site not in ("none", "same-origin"):
            raise HTTPException(403, "without authentication, other sites' pages are refused")
        return self._principal


class OneToken:
    """Bearer authentication, by `token` or by the `temporary` one of Flux's own commands."""

    def __init__(self, token: str, caller: str, temporary: str | None = None) -> None:
        if not re.fullmatch(r"[!-~]+", token):
            raise ConfigurationError(
                "a bearer token must be printable ASCII, with no spaces or line breaks"
            )
        self._tokens = [each.encode() for each in (token, temporary) if each]
        self._principal = Principal(caller, may_approve=True)

    async def principal(self, request: Request) -> Principal:
        offered = _bearer_token(request).encode()
        if not any(is_same_secret(offered, token) for token in self._tokens):
            raise _invalid_token("the token is wrong")
        return self._principal


class Oidc:
    """OIDC authentication. A token's subject is the principal, and only `approvers` approve."""

    def __init__(
        self,
        issuer: str,
        audience: str,
        approvers: Collection[str] = (),
        environ: Mapping[str, str] = os.environ,
    ) -> None:
        with from_extra("server", "OIDC", "PyJWT"):
            from flux.auth.verifier import Verifier

        self.verifier = Verifier(issuer, audience, environ)
        self.issuer, self.audience, self._approvers = issuer, audience, frozenset(approvers)

    async def prepare(self) -> None:
        await self.verifier.fetch_keys()

    def principal_of(self, subject: str) -> Principal:
        return Principal(subject, subject in self._approvers)

    async def principal(self, request: Request) -> Principal:
        try:
            claims = await self.verifier.verify(_bearer_token(request))
        except Denied as error:
            raise _invalid_token(str(error)) from None
        except UserError:
            problem = "the issuer's keys cannot be fetched"
            raise HTTPException(503, problem, {"retry-after": "10"}) from None
        about = {name: value for name, value in claims.items() if name not in _TOKEN_CLAIMS}
        return Principal(claims["sub"], claims["sub"] in self._approvers, claims=about)


def _bearer_token(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        problem = "send a token, as `Authorization: Bearer TOKEN`"
        raise HTTPException(401, problem, {"www-authenticate": "Bearer"})
    return token.strip()


def _invalid_token(problem: str) -> HTTPException:
    return HTTPException(401, problem, {"www-authenticate": 'Bearer error="invalid_token"'})
