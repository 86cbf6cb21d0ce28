"""The mock's view of a turn: the last user message, and the calls and results since."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Self

import msgspec

from flux.models.base import Message, ToolCall
from flux.values import Object

_TOTAL = re.compile(r"(\d+) files?")
_NOTE = re.compile(r"\[.* .*\]")
_BY_FOLDER = "[by folder: "
_FOLDER_COUNT = re.compile(r"(.+?/) (\d+)(?:, |\]$)")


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


class Listing(msgspec.Struct, frozen=True):
    """What `glob` showed. A truncated listing is counted from its totals."""

    total: int
    paths: list[str]
    notes: list[str]

    @classmethod
    def parse(cls, view: str) -> Self | None:
        first, *lines = view.rstrip("\n").split("\n")
        total = _TOTAL.fullmatch(first)
        if total is None:
            return None
        notes: list[str] = []
        while lines and _NOTE.fullmatch(lines[-1]):
            notes.insert(0, lines.pop())
        return cls(int(total[1]), lines, notes)

    def by_folder(self) -> Counter[str]:
        """True counts by top-level folder, "./" being the top. Small folders may be missing."""
        if len(self.paths) == self.total:
            return Counter(f"{path.split('/')[0]}/" if "/" in path else "./" for path in self.paths)
        note = next((note for note in self.notes if note.startswith(_BY_FOLDER)), "")
        counts = _FOLDER_COUNT.findall(note.removeprefix(_BY_FOLDER))
        return Counter({folder: int(count) for folder, count in counts})


def file_text(view: str) -> str:
    """The lines that `read` showed, without their numbers."""
    return "\n".join(re.findall(r"^ *\d+\t(.*?)\r?$", view, re.MULTILINE)).lstrip("\ufeff")
