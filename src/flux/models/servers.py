"""Asks Ollama or llama-server what context window it runs a model with.

That is a setting of the server, and is often far below what the model was trained for.
"""

import time
from asyncio import timeout
from contextlib import AbstractAsyncContextManager, suppress
from math import inf
from typing import TypeVar
from urllib.parse import urlencode

import msgspec

from flux.models.context_window import Window
from flux.models.credentials import Credential, Endpoint
from flux.net.bodies import read_bounded
from flux.net.transport import Fetching, HttpRequest, HttpResponse, TransportError

T = TypeVar("T")

_OLLAMA_REMEDY = (
    "restart Ollama with a larger OLLAMA_CONTEXT_LENGTH, as in"
    " `OLLAMA_CONTEXT_LENGTH={:d} ollama serve`, or raise num_ctx in the model's Modelfile"
)
_LLAMA_REMEDY = "restart llama-server with a larger --ctx-size, which its slots may share"

_SUGGESTED_WINDOW = 32_768
_PROBE_SECONDS = 2.0
_ANSWER_LASTS, _NO_ANSWER_LASTS = 2.0, 600.0
"""In seconds. An answer is brief, as the user may restart the server to change it."""
_MAX_BYTES = 1024 * 1024


class _Slot(msgspec.Struct):
    n_ctx: int = 0


class _Props(msgspec.Struct):
    """llama-server's `/props`."""

    default_generation_settings: _Slot
    role: str | None = None
    """Is `router` if it serves several models, each with a window of its own."""


class _Loaded(msgspec.Struct):
    name: str = ""
    context_length: int = 0


class _Running(msgspec.Struct):
    """Ollama's `/api/ps`. The model that was used last comes first."""

    models: list[_Loaded]


class _Load(msgspec.Struct):
    """Ollama's answer to a request with no prompt, which only loads the model."""

    done: bool


class ModelServer:
    """A server at an address that the user chose. It may be neither of the two."""

    def __init__(
        self,
        model: str,
        endpoint: Endpoint,
        credential: Credential,
        transport: Fetching,
        *,
        expect_ollama: bool,
    ) -> None:
        self._model, self._credential, self._transport = model, credential, transport
        root = endpoint.base._replace(path=endpoint.base.path.rstrip("/").removesuffix("/v1"))
        self._root = Endpoint(root, endpoint.configured)
        self.url = endpoint.url("")
        self.truncates = expect_ollama
        """Whether it is taken for Ollama, which drops what does not fit and says nothing."""
        self.reported: Window | None = None
        """Its latest answer."""
        self._stale_at = -inf

    @property
    def was_asked(self) -> bool:
        return self._stale_at > -inf

    async def window(self) -> Window | None:
        """None if it does not say. A failure here is left for the model call to report."""
        if time.monotonic() >= self._stale_at:
            may_answer = False
            try:
                with suppress(TimeoutError):  # If it has answered before, that answer stands.
                    self.reported = await self._ask()
            except TransportError:
                may_answer = True
            may_answer = may_answer or self.truncates or self.reported is not None
            self._stale_at = time.monotonic() + (_ANSWER_LASTS if may_answer else _NO_ANSWER_LASTS)
        return self.reported

    async def _ask(self) -> Window | None:
        if self.truncates:
            return await self._ask_ollama() or await self._ask_llama_server()
        return await self._ask_llama_server() or await self._ask_ollama()

    async def _ask_llama_server(self) -> Window | None:
        props = await self._get("/props", _Props)
        if props and props.role == "router":
            # This loads the model, as the model call would, so it may take longer than a probe.
            request = await self._request("/props", b"", urlencode({"model": self._model}))
            props = await _read(self._transport.get(request), _Props)
        if props is None or (tokens := props.default_generation_settings.n_ctx) <= 0:
            return None
        self.truncates = False
        return Window(tokens, "reported by llama-server", _LLAMA_REMEDY)

    async def _ask_ollama(self) -> Window | None:
        if await self._get("/api/ps", _Running) is None:
            return None
        self.truncates, name = True, self._model.lower()
        if name.endswith((":cloud", "-cloud")):
            return None
        # Only a loaded model has a window. One that another client loaded may have that client's,
        # so it is loaded in any case, as the model call would load it.
        load = await self._request("/api/generate", msgspec.json.encode({"model": self._model}))
        if await _read(self._transport.post(load), _Load) is None:
            return None
        running = await self._get("/api/ps", _Running)
        if running is None or not running.models:
            return None
        # A copy of a model is listed under the name that loaded it first.
        named = (each for each in running.models if each.name.lower() in (name, f"{name}:latest"))
        if (tokens := next(named, running.models[0]).context_length) <= 0:
            return None
        remedy = _OLLAMA_REMEDY.format(max(_SUGGESTED_WINDOW, 2 * tokens))
        return Window(tokens, "reported by Ollama", remedy)

    async def _get(self, path: str, shape: type[T]) -> T | None:
        request = await self._request(path, b"")
        async with timeout(_PROBE_SECONDS):
            return await _read(self._transport.get(request), shape)

    async def _request(self, path: str, body: bytes, query: str = "") -> HttpRequest:
        url = self._root.url(path)
        if query:
            url += f"{'&' if self._root.base.query else '?'}{query}"
        headers = {"content-type": "application/json", **await self._credential.headers(url, body)}
        return HttpRequest(url, headers, body, allow_private=self._root.configured)


async def _read(exchange: AbstractAsyncContextManager[HttpResponse], shape: type[T]) -> T | None:
    """The body, if it has that shape. Raises `TransportError` while a server is starting."""
    async with exchange as response:
        if (body := await read_bounded(response.body, _MAX_BYTES)) is None:
            return None
    if response.status == 503:
        raise TransportError("the server is not ready")
    with suppress(ValueError, RecursionError):
        if response.status == 200:
            return msgspec.json.decode(body, type=shape)
    return None
