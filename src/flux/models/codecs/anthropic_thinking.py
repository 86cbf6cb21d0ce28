"""The `thinking` option for each generation of Claude, which refuses those of the others."""

from flux.models.base import ModelSettings
from flux.models.codecs.families import claude_version
from flux.models.codecs.tools import is_forced
from flux.values import Object

BINDING_BETA = "thinking-binding-controls-2026-08-01"

_ADAPTIVE_SINCE, _XHIGH_SINCE, _BOUND_SINCE = (4, 6), (4, 7), (5, 1)
_BUDGETS = {"low": 2_048, "medium": 8_192, "high": 16_000, "xhigh": 24_000, "max": 28_000}
_LEAST_BUDGET = 1_024


def thinking_for(
    provider: str, model: str, settings: ModelSettings, max_tokens: int
) -> tuple[Object | None, str | None]:
    """The request's `thinking`, and the effort for its `output_config`."""
    effort, version = settings.effort, _version(provider, model)
    if version >= _BOUND_SINCE:
        # These think by default, and bind each block to the tools and messages before it. A turn
        # adds tools and redaction edits messages, either of which would otherwise be a 400.
        binding = {"prefix_mismatch_behavior": "drop_block"}
        return {"type": "adaptive", "block_binding": binding}, effort
    if not effort:
        return None, None
    forced = is_forced(settings.tool_choice or "auto")
    if version >= _ADAPTIVE_SINCE:
        effort = "high" if effort == "xhigh" and version < _XHIGH_SINCE else effort
        return None if forced else {"type": "adaptive"}, effort
    budget = min(_BUDGETS.get(effort, _LEAST_BUDGET), max_tokens - _LEAST_BUDGET)
    if forced or budget < _LEAST_BUDGET:
        return None, None
    return {"type": "enabled", "budget_tokens": budget}, None


def _version(provider: str, model: str) -> tuple[int, int]:
    """Any other name is a recent model at Anthropic, and elsewhere one that takes a budget."""
    if version := claude_version(model):
        return version
    return _XHIGH_SINCE if provider in ("anthropic", "claude") else (0, 0)
