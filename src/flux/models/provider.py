"""A provider is a codec, a credential and a transport.

A call ends with one chunk that is `done`, or with a ProviderError that does not show the key.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress

from flux.exceptions import ProviderError
from flux.models.base import ModelRequest, ModelResponse, StreamChunk, collect
from flux.models.codec import Codec, Decoder, Encoded, WireError, error_message
from flux.models.credentials import Credential, Endpoint
from flux.models.transport import HttpRequest, HttpResponse, Transport, TransportError

_MAX_ERROR_BYTES = 64 * 1024
_MAX_MESSAGE = 1000
_DRAIN_SECONDS = 0.25


class Provider:
    def __init__(
        self,
        name: str,
        codec: Codec,
        credential: Credential,
        endpoint: Endpoint,
        transport: Transport,
    ) -> None:
        self._name = name
        self._codec = codec
        self._credential = credential
        self._endpoint = endpoint
        self._transport = transport

    async def complete(self, request: ModelRequest) -> ModelResponse:
        return await collect(self.stream(request))

    async def stream(self, request: ModelRequest) -> AsyncIterator[StreamChunk]:
        encoded = self._encode(request)
        try:
            async with self._transport.post(await self._authorize(encoded)) as response:
                if response.status != 200:
                    raise self._error(await _refusal(response), response.status)
                async with aclosing(_decode(response.body, encoded.decoder)) as chunks:
                    async for chunk in chunks:
                        yield chunk
        except (TransportError, WireError) as error:
            raise self._error(str(error)) from None

    def _encode(self, request: ModelRequest) -> Encoded:
        try:
            return self._codec.encode(request)
        except UnicodeEncodeError:
            raise self._error("the request has text that is not valid Unicode") from None

    async def _authorize(self, encoded: Encoded) -> HttpRequest:
        url = self._endpoint.url(encoded.path)
        authority = await self._credential.headers(url, encoded.body)
        headers = {"content-type": "application/json", **encoded.headers, **authority}
        return HttpRequest(url, headers, encoded.body, allow_private=self._endpoint.configured)

    def _error(self, message: str, status: int | None = None) -> ProviderError:
        # Conceal before cutting, which could leave half of a key.
        message = self._credential.conceal(message)
        if len(message) > _MAX_MESSAGE:
            message = message[:_MAX_MESSAGE] + "…"
        return ProviderError(self._name, message, status)


async def _decode(body: AsyncIterator[bytes], decoder: Decoder) -> AsyncGenerator[StreamChunk]:
    async for data in body:
        for chunk in decoder.feed(data):
            if chunk.done:
                await _drain(body)
                yield chunk
                return
            yield chunk
    for chunk in decoder.close():
        yield chunk


async def _drain(body: AsyncIterator[bytes]) -> None:
    """Only a body read to its end leaves its connection reusable. That is worth a short wait."""
    with suppress(TransportError, TimeoutError):
        async with asyncio.timeout(_DRAIN_SECONDS):
            async for _ in body:
                pass


async def _refusal(response: HttpResponse) -> str:
    if 300 <= response.status < 400:
        target = response.headers.get("location", "another address")
        return f"the server redirects to {target}, and Flux follows no redirect; check the base URL"
    body = b""
    with suppress(TransportError):
        async for data in response.body:
            body += data
            if len(body) >= _MAX_ERROR_BYTES:
                break
    return error_message(body) or "the server gave no reason"
