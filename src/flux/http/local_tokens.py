"""The tokens of a server that was given none. They are files that only its owner can read.

One lasts, and is for the user's own programs. The other is for Flux's commands: it ends with the
process, and is offered only while that process holds its address, so whoever takes the port next
is sent nothing.
"""

from __future__ import annotations

import fcntl
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING

from msgspec.structs import replace

from flux import http
from flux.exceptions import ConfigurationError
from flux.http.tokens import is_same_secret
from flux.journal.stores.locks import try_lock
from flux.net.urls import Url, parse_url
from flux.settings.file_io import read_text, replace_text

if TYPE_CHECKING:
    from flux.secrets.registry import Secrets

_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1", "localhost": "127.0.0.1"}
"""Where a server that is bound to each is reached."""


class LocalTokens:
    def __init__(self, home: Path, name: str) -> None:
        self._home, self.file = home, home / f"{name}.token"
        self._lasting, self.temporary = "", secrets.token_hex(32)

    def lasting(self) -> str:
        """The first call reads the file, or makes it."""
        self._lasting = self._lasting or _read_or_make(self.file)
        return self._lasting

    def includes(self, offered: str) -> bool:
        both = (self.lasting(), self.temporary)
        return any(is_same_secret(offered.encode(), each.encode()) for each in both)

    def authenticator(self, caller: str, known: Secrets) -> http.Authenticator:
        """Takes either token, and registers both."""
        for token in (self.lasting(), self.temporary):
            known.register(f"FLUX_{self.file.stem.upper()}_TOKEN", token)
        return http.OneToken(self.lasting(), caller, self.temporary)

    def usage(self, url: str) -> str:
        """It keeps the token out of curl's arguments, which every user can see."""
        file = quote(str(self.file))
        return (
            f"Send the token in {file} as a bearer token:\n"
            f"  sed 's/^/Authorization: Bearer /' {file} | curl -H @- {url}"
        )

    @contextmanager
    def announced(self, url: str) -> Iterator[None]:
        """Lets `own_server` find it. Enter once `url` is bound, and leave before it is let go."""
        file = _announcement(self._home, _by_number(parse_url(url)))
        replace_text(file, self.temporary)
        with file.open("r+") as held:
            fcntl.flock(held, fcntl.LOCK_EX)  # The system lets go of it, however the process ends.
            try:
                yield
            finally:
                file.unlink(missing_ok=True)


def own_server(home: Path, url: Url) -> tuple[Url, str] | None:
    """The address to use and its token, if a server of this Flux home is now listening at `url`.

    `localhost` is replaced by a number, since another user may hold the same port on `::1`.
    """
    url = _by_number(url)
    if url.scheme == "http":
        with suppress(OSError), _announcement(home, url).open() as file:
            if not try_lock(file.fileno(), fcntl.LOCK_SH):
                return url, file.read()
    return None


def _by_number(url: Url) -> Url:
    return replace(url, host=_LOOPBACK.get(url.host, url.host))


def _announcement(home: Path, url: Url) -> Path:
    """Machines may share a home, and each has a loopback of its own."""
    return home / "listening" / f"{os.uname().nodename}-{url.host}-{url.port}"


def _read_or_make(file: Path) -> str:
    if not file.exists():
        draft = file.with_name(f".{file.name}-{secrets.token_hex(8)}")
        replace_text(draft, secrets.token_hex(32) + "\n")
        try:
            with suppress(FileExistsError):  # Of two that start at once, the first one's stands.
                os.link(draft, file)
        except OSError as error:
            raise ConfigurationError(f"cannot write {file}: {error.strerror}") from None
        finally:
            draft.unlink()
    token, status = read_text(file).strip(), file.stat()
    if status.st_mode & 0o077 or status.st_uid != os.geteuid():
        raise ConfigurationError(f"others can use {file}; delete it, and a new token is made")
    if not re.fullmatch(r"[!-~]{16,}", token):
        raise ConfigurationError(
            f"{file} holds no token of 16 characters or more; delete it, and a new one is made"
        )
    return token
