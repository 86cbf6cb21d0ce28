"""Context windows and token estimates: how much a model can be sent."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from flux.media import File
from flux.models.base import Message, Model, ModelRequest
from flux.models.errors import OVERFLOW_CODES
from flux.models.prices import full_name, listed_window
from flux.regexes import lazy_regex
from flux.values import to_json

if TYPE_CHECKING:
    from flux.models.servers import ModelServer

BYTES_A_TOKEN = 4
ASSUMED = "assumed"
"""The source of a window that nobody has stated."""

_REPLY_ROOM = 4096
_USUAL = 128_000
_BY_PREFIX = {"anthropic": 200_000, "claude": 200_000, "codex": 272_000, "ollama": 32_000}
_BY_PREFIX["ollama-anthropic"] = _BY_PREFIX["ollama"]
_TOKEN = lazy_regex(r"[A-Z]?[a-z]{1,8}|[A-Z]{1,2}|[!-/:-@\[-`{-~]{1,3}|\s{2,16}|[^ ]")
_TOKENS_A_MESSAGE = 5
_TOKENS_A_PICTURE = 1500
"""For an image, or a page of a PDF. Providers scale both down to about this."""
_OTHER_CODES = {"rate_limit_exceeded", "rate_limit_error", "insufficient_quota", "model_not_found"}
_OVERFLOW_WORDS = lazy_regex(
    r"context.(length|window|size|limit)|(prompt|input) is too long|request_too_large"
    r"|too many (input )?tokens(?!,? (please|per))|maximum number of (input )?tokens",
    re.IGNORECASE,
)


class Window(NamedTuple):
    """A model's context window."""

    tokens: int
    source: str
    """Where the number comes from, as a short phrase."""
    remedy: str | None = None
    """How to get a larger one. Only a window that a server reported has one."""

    def holds(self, tokens: int) -> bool:
        """Whether a prompt of that size leaves room for a reply."""
        return tokens <= self.tokens - min(self.tokens // 10, _REPLY_ROOM)

    def __str__(self) -> str:
        return f"{self.tokens:,} tokens ({self.source})"


async def context_window(
    model: Model, name: str | None, configured: Mapping[str, int], *, use_list: bool = True
) -> Window:
    """The window of the model that goes by `name`. This may ask its server, and load the model.

    `configured` is `[context_windows]`. Without `use_list`, the slow price list is not loaded.
    """
    if server := server_of(model):
        await server.window()
    if (stated := _stated(server, name, configured)) or not use_list:
        return stated or assumed_window(name, configured)
    return await asyncio.to_thread(known_window, server, name, configured)


def known_window(
    server: ModelServer | None, name: str | None, configured: Mapping[str, int]
) -> Window:
    """As `context_window`, from what the server last said. It sends nothing, but may be slow."""
    if stated := _stated(server, name, configured):
        return stated
    if tokens := listed_window(name or "", server.url if server else None):
        return Window(tokens, "listed by genai-prices")
    return assumed_window(name, configured)


def assumed_window(name: str | None, configured: Mapping[str, int]) -> Window:
    """With no help from a server or the price list."""
    usual = _BY_PREFIX.get(full_name(name or "").partition("/")[0], _USUAL)
    return _stated(None, name, configured) or Window(usual, ASSUMED)


def server_of(model: Model) -> ModelServer | None:
    """Only a built-in model at an address that the user chose has one."""
    return getattr(model, "_model_server", None)


def _stated(
    server: ModelServer | None, name: str | None, configured: Mapping[str, int]
) -> Window | None:
    """The user may set a window below the server's, but not above it."""
    reported, tokens = server.reported if server else None, configured_limit(name, configured)
    if tokens and not (reported and reported.tokens <= tokens):
        return Window(tokens, "set in config.toml")
    return reported


def configured_limit(model: str | None, table: Mapping[str, int]) -> int | None:
    """The entry for a model in a table of config.toml, or else the entry for its prefix."""
    name, given = full_name(model or ""), {full_name(key): n for key, n in table.items()}
    return given.get(name) or given.get(name.partition("/")[0])


def is_overflow(problem: str) -> bool:
    """Whether a failure, as the journal keeps it, says that the request was too long.

    A code that is known decides. Words decide for the providers that give none.
    """
    codes = set(re.findall(r"\[([\w.-]+)\]", problem))
    if codes & OVERFLOW_CODES or "HTTP 413" in problem:
        return True
    return not codes & _OTHER_CODES and _OVERFLOW_WORDS.search(problem) is not None


def estimate_tokens(request: ModelRequest) -> int:
    """A request's size, counted by words, digits and signs: numbers take far more than prose."""
    texts = [request.system_prompt or ""]
    texts += (to_json([it.name, it.description, it.parameters]) for it in request.tools or ())
    for message in request.messages:
        texts.append(message.content or "")
        texts += (f"{call.name} {call.arguments}" for call in message.tool_calls or ())
    files = sum(tokens_of_files(each.parts) for each in request.messages if each.parts)
    return files + sum(_TOKENS_A_MESSAGE + _TOKEN.subn("", text)[1] for text in texts)


def tokens_of_files(files: Iterable[File]) -> int:
    """A PDF whose list of pages is compressed counts as one page, until the provider counts it."""
    pages = (0 if it.is_image else len(re.findall(rb"/Type\s?/Page\b", it.data)) for it in files)
    return _TOKENS_A_PICTURE * sum(count or 1 for count in pages)


def tokens_in(text: str | None) -> int:
    return (len(text) if text.isascii() else len(text.encode())) // BYTES_A_TOKEN if text else 0


def tokens_of(messages: Iterable[Message]) -> int:
    tokens = 0
    for message in messages:
        tokens += 4 + tokens_in(message.content)
        if message.parts:
            tokens += tokens_of_files(message.parts)
        for call in message.tool_calls or ():
            tokens += 8 + tokens_in(call.arguments)
    return tokens
