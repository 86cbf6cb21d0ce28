"""Checks an OIDC issuer's tokens against the public keys that it publishes.

A token chooses among those keys, and never an algorithm or an address. However many tokens name an
unknown key, the issuer is asked at a bounded rate.
"""

import asyncio
import logging
import math
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import jwt
from msgspec import Struct

from flux.auth.issuers import Discovery, discover, is_granted, read_document
from flux.exceptions import ConfigurationError, Denied, UserError
from flux.settings.config_file import oauth_url_problem

_ASYMMETRIC = {
    "EdDSA",
    *(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)),
}
_CLOCK_SKEW_SECONDS = 30
_LEAST_RSA_BITS = 2048
_PROBLEMS: Mapping[type[Exception], str] = {
    jwt.ExpiredSignatureError: "the token has expired",
    jwt.ImmatureSignatureError: "the token is not valid yet",
    jwt.InvalidAudienceError: "the token is for another audience",
    jwt.InvalidIssuerError: "the token is from another issuer",
}
_log = logging.getLogger("flux")


class _Metadata(Discovery):
    jwks_uri: str
    id_token_signing_alg_values_supported: list[str] | None = None


class _KeySet(Struct):
    keys: list[dict[str, Any]]


class Verifier:
    """A token verifier. It caches keys for `keep_seconds`, and fetches once per `retry_seconds`."""

    def __init__(
        self,
        issuer: str,
        audience: str,
        environ: Mapping[str, str] = os.environ,
        *,
        keep_seconds: float = 300,
        retry_seconds: float = 10,
    ) -> None:
        if problem := oauth_url_problem(issuer):
            raise ConfigurationError(f"the OIDC issuer {problem}")
        if not audience:
            raise ConfigurationError("OIDC needs an audience, which tokens must be meant for")
        self._issuer, self._audience, self._environ = issuer, audience, environ
        self._keep_seconds, self._retry_seconds = keep_seconds, retry_seconds
        self._keys: list[jwt.PyJWK] = []
        self._fetched_at = self._tried_at = -math.inf
        self._fetching = asyncio.Lock()

    async def fetch_keys(self) -> None:
        """Raises UserError, naming what could not be read."""
        found = await discover(self._issuer, _Metadata, self._environ)
        url = found.jwks_uri
        if problem := oauth_url_problem(url):
            raise UserError(f"{self._issuer} names a jwks_uri that {problem}")
        granted = is_granted(url, self._issuer)
        published = await read_document(url, _KeySet, "a key set", self._environ, granted=granted)
        declared = found.id_token_signing_alg_values_supported or []
        self._issuer, self._keys = found.issuer, list(_signing_keys(published, declared))
        self._fetched_at = time.monotonic()
        if not self._keys:
            raise UserError(f"{url} has no public key for signatures")

    async def verify(self, token: str) -> dict[str, Any]:
        """Its claims, which include `sub`. Raises Denied, or UserError while there are no keys."""
        try:
            header = jwt.get_unverified_header(token)
        except (jwt.PyJWTError, ValueError, RecursionError):
            raise Denied("the token is not a JWT") from None
        if str(header.get("alg")) not in _ASYMMETRIC:
            raise Denied("the token is not signed with an asymmetric algorithm")
        is_stale = time.monotonic() - self._fetched_at >= self._keep_seconds
        if not self._keys_for(header) or (is_stale and not self._fetching.locked()):
            await self._refresh()
        if not self._keys:
            raise UserError(f"the keys of {self._issuer} cannot be fetched")
        for key in self._keys_for(header):
            if claims := self._claims(token, key):
                return claims
        raise Denied("the token is not signed by any of the issuer's keys")

    def _keys_for(self, header: Mapping[str, Any]) -> list[jwt.PyJWK]:
        return [
            key
            for key in self._keys
            if key.algorithm_name == header["alg"] and header.get("kid") in (None, key.key_id)
        ]

    async def _refresh(self) -> None:
        """While the issuer is out of reach, the keys that it last gave stay in use."""
        async with self._fetching:
            if time.monotonic() - self._tried_at < self._retry_seconds:
                return
            try:
                await self.fetch_keys()
            except UserError as error:
                _log.warning("%s", error)
            finally:
                self._tried_at = time.monotonic()

    def _claims(self, token: str, key: jwt.PyJWK) -> dict[str, Any] | None:
        """None if another key signed it."""
        try:
            claims = jwt.decode(
                token,
                key,
                algorithms=[key.algorithm_name],
                issuer=self._issuer,
                audience=self._audience,
                leeway=_CLOCK_SKEW_SECONDS,
                options={"require": ["exp", "sub"]},
            )
        except jwt.InvalidSignatureError:
            return None
        except jwt.MissingRequiredClaimError as error:
            raise Denied(f"the token has no `{error.claim}` claim") from None
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError) as error:
            raise Denied(_PROBLEMS.get(type(error), "the token is malformed")) from None
        # A logout token has an ID token's issuer, audience and subject, and need not have a `typ`.
        if isinstance(events := claims.get("events"), dict) and any(":" in name for name in events):
            raise Denied("the token tells of an event, such as a logout, and signs nobody in")
        if not (claims["sub"] and claims["sub"].isprintable()):
            raise Denied("the token's subject is not a name")
        return claims


def _signing_keys(published: _KeySet, declared: list[str]) -> Iterator[jwt.PyJWK]:
    """A set may also hold keys for other uses, and of kinds that we do not know."""
    for_rsa = {"RS256", *(name for name in declared if name.startswith(("RS", "PS")))}
    for fields in published.keys:
        # A key need not name its algorithm, and only RSA's does not follow from the key itself.
        is_open = fields.get("kty") == "RSA" and not fields.get("alg")
        for algorithm in for_rsa if is_open else [None]:
            with suppress(jwt.PyJWTError, ValueError, TypeError, KeyError, NotImplementedError):
                key = jwt.PyJWK(fields, algorithm)
                if key.algorithm_name in _ASYMMETRIC and _may_verify(key, fields):
                    yield key


def _may_verify(key: jwt.PyJWK, fields: Mapping[str, Any]) -> bool:
    """Whether the issuer means the key for signatures, and it is as long as RFC 7518 requires."""
    is_weak = key.key_type == "RSA" and key.key.key_size < _LEAST_RSA_BITS
    is_meant = key.public_key_use in (None, "sig") and "verify" in fields.get("key_ops", ["verify"])
    return is_meant and not is_weak
