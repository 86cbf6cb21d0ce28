"""A run's events as AG-UI's. Text that turns out to be void is taken back with a snapshot."""

from collections.abc import Callable, Iterator

from ag_ui import core as ui

from flux.envelope.services import Event
from flux.journal.records import Opened
from flux.present import activities as a
from flux.services.ag_ui.transcript import Transcript
from flux.values import Object


class Translator:
    def __init__(
        self,
        transcript: Transcript,
        snapshot: Callable[[], ui.BaseEvent],
        shown: Callable[[Object], Object],
    ) -> None:
        self._transcript, self._snapshot, self._shown = transcript, snapshot, shown
        self._open_id: str | None = None
        """That of the message whose text is being sent."""
        self._sent = ""

    def take(self, event: Event) -> Iterator[ui.BaseEvent]:
        transcript = self._transcript
        known = len(transcript.messages)
        if isinstance(event, Opened) and event.withdrew:
            yield ui.CustomEvent(
                name="flux:withdrawn", value=list(map(self._shown, event.withdrew))
            )
        match transcript.take(event):
            case a.Text(step=step, speaker="agent", text=text):
                yield from self._text(transcript.id_of(step), text)
            case a.Retry(step=step) if transcript.id_of(step) == self._open_id:
                yield from self.take_back()
        for message in transcript.messages[known:]:
            if isinstance(message, ui.AssistantMessage):
                yield from self._reply(message)
            elif isinstance(message, ui.ToolMessage):
                yield ui.ToolCallResultEvent(
                    message_id=message.id,
                    tool_call_id=message.tool_call_id,
                    content=message.content,
                    metadata={"isError": message.error is not None},
                )

    def take_back(self) -> Iterator[ui.BaseEvent]:
        """End the open message, if there is one, and put what is on record in its place."""
        if self._open_id:
            yield from self._close()
            yield self._snapshot()

    def _text(self, id: str, text: str) -> Iterator[ui.BaseEvent]:
        if not text:
            return
        if id != self._open_id:
            yield from self.take_back()
            self._open_id = id
            yield ui.TextMessageStartEvent(message_id=id, role="assistant")
        self._sent += text
        yield ui.TextMessageContentEvent(message_id=id, delta=text)

    def _close(self) -> Iterator[ui.BaseEvent]:
        if self._open_id:
            yield ui.TextMessageEndEvent(message_id=self._open_id)
        self._open_id, self._sent = None, ""

    def _reply(self, message: ui.AssistantMessage) -> Iterator[ui.BaseEvent]:
        text = message.content or ""
        if self._open_id not in (None, message.id) or not text.startswith(self._sent):
            yield from self.take_back()  # The snapshot has the whole reply.
            return
        yield from self._text(message.id, text.removeprefix(self._sent))
        yield from self._close()
        for call in message.tool_calls or ():
            yield ui.ToolCallStartEvent(
                tool_call_id=call.id,
                tool_call_name=call.function.name,
                parent_message_id=message.id,
            )
            yield ui.ToolCallArgsEvent(tool_call_id=call.id, delta=call.function.arguments)
            yield ui.ToolCallEndEvent(tool_call_id=call.id)
