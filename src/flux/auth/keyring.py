"""Stored keys and logins: one file in the Flux home, which only its owner may read.

It is replaced whole, so reading needs no lock. A change is made under the lock, to what is read
after taking it.
"""

import asyncio
import fcntl
import os
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from shlex import quote

import msgspec
from msgspec import Struct

from flux.exceptions import ConfigurationError
from flux.settings.file_io import read_text, replace_text
from flux.values import Json

_LOCK_SECONDS = 60
_POLL_SECONDS = 0.02
_SECRET_FIELDS = ("access_token", "refresh_token", "id_token", "client_secret")


class TokenEndpoint(Struct, frozen=True):
    """Where tokens are requested. It is stored with a login, so a refresh goes only there."""

    url: str
    granted: bool
    """Whether the address may be private."""
    client_id: str
    client_secret_variable: str | None = None


class Login(Struct, frozen=True):
    endpoint: TokenEndpoint
    access_token: str
    refresh_token: str | None = None
    refresh_at: float | None = None

    def __repr__(self) -> str:
        return f"Login({self.endpoint.url!r})"

    def secrets(self, prefix: str) -> Iterator[tuple[str, str]]:
        yield f"{prefix.upper()}_ACCESS_TOKEN", self.access_token
        if self.refresh_token:
            yield f"{prefix.upper()}_REFRESH_TOKEN", self.refresh_token


class PluginRecord(Struct, frozen=True):
    """A value of the `mcp` package's OAuth client: tokens, a registration or a login under way."""

    json: str
    expires_at: float | None = None

    def __repr__(self) -> str:
        return "PluginRecord()"

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= time.time()

    def secrets(self) -> Iterator[tuple[str, str]]:
        with suppress(msgspec.DecodeError):  # The package ignores a damaged value too.
            yield from _secrets_in(msgspec.json.decode(self.json))


def _secrets_in(value: Json) -> Iterator[tuple[str, str]]:
    for field, inner in value.items() if isinstance(value, dict) else ():
        if isinstance(inner, str) and field.endswith(_SECRET_FIELDS):
            yield f"PLUGIN_{field.upper()}", inner
        yield from _secrets_in(inner)


def plugin_key(name: str, url: str) -> str:
    """A login is for one name at one URL, so a plugin that takes the name does not inherit it."""
    return f"{name} {url}"


class Stored(Struct):
    keys: dict[str, str] = {}
    """By the variable that each stands in for."""
    logins: dict[str, Login] = {}
    """By prefix."""
    plugins: dict[str, dict[str, PluginRecord]] = {}
    """By `plugin_key`, and then by the package's key."""


class Keyring:
    def __init__(self, home: Path) -> None:
        self.file = home / "credentials.json"

    def read(self) -> Stored:
        file = self.file
        if not file.exists():
            return Stored()
        if not file.is_file():
            raise ConfigurationError(f"{file} is not a file")
        if file.stat().st_mode & 0o077:
            raise ConfigurationError(
                f"{file} holds credentials and is open to others; run chmod 600 {quote(str(file))}"
            )
        try:
            return msgspec.json.decode(read_text(file), type=Stored)
        except (ValueError, RecursionError):
            raise ConfigurationError(
                f"{file} is damaged; delete it, and run `flux auth login` again"
            ) from None

    @asynccontextmanager
    async def editing(self) -> AsyncIterator[Stored]:
        """What the block changes is saved, unless it fails."""
        descriptor = self._open_lock()
        try:
            await self._take(descriptor)
            stored = self.read()
            before = msgspec.json.encode(stored)
            yield stored
            if (after := msgspec.json.encode(stored)) != before:
                replace_text(self.file, msgspec.json.format(after).decode() + "\n")
        finally:
            os.close(descriptor)

    async def store_key(self, name: str, key: str) -> None:
        async with self.editing() as stored:
            stored.keys[name] = key

    async def forget_key(self, name: str) -> bool:
        async with self.editing() as stored:
            return stored.keys.pop(name, None) is not None

    async def forget_plugin(self, name: str, url: str) -> None:
        if (key := plugin_key(name, url)) in self.read().plugins:
            async with self.editing() as stored:
                stored.plugins.pop(key, None)

    def _open_lock(self) -> int:
        lock = self.file.with_suffix(".lock")
        try:
            lock.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            return os.open(lock, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise ConfigurationError(f"cannot write {lock}: {error.strerror}") from None

    async def _take(self, descriptor: int) -> None:
        # Blocking would stop the event loop, and with it a holder in this very process.
        for _ in range(round(_LOCK_SECONDS / _POLL_SECONDS)):
            try:
                return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                await asyncio.sleep(_POLL_SECONDS)
        raise ConfigurationError(f"another process has locked {self.file} for {_LOCK_SECONDS} s")
