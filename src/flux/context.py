"""Token usage, and the contexts that a run and a tool are given."""

from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar

__all__ = ["RunContext", "ToolContext", "Usage"]

T = TypeVar("T")


@dataclass(init=False)
class Usage:
    """Token counts. Input includes the cached tokens, and output the reasoning ones."""

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0
    cache_creation_tokens: int = 0
    cache_read_tokens: int = 0
    reasoning_tokens: int = 0

    def __init__(
        self,
        requests: int = 0,
        input_tokens: int = 0,
        output_tokens: int = 0,
        total_tokens: int = 0,
        cache_creation_tokens: int = 0,
        cache_read_tokens: int = 0,
        reasoning_tokens: int = 0,
        *,
        prompt_tokens: int = 0,
        completion_tokens: int = 0,
    ) -> None:
        self.requests = requests
        self.input_tokens = input_tokens or prompt_tokens
        self.output_tokens = output_tokens or completion_tokens
        self.total_tokens = total_tokens
        self.cache_creation_tokens = cache_creation_tokens
        self.cache_read_tokens = cache_read_tokens
        self.reasoning_tokens = reasoning_tokens

    @property
    def prompt_tokens(self) -> int:
        return self.input_tokens

    @property
    def completion_tokens(self) -> int:
        return self.output_tokens

    def add(self, other: "Usage") -> None:
        for name, count in vars(other).items():
            if count:
                setattr(self, name, getattr(self, name) + count)

    def __iadd__(self, other: "Usage") -> Self:
        self.add(other)
        return self


@dataclass
class RunContext(Generic[T]):
    user_context: T | None = None
    usage: Usage = field(default_factory=Usage)
    turn_count: int = 0
    _metadata: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    def get_metadata(self, key: str, default: Any = None) -> Any:
        return self._metadata.get(key, default)

    def set_metadata(self, key: str, value: Any) -> None:
        self._metadata[key] = value


@dataclass
class ToolContext(Generic[T]):
    run_context: RunContext[T]
    tool_name: str
    tool_call_id: str
    tool_arguments: Any
    _host: Any = field(default=None, init=False, repr=False, compare=False)
    _call: Any = field(default=None, init=False, repr=False, compare=False)
    """The `ParentCall` under which the tool's child runs are recorded."""

    @property
    def user_context(self) -> T | None:
        return self.run_context.user_context

    @property
    def usage(self) -> Usage:
        return self.run_context.usage
