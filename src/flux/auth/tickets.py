"""An in-memory, bounded store of expiring tokens, for sessions and pending sign-ins."""

import secrets
import time
from hashlib import sha256
from typing import Generic, TypeVar

T = TypeVar("T")
_CAPACITY = 10_000


def digest(token: str) -> str:
    """A token is kept and looked up by this, so neither a store nor a comparison gives it away."""
    return sha256(token.encode()).hexdigest()


class Tickets(Generic[T]):
    """Values that are found by a random token. When full, it drops the oldest."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[T, float]] = {}

    def issue(self, value: T, expires_at: float) -> str:
        if len(self._entries) >= _CAPACITY:
            del self._entries[next(iter(self._entries))]
        token = secrets.token_urlsafe(32)
        self._entries[digest(token)] = value, expires_at
        return token

    def find(self, token: str) -> T | None:
        value, expires_at = self._entries.get(digest(token), (None, 0))
        return value if time.time() < expires_at else None

    def take(self, token: str) -> T | None:
        value = self.find(token)
        self._entries.pop(digest(token), None)
        return value
