"""The guardrail base classes. Any object with the same members also serves."""

from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

__all__ = ["GuardrailResult", "InputGuardrail", "OutputGuardrail"]


@dataclass
class GuardrailResult:
    passed: bool
    message: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)


class _Named:
    """The base of both kinds. Its `name` is its class's, unless it sets another."""

    @cached_property
    def name(self) -> str:
        return type(self).__name__


class InputGuardrail(_Named):
    """Checks the user's input, before any model call."""

    guardrail_type = "input"

    @abstractmethod
    async def check(self, user_input: str, context: Any = None) -> GuardrailResult:
        raise NotImplementedError(f"{type(self).__name__} must define check")


class OutputGuardrail(_Named):
    """Checks the final text, before the caller gets it."""

    guardrail_type = "output"

    @abstractmethod
    async def check(self, output: str, context: Any = None) -> GuardrailResult:
        raise NotImplementedError(f"{type(self).__name__} must define check")
