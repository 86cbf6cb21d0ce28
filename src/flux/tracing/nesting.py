"""Span nesting. A parent is the nearest unfinished span of its context, so runs do not mix."""

import logging
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from flux.tracing.base import SpanError, SpanLink, _NoopSpan

_log = logging.getLogger(__name__)
_latest: ContextVar["NestedSpan | None"] = ContextVar("flux.span", default=None)


class NestedSpan(_NoopSpan):
    """A span that is given to `report` as it finishes. A report that fails is only logged."""

    def __init__(
        self,
        name: str,
        attributes: dict[str, Any] | None,
        report: Callable[["NestedSpan"], None],
        link: SpanLink | None = None,
    ) -> None:
        super().__init__(name)
        parent = _latest.get()
        while parent and parent.duration_ms is not None:
            parent = parent._parent
        if parent:
            self.trace_id = parent.trace_id
        self.depth: int = parent.depth + 1 if parent else 0
        if link and link.trace_id != self.trace_id:
            self.trace_id, self.depth = link.trace_id, 0
        self.attributes = dict(attributes or {})
        self.error: SpanError | None = None
        self.timestamp = time.time()
        self.duration_ms: float | None = None
        self._parent: NestedSpan | None = parent
        self._report = report
        self._started = time.perf_counter()
        _latest.set(self)

    def set_attribute(self, key: str, value: Any) -> None:
        self.attributes[key] = value

    def set_error(self, error: SpanError) -> None:
        self.error = error

    def finish(self) -> None:
        if self.duration_ms is not None:
            return
        self.duration_ms = round((time.perf_counter() - self._started) * 1000, 3)
        try:
            self._report(self)
        except Exception:
            _log.exception("the span %r could not be written", self.name)
