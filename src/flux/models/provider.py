"""A provider is a codec, a credential and a transport.

A call ends with one chunk that is `done`, or with a ProviderError that does not show the key.
Each new attempt goes to the same provider, and a chunk with `retry` announces it.
"""

from asyncio import sleep, timeout
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import aclosing, suppress
from dataclasses import KW_ONLY, InitVar, dataclass, replace
from typing import TypeAlias

from flux.exceptions import ProviderError
from flux.models.base import ModelRequest, ModelResponse, StreamChunk, collect
from flux.models.codecs.base import Codec, Decoder, Encoded, WireError
from flux.models.codecs.reasoning import for_host
from flux.models.context_window import estimate_tokens
from flux.models.credentials import Credential, Endpoint
from flux.models.errors import OVERFLOW, OVERFLOW_CODES, read_error
from flux.models.files import RequestFiles
from flux.models.retries import Failure, RetryBudget, duration, is_transient
from flux.models.servers import ModelServer
from flux.net.bodies import read_bounded
from flux.net.retry_after import retry_after
from flux.net.transport import HttpRequest, HttpResponse, Retrying, Transport, TransportError

Hints: TypeAlias = Callable[[int | None, str], str | None]
"""From an error's status and message to advice. No status means that nothing answered."""

_MAX_ERROR_BYTES = 64 * 1024
_MAX_MESSAGE = 1000
_MAX_RETRY_REASON = 200
_DRAIN_SECONDS = 0.25


@dataclass(eq=False, repr=False)  # An endpoint's query may hold a key.
class Provider:
    prefix: str
    codec: Codec
    credential: Credential
    endpoint: Endpoint
    transport: Transport
    hints: Hints | None = None
    _: KW_ONLY
    redact: Callable[[str], str] = lambda text: text
    key_source: str | None = None
    """Where the credential is from, as in "the key in OPENAI_API_KEY"."""
    server: InitVar[ModelServer | None] = None

    def __post_init__(self, server: ModelServer | None) -> None:
        self._model_server = server
        self._retries = self.transport.max_retries if isinstance(self.transport, Retrying) else 0

    async def complete(self, request: ModelRequest) -> ModelResponse:
        return await collect(self.stream(request))

    async def stream(self, request: ModelRequest) -> AsyncIterator[StreamChunk]:
        budget, may_renew = RetryBudget(self._retries), True
        host = self.endpoint.base.hostname or ""
        request = replace(request, messages=[for_host(each, host) for each in request.messages])
        has_files = any(each.parts for each in request.messages)
        files = RequestFiles(request.messages, self.prefix, self.codec.model) if has_files else None
        await self._refuse_what_would_be_cut(request)
        while True:
            encoded = self._encode(request)  # Each attempt needs a decoder of its own.
            url = self.endpoint.url(encoded.path)
            try:
                sent = await self.credential.headers(url, encoded.body)
                async with self.transport.post(self._request(url, encoded, sent)) as response:
                    if response.status == 200:
                        async with aclosing(_decode(response.body, encoded.decoder)) as chunks:
                            async for chunk in chunks:
                                if chunk.reasoning:
                                    chunk.reasoning.host = host
                                if chunk.done and chunk.usage:
                                    self._refuse_if_cut(chunk.usage.input_tokens)
                                if chunk.done and files:
                                    chunk.warnings += tuple(files.warnings)
                                    if refusal := files.refusal(host):
                                        yield StreamChunk(reasoning=refusal)
                                yield chunk
                        return
                    failure = await _refusal(response)
                if response.status in (400, 422) and encoded.adapt(failure.message):
                    continue
                if response.status in (401, 403) and may_renew:
                    may_renew = False
                    if await self.credential.renew(response.status, sent):
                        continue
            except TransportError as error:
                failure = Failure(
                    str(error), transient=error.transient, unreachable=error.unreachable
                )
            except WireError as error:
                failure = Failure(str(error), transient=error.transient, code=error.code)
            if files and files.drop_after(failure):
                yield StreamChunk(retry="the request was refused; trying without earlier files")
                continue
            wait = budget.wait_after(failure)
            if wait is None:
                failure = files.explained(failure) if files else failure
                raise self._error(failure, budget.attempt, url)
            yield StreamChunk(retry=self._announce(failure, wait, budget))
            await sleep(wait)

    async def _refuse_what_would_be_cut(self, request: ModelRequest) -> None:
        """Ollama would drop the start of a prompt that does not fit, and answer the rest."""
        server = self._model_server
        if server and server.truncates and (window := await server.window()):
            size = estimate_tokens(request)
            if server.truncates and not window.holds(size):
                problem = f"a prompt of about {size:,} tokens and its reply do not fit in {window}"
                raise self._error(Failure(problem, code=OVERFLOW))

    def _refuse_if_cut(self, counted: int) -> None:
        """The estimate may fall short. A prompt that Ollama cut fills the window exactly."""
        server = self._model_server
        if server and server.truncates and (window := server.reported) and counted >= window.tokens:
            raise self._error(Failure(f"the prompt was cut to fit in {window}", code=OVERFLOW))

    def _encode(self, request: ModelRequest) -> Encoded:
        try:
            return self.codec.encode(request)
        except UnicodeEncodeError:
            raise self._error(Failure("the request has text that is not valid Unicode")) from None

    def _request(self, url: str, encoded: Encoded, authority: Mapping[str, str]) -> HttpRequest:
        # A header that both have is a list, such as that of the betas which each needs.
        both = encoded.headers.keys() & authority.keys()
        joined = {name: f"{encoded.headers[name]},{authority[name]}" for name in both}
        headers = {"content-type": "application/json", **encoded.headers, **authority, **joined}
        return HttpRequest(url, headers, encoded.body, allow_private=self.endpoint.configured)

    def _announce(self, failure: Failure, wait: float, budget: RetryBudget) -> str:
        reason = self._shown(failure.message, _MAX_RETRY_REASON).rstrip(".")
        return (
            f"{ProviderError(self.prefix, reason, failure.status)}; trying again in "
            f"{duration(wait)} (attempt {budget.attempt} of {budget.attempts})"
        )

    def _error(self, failure: Failure, attempts: int = 1, url: str = "") -> ProviderError:
        message = self._shown(failure.message, _MAX_MESSAGE)
        notes = []
        if failure.status in (401, 403, 404):
            # The query is left out, since some gateways take a key there.
            address = self._shown(url.partition("?")[0], _MAX_MESSAGE)
            notes.append(f"the request went to {address} with {self.key_source or 'no key'}")
        if attempts > 1:
            notes.append(f"gave up after {attempts} attempts")
        if failure.retry_after:
            notes.append(f"the server asks you to wait {duration(failure.retry_after)}")
        answerable = failure.status or failure.unreachable
        if self.hints and answerable and (advice := self.hints(failure.status, message)):
            notes.append(self.credential.conceal(advice))
        window = self._model_server.reported if self._model_server else None
        if window and window.remedy and failure.code in OVERFLOW_CODES:
            notes.append(window.remedy)
        code = failure.code and self._shown(failure.code, _MAX_MESSAGE)
        if notes:
            message = "; ".join([message.rstrip(".") + (f" [{code}]" if code else ""), *notes])
        return ProviderError(self.prefix, message, failure.status, code)

    def _shown(self, message: str, limit: int) -> str:
        # Conceal before cutting, which could leave half of a secret.
        message = self.redact(self.credential.conceal(message))
        return message if len(message) <= limit else message[:limit] + "…"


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
        async with timeout(_DRAIN_SECONDS):
            async for _ in body:
                pass


async def _refusal(response: HttpResponse) -> Failure:
    status, headers = response.status, response.headers
    if 300 <= status < 400:
        target = headers.get("location", "another address")
        return Failure(
            f"the server redirects to {target}, and Flux follows no redirect; check the base URL",
            status,
        )
    received = bytearray()
    with suppress(TransportError):
        await read_bounded(response.body, _MAX_ERROR_BYTES, into=received)
    body = bytes(received)
    message, code = read_error(body)
    code = code or headers.get("x-amzn-errortype", "").partition(":")[0] or None
    transient, wait = is_transient(status, headers, body), retry_after(headers)
    return Failure(message or "the server gave no reason", status, transient, wait, code=code)
