"""Costs and context windows from the price list. An unknown one is None, never a guess."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct

from flux.models.catalog import ALIASES

_MILLION = 1_000_000
_FREE = frozenset({"mock", "ollama", "ollama-anthropic"})
_LISTED_AS = {
    "anthropic": "anthropic",
    "claude": "anthropic",
    "openai": "openai",
    "codex": "openai",
    "aws": "aws",
    "openrouter": "openrouter",
}
_GPT_5_ON = re.compile(r"gpt-[5-9]")
_GPT_OUTPUT = 128_000


class Price(Struct, frozen=True):
    """US dollars for a million tokens. Cached tokens cost as `input` unless they are given."""

    input: float
    output: float
    cache_read: float | None = None
    cache_creation: float | None = None

    def __post_init__(self) -> None:
        rates = (self.input, self.output, self.cache_read or 0, self.cache_creation or 0)
        if not all(0 <= rate < _MILLION for rate in rates):
            raise ValueError("a price is dollars for a million tokens, and cannot be negative")


def full_name(name: str) -> str:
    """With its prefix, and not by an alias, which a later release may point elsewhere."""
    name = ALIASES.get(name, name)
    return f"anthropic/{name}" if name.startswith("claude-") and "/" not in name else name


def listed_window(model: str, url: str | None) -> int | None:
    """The most input tokens that the list gives a model. `url` is an address that the user set."""
    prefix, _, rest = full_name(model).partition("/")
    lookups: list[tuple[str, str | None, str | None]] = []
    if url and url.startswith("https://"):
        lookups.append((rest, None, url))
    if prefix in _LISTED_AS:
        lookups.append((rest, _LISTED_AS[prefix], None))
    maker, _, makers_name = rest.partition("/")
    if prefix == "openrouter" and maker in _LISTED_AS:
        lookups.append((makers_name, _LISTED_AS[maker], None))
    for name, provider, address in lookups:
        from genai_prices.data_snapshot import get_snapshot

        with suppress(LookupError):
            _, listed = get_snapshot().find_provider_model(name, None, provider, address)
            if window := listed.context_window:
                # From GPT-5 on, the listed figure includes a share that only the output may use.
                is_shared = window > 2 * _GPT_OUTPUT and _GPT_5_ON.search(listed.id)
                return window - _GPT_OUTPUT if is_shared else window
    return None


def cost_of_reply(reply: Mapping[str, Any], at: int, own: Mapping[str, Price]) -> float | None:
    """Every request has input, so none means that the server did not say what it used."""
    model, usage = reply["model"], reply["usage"]
    if usage["input_tokens"]:
        return cost(model, usage, at, own)
    return 0.0 if cost(model, {"input_tokens": 1, "output_tokens": 1}, at, own) == 0 else None


def unpriced(model: str) -> str:
    table = f'[prices."{full_name(model)}"]'
    return f"--max-cost needs the model's price; set input and output under {table} in config.toml"


def cost(model: str, usage: Mapping[str, int], at: int, own: Mapping[str, Price]) -> float | None:
    """In dollars, as prices stood at that Unix millisecond, or None if they are unknown."""
    model = full_name(model)
    tokens_in, tokens_out = usage.get("input_tokens", 0), usage.get("output_tokens", 0)
    read, written = usage.get("cache_read_tokens", 0), usage.get("cache_creation_tokens", 0)
    if price := next((own[name] for name in own if full_name(name) == model), None):
        cached = ((read, price.cache_read), (written, price.cache_creation))
        extra = sum(count * (rate - price.input) for count, rate in cached if rate is not None)
        return (tokens_in * price.input + extra + tokens_out * price.output) / _MILLION
    prefix, _, rest = model.partition("/")
    if prefix not in _LISTED_AS:
        return 0.0 if prefix in _FREE else None
    import genai_prices

    listed = genai_prices.Usage(
        input_tokens=tokens_in,
        output_tokens=tokens_out,
        cache_read_tokens=read,
        cache_write_tokens=written,
    )
    try:
        found = genai_prices.calc_price(
            listed,
            rest,
            provider_id=_LISTED_AS[prefix],
            genai_request_timestamp=datetime.fromtimestamp(at / 1000, UTC),
        )
    except (LookupError, ValueError):  # No such model, or counts that do not add up.
        return None
    return float(found.total_price)
