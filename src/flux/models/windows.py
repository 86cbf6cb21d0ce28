"""How much a model can be sent. Sizes are in tokens, and estimated where nobody has counted."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from flux.models.base import Message, Model
from flux.models.errors import OVERFLOW_CODES
from flux.models.prices import full_name

BYTES_A_TOKEN = 4

_USUAL = 128_000
_BY_PREFIX = {"anthropic": 200_000, "claude": 200_000, "codex": 272_000, "ollama": 32_000}
_BY_PREFIX["ollama-anthropic"] = _BY_PREFIX["ollama"]
_OTHER_CODES = {"rate_limit_exceeded", "rate_limit_error", "insufficient_quota", "model_not_found"}
_OVERFLOW_WORDS = re.compile(
    r"context.(length|window|size|limit)|(prompt|input) is too long|request_too_large"
    r"|too many (input )?tokens(?!,? (please|per))|maximum number of (input )?tokens",
    re.IGNORECASE,
)


class Window(NamedTuple):
    """A model's context window."""

    tokens: int
    source: str
    """Where the number comes from, as a short phrase."""


async def context_window(model: Model, name: str | None, configured: Mapping[str, int]) -> Window:
    """The window of the model that goes by `name`. `configured` is `[context_windows]`."""
    source = "set in config.toml" if configured_limit(name, configured) else "assumed"
    return Window(window_of(name, configured), source)


def configured_limit(model: str | None, table: Mapping[str, int]) -> int | None:
    """The entry for a model in a table of config.toml, or else the entry for its prefix."""
    name, given = full_name(model or ""), {full_name(key): n for key, n in table.items()}
    return given.get(name) or given.get(name.partition("/")[0])


def window_of(model: str | None, configured: Mapping[str, int]) -> int:
    """`configured` is by model or by prefix."""
    prefix = full_name(model or "").partition("/")[0]
    return configured_limit(model, configured) or _BY_PREFIX.get(prefix, _USUAL)


def is_overflow(problem: str) -> bool:
    """Whether a failure, as the journal keeps it, says that the request was too long.

    A code that is known decides. Words decide for the providers that give none.
    """
    codes = set(re.findall(r"\[([\w.-]+)\]", problem))
    if codes & OVERFLOW_CODES or "HTTP 413" in problem:
        return True
    return not codes & _OTHER_CODES and _OVERFLOW_WORDS.search(problem) is not None


def tokens_in(text: str | None) -> int:
    return (len(text) if text.isascii() else len(text.encode())) // BYTES_A_TOKEN if text else 0


def tokens_of(messages: Iterable[Message]) -> int:
    return sum(
        4
        + tokens_in(message.content)
        + sum(8 + tokens_in(call.arguments) for call in message.tool_calls or ())
        for message in messages
    )
