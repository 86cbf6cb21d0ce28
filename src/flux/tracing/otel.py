"""Spans for OpenTelemetry, by its GenAI conventions.

An open span is OpenTelemetry's current one, so it nests under the application's spans, and those
of a tool's libraries nest under it.
"""

import json
import re
from typing import Any

from flux import __version__
from flux.extras import from_extra
from flux.tracing.base import Span, SpanError, SpanLink, _NoopSpan

__all__ = ["OpenTelemetryTracer"]

with from_extra("otel", "OpenTelemetryTracer", "opentelemetry-api"):
    from opentelemetry import context, trace

_OURS = context.create_key("flux.span")
_SCALARS = (str, bool, int, float)
_IDS = re.compile(r"[0-9a-f]{32}-[0-9a-f]{16}")


class OpenTelemetryTracer:
    """A tracer that makes OpenTelemetry spans. With no provider, it uses the global one."""

    def __init__(self, tracer_provider: trace.TracerProvider | None = None) -> None:
        self._provider = tracer_provider
        self._tracer = trace.get_tracer("flux", __version__, tracer_provider)

    def start_span(self, name: str, attributes: dict[str, Any] | None = None) -> Span:
        given = _attributes(attributes or {})
        is_chat = given.get("gen_ai.operation.name") == "chat"
        kind = trace.SpanKind.CLIENT if is_chat else trace.SpanKind.INTERNAL
        outer = _unfinished_context()
        return _Span(name, self._tracer.start_span(name, outer, kind, given), outer)

    def resume_span(self, name: str, attributes: dict[str, Any], link: SpanLink) -> Span:
        """A child of the linked span, with a link to it and one to the current span."""
        if not _IDS.fullmatch(f"{link.trace_id}-{link.span_id}"):  # Another kind of tracer's.
            return self.start_span(name, attributes)
        flags = trace.TraceFlags(trace.TraceFlags.SAMPLED if link.is_sampled else 0)
        earlier = trace.SpanContext(int(link.trace_id, 16), int(link.span_id, 16), True, flags)
        parent = outer = _unfinished_context()
        current = trace.get_current_span(outer).get_span_context()
        if earlier.is_valid and earlier.trace_id != current.trace_id:
            parent = trace.set_span_in_context(trace.NonRecordingSpan(earlier), outer)
        links = [trace.Link(each) for each in (earlier, current) if each.is_valid]
        inner = self._tracer.start_span(
            name, parent, attributes=_attributes(attributes), links=links
        )
        return _Span(name, inner, outer)

    def flush(self) -> None:
        # The SDK's provider has this, and the API's has not.
        if flush := getattr(self._provider or trace.get_tracer_provider(), "force_flush", None):
            flush()


class _Span(_NoopSpan):
    def __init__(self, name: str, inner: trace.Span, outer: context.Context) -> None:
        ids = inner.get_span_context()
        self.name = name
        self.trace_id = trace.format_trace_id(ids.trace_id)
        self.span_id = trace.format_span_id(ids.span_id)
        self.is_sampled = ids.trace_flags.sampled
        self.inner, self.outer, self.is_finished = inner, outer, False
        context.attach(context.set_value(_OURS, self, trace.set_span_in_context(inner, outer)))

    def set_attribute(self, key: str, value: Any) -> None:
        if value is not None:
            self.inner.set_attribute(key, _attribute(value))

    def set_error(self, error: SpanError) -> None:
        self.inner.set_status(trace.StatusCode.ERROR, error.message)
        self.set_attribute("error.type", (error.data or {}).get("type", "_OTHER"))

    def finish(self) -> None:
        if not self.is_finished:
            self.is_finished = True
            self.inner.end()
            # `detach` is right only if spans finish in order, each in the task that started it.
            context.attach(_unfinished_context())


def _unfinished_context() -> context.Context:
    """The current context, as it was before those of our spans that have since finished."""
    current = context.get_current()
    while (
        isinstance(span := context.get_value(_OURS, current), _Span)
        and span.is_finished
        and span.inner is trace.get_current_span(current)
    ):
        current = span.outer
    return current


def _attributes(given: dict[str, Any]) -> dict[str, Any]:
    return {key: _attribute(value) for key, value in given.items() if value is not None}


def _attribute(value: Any) -> Any:
    """OpenTelemetry takes scalars, and lists of one kind of scalar. The rest go as JSON."""
    kinds = {type(each) for each in value} if isinstance(value, list | tuple) else {type(value)}
    is_plain = len(kinds) <= 1 and all(issubclass(kind, _SCALARS) for kind in kinds)
    return value if is_plain else json.dumps(value, default=str, skipkeys=True)
