"""Reports an agent's run to the program: its stream, its event bus and its tracer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TypeGuard

from flux.envelope.services import Event
from flux.events import bus as events
from flux.journal.journal import Journal, unanswered
from flux.journal.records import Asked, Finished, Record
from flux.journal.views.queries import describe_request
from flux.journal.views.tool_calls import CHILD
from flux.present import activities as a
from flux.present.agent_calls import AgentCalls
from flux.sdk.agents import ResolvedAgent
from flux.sdk.telemetry import Telemetry
from flux.sdk.tool_calls import call_id, transferred
from flux.values import Object

if TYPE_CHECKING:
    from flux.sdk.stream import StreamQueue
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
        self._activities = a.Activities()
        self._calls = AgentCalls()
        self._announced: list[Asked] = []
        """The requests that the stream has told of."""
        self.current = next(iter(agents.values()))
        """The agent that the last handoff went to, or else the first."""

    def follow(self, journal: Journal) -> None:
        """Call it once the run is opened or resumed, before it makes a step."""
        self._journal = journal
        if self._stream:
            self._activities = a.Activities(journal.records)
            self._calls = AgentCalls(journal.records)
        for handoff in handoffs_in(journal.records):
            self.current = self._agents.get(handoff.value["agent"], self.current)
        self._telemetry.agent = self.current.agent.name

    def on_event(self, event: Event) -> None:
        self._listener(event)
        is_heard = self._stream or not self._telemetry.is_idle
        activity = self._activities.take(event) if is_heard else None
        if self._stream:
            self._stream_outcomes(self._stream, activity)
        if self.current.handoffs and _is_handoff(event):
            handed = event.value
            self._telemetry.emit(events.HANDOFF, source=handed["source"], target=handed["target"])
            self._telemetry.emit(events.AGENT_END)
            self.current = self._agents[handed["agent"]]
        elif activity:
            self._report(activity)

    def _stream_outcomes(self, stream: StreamQueue, activity: a.Activity | None) -> None:
        """A tool's result, or a request: as it is made, or as a resumed run parks on it again."""
        if result := self._calls.take(activity):
            stream.tool_result(result)
        elif isinstance(activity, a.Request | a.Ended) and (journal := self._journal):
            for asked in unanswered(journal.records):
                if asked not in self._announced:
                    self._announced.append(asked)
                    request: Object = describe_request(asked) | {"run": journal.run}
                    ids = [call.id for call in self._calls.waiting_for(asked).values()]
                    stream.request(journal.session, request, ids)

    def _report(self, activity: a.Activity) -> None:
        telemetry = self._telemetry
        match activity:
            case a.Text(text=text) if self._stream:
                self._stream.text(text)
                telemetry.emit(events.STREAM_CHUNK, delta=text)
            case a.Retry() if self._stream:
                self._stream.turn_starts(telemetry.agent)
            case a.ModelEnded(reply=reply, record=record):
                usage = reply.usage if reply else {}
                facts = {f"usage.{name}": usage.get(key) for key, name in _USAGE_NAMES.items()}
                telemetry.close(activity.step, record.error, facts)
                if reply:
                    telemetry.emit(events.LLM_END, usage=dict(usage))
            case a.ToolCall(step=step, op=op, use=use) if use and self._journal is not None:
                telemetry.tool_starts(step, op, call_id(self._journal, use), activity.input)
                if isinstance(activity, a.ToolEnded):
                    telemetry.tool_ends(step, op, activity.record.error)


def _is_handoff(event: Event, thread: str = "") -> TypeGuard[Finished]:
    """Whether it is one of that conversation's. A tool may give a like value, but not the view."""
    if not isinstance(event, Finished) or event.use is None or not isinstance(event.value, dict):
        return False
    is_transfer = "target" in event.value and event.view == transferred(event.value, {})
    return is_transfer and CHILD not in event.step.removeprefix(thread)


def handoffs_in(records: Sequence[Record], thread: str = "") -> Iterator[Finished]:
    return (record for record in records if _is_handoff(record, thread))
