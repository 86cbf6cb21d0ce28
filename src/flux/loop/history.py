"""The conversation that a provider is sent, derived from the journal.

Every tool call in it has exactly one result, right after its reply, whatever ended its turn.
"""

from flux.journal.journal import Journal
from flux.journal.records import MODEL_CALL, Finished, Opened, Record, Replied, Started, ToolUse
from flux.models.base import Message, Reasoning, ToolCall
from flux.values import Object, to_text

_NOT_RUN = "Not run: the turn ended first."
_UNKNOWN = "Interrupted after it had started. It may or may not have taken effect; check."


class Conversation:
    def __init__(self) -> None:
        self._closed: list[Message] = []
        self._results: list[Message] = []
        self._ids: set[str] = set()

    def messages(self) -> list[Message]:
        return [*self._closed, *self._results]

    def say(self, text: str) -> None:
        self._add(Message("user", text))

    def reply(self, reply: Object) -> None:
        if not (reply["text"].strip() or reply["calls"]):
            return
        calls = [
            ToolCall(self._unused(call["id"]), call["name"], call["arguments"])
            for call in reply["calls"]
        ]
        reasoning = [Reasoning(**block) for block in reply["reasoning"]]
        text = reply["text"] or None
        self._add(Message("assistant", text, tool_calls=calls or None, reasoning=reasoning or None))
        self._results = [Message("tool", _NOT_RUN, c.id, c.name, is_error=True) for c in calls]

    def answer(self, use: ToolUse, text: str, *, is_error: bool) -> None:
        if use.index < len(self._results):
            call = self._results[use.index]
            result = Message("tool", text, call.tool_call_id, call.name, is_error=is_error)
            self._results[use.index] = result

    def _add(self, message: Message) -> None:
        self._closed += [*self._results, message]
        self._results = []

    def _unused(self, given: str) -> str:
        """Some servers give no id, or repeat one."""
        chosen = given
        while not chosen or chosen in self._ids:
            chosen = f"{chosen or 'call'}_{len(self._ids)}"
        self._ids.add(chosen)
        return chosen


class History:
    """Reads each record once, so that a round costs the same however long the session is."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._read = journal, 0
        self._threads: dict[str, Conversation] = {}
        for number, records in journal.other_runs().items():
            if number < journal.run:
                for record in records:
                    self._take(record)
        # Any other thread belongs to a step of its own run.
        self._threads = {"": self._thread("")}

    def conversation(self, thread: str) -> Conversation:
        for record in self._journal.records[self._read :]:
            self._take(record)
        self._read = len(self._journal.records)
        return self._thread(thread)

    def _thread(self, name: str) -> Conversation:
        return self._threads.get(name) or self._threads.setdefault(name, Conversation())

    def _take(self, record: Record) -> None:
        match record:
            case Opened(mode="turn"):
                self._thread("").say(record.inputs["input"])
            case Finished(input={"thread": thread}, error=None) if record.op == MODEL_CALL:
                self._thread(thread).reply(record.value)
            case Finished(use=ToolUse() as use):
                self._thread(use.thread).answer(use, _told(record), is_error=bool(record.error))
            case Started(use=ToolUse() as use):
                self._thread(use.thread).answer(use, _UNKNOWN, is_error=True)
            case Replied(use=use):
                self._thread(use.thread).answer(use, record.text, is_error=False)


def _told(finished: Finished) -> str:
    if finished.error:
        return finished.error.message
    text = to_text(finished.value) if finished.view is None else finished.view
    return (f"{text}\n[{finished.note}]" if finished.note else text) or "(empty)"
