"""The tracing protocols. A span finishes once, and as a block it records what was raised in it."""

import os
from dataclasses import dataclass, field
from types import TracebackType
from typing import Any, Protocol, Self, runtime_checkable

__all__ = ["Span", "SpanData", "SpanError", "SpanLink", "Tracer", "_NoopSpan", "_NoopTracer"]


@dataclass
class SpanData:
    name: str
    attributes: dict[str, Any] = field(default_factory=dict)


@dataclass
class SpanError:
    """A span's failure. `data["type"]`, if there is one, names the class of the error."""

    message: str
    data: dict[str, Any] | None = None

    @classmethod
    def of(cls, error: BaseException) -> Self:
        kind = type(error).__qualname__
        return cls(str(error) or kind, {"type": kind})


@dataclass(frozen=True)
class SpanLink:
    """A span that may have finished in another process: that of a run which is now resumed."""

    trace_id: str
    span_id: str
    is_sampled: bool = True


@runtime_checkable
class Span(Protocol):
    @property
    def trace_id(self) -> str: ...

    @property
    def span_id(self) -> str: ...

    @property
    def name(self) -> str: ...

    def set_attribute(self, key: str, value: Any) -> None: ...

    def set_error(self, error: SpanError) -> None: ...

    def finish(self) -> None: ...

    def __enter__(self) -> "Span": ...

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
        /,
    ) -> bool | None: ...

    async def __aenter__(self) -> "Span": ...

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
        /,
    ) -> bool | None: ...


@runtime_checkable
class Tracer(Protocol):
    """It may also have `resume_span(name, attributes, link)`, to join a `SpanLink`'s trace."""

    def start_span(self, name: str, attributes: dict[str, Any] | None = None) -> Span: ...

    def flush(self) -> None: ...


class _NoopSpan:
    """A span that keeps nothing. The built-in ones add to it."""

    def __init__(self, name: str = "noop") -> None:
        ids = os.urandom(24).hex()
        self.name, self.trace_id, self.span_id = name, ids[:32], ids[32:]

    def set_attribute(self, key: str, value: Any) -> None:
        pass

    def set_error(self, error: SpanError) -> None:
        pass

    def finish(self) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is not None:
            self.set_error(SpanError.of(error))
        self.finish()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.__exit__(kind, error, trace)


class _NoopTracer:
    def start_span(self, name: str, attributes: dict[str, Any] | None = None) -> Span:
        return _NoopSpan(name)

    def flush(self) -> None:
        pass
