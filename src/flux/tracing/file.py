"""A tracer that appends a JSON line for each span, in one write, so a file can be shared."""

import json
import os
from pathlib import Path
from typing import Any

from flux.exceptions import ConfigurationError
from flux.tracing.base import Span, SpanLink
from flux.tracing.nesting import NestedSpan

__all__ = ["FileTracer"]


class FileTracer:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._append("")
        except OSError as error:
            raise ConfigurationError(f"cannot write spans to {path}: {error}") from None

    def start_span(self, name: str, attributes: dict[str, Any] | None = None) -> Span:
        return NestedSpan(name, attributes, self._write)

    def resume_span(self, name: str, attributes: dict[str, Any], link: SpanLink) -> Span:
        return NestedSpan(name, attributes, self._write, link)

    def flush(self) -> None:
        """Nothing is buffered."""

    def _write(self, span: NestedSpan) -> None:
        line = {
            "trace_id": span.trace_id,
            "span_id": span.span_id,
            "name": span.name,
            "depth": span.depth,
            "duration_ms": span.duration_ms,
            "attributes": span.attributes,
            "error": span.error and span.error.message,
            "timestamp": span.timestamp,
        }
        self._append(json.dumps(line, default=str) + "\n")

    def _append(self, text: str) -> None:
        with open(self.path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(text.encode())
