"""The conversation that a provider is sent, derived from the journal.

Every tool call in it has exactly one result, right after its reply, whatever ended its turn.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain

from msgspec import convert

from flux.envelope.modes import Mode, mode_set_by
from flux.envelope.steering import is_steering
from flux.journal.journal import Journal
from flux.journal.records import (
    DECLARE,
    MODEL_CALL,
    SCREENED,
    Approval,
    Asked,
    Closed,
    Decided,
    Failure,
    Finished,
    Frozen,
    Opened,
    Receipt,
    Record,
    Replied,
    Resumed,
    Started,
    Told,
    ToolUse,
    Withdrawn,
)
from flux.journal.session_cache import folded
from flux.loop.names import FILTERED, PLAN, SEGMENT, TASK
from flux.loop.user_notes import COMMAND_FILE, checks_note, command_note
from flux.media import File, files_in
from flux.models.base import Message, Reasoning, ToolCall
from flux.models.context_window import tokens_of
from flux.models.errors import TOO_MANY_TOOLS
from flux.ops.ai.model_call import ModelReply
from flux.values import Json, Object, to_text

_REQUESTS = {SEGMENT: "goal", TASK: "task"}
"""The argument with which each of these opens a thread."""

NOT_RUN = "Not run: the turn ended first."
UNKNOWN = "Interrupted after it had started. It may or may not have taken effect; check."
WAITING = "Not run yet: it waits for approval, and runs once that is given. Do not call it again."
_NEW_MODE = "[The user has changed the mode to `{}`.]"
_UNDONE = "[The user ran `flux undo`, so read files again before relying on them. {}]\n\n"


class Conversation:
    """The messages of one thread."""

    def __init__(self, task: str = "") -> None:
        self.messages: list[Message] = []
        self.task = task
        """The request that it is working on, which a summary must not lose."""
        self.plan: Json = None
        """The steps of the model's latest plan, which a summary must not lose either."""
        self._measured = self._tokens = self._longest = 0
        self._ids: set[str] = set()
        self.counted = 0, 0
        """The tokens that a provider last counted, and how many messages there were then."""

    def size(self) -> tuple[int, int]:
        """The tokens of all messages, and the characters of the longest result so far.

        Each message is measured once.
        """
        if self._measured < len(self.messages):
            new = self.messages[self._measured :]
            self._measured, self._tokens = len(self.messages), self._tokens + tokens_of(new)
            for message in new:
                if message.role == "tool":
                    self._longest = max(self._longest, len(message.content or ""))
        return self._tokens, self._longest

    def ask(self, task: str, parts: list[File] | None = None) -> None:
        self.task = task
        self.messages.append(Message("user", task, parts=parts))

    def extend(self, messages: list[Object]) -> None:
        """Add messages from elsewhere. A call gets the result that it lacks, and a stray goes."""
        indexes: dict[str | None, int] = {}
        for message in convert(messages, list[Message]):
            if message.role != "tool":
                calls = message.tool_calls or []
                self.messages += [message, *map(_not_run, calls)]
                self._ids.update(call.id for call in calls)
                first = len(self.messages) - len(calls)
                indexes = {call.id: first + index for index, call in enumerate(calls)}
            elif message.tool_call_id in indexes:
                self.messages[indexes[message.tool_call_id]] = message

    def reply(self, reply: ModelReply) -> int:
        """Take over a reply, and add a result for each call. Gives the index of the first."""
        calls = reply.calls
        for call in calls:
            call.id = self._unused(call.id)
        if calls or reply.text.strip():
            reasoning = [Reasoning(**it) for it in reply.reasoning] if reply.reasoning else None
            text = reply.text or None
            self.messages.append(
                Message("assistant", text, tool_calls=calls or None, reasoning=reasoning)
            )
        tokens = reply.usage.get("input_tokens", 0) + reply.usage.get("output_tokens", 0)
        self.counted = tokens, len(self.messages)
        self.messages += map(_not_run, calls)
        return len(self.messages) - len(calls)

    def answer(
        self, index: int, text: str, *, is_error: bool | None, parts: list[File] | None = None
    ) -> None:
        """Replace a result. With no `is_error`, only its text changes."""
        if index < self._measured:
            self._measured = self._tokens = 0
        old = self.messages[index]
        if is_error is None:
            is_error, parts = old.is_error, old.parts
        self.messages[index] = Message(
            "tool", text, old.tool_call_id, old.name, is_error=is_error, parts=parts
        )

    def _unused(self, given: str) -> str:
        """Some servers give no id, or repeat one."""
        chosen = given
        while not chosen or chosen in self._ids:
            chosen = f"{chosen or 'call'}_{len(self._ids)}"
        self._ids.add(chosen)
        return chosen


class History:
    """The conversations of a session, by thread. Each record is read once, however many rounds ask.

    The session's own conversation is the thread with no name. Any other belongs to one run.
    """

    def __init__(self, journal: Journal) -> None:
        self._journal, self._read = journal, 0
        self._state = folded(journal, HistoryState)

    def messages(self, thread: str) -> list[Message]:
        return list(self.thread(thread).messages)

    def thread(self, name: str) -> Conversation:
        return self.current().threads[name]

    def current(self) -> "HistoryState":
        records = self._journal.records
        while self._read < len(records):
            self._state.take(records[self._read])
            self._read += 1
        return self._state


class HistoryState:
    """What the records so far add up to."""

    def __init__(self) -> None:
        self.threads: defaultdict[str, Conversation] = defaultdict(Conversation)
        self._results: dict[ToolUse, tuple[Conversation, int]] = {}
        self._result_hashes: dict[int, int] = {}
        self.most_equal_results = 0
        """How often the commonest tool result of this run has come."""
        self._is_undo, self._prompt_notes = False, ""
        self._command: str | None = None
        """The line, if the current run is a `!command`."""
        self._agent_inputs: Object | None = None
        """Those of the current run, if it is a Python agent's."""
        self._waiting: set[ToolUse] = set()
        """That run's frozen calls that have not started."""
        self._under_way: dict[str, ToolUse] = {}
        """The current run's calls that have started and not finished, by step."""
        self.first_mode: Mode | None = None
        """That of the session's first turn, which the system prompt names from then on."""
        self._mode: Mode | None = None
        self._told_mode: Mode | None = None
        """The last that a note in the conversation has named."""
        self.model: str | None = None
        self.tools: dict[str, None] = {}
        """All that the session's own conversation has been offered, as last ordered."""
        self._accepted_tools: list[str] = []
        self.windows: dict[tuple[str | None, str], int] = {}
        """By model and thread, where a provider has refused a request for its size."""

    def take(self, record: Record) -> None:
        if isinstance(record, Finished):
            self._under_way.pop(record.step, None)
            self._take_outcome(record)
            return
        self._mode = mode_set_by(record) or self._mode
        match record:
            case Started():
                if record.op in _REQUESTS:
                    self.threads[record.step].ask(record.input.get(_REQUESTS[record.op], ""))
                if record.use:
                    self._answer(record.use, UNKNOWN, is_error=True)
                    self._under_way[record.step] = record.use
            case Asked() | Receipt() | Withdrawn() if self._agent_inputs:
                # A call waits while a flow or a child run inside it does.
                waits = isinstance(record, Asked) and isinstance(record.request, Approval)
                for step, use in self._under_way.items():
                    if record.step.startswith(f"{step}/"):
                        self._answer(use, WAITING if waits else UNKNOWN, is_error=not waits)
            case Opened():
                self._take_opening(record)
            case Resumed():
                self.model = record.model or self.model
            case Closed(status="done" | "denied") if self._is_undo:
                self._prompt_notes += _UNDONE.format(record.result or record.error)
            case Closed(status="done" | "failed" | "cancelled") if self._command:
                self._prompt_notes += command_note(self._command, record)
            case Frozen() if self._agent_inputs:
                for use in (it.use for it in record.actions if it.use and not it.refusal):
                    self._answer(use, WAITING, is_error=False)
                    self._waiting.add(use)
            case Closed(status="cancelled" | "failed" | "denied"):
                for use in list(self._waiting):
                    self._answer(use, NOT_RUN, is_error=True)
                for use in self._under_way.values():
                    self._answer(use, UNKNOWN, is_error=True)
            case Decided(step=step, value=None) if step == SCREENED and self._agent_inputs:
                self._take_input(self._agent_inputs)
            case Decided(value={"overflowed": model, "thread": thread, "window": window}):
                self.windows[model, thread] = window
            case Told(thread=thread):
                if record.replaces:
                    old = self.threads[thread]
                    self.threads[thread] = Conversation(old.task)
                    self.threads[thread].plan = old.plan
                    self._told_mode = self._told_mode if thread else None
                conversation = self.threads[thread]
                conversation.extend(record.messages)
                if is_steering(record):
                    conversation.task += f"\n\n{record.messages[0]['content']}"
                if record.step.endswith(f"/{FILTERED}"):  # What the filter took out stays out.
                    asked = [each.content for each in conversation.messages if each.role == "user"]
                    conversation.task = asked[-1] or "" if asked else ""
                conversation.task = conversation.task or conversation.messages[0].content or ""
            case Replied(use=use):
                self._answer(use, record.text)

    def _take_opening(self, opened: Opened) -> None:
        self.model = opened.model or self.model
        self.threads = defaultdict(Conversation, {"": self.threads[""]})
        self._results.clear()
        self._under_way.clear()
        self._result_hashes, self.most_equal_results = {}, 0
        self._is_undo = opened.mode == "undo"
        self._command = opened.inputs.get("command") if opened.file == COMMAND_FILE else None
        self._agent_inputs, self._waiting = opened.inputs if opened.agent else None, set()
        if opened.agent:
            if "unscreened" not in opened.inputs:
                self._take_input(opened.inputs)
        elif opened.mode == "turn":
            prompt, self._prompt_notes = self._prompt_notes + opened.inputs["input"], ""
            prompt += checks_note(opened)
            self.first_mode = self.first_mode or self._mode
            note = self._mode_note()
            parts = files_in(opened.inputs.get("parts"))
            self.threads[""].ask(f"{note}\n\n{prompt}" if note else prompt, parts)

    def _take_input(self, inputs: Object) -> None:
        self.threads[""].extend(inputs["messages"])
        self.threads[""].task = inputs["input"]

    def _mode_note(self) -> str:
        """The news of a change of mode, once. In the system prompt it would break the cache."""
        if not self.first_mode or self._mode == (self._told_mode or self.first_mode):
            return ""
        self._told_mode = self._mode
        return _NEW_MODE.format(self._mode)

    def _take_outcome(self, finished: Finished) -> None:
        about = finished.input or {}
        if finished.op == MODEL_CALL and "thread" in about and not finished.use:
            if about["thread"] == "" and "tools" in about:
                self._take_offer(about["tools"], finished.error)
            if finished.error is None:
                conversation = self.threads[about["thread"]]
                first = conversation.reply(ModelReply.from_json(finished.value))
                for index in range(first, len(conversation.messages)):
                    self._results[ToolUse(finished.step, index - first)] = conversation, index
        elif finished.op == PLAN and not finished.error and finished.use in self._results:
            self._results[finished.use][0].plan = finished.value
        elif finished.op == DECLARE and isinstance(finished.value, dict):
            self.tools |= dict.fromkeys(finished.value.get("tools", ()))
        if finished.use:
            text = result_text(finished)
            result = self._results.get(finished.use)
            parts = files_in(finished.parts) if finished.parts else None
            may_note = self.first_mode and result and result[0] is self.threads[""]
            note = self._mode_note() if may_note else ""
            self._answer(
                finished.use,
                f"{text}\n{note}" if note else text,
                is_error=bool(finished.error),
                parts=parts,
            )
            key = hash((text, *parts) if parts else text)
            times = self._result_hashes[key] = self._result_hashes.get(key, 0) + 1
            self.most_equal_results = max(self.most_equal_results, times)

    def _take_offer(self, tools: list[str], error: Failure | None) -> None:
        """A list of tools that is too long for the wire is given up, or no turn could follow."""
        if error is None:
            self._accepted_tools = tools
        if error and f"[{TOO_MANY_TOOLS}]" in error.message:
            kept = self._accepted_tools if tools != self._accepted_tools else ()
            self.tools = dict.fromkeys(kept)
        else:  # The latest request sets the order, since one reply's intents finish in any.
            self.tools = dict.fromkeys(tools) | self.tools

    def _answer(
        self,
        use: ToolUse,
        text: str,
        *,
        is_error: bool | None = None,
        parts: list[File] | None = None,
    ) -> None:
        if self._waiting:
            self._waiting.discard(use)
        if result := self._results.get(use):
            conversation, index = result
            conversation.answer(index, text, is_error=is_error, parts=parts)


def result_texts(journal: Journal) -> Iterator[str]:
    """The whole text of each result that a model has had in the session, or in a run's input."""
    for message in journal.opened.inputs["messages"] if journal.opened.agent else ():
        yield message["content"] or ""
    for records in chain([journal.records], journal.earlier_runs()):
        for record in reversed(records):
            if isinstance(record, Replied):
                yield record.text
            elif isinstance(record, Finished) and record.use:
                yield result_text(record)


def _not_run(call: ToolCall) -> Message:
    return Message("tool", NOT_RUN, call.id, call.name, is_error=True)


def result_text(finished: Finished) -> str:
    """A tool call's outcome, as the model is told it."""
    if finished.error:
        return finished.error.message
    if finished.note and finished.value is None and finished.view is None:
        return f"[{finished.note}]"
    text = to_text(finished.value) if finished.view is None else finished.view
    return (f"{text}\n[{finished.note}]" if finished.note else text) or "(empty)"
