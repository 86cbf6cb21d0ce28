"""The limits that an HTTP server sets on its clients."""

from msgspec import Struct


class Limits(Struct, frozen=True, kw_only=True):
    body_bytes: int = 1024 * 1024
    per_second: float = 500
    """Requests of one principal, who may send two seconds' worth in a burst."""
    at_once: int = 512
    """Requests of one principal."""
    total_at_once: int = 1024
    read_seconds: float = 10
    """For a request's head, and again for each MiB of its body."""
    write_seconds: float = 30
    """For a client to take more of a reply that is waiting for it."""
    message_bytes: int = 0
    """Of a client's message on a WebSocket. With 0, no WebSocket is opened."""
