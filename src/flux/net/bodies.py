"""Reads the body of a request or a response, up to a limit."""

from collections.abc import AsyncIterable


async def read_bounded(
    chunks: AsyncIterable[bytes], most_bytes: int, into: bytearray | None = None
) -> bytes | None:
    """The whole body, or None as soon as it is over `most_bytes`.

    `into` keeps what arrived, for a caller that can use a body that is too large or breaks off.
    """
    body = bytearray() if into is None else into
    async for chunk in chunks:
        body += chunk
        if len(body) > most_bytes:
            return None
    return bytes(body)
