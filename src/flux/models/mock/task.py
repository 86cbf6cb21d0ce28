"""The mock's view of a turn: the last user message, and the calls and results since."""

from collections.abc import Sequence
from typing import Self

import msgspec

from flux.models.base import Message, ToolCall
from flux.values import Object


class Call(msgspec.Struct, frozen=True):
    name: str
    input: Object


class Result(msgspec.Struct, frozen=True):
    text: str
    failed: bool


class Task(msgspec.Struct, frozen=True):
    prompt: str
    steps: list[tuple[Call, Result]]

    @classmethod
    def current(cls, messages: Sequence[Message]) -> Self:
        start = max((at for at, m in enumerate(messages) if m.role == "user"), default=None)
        if start is None:
            return cls("", [])
        later = messages[start + 1 :]
        results = {
            m.tool_call_id: Result(m.content or "", m.is_error) for m in later if m.role == "tool"
        }
        unanswered = Result("no result came back", failed=True)
        steps = [
            (_call(call), results.get(call.id, unanswered))
            for message in later
            for call in message.tool_calls or ()
        ]
        return cls(messages[start].content or "", steps)

    def result(self, call: Call) -> Result | None:
        return next((result for made, result in self.steps if made == call), None)

    def last_result(self, name: str) -> Result | None:
        return next((result for made, result in reversed(self.steps) if made.name == name), None)


def _call(call: ToolCall) -> Call:
    try:
        return Call(call.name, msgspec.json.decode(call.arguments, type=dict))
    except msgspec.DecodeError:
        return Call(call.name, {})
