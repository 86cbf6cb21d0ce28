"""A run's events for the event bus, and its spans for the tracer. All of it is redacted."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import asdict
from typing import TYPE_CHECKING

from flux.events import bus as events
from flux.journal.journal import TRACE, Journal
from flux.journal.records import Decided, Failure
from flux.sdk.agents import require
from flux.secrets.registry import Secrets
from flux.values import Json, Object

if TYPE_CHECKING:
    from flux.tracing.base import Span, SpanLink, Tracer

_RUN = ":run"
_PROVIDERS = {"aws": "aws.bedrock", "claude": "anthropic", "codex": "openai"}


class Telemetry:
    """The bus and the tracer of one run. Open spans are kept by their steps."""

    def __init__(
        self, agent: str, secrets: Secrets, bus: events.EventBus | None, tracer: Tracer | None
    ) -> None:
        self.agent, self._secrets, self._bus, self._tracer = agent, secrets, bus, tracer
        self._has_started = False
        self._spans: dict[str, Span] = {}
        self._tools: set[str] = set()
        """The steps of the tool calls that have started and not ended."""

    @property
    def is_idle(self) -> bool:
        """Whether there is no tracer, and no listener on the bus."""
        return self._tracer is None and (self._bus is None or not self._bus._is_heard())

    def emit(self, kind: str, **data: Json) -> None:
        if self._bus is not None and self._bus._is_heard():
            self._bus.emit(events.Event(kind, self._secrets.redact({"agent": self.agent} | data)))

    def run_starts(self, link: SpanLink | None = None) -> None:
        self._has_started = True
        self.open(_RUN, "invoke_agent", self.agent, {"agent.name": self.agent}, link)
        if _RUN in self._spans:
            require(self._spans[_RUN], "a span", "set_attribute", "set_error", "finish")
        self.emit(events.RUN_START)

    def run_is(self, journal: Journal) -> None:
        """Start the run, unless it has started. Its first span is recorded, for resumptions."""
        if self._tracer is None:
            if not self._has_started:
                self.run_starts()
            return
        from flux.tracing.base import SpanLink

        step = f"{TRACE}{journal.session}"  # A fork has a trace of its own.
        first = journal.find(Decided, step)
        if not self._has_started:
            self.run_starts(SpanLink(**first.value) if first else None)
        if (span := self._spans.get(_RUN)) is None:
            return
        link = None
        with _contained():
            span.set_attribute("gen_ai.conversation.id", journal.session)
            is_sampled = bool(getattr(span, "is_sampled", True))
            if hasattr(span, "trace_id") and hasattr(span, "span_id"):
                link = SpanLink(str(span.trace_id), str(span.span_id), is_sampled)
        if link and not first:
            journal.append(Decided(step, asdict(link)))

    def run_ends(self, status: str, error: BaseException | None) -> None:
        failure = Failure(type(error).__name__, str(error) or status) if error else None
        for step in reversed(list(self._spans)):
            self.close(step, failure)
        if self._has_started:
            self.emit(events.RUN_END, status=status)

    async def flush(self) -> None:
        """In a thread, since it may wait for an exporter."""
        if self._tracer is not None:
            with _contained():
                await asyncio.to_thread(self._tracer.flush)

    def model_starts(self, step: str, name: str) -> None:
        if not self.is_idle:
            self.emit(events.LLM_START, model=name)
            provider, _, model = name.partition("/")
            facts = {
                "request.model": model or provider,
                "provider.name": _PROVIDERS.get(provider, provider),
            }
            self.open(step, "chat", model or provider, facts)

    def tool_starts(self, step: str, name: str, id: str, arguments: Object) -> None:
        if step not in self._tools and not self.is_idle:
            self._tools.add(step)
            self.emit(events.TOOL_START, tool=name, args=deepcopy(arguments))
            self.open(step, "execute_tool", name, {"tool.name": name, "tool.call.id": id})

    def tool_ends(self, step: str, name: str, failure: Failure | None) -> None:
        self._tools.discard(step)
        self.close(step, failure)
        self.emit(events.TOOL_END, tool=name, success=failure is None)

    def open(
        self, step: str, operation: str, subject: str, facts: Object, link: SpanLink | None = None
    ) -> None:
        """`facts` are named as in OpenTelemetry's GenAI conventions, less their prefix."""
        if self._tracer is not None:
            name = self._secrets.redact(f"{operation} {subject}")
            with _contained():
                attributes = self._attributes({"operation.name": operation} | facts)
                if link:
                    attributes["flux.resumes.trace_id"] = link.trace_id
                    attributes["flux.resumes.span_id"] = link.span_id
                if link and hasattr(self._tracer, "resume_span"):
                    self._spans[step] = self._tracer.resume_span(name, attributes, link)
                else:
                    self._spans[step] = self._tracer.start_span(name, attributes)

    def close(self, step: str, failure: Failure | None, facts: Object | None = None) -> None:
        if (span := self._spans.pop(step, None)) is None:
            return
        from flux.tracing.base import SpanError

        with _contained():
            for key, value in self._attributes(facts or {}).items():
                span.set_attribute(key, value)
            if failure:
                message = self._secrets.redact(failure.message)
                span.set_error(SpanError(message, {"type": failure.kind}))
        with _contained():
            span.finish()

    def _attributes(self, facts: Object) -> Object:
        return {
            f"gen_ai.{key}": self._secrets.redact(value) for key, value in facts.items() if value
        }


@contextmanager
def _contained() -> Iterator[None]:
    """A run that has had effects must not fail because it could not be traced."""
    try:
        yield
    except Exception:
        logging.getLogger("flux.tracing").exception("the tracer failed")
