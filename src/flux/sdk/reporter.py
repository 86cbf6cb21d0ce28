"""Reports an agent's run to the program: its stream, its event bus and its tracer."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeGuard

from flux.envelope.services import Event, Retrying, TextDelta
from flux.events import bus as events
from flux.journal.journal import Journal
from flux.journal.records import MODEL_CALL, Finished, Record, Started
from flux.sdk.agents import ResolvedAgent
from flux.sdk.stream import StreamQueue
from flux.sdk.telemetry import Telemetry
from flux.sdk.tool_calls import call_id
from flux.streaming.events import AgentUpdatedEvent, TextDeltaEvent

_USAGE_NAMES = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read_tokens": "cache_read.input_tokens",
    "cache_creation_tokens": "cache_creation.input_tokens",
    "reasoning_tokens": "reasoning.output_tokens",
}


class Reporter:
    """The listener of one run of an agent. It passes each event on to the host's own listener."""

    def __init__(
        self,
        agents: Mapping[str, ResolvedAgent],
        telemetry: Telemetry,
        stream: StreamQueue | None,
        listener: Callable[[Event], None],
    ) -> None:
        self._agents, self._telemetry, self._stream = agents, telemetry, stream
        self._listener = listener
        self._journal: Journal | None = None
        self.current = next(iter(agents.values()))
        """The agent that the last handoff went to, or else the first."""

    def follow(self, journal: Journal) -> None:
        """Call it once the run is opened or resumed, before it makes a step."""
        self._journal = journal
        for handoff in handoffs_in(journal.records):
            self.current = self._agents.get(handoff.value["agent"], self.current)
        self._telemetry.agent = self.current.agent.name

    def on_event(self, event: Event) -> None:
        self._listener(event)
        telemetry = self._telemetry
        if telemetry.is_idle and not self._stream and not _is_handoff(event):
            return
        match event:
            case TextDelta(text=text) if self._stream:
                self._stream.put(TextDeltaEvent(text))
                telemetry.emit(events.STREAM_CHUNK, delta=text)
            case Retrying() if self._stream:
                self._stream.put(AgentUpdatedEvent(telemetry.agent))
            case Finished(value=reply, error=error) if event.op == MODEL_CALL and not event.use:
                used = reply["usage"] if reply else {}
                facts = {f"usage.{name}": used.get(key) for key, name in _USAGE_NAMES.items()}
                telemetry.close(event.step, error, facts)
                if not error:
                    telemetry.emit(events.LLM_END, usage=dict(used))
            case Finished() if _is_handoff(event):
                handed = event.value
                telemetry.emit(events.HANDOFF, source=handed["source"], target=handed["target"])
                telemetry.emit(events.AGENT_END)
                self.current = self._agents[handed["agent"]]
            case Started(use=use) | Finished(use=use) if use and self._journal is not None:
                id = call_id(self._journal, use)
                telemetry.tool_starts(event.step, event.op, id, event.input or {})
                if isinstance(event, Finished):
                    telemetry.tool_ends(event.step, event.op, event.error)


def _is_handoff(event: Event) -> TypeGuard[Finished]:
    """The value of any other tool of an agent's is text."""
    if not isinstance(event, Finished) or event.use is None:
        return False
    return isinstance(event.value, dict) and "agent" in event.value


def handoffs_in(records: Sequence[Record]) -> Iterator[Finished]:
    return filter(_is_handoff, records)
