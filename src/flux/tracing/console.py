"""A tracer that prints a line as each span finishes, with control characters escaped."""

import sys
from typing import Any

from flux.tracing.base import Span, SpanLink
from flux.tracing.nesting import NestedSpan

__all__ = ["ConsoleTracer"]


class ConsoleTracer:
    def start_span(self, name: str, attributes: dict[str, Any] | None = None) -> Span:
        return NestedSpan(name, attributes, _print)

    def resume_span(self, name: str, attributes: dict[str, Any], link: SpanLink) -> Span:
        return NestedSpan(name, attributes, _print, link)

    def flush(self) -> None:
        sys.stdout.flush()


def _print(span: NestedSpan) -> None:
    words = [f"[{span.trace_id[:8]}] {'  ' * span.depth}{span.name} ({span.duration_ms:.1f} ms)"]
    words += (f"{key}={value}" for key, value in span.attributes.items())
    if span.error:
        words.append(f"error: {span.error.message}")
    line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(words))
    sys.stdout.write(f"{line}\n")
