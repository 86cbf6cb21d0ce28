"""The SDK's defaults. An agent's own settings win over them, and no file is read for them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from flux.models.base import ModelSettings

if TYPE_CHECKING:
    from flux.models.registry import ModelRegistry

__all__ = ["FluxConfig", "get_config", "set_config"]


@dataclass
class FluxConfig:
    default_model: str | None = None
    default_max_turns: int = 10
    default_model_settings: ModelSettings = field(default_factory=ModelSettings)
    event_bus_enabled: bool = True
    tracing_enabled: bool = False
    """Whether a run that has no tracer of its own is traced to the console."""
    log_level: str = "INFO"
    model_registry: ModelRegistry | None = None


_config = FluxConfig()


def get_config() -> FluxConfig:
    return _config


def set_config(config: FluxConfig) -> None:
    global _config
    _config = config
