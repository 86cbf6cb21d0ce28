"""Model capabilities, guessed from a model's name. An unknown model is sent every option."""

import re
from typing import NamedTuple

_CLAUDE = re.compile(r"claude-(?:[a-z]+-)?(\d{1,2})(?:[-.](\d{1,2}))?(?!\d)")
_GPT = re.compile(r"(?:^|[/.:])gpt-(\d)(?:\.(\d+))?(?!\d)")
_O_SERIES = re.compile(r"(?:^|[/.:])o\d(?:-|$)")
_THINKING_DEEPSEEK = re.compile(r"deepseek-(?:reasoner|v[4-9])")
_UNFORCED_ON_BEDROCK = re.compile(r"(?:^|[./])(?:meta\.llama|ai21\.|cohere\.|mistral\.)")

SAMPLING = ("temperature", "top_p", "frequency_penalty", "presence_penalty")


class OutputLimit(NamedTuple):
    tokens: int
    window: int | None = None
    """Set if the model refuses a request whose input and limit together exceed this."""


def claude_version(model: str) -> tuple[int, int] | None:
    found = _CLAUDE.search(model)
    return (int(found[1]), int(found[2] or 0)) if found else None


def gpt_version(model: str) -> tuple[int, int] | None:
    found = _GPT.search(model)
    return (int(found[1]), int(found[2] or 0)) if found else None


def is_openai(model: str) -> bool:
    return bool(gpt_version(model) or _O_SERIES.search(model))


def never_reasons(model: str) -> bool:
    """Whether this is one of OpenAI's models that refuse every option about reasoning."""
    version = gpt_version(model)
    return version is not None and (version < (5, 0) or "gpt-5-chat" in model)


def output_limit(model: str) -> OutputLimit | None:
    """The most that a model writes in one reply. Only Claude's wires need to be told."""
    if not (version := claude_version(model)):
        return None
    if version >= (4, 5):
        return OutputLimit(128_000 if version >= (4, 6) else 64_000)
    if version >= (3, 7):
        return OutputLimit(32_000 if "opus" in model else 64_000, 200_000)
    return OutputLimit(8_192 if version >= (3, 5) else 4_096, 200_000)


def refused_settings(model: str, effort: str | None) -> tuple[str, ...]:
    """The names of the `ModelSettings` that the model refuses at this effort."""
    if version := claude_version(model):
        return SAMPLING if version >= (4, 7) else ()
    if never_reasons(model):
        return ("effort",)
    if not is_openai(model):
        return ()
    # GPT-5.1 to 5.4 reason only when asked, but for their special editions.
    on_request = (5, 1) <= (gpt_version(model) or (0, 0)) <= (5, 4)
    by_default = not on_request or bool(re.search(r"-pro|-chat|-codex", model))
    reasons = effort != "none" if effort else by_default
    return (*SAMPLING, "stop") if reasons else ("stop",)


def can_be_forced(model: str, *, by_name: bool) -> bool:
    """Whether the model takes a `tool_choice` that requires a call, to any tool or `by_name`."""
    if version := claude_version(model):
        return version < (5, 1) or (version == (5, 5) and "haiku" in model)
    if "mistral.mistral-large" in model:
        return not by_name
    return not (_UNFORCED_ON_BEDROCK.search(model) or _THINKING_DEEPSEEK.search(model))


def takes_one_sampler(model: str) -> bool:
    """Whether the model refuses `temperature` and `top_p` together."""
    return (claude_version(model) or (0, 0)) >= (4, 1)
